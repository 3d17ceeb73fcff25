/* How the translator or a recorder takes over the running of threads. Drivers are in translate/ and
 * record/. Inline probes, whose code runs inside the translator, also use this header. A layer that
 * only watches threads includes observer.h.
 *
 * A "driven" thread moves in three ways only, and observers hear of each: freely, between the
 * driver's `enter` and `leave`; by one native instruction; or into a signal handler. Outside
 * `enter` and `leave` its registers are the program's own. */
#pragma once

#include <pthread.h>

#include "server/process/observer.h"

enum entry {
	ENTRY_RUN,  /* The registers are set for the thread to run freely. */
	ENTRY_STEP, /* The thread must take one native step. */
	ENTRY_RETRY /* The resume must start again; the thread may no longer be driven. */
};

/* A tracer has one driver at most. */
struct driver {
	/* Prepares a stopped thread that the client wants to run. */
	enum entry (*enter)(struct thread *thread);
	/* Restores the program's registers. `info` is the signal that stopped the thread, which the
	 * hook may correct. It is NULL if no signal did, or if the signal came before the thread
	 * moved. Returns false if the driver's own code raised the signal. */
	bool (*leave)(struct thread *thread, siginfo_t *info);
	/* Comes before each native step. Returns false if the driver did the instruction's work
	 * itself. */
	bool (*will_step)(struct thread *thread, const struct step *step);
	/* Whether the driver has mapped something of its own in the range. The hook may be NULL. */
	bool (*owns)(struct space *space, struct range range);
	/* Whether the driven thread's seccomp filters let a call through. The hook may be NULL. */
	bool (*permits)(struct thread *thread, long number, const uint64_t arguments[6]);
	/* Makes the threads of the space behave as if we had been killed. The hook takes no lock
	 * and allocates nothing, and may be NULL. */
	void (*abandon)(struct space *space);
	/* Says which signals we have blocked in a thread that would outlive us, so that it can
	 * unblock them itself if we die. The hook may be NULL. */
	void (*holds)(struct thread *thread, uint64_t signals);
};

void tracer_set_driver(struct tracer *tracer, const struct driver *driver);
/* Stops a freely running driven thread soon, with no event. Any of our threads may call this
 * function and the next. */
void tracer_interrupt_later(struct tracer *tracer, pid_t tid);
/* Has the tracer ask again whether its stopped threads may move. */
void tracer_wake(struct tracer *tracer);

/* Asks a moving thread to stop, and does not wait for that. */
void thread_interrupt(struct thread *thread);
/* Makes every thread of the space that is between `enter` and `leave` stop before it runs on. */
void space_interrupt(struct space *space);

/* Pauses only the threads that may be running the program's own copy of its code. */
void space_pause_native(struct space *space);
/* As process_write, with a lock held while the bytes change. A driver that reads code under that
 * lock then sees either none of the new bytes or all of them. */
struct error *process_write_code(struct process *process, pthread_mutex_t *lock, address_t address,
				 const void *bytes, size_t size) MUST_CHECK;

/* Gives the caller some executable bytes after the end of the vDSO's image, for as long as the
 * space lasts. The range is empty if there is no room, or if they have been given already. */
struct range space_claim_vdso_padding(struct space *space);

/* A time before the process and those that it was forked from began, or 0 if none is known. */
time_t process_started_after(const struct process *process);
/* Whether the process is the child of a vfork whose parent still waits. */
bool process_borrows_memory(const struct process *process);

/* Starts or stops driving a thread, which must be paused. */
void thread_set_driven(struct thread *thread, bool driven);
/* Breaks off the resume that is under way, so that every other paused thread moves first. */
void thread_yield(struct thread *thread);
/* The registers of a stopped thread, to be changed in place. */
struct user_regs_struct *thread_edit_registers(struct thread *thread);
/* Gives the client an EVENT_BREAKPOINT at the pc in place of a step. It is for the `will_step`
 * hook. */
void thread_report_breakpoint(struct thread *thread);
/* Says that the thread made rt_sigreturn while it ran freely, and has run nothing since. It is for
 * the `leave` hook. */
void thread_note_left_handler(struct thread *thread);
/* Says that the thread stands just after a call that returned with no stop. A signal may have cut
 * it short all the same, by waking this thread and then being taken by another. It is for the
 * `leave` hook, after thread_set_call_start. */
void thread_note_unseen_return(struct thread *thread, uint64_t number);
/* Says when the system call that a stop has just interrupted began, in CLOCK_MONOTONIC ns. */
void thread_set_call_start(struct thread *thread, uint64_t nanoseconds);

/* Makes an interrupted sleep start again by its own number, which a seccomp filter knows of. */
void thread_avoid_restart_syscall(struct thread *thread);
/* Whether the client has taken the thread out of an interrupted sleep, as GDB does to call a
 * function, and may yet put it back. */
bool thread_has_sleep_aside(const struct thread *thread);

/* Whether the instruction at the pc raised the signal, rather than a process or a timer. */
bool signal_is_from_instruction(const siginfo_t *info);

/* Copies bytes to just below the thread's red zone, and returns their address, or 0. */
address_t thread_write_scratch(struct thread *thread, const void *bytes, size_t size);
/* Makes a paused thread run a system call, and leaves it as it was. `result` may be NULL; a failed
 * call is an error with its errno. */
struct error *thread_inject(struct thread *thread, uint64_t *result, long number,
			    const uint64_t arguments[6]) MUST_CHECK;
/* Whether thread_inject can work. It cannot while the thread is running, ending, or in a system
 * call that can neither be finished nor taken back. */
bool thread_can_inject(const struct thread *thread);
/* Whether we know that no seccomp filter of the thread's would refuse the call, or kill for it. */
bool thread_may_call(struct thread *thread, long number, const uint64_t arguments[6]);
