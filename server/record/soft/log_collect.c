/* Moving what translated code has logged from a thread's ring into its block log. */
#include "server/record/logger.h"
#include "server/record/soft/log_client.h"
#include "server/translate/trail.h"

#define WORD sizeof(uint32_t)
#define PIECE_WORDS 16384
/* Taking back a branch needs to see no more than this many of the newest words. */
#define LAST_WORDS 8

_Static_assert(WAIT_SHIFT == LOGGER_STALL_SHIFT && WAIT_MOST == LOGGER_STALL_MOST, "STALL records");

/* An empty cache names no path, so the paths that no log names can be freed. */
void log_cache_started(struct cache *cache, const struct cache *parent)
{
	struct space_paths *paths = space_paths_of(cache->space);
	WITH_LOCKED(&space_paths_of(parent ? parent->space : cache->space)->lock);
	if (parent) {
		paths->table = path_table_copy(&space_paths_of(parent->space)->table);
		return;
	}
	if (paths->table.entries.count)
		space_paths_sweep(cache->space);
	vector_reserve(&paths->table.entries, USUAL_FRAGMENTS);
	vector_reserve(&paths->table.segments, USUAL_FRAGMENTS);
	vector_reserve(&paths->table.code, 64 * USUAL_FRAGMENTS);
}

/* The sink must be given the words before the log can wrap. This needs the lock of the paths. */
static void append(const struct cache *cache, struct thread *thread, const uint32_t *words,
		   size_t count, address_t pc)
{
	struct block_log *log = logger_log(thread);
	do {
		size_t piece = MIN(count, log->capacity / 2);
		block_log_append(log, words, piece, pc);
		sink_hand_over(thread, &space_paths_of(cache->space)->table);
		words += piece;
		count -= piece;
	} while (count);
}

static bool copy(const struct cache *cache, struct thread *thread, struct ring_span span)
{
	struct block_log *log = logger_log(thread);
	block_log_expect(log, (span.to - span.from) / WORD);
	for (size_t count; span.from < span.to; span.from += count * WORD) {
		count = MIN((span.to - span.from) / WORD, PIECE_WORDS);
		uint32_t *words = block_log_reserve(log, &count);
		if (!ring_read(cache, &span, span.from, words, count))
			return false;
		log->position += count;
		sink_hand_over(thread, &space_paths_of(cache->space)->table);
	}
	return true;
}

/* Of a ring that has wrapped, the log keeps only the newest words, and nothing from before them. */
static void skip_lost_words(struct block_log *log, struct ring_span *span)
{
	if (!log || !span->wrapped)
		return;
	span->from = span->to - MIN(span->to - span->from, log->capacity * WORD);
	block_log_forget(log);
}

void log_take_output(struct cache *cache, struct thread *thread, struct ring_span span)
{
	WITH_LOCKED(&space_paths_of(cache->space)->lock);
	skip_lost_words(logger_log(thread), &span);
	if (logger_log(thread))
		copy(cache, thread, span);
}

/* Takes back the indirect branch that `words` end with, if any. */
static void undo_branch(const struct path_table *paths, const uint32_t *words, size_t *count,
			struct native_stop *stop)
{
	uint32_t end = stop->path_end == PATH_END_AT ? stop->offset : BLOCK_LOG_WHOLE;
	size_t used = *count;
	if (used && block_log_left(words[used - 1], &end))
		used--;
	size_t enter = used;
	while (enter && !block_log_entered(words[enter - 1]))
		enter--;
	struct path path;
	if (!enter || !path_table_get(paths, block_log_entered(words[enter - 1]), &path))
		return;
	if (native_undo_branch(stop, &path, end))
		*count = used;
}

/* Ends the thread's log at its pc. A thread that is not recorded has no log, but its last words are
 * still read, in case a branch must be taken back. */
static void collect(struct cache *cache, struct thread *thread, struct native_stop *stop)
{
	struct space_paths *paths = space_paths_of(cache->space);
	WITH_LOCKED(&paths->lock);
	cache->wants_flush |= space_paths_wants_sweep(paths); /* Native steps add paths too. */
	struct block_log *log = logger_log(thread);
	struct ring_span span = stop->output;
	skip_lost_words(log, &span);
	uint32_t words[LAST_WORDS + 1];
	size_t count = MIN((span.to - span.from) / WORD, LAST_WORDS);
	span.to -= count * WORD;
	if (span.damaged || (log && !copy(cache, thread, span)) ||
	    !ring_read(cache, &span, span.to, words, count)) {
		if (log)
			block_log_event(log, FLOW_GAP, FLOW_GAP_DAMAGED, stop->registers->rip);
		return;
	}
	if (native_branch_is_wild(stop))
		undo_branch(&paths->table, words, &count, stop);
	if (stop->path_end != PATH_END_IMPLIED)
		words[count++] = block_log_leave_word(
			stop->path_end == PATH_END_AT ? stop->offset : BLOCK_LOG_WHOLE);
	if (log)
		append(cache, thread, words, count, stop->registers->rip);
}

static void count_fragments(struct cache *cache, struct thread *thread)
{
	struct process_stats *stats = process_stats_of(thread_process(thread));
	stats->blocks += cache->installed;
	stats->reused += cache->reused;
	cache->installed = cache->reused = 0;
}

void log_left(struct cache *cache, struct thread_slot *slot, struct native_stop *stop)
{
	count_fragments(cache, slot->thread);
	collect(cache, slot->thread, stop);
	logger_stall(slot->thread, stop->waited_since);
}

void log_left_trail(struct cache *cache, struct thread_slot *slot, struct native_stop *stop)
{
	count_fragments(cache, slot->thread);
	trail_left(cache, slot, stop);
	struct space_paths *paths = space_paths_of(cache->space);
	WITH_LOCKED(&paths->lock);
	cache->wants_flush |= space_paths_wants_sweep(paths);
	if (logger_log(slot->thread))
		block_log_event(logger_log(slot->thread), FLOW_GAP, FLOW_GAP_UNRECORDED,
				stop->registers->rip);
}
