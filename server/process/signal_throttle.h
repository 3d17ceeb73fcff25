/* Lets a driven thread make progress when signals come faster than we can deliver them.
 *
 * A delivery costs several ptrace stops, so a timer or a sender that leaves a native thread plenty
 * of time can have its next signal pending whenever we resume the thread. Two things would follow:
 *
 * - Nesting: a handler that does not block its own signal is entered again before it can return,
 *   until the stack overflows. We therefore hold such a signal while the thread is in handlers.
 * - Starvation: the interrupted code never runs. After a streak of signals that left it no time, we
 *   hold them until the handlers have returned and that code has had a slice.
 *
 * To hold a signal is to block it while the thread moves. It stays pending, and repeats of it merge
 * as they do on a busy machine. The mask is the program's own at every stop, and during every
 * system call that could see it.
 *
 * A hold is measured in units of the thread's progress, never in seconds. A single step is one
 * unit. A free run is one unit, and one more for each time that a ptrace stop, as we have measured
 * it, fits into the run. A move in which the thread got nowhere counts for nothing. */
#pragma once

#include "server/process/motion.h"
#include "server/process/syscall_table.h"
#include "server/process/tracer.h"

/* A handler that has been entered, and that the thread has not been seen to leave. */
struct handler_frame {
	struct range stack; /* where the stack pointer can be while the handler runs */
	uint64_t credit;    /* units for which signals are still held from this handler */
};

/* What is known of the latest streak of signals. In a set of signals, bit N-1 is signal N. */
struct signal_streak {
	unsigned length;
	uint64_t cost;     /* stops in handlers since the streak began */
	uint64_t progress; /* units outside handlers since the last signal */
	uint64_t nesting;  /* signals that are held while the thread is in handlers */
	uint64_t starving; /* signals that are held until the slice is over */
	uint64_t slice;    /* units left for the interrupted code; 0 until the slice begins */
	unsigned excused;  /* the syscall_flags for which a handler has had its signals let in */
};

/* Each thread has one. Times are in nanoseconds of CLOCK_MONOTONIC. */
struct signal_throttle {
	struct signal_streak streak;
	VECTOR(struct handler_frame) frames; /* outermost first */
	size_t deepest;                      /* the most frames since there were none */
	int last_signal;                     /* may be held, and is yet to be delivered; or 0 */
	bool just_left;      /* the move ended with an rt_sigreturn that had no stop of its own */
	uint64_t stop_time;  /* what a resume and the next stop take by themselves */
	address_t signal_pc; /* where the last signal that may be held arrived */
	bool ran_unheld;     /* since then, the thread has run with no signal held */
	bool move_is_held;
	uint64_t slices; /* that the interrupted code has been given */
	uint64_t moved_at;
	uint64_t interrupt_at; /* when the current move will have used up the hold, or 0 */
};

/* Accounts for the move that has just ended, once the registers are the program's own again.
 * `progressed` says whether the thread ran any instruction or system call. */
void signal_throttle_note_move(struct thread *thread, enum motion motion, bool progressed);
/* The thread is stopped with a signal of the program's, which is in thread->siginfo. */
void signal_throttle_note_signal(struct thread *thread);
/* The thread is at the first instruction of the handler for thread->delivering. */
void signal_throttle_note_handler(struct thread *thread);
/* The thread is at the entry of a system call. */
void signal_throttle_note_call(struct thread *thread, const struct syscall *call);
/* Stops holding a signal whose arrival somebody is counting on. */
void signal_throttle_exempt(struct thread *thread, int signal);

/* Blocks the signals that are to be held during the move that is about to begin. Returns whether
 * the thread must stop at system calls meanwhile. */
bool signal_throttle_hold(struct thread *thread, enum motion motion);
/* Unblocks the `held` signals, which are the thread's own or were inherited from its parent. */
void signal_throttle_release(struct thread *thread, uint64_t held);
/* Sends a thread on from a system-call stop that it made between the driver's `enter` and `leave`,
 * because signal_throttle_hold asked for such stops. */
void signal_throttle_pass_call(struct thread *thread);
/* Interrupts the threads that have run for long enough to use up their holds. */
void signal_throttle_end_holds(struct tracer *tracer);
