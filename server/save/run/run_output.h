/* The way out for a whole run: it takes history from any thread of ours, and descriptions from the
 * tracer's, and keeps them in the order that the format needs.
 *
 * With a filter, history gathers in memory as a small trace of its own, which the tracer's thread
 * then puts through the sieve. */
#pragma once

#include "decoder/calls/record_filter.h"
#include "server/save/chunks.h"
#include "server/save/run/thread_stream.h"

struct spool;

/* `filter` may be NULL. The first description is to be a CHUNK_RECORDING. */
struct spool *spool_create(int fd, const struct record_filter_rules *filter);
/* Completes the file, and frees the spool. */
struct error *spool_finish(struct spool *spool) MUST_CHECK;
/* The errno with which writing has failed, or 0. */
int spool_failure(struct spool *spool);

/* These may come from any thread, and wait while the output is behind. */
void spool_words(struct spool *spool, struct strand *strand, const struct path_table *table,
		 const uint32_t *words, size_t count);
void spool_sweeping(struct spool *spool, const struct path_table *table);
void spool_piece(struct spool *spool, const struct chunk *chunk);

/* The rest are for the tracer's thread. */
struct chunk_sink spool_descriptions(struct spool *spool);
/* While muted, history is dropped. Every strand must have been sealed and flushed. */
void spool_mute(struct spool *spool, bool muted);
struct strand *spool_open_strand(struct spool *spool, pid_t tid);
/* Whether it has had words since it was last flushed. */
bool spool_has_news(struct spool *spool, const struct strand *strand);
/* These put the history so far before any description that follows; the first, once it is sifted.
 */
void spool_flush_strand(struct spool *spool, struct strand *strand);
void spool_exec_strand(struct spool *spool, struct strand *strand);
void spool_close_strand(struct spool *spool, struct strand *strand);
/* Whether so much waits for the sieve that spool_sift should not wait for its usual time. */
bool spool_is_full(struct spool *spool);
/* Filters all that has gathered, which must be described by now. Without a filter it does nothing.
 */
void spool_sift(struct spool *spool);
