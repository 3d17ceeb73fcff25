/* The moment at which a process is saved. Its threads are all paused. */
#pragma once

#include "server/process/tracer.h"

/* A core holds the history of at most this many threads that have ended. */
#define MAX_ENDED_THREADS 32

/* A thread_past says how a thread stood at an earlier time. It owns its buffers. */
struct thread_past {
	pid_t tid;
	struct user_regs_struct registers;
	struct buffer xstate;
	uint64_t mark; /* the end of its history then; see history_range.h */
	uint64_t time;
	uint64_t values_mark; /* see capture_mark */
	struct buffer stack;  /* the memory from its stack pointer up, if that was worth keeping */
	bool stack_lost;      /* the addresses of `stack` are in other use by now */

	/* core_trace_keep_ended sets the fields below. */
	bool ended;
	unsigned slot; /* below MAX_ENDED_THREADS, and unique in the process */
	char name[32];
	struct buffer history; /* as chunks */
};

typedef VECTOR(const struct thread_past *) past_list;

/* Returns how a paused thread stands now, without its stack, and holds its history so far. */
struct thread_past thread_past_hold(struct thread *thread);
void thread_past_deinit(struct thread_past *past);

static inline struct range thread_past_stack(const struct thread_past *past)
{
	return range_sized(past->registers.rsp, past->stack.size);
}

struct snapshot {
	struct thread *thread;          /* the thread of interest, which is saved first */
	const char *reason;             /* in words */
	const siginfo_t *signal;        /* the signal that the thread took, or NULL */
	const struct thread_past *past; /* to save in place of the thread's present, or NULL */
	bool ends;                      /* the process is ending, with wait status `status` */
	int status;
	bool without_memory;
	past_list others; /* borrowed; more threads, live or ended, to save as they once were */
	const struct thread_past *ended_first; /* one of those to save before `thread`, or NULL */
};

/* Returns what to save in place of a live thread's present, or NULL. */
const struct thread_past *snapshot_past_of(const struct snapshot *snapshot,
					   const struct thread *thread);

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
