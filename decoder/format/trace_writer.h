/* Writes a trace: a trace file, or the contents of a core's note.
 *
 * Write a CHUNK_RECORDING, then for each process a CHUNK_PROCESS, its threads, its mappings and its
 * history (see chunk.h for what must precede what, and block_writer.h), and then finish.
 *
 * Failure is sticky: once output has failed, later chunks are dropped, so that what was written
 * stays a readable prefix. One thread at a time may use a writer. */
#pragma once

#include "decoder/format/chunk.h"

struct trace_writer;

/* Creates a writer that appends to `out`, which the caller keeps. */
struct trace_writer *trace_writer_to_buffer(struct buffer *out);
/* Creates a writer to `fd`, which the caller keeps. A thread of the writer's own compresses and
 * writes each chunk at once; when it is a few megabytes behind, trace_write waits for it. */
struct trace_writer *trace_writer_to_fd(int fd);

/* Writes a copy of the chunk, whose body is at most CHUNK_MAX_BODY bytes. */
void trace_write(struct trace_writer *writer, const struct chunk *chunk);
/* Works like trace_write, for a body of two unlike streams, which compress better apart. The first
 * stream has `first_size` bytes. The writer takes the memory of `body`, and leaves it empty. */
void trace_write_streams(struct trace_writer *writer, const struct chunk *chunk,
			 struct buffer *body, size_t first_size);
/* Says that the trace's times are by another machine's counter, which ended at `time`. With a rate
 * of 0, ours stands in for its rate. Call this before any chunk is written. */
void trace_writer_use_counter(struct trace_writer *writer, uint64_t time,
			      uint64_t ticks_per_second);
/* Returns a number for a new table of paths. */
uint32_t trace_writer_new_table(struct trace_writer *writer);

/* Returns the errno with which output failed, or 0. */
int trace_writer_failure(struct trace_writer *writer);
/* Marks the trace as complete, waits for the output, and frees the writer. */
struct error *trace_writer_finish(struct trace_writer *writer) MUST_CHECK;

/* Returns the time stamp counter, whose ticks are the unit of time in every chunk. */
uint64_t trace_now(void);
