/* The trace that goes into a core: the tail of each thread's history, and what describes it.
 *
 * Most of that is read from the process when it is saved. What would be too late to read then is
 * kept here as it happens: libraries that are unloaded, and the stacks of threads attached to. */
#pragma once

#include "decoder/format/trace_writer.h"
#include "server/record/sink.h"
#include "server/record/thread_choice.h"
#include "server/save/core/snapshot.h"

struct tails;

struct tails *tails_create(void);
/* Destroy the tracer first. */
void tails_destroy(struct tails *tails);
/* For recording_options. */
struct sink *tails_sink(struct tails *tails);

/* Leaves out the history of threads that are not chosen. */
void tails_set_choice(struct tails *tails, const struct thread_choice *choice);

/* Adds chunks of its own to each trace that is written, after all others. */
typedef void tails_annex_fn(void *context, struct process *process, struct trace_writer *writer);
void tails_set_annex(struct tails *tails, tails_annex_fn *annex, void *context);

/* Appends a whole trace of the scene's process. */
void tails_write(struct tails *tails, const struct recording *recording, const struct scene *scene,
		 struct buffer *trace);
