/* Who hears of recorded threads, and where their history goes to be kept. Each hook may be NULL. */
#pragma once

#include "decoder/flow/path_table.h"
#include "decoder/format/chunk.h"
#include "server/record/recording.h"

/* The hooks are called on the tracer's thread, with no lock held, about a recorded thread that is
 * stopped or gone. All that the thread has logged has been handed to the sink. Observers hear of
 * `started`, `executed` and `renaming` in the order in which they were added, and of the other
 * events in reverse, so that a later observer can rely on an earlier one throughout. */
struct recording_observer {
	/* None of the thread's history has come yet. `parent` made the thread, or is NULL. */
	void (*started)(struct recording_observer *self, struct thread *thread,
			struct thread *parent);
	/* The history is about to be dropped: the thread exits, is detached, or is no longer
	 * recorded. */
	void (*ending)(struct recording_observer *self, struct thread *thread);
	/* The thread has called exec, and may have a new id. The old program's history is over. */
	void (*program_ended)(struct recording_observer *self, struct thread *thread);
	/* This follows `program_ended`. None of the new program's history has come yet. */
	void (*executed)(struct recording_observer *self, struct thread *thread);
	/* The thread is about to unmap or replace a range in which code may have run; before an
	 * exec, the range is everything. The call may yet fail. This hook may pause other threads.
	 */
	void (*unmapping)(struct recording_observer *self, struct thread *thread,
			  struct range range);
	/* The thread is about to change its name. */
	void (*renaming)(struct recording_observer *self, struct thread *thread);
};

/* Call this before any thread is recorded. The observer is borrowed. */
void recording_observe(struct recording *recording, struct recording_observer *observer);

/* A recording has one sink at most, which is also its first observer. */
struct sink {
	struct recording_observer observer;
	bool whole;       /* hand over everything, and make the program wait rather than lose any */
	bool no_history;  /* nobody reads any history, so the recorder may leave it out */
	bool timed_calls; /* stamp calls and returns, and not only system calls */

	/* The hooks below are called only if `whole` is set, on any thread of ours, and may block.
	 * `stream` is what the sink keeps at recording_sink_data. A hook that is given `paths` is
	 * called with their lock held. */

	/* Takes the next words of a block log, cut anywhere. */
	void (*words)(struct sink *sink, void *stream, const struct path_table *paths,
		      const uint32_t *words, size_t count);
	/* The table's ids are about to change meaning. All words with the old ones have come. */
	void (*sweeping)(struct sink *sink, const struct path_table *paths);
	/* Takes the next CHUNK_PT or CHUNK_BTS. */
	void (*piece)(struct sink *sink, void *stream, const struct chunk *chunk);
};

/* A pointer that the sink may keep with each thread, from `started` to `ending`. */
void **recording_sink_data(struct thread *thread);

/* Tells the observers of the system call that the stopped thread is about to make, if it matters.
 */
void recording_will_call(struct thread *thread);

bool recording_is_whole(const struct thread *thread);
/* For the `ending` hook: whether the history ends at an exec, so that the process's mappings and
 * names are already those of a program that is skipped. */
bool recording_ends_at_exec(struct thread *thread);

/* Pauses a thread, and hands over all that it has logged, ending with a seal at its pc. */
void recording_flush(struct thread *thread);
/* Hands over what can be had without stopping the thread: for one that waits in a system call,
 * everything up to that call. */
void recording_drain(struct thread *thread);
