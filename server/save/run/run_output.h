/* The output of a whole run. It takes history from any thread of ours, and descriptions (all the
 * other chunks) from the tracer's thread, and keeps them in the order that the format needs.
 *
 * With a record filter, history gathers in memory as a batch, which is a small trace of its own.
 * The tracer's thread then puts the batch through the filter. */
#pragma once

#include "decoder/calls/record_filter.h"
#include "server/save/chunks.h"
#include "server/save/run/thread_stream.h"

struct run_output;

/* `rules` are those of the record filter, or NULL to keep everything. The first description must be
 * a CHUNK_RECORDING. The caller keeps `fd`. */
struct run_output *run_output_create(int fd, const struct record_filter_rules *rules);
/* Completes the file, and frees the output. */
struct error *run_output_finish(struct run_output *output) MUST_CHECK;
/* Returns the errno with which writing has failed, or 0. */
int run_output_failure(struct run_output *output);

/* The next three functions implement the hooks of the same names in struct sink. They may be called
 * on any thread, and wait while the output is behind. */
void run_output_words(struct run_output *output, struct thread_stream *stream,
		      const struct path_table *table, const uint32_t *words, size_t count);
void run_output_sweeping(struct run_output *output, const struct path_table *table);
void run_output_piece(struct run_output *output, const struct chunk *chunk);

/* The functions below may be called only on the tracer's thread. */
/* Returns the sink that takes descriptions. */
struct chunk_sink run_output_descriptions(struct run_output *output);
/* While the output is muted, history is dropped. Every stream must have been sealed and flushed
 * before muting. */
void run_output_mute(struct run_output *output, bool muted);
/* Opens a stream for a thread's history. The output owns it until run_output_close_stream. */
struct thread_stream *run_output_open_stream(struct run_output *output, pid_t tid);
/* Returns whether the stream has had words since it was last flushed. */
bool run_output_has_pending(struct run_output *output, const struct thread_stream *stream);
/* Puts the stream's history so far before any description that follows. With a filter, that holds
 * only after the next run_output_filter_batch. */
void run_output_flush_stream(struct run_output *output, struct thread_stream *stream);
/* Writes out the history of the old program, and starts the new program's with an exec. */
void run_output_exec_stream(struct run_output *output, struct thread_stream *stream);
/* Writes out the rest of the stream's history, and frees the stream. */
void run_output_close_stream(struct run_output *output, struct thread_stream *stream);
/* Returns whether the batch is so large that run_output_filter_batch should be called at once. */
bool run_output_is_full(struct run_output *output);
/* Puts the batch through the filter. All the code that it ran must have been described. Without a
 * filter this does nothing. */
void run_output_filter_batch(struct run_output *output);
