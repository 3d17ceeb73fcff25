/* The chunks that describe one process of a whole run: its start, its code and its end. */
#pragma once

#include "server/save/chunks.h"

/* A run_process outlives the tracer's struct process, since a process's exit status comes after its
 * last thread has gone. */
struct run_process {
	struct chunk_sink chunks;
	const struct recording *recording;
	pid_t pid;
	bool is_first;      /* no process of the run was recorded before this one */
	size_t threads;     /* how many of its threads are recorded */
	uint64_t described; /* the highest serial of a mapping that has been written */
	uint64_t last_seen; /* the TSC when a thread last stopped being recorded */
	siginfo_t last_signal;
	pid_t signalled_tid;       /* the thread that took `last_signal` */
	struct unwinder *unwinder; /* for thread_unwind_at_start */
};

/* Writes the mappings that are new since the last call, and returns the list from process_modules.
 * A mapping may be written after history that ran in it, so it is enough to call this before
 * history is flushed and before any mapping goes. */
const code_maps *run_process_describe_code(struct run_process *entry, struct process *process);
/* Writes the calls that a thread is inside of as its history starts, if there are any. `parent`
 * made the thread, or is NULL. */
void run_process_describe_stack(struct run_process *entry, struct thread *thread,
				struct thread *parent);
/* Writes the end of the process, and frees `entry`. `exited` is the process's EVENT_EXITED, or NULL
 * if the process was detached. */
void run_process_end(struct run_process *entry, const struct event *exited);
