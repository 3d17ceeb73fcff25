#include "server/record/hardware/code_history.h"

#include <sys/stat.h>
#include <time.h>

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
}

bool code_mapping_file_is_intact(const struct code_mapping *mapping)
{
	/* A file that is rebuilt often gets its old inode back, so the time of its last change is
	 * checked too. */
	struct stat status;
	return mapping->inode && stat(mapping->path, &status) == 0 &&
	       status.st_ino == mapping->inode && status.st_ctime <= mapping->seen_date;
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

void code_history_add(struct code_history *history, struct code_mapping mapping)
{
	code_mappings *mappings = &history->mappings;
	/* Each thread's records come through a ring of its own, so they arrive out of order. */
	size_t index = mappings->count;
	for (; index && mappings->items[index - 1].seen > mapping.seen; index--)
		if (range_overlaps(mappings->items[index - 1].range, mapping.range))
			mappings->items[index - 1].replaces = true;
	const struct code_mapping *before = last_over(mappings, index, mapping.range);
	if (before && same_contents(before, &mapping) && covers(before->range, mapping.range) &&
	    code_mapping_file_is_intact(before))
		return; /* the same library, loaded again */

	mapping.replaces = before != NULL;
	mapping.path = mapping.path ? xstrdup(mapping.path) : NULL;
	vector_insert(mappings, index, mapping);
	if (mappings->count > MAX_MAPPINGS)
		drop_oldest_replaced(mappings);
}

/* Returns whether the newest mappings over the range of `now`, taken together, hold what `now`
 * holds. */
static bool is_known(const code_mappings *mappings, const struct code_mapping *now)
{
	for (address_t address = now->range.begin; address < now->range.end;) {
		const struct code_mapping *known =
			last_over(mappings, mappings->count, range_sized(address, 1));
		if (!known || !same_contents(known, now))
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
	uint64_t now = trace_now();
	vector_each(line, &lines.all) {
		if (!line->executable)
			continue;
		struct code_mapping mapping = {line->range,         line->offset, line->inode,
					       xstrdup(line->name), now,          time(NULL)};
		vector_push(&history->present, mapping);
		if (!is_known(&history->mappings, &mapping))
			add_unannounced(history, &mapping);
	}
	history->refreshed = now;
}

bool code_history_still_has(const struct code_history *history, const struct code_mapping *mapping)
{
	return is_known(&history->present, mapping);
}

bool code_history_is_intact(const struct code_history *history)
{
	vector_each(mapping, &history->mappings)
		if (mapping->replaces || !code_history_still_has(history, mapping))
			return false;
	return true;
}

/* Narrows the region around `address` to the part of `mapping` that later mappings had not replaced
 * by `time`. */
static void clip(const code_mappings *mappings, const struct code_mapping *mapping,
		 address_t address, uint64_t time, struct code_region *region)
{
	for (const struct code_mapping *later = mapping + 1;
	     later < mappings->items + mappings->count; later++) {
		if (!range_overlaps(later->range, region->range))
			continue;
		if (later->seen > time)
			region->until = MIN(region->until, later->seen);
		else if (later->range.begin > address)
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
		if (range_contains(mapping->range, address) &&
		    (!mapping->replaces || mapping->seen <= time))
			found = mapping;
	if (!found || !found->path)
		return false;
	*region = (struct code_region){found->range, UINT64_MAX, found};
	clip(mappings, found, address, time, region);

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
