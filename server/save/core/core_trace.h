/* The trace that goes into a core: the tail of each thread's history, and what describes it.
 *
 * Most of the description is read from the process when it is saved. What would be too late to read
 * then is kept here as it happens: libraries that are unloaded, and the stacks of threads attached
 * to. */
#pragma once

#include "decoder/format/trace_writer.h"
#include "server/record/sink.h"
#include "server/record/thread_choice.h"
#include "server/save/core/snapshot.h"

struct core_trace;

struct core_trace *core_trace_create(void);
/* The tracer must have been destroyed first. */
void core_trace_destroy(struct core_trace *core_trace);
/* Returns the sink to put in recording_options, through which the core_trace hears of threads. */
struct sink *core_trace_sink(struct core_trace *core_trace);

/* Leaves out the history of threads that are not chosen. */
void core_trace_set_choice(struct core_trace *core_trace, const struct thread_choice *choice);

/* An extra_chunks_fn adds chunks of its own to each trace that is written, after all the others. */
typedef void extra_chunks_fn(void *context, struct process *process, struct trace_writer *writer);
void core_trace_set_extra_chunks(struct core_trace *core_trace, extra_chunks_fn *extra_chunks,
				 void *context);

/* Makes the history up to `past` outlast a thread that is about to exit. */
void core_trace_keep_ended(struct thread *thread, struct thread_past *past, unsigned slot);

/* Appends a complete trace of the snapshot's process. */
void core_trace_write(struct core_trace *core_trace, const struct recording *recording,
		      const struct snapshot *snapshot, struct buffer *trace);
