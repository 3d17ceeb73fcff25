/* Where history goes to be kept: news of what a saved history must describe, and for a whole run
 * the history itself. Each hook may be NULL. */
#pragma once

#include "decoder/flow/path_table.h"
#include "decoder/format/chunk.h"
#include "server/record/recording.h"

struct sink {
	bool whole;       /* hand over everything, and make the program wait rather than lose any */
	bool timed_calls; /* stamp calls and returns, and not only system calls */

	/* These come on the tracer's thread, about a recorded thread that is stopped or gone, with
	 * no lock held. All that the thread has logged has been handed over. */

	/* Before any of its history. `parent` made it, or is NULL. */
	void (*started)(struct sink *sink, struct thread *thread, struct thread *parent);
	/* Its history is about to be dropped: it exits, is detached, or is no longer recorded. */
	void (*ending)(struct sink *sink, struct thread *thread);
	/* It has a new program, and may have a new id. None of the new history has come yet. */
	void (*executed)(struct sink *sink, struct thread *thread);
	/* It is about to unmap or replace a range in which code may have run; before an exec, the
	 * range is everything. The call may yet fail. This hook may pause other threads. */
	void (*unmapping)(struct sink *sink, struct thread *thread, struct range range);
	/* It is about to change its name. */
	void (*renaming)(struct sink *sink, struct thread *thread);

	/* These come only if `whole`, on any thread of ours, and may block. `stream` is what the
	 * sink keeps at recording_sink_data. Those about `paths` come with its lock held. */

	/* The next words of a block log, cut anywhere. */
	void (*words)(struct sink *sink, void *stream, const struct path_table *paths,
		      const uint32_t *words, size_t count);
	/* Ids of this table are about to change meaning. No word that names the old ones is to
	 * come.
	 */
	void (*sweeping)(struct sink *sink, const struct path_table *paths);
	/* The next CHUNK_PT or CHUNK_BTS. */
	void (*piece)(struct sink *sink, void *stream, const struct chunk *chunk);
};

/* A pointer that the sink may keep with each thread, from `started` to `ending`. */
void **recording_sink_data(struct thread *thread);

bool recording_is_whole(const struct thread *thread);

/* Pauses a thread, and hands over all that it has logged, ending with a seal at its pc. */
void recording_flush(struct thread *thread);
/* Hands over what can be had without stopping the thread: for one that waits in a system call,
 * everything up to that call. */
void recording_drain(struct thread *thread);

/* Where a thread's probes keep their state, for the recorder to find. */
struct probe_thread **recording_probe_thread(struct thread *thread);
/* Takes the hits that inline code has left in the thread's buffer, if the recorder has one. */
void recording_drain_hits(struct thread *thread);
