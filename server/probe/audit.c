/* A core holds only the latest hits, and a block may have been allocated long before. So under
 * `trstub run` the stub keeps the ledger itself. */
#include <inttypes.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/symbols/debug_info.h"
#include "server/probe/internal.h"

#define ENTRY_WORDS (ALLOCATION_OLD + 1)
#define MAX_WAITING 32768
#define MAX_REPORTS 5

struct posting {
	uint64_t time;
	const struct hit_site *site;
	pid_t tid;
	uint64_t hit[sizeof(struct raw_hit) / sizeof(uint64_t) + ENTRY_WORDS];
};

struct audit {
	struct allocations ledger;
	VECTOR(struct posting) waiting; /* for the hits of other threads that came before them */
	VECTOR(struct misdeed) found;   /* the latest */
};

struct audit *audit_create(const struct audit *parent)
{
	struct audit *audit = xcalloc(1, sizeof(*audit));
	if (parent)
		audit->ledger = allocations_copy(&parent->ledger);
	return audit;
}

void audit_take(struct audit *audit, const struct hit_site *site, const struct raw_hit *hit,
		pid_t tid)
{
	struct posting entry = {hit->time, site, tid};
	if (hit->word_count > ENTRY_WORDS)
		return;
	memcpy(entry.hit, hit, raw_hit_size(hit));
	vector_push(&audit->waiting, entry);
}

bool audit_is_full(const struct audit *audit)
{
	return audit->waiting.count >= MAX_WAITING;
}

void audit_settle(struct audit *audit, uint64_t time)
{
	SORT_BY_ADDRESS(&audit->waiting);
	size_t count = COUNT_UP_TO(&audit->waiting, time);
	for (size_t i = 0; i < count; i++) {
		const struct posting *entry = &audit->waiting.items[i];
		struct misdeed misdeed;
		if (!allocations_take(&audit->ledger, entry->site,
				      (const struct raw_hit *)entry->hit, entry->tid, NULL,
				      &misdeed) ||
		    !misdeed.before.allocation.site)
			continue;
		if (audit->found.count == MAX_REPORTS)
			vector_remove(&audit->found, 0);
		vector_push(&audit->found, misdeed);
	}
	audit->waiting.count -= count;
	if (count)
		memmove(audit->waiting.items, audit->waiting.items + count,
			audit->waiting.count * sizeof(struct posting));
}

static void append_deed(struct buffer *text, const char *what, const struct deed *deed,
			const struct armed_space *armed)
{
	buffer_printf(text, "\n  %s by ", what);
	printable_append(text, deed->site->about.name);
	buffer_append_text(text, " in ");
	const struct binary_symbol *function = NULL;
	struct source_line line = {0};
	vector_each(placement, &armed->placements) {
		struct binary *binary = placement->file->binary;
		if (!binary || !range_contains(placement->code, deed->caller))
			continue;
		function = binary_function_at(binary, deed->caller - 1 - placement->bias);
		line = debug_info_line(&binary->module, deed->caller - 1 - placement->bias);
	}
	if (function)
		printable_append(text, symbol_shown_name(function));
	else
		buffer_printf(text, "%#" PRIx64, deed->caller);
	buffer_append_text(text, line.file ? " (" : "");
	source_line_append(text, line);
	buffer_printf(text, "%s, thread %d", line.file ? ")" : "", deed->tid);
}

void audit_destroy(struct audit *audit, const struct armed_space *armed)
{
	audit_settle(audit, UINT64_MAX);
	vector_each(misdeed, &audit->found) {
		CLEANUP(buffer_deinit) struct buffer text = {0};
		buffer_printf(&text, "double free of %#" PRIx64, misdeed->before.address);
		if (misdeed->before.has_size)
			buffer_printf(&text, " (%" PRIu64 " bytes)", misdeed->before.size);
		append_deed(&text, "allocated", &misdeed->before.allocation, armed);
		append_deed(&text, "first released", &misdeed->before.release, armed);
		append_deed(&text, "released again", &misdeed->release, armed);
		notice("%s", buffer_text(&text));
	}
	allocations_deinit(&audit->ledger);
	vector_deinit(&audit->waiting);
	vector_deinit(&audit->found);
	free(audit);
}
