/* Finds double releases while the program runs. A core holds only the latest hits, and a block may
 * have been allocated long before them. So under `trstub run` the stub keeps the table of
 * allocations itself. */
#include <inttypes.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/symbols/debug_info.h"
#include "server/probe/internal.h"

#define ENTRY_WORDS (ALLOCATION_OLD + 1)
#define MAX_WAITING 32768
#define MAX_REPORTS 5

struct pending_hit {
	uint64_t time;
	const struct hit_site *site;
	pid_t tid;
	uint64_t hit[sizeof(struct raw_hit) / sizeof(uint64_t) + ENTRY_WORDS];
};

struct leak_check {
	struct allocations allocations;
	/* These hits wait until the earlier hits of other threads have been taken too. */
	VECTOR(struct pending_hit) waiting;
	VECTOR(struct bad_release) found; /* the latest double releases */
};

struct leak_check *leak_check_create(const struct leak_check *parent)
{
	struct leak_check *leak_check = xcalloc(1, sizeof(*leak_check));
	if (parent)
		leak_check->allocations = allocations_copy(&parent->allocations);
	return leak_check;
}

void leak_check_take(struct leak_check *leak_check, const struct hit_site *site,
		     const struct raw_hit *hit, pid_t tid)
{
	struct pending_hit entry = {hit->time, site, tid};
	if (hit->word_count > ENTRY_WORDS)
		return;
	memcpy(entry.hit, hit, raw_hit_size(hit));
	vector_push(&leak_check->waiting, entry);
}

bool leak_check_is_full(const struct leak_check *leak_check)
{
	return leak_check->waiting.count >= MAX_WAITING;
}

void leak_check_catch_up(struct leak_check *leak_check, uint64_t time)
{
	SORT_BY_ADDRESS(&leak_check->waiting);
	size_t count = COUNT_UP_TO(&leak_check->waiting, time);
	for (size_t i = 0; i < count; i++) {
		const struct pending_hit *entry = &leak_check->waiting.items[i];
		struct bad_release bad;
		if (!allocations_take(&leak_check->allocations, entry->site,
				      (const struct raw_hit *)entry->hit, entry->tid, NULL, &bad) ||
		    !bad.before.allocation.site)
			continue;
		if (leak_check->found.count == MAX_REPORTS)
			vector_remove(&leak_check->found, 0);
		vector_push(&leak_check->found, bad);
	}
	leak_check->waiting.count -= count;
	if (count)
		memmove(leak_check->waiting.items, leak_check->waiting.items + count,
			leak_check->waiting.count * sizeof(struct pending_hit));
}

static void append_call(struct buffer *text, const char *what, const struct allocator_call *call,
			const struct probe_space *space)
{
	buffer_printf(text, "\n  %s by ", what);
	printable_append(text, call->site->about.name);
	buffer_append_text(text, " in ");
	const struct binary_symbol *function = NULL;
	struct source_line line = {0};
	vector_each(loaded, &space->loaded_files) {
		struct binary *binary = loaded->file->binary;
		if (!binary || !range_contains(loaded->code, call->caller))
			continue;
		function = binary_function_at(binary, call->caller - 1 - loaded->bias);
		line = debug_info_line(&binary->module, call->caller - 1 - loaded->bias);
	}
	if (function)
		printable_append(text, symbol_shown_name(function));
	else
		buffer_printf(text, "%#" PRIx64, call->caller);
	buffer_append_text(text, line.file ? " (" : "");
	source_line_append(text, line);
	buffer_printf(text, "%s, thread %d", line.file ? ")" : "", call->tid);
}

void leak_check_destroy(struct leak_check *leak_check, const struct probe_space *space)
{
	leak_check_catch_up(leak_check, UINT64_MAX);
	vector_each(bad, &leak_check->found) {
		CLEANUP(buffer_deinit) struct buffer text = {0};
		buffer_printf(&text, "double free of %#" PRIx64, bad->before.address);
		if (bad->before.has_size)
			buffer_printf(&text, " (%" PRIu64 " bytes)", bad->before.size);
		append_call(&text, "allocated", &bad->before.allocation, space);
		append_call(&text, "first released", &bad->before.release, space);
		append_call(&text, "released again", &bad->release, space);
		notice("%s", buffer_text(&text));
	}
	allocations_deinit(&leak_check->allocations);
	vector_deinit(&leak_check->waiting);
	vector_deinit(&leak_check->found);
	free(leak_check);
}
