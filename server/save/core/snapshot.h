/* The moment at which a process is saved. Its threads are all paused. */
#pragma once

#include "server/process/tracer.h"

/* A thread_past says how a thread stood at an earlier time. */
struct thread_past {
	struct user_regs_struct registers;
	struct buffer xstate;
	uint64_t mark; /* the end of its history then; see history_range.h */
	uint64_t time;
};

struct snapshot {
	struct thread *thread;          /* the thread of interest, which is saved first */
	const char *reason;             /* in words */
	const siginfo_t *signal;        /* the signal that the thread took, or NULL */
	const struct thread_past *past; /* to save in place of the thread's present, or NULL */
	bool ends;                      /* the process is ending, with wait status `status` */
	int status;
	bool without_memory;
};

/* Iterates over the snapshot's own thread and then the other threads of its process. Pass NULL for
 * the first. */
static inline struct thread *snapshot_next_thread(const struct snapshot *snapshot,
						  const struct thread *previous)
{
	if (!previous)
		return snapshot->thread;
	const struct process *process = thread_process(snapshot->thread);
	struct thread *next =
		process_next_thread(process, previous == snapshot->thread ? NULL : previous);
	return next == snapshot->thread ? process_next_thread(process, next) : next;
}
