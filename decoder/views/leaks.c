/* trview leaks: what was allocated and never released, by call stack. */
#include <inttypes.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/hits/allocations.h"
#include "decoder/views/commands.h"
#include "decoder/views/hit_walk.h"
#include "decoder/views/output/json.h"

/* The report has these parts, in this order. */
enum leak_part {
	PART_LOST, /* with the blocks of which it is not known whether they are reachable */
	PART_REACHABLE,
	PART_RELEASES,
};

/* A group holds the leaked blocks, or the bad releases, of one call stack. */
struct leak_group {
	enum leak_part part;
	const struct trace_image *image; /* at whose end the blocks were left; NULL for releases */
	const struct hit_site *site;
	char *stack;
	uint64_t count;
	uint64_t bytes;
	bool has_bytes;
	struct bad_release first;
};

/* A wanted_stack names a hit whose stack is wanted. A block that a fork has copied is wanted for
 * each process. */
struct wanted_stack {
	const struct trace_image *image;
	struct bad_release about;
	address_t caller;
	size_t next; /* the index + 1 of another for the same hit */
};

struct leak_report {
	const struct view *view;
	struct allocations *allocations; /* by image */
	VECTOR(struct wanted_stack) wants;
	struct map wanted; /* a hit's key, to the index + 1 */
	VECTOR(struct leak_group) groups;
	struct map by_calls; /* a hash of the calls, to the index + 1 of their group */
	struct map by_text;  /* the same, for a hash of what the calls print as */
	bool unsearched;     /* of some heap blocks, it is not known whether they are reachable */
};

static void want_stack(struct leak_report *self, const struct trace_image *image,
		       struct bad_release about, struct allocator_call call)
{
	uint64_t key = hit_key(call.tid, call.time, call.site);
	vector_push(&self->wants,
		    (struct wanted_stack){image, about, call.caller, map_get(&self->wanted, key)});
	map_put(&self->wanted, key, self->wants.count);
}

/* A child that has allocated or released anything starts with what its parent had at the fork. */
static void inherit(struct leak_report *self, const struct trace_image *child)
{
	const struct trace_image *parent = NULL;
	for (size_t i = 0; i < child->index; i++)
		if (self->view->trace->images.items[i]->process.pid == child->process.parent)
			parent = self->view->trace->images.items[i];
	bool has_hits = false;
	vector_each(thread, &self->view->threads)
		vector_each(piece, &(*thread)->hits)
			has_hits |= piece->image == child;
	if (parent && has_hits && child->process.origin == PROCESS_FORKED)
		self->allocations[child->index] =
			allocations_copy(&self->allocations[parent->index]);
}

/* Pairs releases with allocations, and notes the hits whose stacks the report needs. */
static void match_allocations(struct leak_report *self)
{
	const struct view *view = self->view;
	const struct trace *trace = view->trace;
	CLEANUP(hit_reader_close)
	struct hit_reader *reader =
		hit_reader_open(trace, (const struct trace_thread *const *)trace->threads.items,
				trace->threads.count, ALLOCATION_KINDS | 1 << SITE_LOST_BLOCKS);
	size_t started = 0;
	for (const struct hit *hit; (hit = hit_reader_peek(reader)); hit_reader_skip(reader)) {
		for (; started < trace->images.count &&
		       trace->images.items[started]->process.time <= hit->raw->time;
		     started++)
			if (!self->allocations[started].blocks.count)
				inherit(self, trace->images.items[started]);
		struct bad_release bad;
		if (allocations_take(&self->allocations[hit->image->index], hit->site, hit->raw,
				     hit->thread->tid, hit->image, &bad))
			want_stack(self, NULL, bad, bad.release);
	}
	/* What a program leaves behind at an exec is no leak. */
	vector_each(image, &trace->images)
		vector_each(block, &self->allocations[(*image)->index].blocks)
			if (heap_block_is_live(block) && !block->internal && !(*image)->next)
				want_stack(self, *image, (struct bad_release){*block},
					   block->allocation);
}

static bool is_searched(const struct leak_report *self, const struct trace_image *image,
			const struct heap_block *block)
{
	return self->allocations[image->index].searched && heap_block_is_malloced(block);
}

/* Finds or makes the group of a stack. Calls from different addresses may print alike, as those of
 * an unrolled loop do, and then share a group. */
static struct leak_group *group_for(struct leak_report *self, const struct wanted_stack *wanted,
				    const struct hit *hit, const struct hit_context *around)
{
	const struct heap_block *block = &wanted->about.before;
	enum leak_part part = PART_RELEASES;
	if (wanted->image) {
		bool searched = is_searched(self, wanted->image, block);
		self->unsearched |= !searched && heap_block_is_malloced(block);
		part = searched && !block->lost ? PART_REACHABLE : PART_LOST;
	}
	uint64_t key[] = {hit_stack_hash(around),   wanted->caller,          hit->site->about.id,
			  (uintptr_t)wanted->image, !block->allocation.site, part};
	uint64_t of_calls = map_hash_bytes(key, sizeof(key));
	if (!map_get(&self->by_calls, of_calls)) {
		CLEANUP(buffer_deinit) struct buffer stack = {0};
		hit_append_stack(&stack, self->view->symbols, hit, around, wanted->caller);
		key[0] = map_hash_bytes(buffer_text(&stack), stack.size);
		key[1] = map_hash_bytes(hit->site->about.name, strlen(hit->site->about.name));
		key[2] = hit->site->about.flags >> SITE_POOL_SHIFT;
		uint64_t of_text = map_hash_bytes(key, sizeof(key));
		if (!map_get(&self->by_text, of_text)) {
			vector_push(&self->groups,
				    (struct leak_group){part, wanted->image, hit->site,
							xstrdup(buffer_text(&stack)),
							.first = wanted->about});
			map_put(&self->by_text, of_text, self->groups.count);
		}
		map_put(&self->by_calls, of_calls, map_get(&self->by_text, of_text));
	}
	return &self->groups.items[map_get(&self->by_calls, of_calls) - 1];
}

static void take_stack(void *context, const struct hit *hit, const struct hit_context *around)
{
	struct leak_report *self = context;
	size_t next = map_get(&self->wanted, hit_key(hit->thread->tid, hit->raw->time, hit->site));
	for (const struct wanted_stack *wanted; next; next = wanted->next) {
		wanted = &self->wants.items[next - 1];
		const struct heap_block *block = &wanted->about.before;
		struct leak_group *group = group_for(self, wanted, hit, around);
		group->count++;
		group->bytes += block->size;
		group->has_bytes |= block->has_size;
	}
}

static int compare_groups(const void *left, const void *right)
{
	const struct leak_group *a = left, *b = right;
	if (a->part != b->part)
		return a->part < b->part ? -1 : 1;
	if (a->image != b->image)
		return a->image->index < b->image->index ? -1 : 1;
	if (a->bytes != b->bytes && a->image)
		return a->bytes > b->bytes ? -1 : 1;
	if (a->count != b->count)
		return a->count > b->count ? -1 : 1;
	return strcmp(a->stack, b->stack);
}

static void append_amount(struct buffer *text, const struct leak_group *group)
{
	if (group->has_bytes || !group->count)
		buffer_printf(text, "%" PRIu64 " %s in ", group->bytes,
			      group->bytes == 1 ? "byte" : "bytes");
	buffer_printf(text, "%" PRIu64 " %s", group->count, group->count == 1 ? "block" : "blocks");
}

/* Adds up the blocks in the parts from `first` to `last`, of one image or, with NULL, of all. */
static struct leak_group total_of(const struct leak_report *self, const struct trace_image *image,
				  enum leak_part first, enum leak_part last)
{
	struct leak_group total = {0};
	vector_each(group, &self->groups) {
		if (group->part >= first && group->part <= last &&
		    (!image || group->image == image)) {
			total.count += group->count;
			total.bytes += group->bytes;
			total.has_bytes |= group->has_bytes;
		}
	}
	return total;
}

static void append_allocator_call(const struct leak_report *self, struct buffer *text,
				  const char *what, const struct allocator_call *call)
{
	const struct trace_image *image = call->origin;
	buffer_printf(text, "  %s by ", what);
	printable_append(text, call->site->about.name);
	buffer_append_text(text, " in ");
	hit_append_place(text, self->view->symbols,
			 &(struct hit){.image = image, .epoch = image->epoch}, call->caller, true);
	buffer_append_byte(text, '\n');
}

static void append_group(const struct leak_report *self, struct buffer *text,
			 const struct leak_group *group)
{
	const struct heap_block *block = &group->first.before;
	if (group->image)
		append_amount(text, group);
	else
		buffer_printf(text, "%" PRIu64 " %s %s, %s%#" PRIx64, group->count,
			      group->count == 1 ? "release" : "releases",
			      block->allocation.site ? "of what was released already"
						     : "with no allocation",
			      group->count == 1 ? "of " : "the first of ", block->address);
	buffer_append_text(text, ", by ");
	printable_append(text, group->site->about.name);
	buffer_append_byte(text, '\n');
	lines_indent(text, group->stack, "    at ");
	if (!group->image && block->allocation.site) {
		append_allocator_call(self, text, "allocated", &block->allocation);
		append_allocator_call(self, text, "first released", &block->release);
	}
	buffer_append_byte(text, '\n');
}

static void write_text(const struct leak_report *self, struct buffer *text)
{
	const struct trace_image *image = NULL;
	enum leak_part part = PART_LOST;
	bool several = self->view->trace->images.count > 1;
	vector_each(group, &self->groups) {
		if (group->part != part && group->image) {
			struct leak_group total = total_of(self, NULL, group->part, group->part);
			buffer_append_text(text, "still reachable at exit: ");
			append_amount(text, &total);
			buffer_append_text(text, "\n\n");
			image = NULL;
		}
		part = group->part;
		if (several && group->image && group->image != image) {
			struct leak_group total = total_of(self, group->image, part, part);
			buffer_printf(text, "process %d, ", group->image->process.pid);
			printable_append(text, group->image->process.program);
			buffer_append_text(text, ": ");
			append_amount(text, &total);
			buffer_append_text(text, "\n\n");
		}
		image = group->image;
		append_group(self, text, group);
	}
	struct leak_group total = total_of(self, NULL, PART_LOST, PART_REACHABLE);
	buffer_append_text(text, "never released: ");
	append_amount(text, &total);
	buffer_append_byte(text, '\n');
}

static void write_json(const struct leak_report *self, struct json *json)
{
	struct leak_group total = total_of(self, NULL, PART_LOST, PART_REACHABLE);
	json_open(json, NULL, '{');
	json_number(json, "blocks", total.count);
	json_number(json, "bytes", total.bytes);
	for (int releases = 0; releases < 2; releases++) {
		json_open(json, releases ? "unmatched" : "leaks", '[');
		vector_each(group, &self->groups) {
			if ((group->image == NULL) != releases)
				continue;
			json_open(json, NULL, '{');
			json_text(json, "function", group->site->about.name);
			json_number(json, "count", group->count);
			if (releases)
				json_flag(json, "double", group->first.before.allocation.site);
			else
				json_number(json, "pid", group->image->process.pid);
			if (!releases && is_searched(self, group->image, &group->first.before))
				json_flag(json, "reachable", group->part == PART_REACHABLE);
			if (!releases && group->has_bytes)
				json_number(json, "bytes", group->bytes);
			lines_to_json(json, "stack", group->stack);
			json_close(json, '}');
		}
		json_close(json, ']');
	}
	json_close(json, '}');
}

static struct error *show_leaks(struct view *view, const void *context)
{
	const struct view_options *options = context;
	const struct trace *trace = view->trace;
	if (!trace_has_sites(trace, ALLOCATION_KINDS))
		return error_new("%s has no allocations; record with --leaks malloc:free",
				 trace->name);
	if (!trace->recording.whole ||
	    (trace->images.count && trace->images.items[0]->process.origin == PROCESS_ATTACHED))
		notice("%s holds only part of the run: earlier allocations are not in it",
		       trace->name);
	struct leak_report self = {view,
				   xcalloc(trace->images.count + 1, sizeof(struct allocations))};
	match_allocations(&self);
	if (self.wants.count)
		hit_walk(view, ALLOCATION_KINDS, take_stack, &self);
	if (self.unsearched)
		notice("%s cannot tell all lost blocks from reachable ones: that needs a process "
		       "recorded from its start to its exit",
		       trace->name);
	SORT_VECTOR(&self.groups, compare_groups);
	CLEANUP(json_deinit) struct json json = {0};
	if (options->json)
		write_json(&self, &json);
	else
		write_text(&self, &json.text);
	view_flush(view, &json.text);
	for (size_t i = 0; i < trace->images.count; i++)
		allocations_deinit(&self.allocations[i]);
	vector_each(group, &self.groups)
		free(group->stack);
	free(self.allocations);
	vector_deinit(&self.wants);
	vector_deinit(&self.groups);
	map_deinit(&self.wanted);
	map_deinit(&self.by_calls);
	map_deinit(&self.by_text);
	return NULL;
}

VIEW_DEFINE_RUN(run_leaks, VIEW_HISTORY | VIEW_SOME_CALLS, show_leaks)

static const struct option_spec specs[] = {
	VIEW_JSON_OPTION,
	{0},
};

const struct command leaks_command = {
	.name = "leaks",
	.usage = "[FILE]",
	.summary = "what was never released, by call stack",
	.details =
		"For a trace from 'trstub record --leaks malloc:free', or any other pair. Lost\n"
		"blocks come first, largest group first, and then those still reachable at exit.\n"
		"Releases with no matching allocation come last.",
	.groups = VIEW_GROUPS(specs),
	.order = OPTIONS_ANYWHERE,
	.settings_size = sizeof(struct view_options),
	.run = run_leaks,
};
