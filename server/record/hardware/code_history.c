#include "server/record/hardware/code_history.h"

#include <sys/stat.h>

#include "base/clock.h"
#include "decoder/format/source.h"
#include "decoder/format/trace_writer.h"
#include "server/process/proc.h"

/* A JIT compiler makes mappings without end. Beyond this many, the oldest mapping that has been
 * replaced is forgotten. */
#define MAX_MAPPINGS 2048

static void clear(code_mappings *mappings)
{
	vector_each(mapping, mappings)
		free(mapping->path);
	vector_deinit(mappings);
}

void code_history_deinit(struct code_history *history)
{
	clear(&history->mappings);
	clear(&history->present);
	map_deinit(&history->breakpoint_pages);
}

bool code_mapping_file_is_intact(const struct code_mapping *mapping)
{
	/* A file that is rebuilt often gets its old inode back, so the time of its last change is
	 * checked too. */
	struct stat status;
	return mapping->inode && stat(mapping->path, &status) == 0 &&
	       status.st_ino == mapping->inode &&
	       (uint64_t)status.st_ctim.tv_sec * NANOSECONDS_PER_SECOND + status.st_ctim.tv_nsec <=
		       mapping->seen_date;
}

static bool same_contents(const struct code_mapping *a, const struct code_mapping *b)
{
	return a->path && b->path && a->inode == b->inode &&
	       (!a->inode || a->range.begin - a->offset == b->range.begin - b->offset);
}

static bool covers(struct range outer, struct range inner)
{
	return outer.begin <= inner.begin && inner.end <= outer.end;
}

/* Returns the last of the first `count` mappings that overlaps a range, or NULL. */
static struct code_mapping *last_over(const code_mappings *mappings, size_t count,
				      struct range range)
{
	while (count--)
		if (range_overlaps(mappings->items[count].range, range))
			return &mappings->items[count];
	return NULL;
}

static void drop_oldest_replaced(code_mappings *mappings)
{
	vector_each(mapping, mappings) {
		if (last_over(mappings, mappings->count, mapping->range) != mapping) {
			size_t index = mapping - mappings->items;
			free(mapping->path);
			vector_remove(mappings, index);
			return;
		}
	}
}

static void insert(struct code_history *history, size_t index, struct code_mapping mapping)
{
	/* The kernel's own code has a name in brackets, as has memory that a program names. */
	bool generated = mapping.path && !mapping.inode && strcmp(mapping.path, "[vdso]") != 0 &&
			 strcmp(mapping.path, "[vsyscall]") != 0 &&
			 strncmp(mapping.path, "[uprobes", strlen("[uprobes")) != 0;
	history->writes_code |= generated || mapping.changeable;
	mapping.path = mapping.path ? xstrdup(mapping.path) : NULL;
	vector_insert(&history->mappings, index, mapping);
	if (history->mappings.count > MAX_MAPPINGS)
		drop_oldest_replaced(&history->mappings);
}

/* Returns the time from which to count a change to the first `count` mappings. Changed code can run
 * within nanoseconds, long before the trace's clock next moves, so the change is dated early. */
static uint64_t date_change(const struct code_history *history, size_t count, struct range range,
			    uint64_t time)
{
	time -= MIN(time, history->clock_lag);
	for (size_t i = 0; i < count; i++)
		if (range_overlaps(history->mappings.items[i].range, range))
			time = MAX(time, history->mappings.items[i].since);
	return time;
}

/* Takes a second report of a file's code, at the place that it had. Returns whether it may be the
 * same library, loaded again. Only mprotect reports a part of a mapping, and code that has been
 * writable need not be the file's any more. */
static bool may_be_reload(struct code_mapping *before, const struct code_mapping *mapping)
{
	if (mapping->changeable || before->changeable || !covers(mapping->range, before->range))
		return false;
	before->repeated = before->repeated ?: mapping->seen;
	return true;
}

void code_history_add(struct code_history *history, struct code_mapping mapping)
{
	code_mappings *mappings = &history->mappings;
	/* Each thread's records come through a ring of its own, so they arrive out of order. */
	size_t index = mappings->count;
	for (; index && mappings->items[index - 1].seen > mapping.seen; index--) {
		struct code_mapping *later = &mappings->items[index - 1];
		if (range_overlaps(later->range, mapping.range) && later->since < mapping.seen)
			later->since = later->changeable ? mapping.seen : later->seen;
	}
	struct code_mapping *before = last_over(mappings, index, mapping.range);
	if (before && same_contents(before, &mapping) && code_mapping_file_is_intact(before)) {
		mapping.changeable = !may_be_reload(before, &mapping);
		if (!mapping.changeable && covers(before->range, mapping.range))
			return;
	}
	if (before && mapping.changeable && same_contents(before, &mapping))
		mapping.since = date_change(history, index, mapping.range, mapping.seen);
	else
		mapping.since = before ? mapping.seen : 0;
	insert(history, index, mapping);
}

/* A change is a changeable copy of a part of the mapping that it is in. */
void code_history_add_change(struct code_history *history, struct range range, uint64_t since)
{
	const code_mappings *mappings = &history->mappings;
	vector_each(present, &history->present) {
		if (!range_overlaps(present->range, range))
			continue;
		struct code_mapping change = *present;
		change.range = range_intersection(present->range, range);
		change.offset += change.range.begin - present->range.begin;
		const struct code_mapping *last =
			last_over(mappings, mappings->count, change.range);
		if (last && last->changeable && covers(last->range, change.range))
			continue;
		change.changeable = true;
		change.seen = trace_now();
		change.since = date_change(history, mappings->count, change.range, since);
		insert(history, mappings->count, change);
	}
}

/* Any file can be written through a shared mapping elsewhere, and a memfd exists to be written. */
bool code_is_changeable(bool writable, bool shared, const char *path)
{
	return writable || shared || strncmp(path, "/memfd:", strlen("/memfd:")) == 0;
}

/* Returns whether the newest mappings over the range of `now`, taken together, hold what `now`
 * holds. */
static bool is_known(const code_mappings *mappings, const struct code_mapping *now)
{
	for (address_t address = now->range.begin; address < now->range.end;) {
		const struct code_mapping *known =
			last_over(mappings, mappings->count, range_sized(address, 1));
		if (!known || !same_contents(known, now) || (now->changeable && !known->changeable))
			return false;
		address = known->range.end;
	}
	return true;
}

/* Adds a mapping of which no record came, because an unrecorded thread made it or the record was
 * lost. If it replaced another, the code there is unknown from the previous refresh until now. */
static void add_unannounced(struct code_history *history, const struct code_mapping *now)
{
	if (last_over(&history->mappings, history->mappings.count, now->range))
		code_history_add(history, (struct code_mapping){.range = now->range,
								.seen = history->refreshed});
	code_history_add(history, *now);
}

void code_history_refresh(struct code_history *history, int maps_fd)
{
	clear(&history->present);
	CLEANUP(mapping_list_deinit) struct mapping_list lines = {0};
	error_free(mapping_list_read(&lines, maps_fd)); /* a process that has gone has none */
	uint64_t now = trace_now(), date = clock_read(CLOCK_REALTIME);
	vector_each(line, &lines.all) {
		if (!line->executable)
			continue;
		struct code_mapping mapping = {line->range,         line->offset, line->inode,
					       xstrdup(line->name), now,          date};
		mapping.changeable = code_is_changeable(line->writable, line->shared, line->name);
		vector_push(&history->present, mapping);
		if (!is_known(&history->mappings, &mapping))
			add_unannounced(history, &mapping);
	}
	history->refreshed = now;
}

bool code_history_overlaps(const struct code_history *history, struct range range)
{
	return last_over(&history->mappings, history->mappings.count, range);
}

bool code_history_still_has(const struct code_history *history, const struct code_mapping *mapping)
{
	struct code_mapping contents = *mapping;
	contents.changeable = false;
	return is_known(&history->present, &contents);
}

bool code_history_only_has(const struct code_history *history, const struct code_mapping *mapping)
{
	return !mapping->since && !mapping->changeable &&
	       last_over(&history->mappings, history->mappings.count, mapping->range) == mapping &&
	       code_history_still_has(history, mapping);
}

bool code_history_is_intact(const struct code_history *history)
{
	vector_each(mapping, &history->mappings)
		if (mapping->since || mapping->changeable ||
		    !code_history_still_has(history, mapping))
			return false;
	return true;
}

/* Narrows the region around `address` to a part of `mapping` that later mappings either leave alone
 * or replace whole. */
static void clip(const code_mappings *mappings, const struct code_mapping *mapping,
		 address_t address, struct code_region *region)
{
	for (const struct code_mapping *later = mapping + 1;
	     later < mappings->items + mappings->count; later++) {
		if (!range_overlaps(later->range, region->range))
			continue;
		if (range_contains(later->range, address)) {
			region->range = range_intersection(region->range, later->range);
			region->until = MIN(region->until, later->since);
		} else if (later->range.begin > address)
			region->range.end = later->range.begin;
		else
			region->range.begin = later->range.end;
	}
}

static bool find_code(struct code_source *source, address_t address, uint64_t time,
		      struct code_region *region)
{
	const struct code_history *history =
		CONTAINER_OF(source, struct code_history_source, source)->history;
	const code_mappings *mappings = &history->mappings;
	const struct code_mapping *found = NULL;
	vector_each(mapping, mappings)
		if (range_contains(mapping->range, address) && mapping->since <= time)
			found = mapping;
	if (!found || !found->path || found->changeable)
		return false;
	*region = (struct code_region){found->range, UINT64_MAX, found};
	clip(mappings, found, address, region);

	const struct code_mapping *present =
		last_over(&history->present, history->present.count, range_sized(address, 1));
	if (present && same_contents(present, found) && region->until == UINT64_MAX) {
		region->range = range_intersection(region->range, present->range);
		region->mapping = NULL;
	}
	return !region->mapping || code_mapping_file_is_intact(found);
}

static size_t read_code(struct code_source *source, const struct code_region *region,
			address_t address, void *bytes, size_t size)
{
	const struct code_history_source *self =
		CONTAINER_OF(source, struct code_history_source, source);
	const struct code_mapping *mapping = region->mapping;
	if (!mapping)
		return self->read_memory(self->context, address, bytes, size);
	AUTO_CLOSE int fd = -1;
	error_free(open_regular_file(mapping->path, &fd));
	ssize_t got =
		pread(fd, bytes, size, (off_t)(mapping->offset + address - mapping->range.begin));
	return MAX(got, 0);
}

struct code_history_source code_history_source(const struct code_history *history,
					       flow_memory_fn *read_memory, void *context)
{
	return (struct code_history_source){{find_code, read_code}, history, read_memory, context};
}
