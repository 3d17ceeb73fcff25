/* The way out for a whole run: it takes history from any thread of ours, and descriptions from the
 * tracer's, and keeps them in the order that the format needs.
 *
 * With a filter, history gathers in memory as a small trace of its own, which the tracer's thread
 * then puts through the sieve. */
#pragma once

#include "decoder/calls/record_filter.h"
#include "server/save/chunks.h"
#include "server/save/run/thread_stream.h"

struct run_output;

/* `filter` may be NULL. The first description is to be a CHUNK_RECORDING. */
struct run_output *run_output_create(int fd, const struct record_filter_rules *rules);
/* Completes the file, and frees the spool. */
struct error *run_output_finish(struct run_output *output) MUST_CHECK;
/* The errno with which writing has failed, or 0. */
int run_output_failure(struct run_output *output);

/* These may come from any thread, and wait while the output is behind. */
void run_output_words(struct run_output *output, struct thread_stream *stream,
		      const struct path_table *table, const uint32_t *words, size_t count);
void run_output_sweeping(struct run_output *output, const struct path_table *table);
void run_output_piece(struct run_output *output, const struct chunk *chunk);

/* The rest are for the tracer's thread. */
struct chunk_sink run_output_descriptions(struct run_output *output);
/* While muted, history is dropped. Every strand must have been sealed and flushed. */
void run_output_mute(struct run_output *output, bool muted);
struct thread_stream *run_output_open_stream(struct run_output *output, pid_t tid);
/* Whether it has had words since it was last flushed. */
bool run_output_has_pending(struct run_output *output, const struct thread_stream *stream);
/* These put the history so far before any description that follows; the first, once it is sifted.
 */
void run_output_flush_stream(struct run_output *output, struct thread_stream *stream);
void run_output_exec_stream(struct run_output *output, struct thread_stream *stream);
void run_output_close_stream(struct run_output *output, struct thread_stream *stream);
/* Whether so much waits for the sieve that run_output_filter_batch should not wait for its usual
 * time. */
bool run_output_is_full(struct run_output *output);
/* Filters all that has gathered, which must be described by now. Without a filter it does nothing.
 */
void run_output_filter_batch(struct run_output *output);
