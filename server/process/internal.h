/* The state behind tracer.h, shared by the files of this folder. */
#pragma once

#include <assert.h>
#include <pthread.h>
#include <sys/ptrace.h>
#include <sys/queue.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/map.h"
#include "server/process/driver.h"
#include "server/process/fatal.h"
#include "server/process/guard.h"
#include "server/process/modules.h"
#include "server/process/motion.h"
#include "server/process/signal_throttle.h"
#include "server/process/syscall_table.h"

#define DEBUG_SLOTS 4
#define INT3 0xcc
#define FLAG_TRAP 0x100
#define SYSCALL_BYTES 2
#define SYSCALL_STOP (SIGTRAP | 0x80)

enum thread_stage {
	THREAD_ALIVE,
	THREAD_EXITED, /* past its last stop, and not yet reaped */
	THREAD_GONE,   /* to be freed */
};

/* A system call with a timeout that is being restarted; see restart.c. */
struct timed_call {
	uint64_t began; /* CLOCK_MONOTONIC ns; 0 if unknown */
	bool restarting;
	bool patched; /* `argument` holds what the timeout's register held */
	uint64_t argument;
};

/* A call that has moved only some of its bytes; see transfer.c. */
struct transfer {
	enum {
		TRANSFER_NONE,
		TRANSFER_SHORT,   /* the thread is after the call, with the count so far */
		TRANSFER_REWOUND, /* it is on its way to make the call again */
		TRANSFER_RESUMED, /* it is in that call, whose arguments are ours */
	} stage;
	struct user_regs_struct registers; /* at TRANSFER_SHORT */
	struct range rest;
};

struct thread {
	TAILQ_ENTRY(thread) link;
	struct process *process;
	pid_t tid;
	enum thread_stage stage;
	enum motion motion;
	enum stop_point stopped_at;

	bool resumed;
	bool halt_requested;
	struct resume resume;
	struct event pending;
	uint64_t pending_order; /* lower goes first */
	struct event last;

	struct user_regs_struct registers;
	bool registers_valid;
	bool registers_dirty;
	uint64_t debug_version;

	siginfo_t siginfo; /* of the signal last held */
	bool has_siginfo;
	siginfo_t signal;       /* to deliver at the next resume, unless si_signo is 0 */
	siginfo_t waiting_trap; /* see step_end */
	bool stop_deferred;     /* a SIGSTOP came during a system call of ours */
	uint64_t held_signals;  /* blocked by us, while it moves */
	guard_item guarded_signals;
	struct signal_throttle throttle;
	int delivering;           /* the signal passed with the last resume */
	VECTOR(siginfo_t) resent; /* signals that we sent again, to pass on when they come */
	bool job_stopped;

	struct step step;
	int syscall; /* the last that it was seen to enter */
	address_t moved_from_sp;
	address_t moved_from_pc;
	bool own_trap_flag;
	bool trap_unblocked;
	bool trap_ignored;
	bool stepped_last;       /* its last move was a single step, so `trap_ignored` is current */
	bool needs_plain_resume; /* see step_finish */
	bool interrupted;
	bool yields;
	bool has_untraced_vfork_child; /* we have released the child of its vfork */
	bool passing;                  /* the breakpoint at `passing_at`; see pass.c */
	address_t passing_at;
	pid_t cloned_by;          /* the thread whose EVENT_CLONE announces it, or 0 */
	address_t saved_sleep_sp; /* see thread_has_sleep_aside: its stack pointer, or 0 */
	struct timed_call timed_call;
	struct transfer transfer;

	bool driven;
	struct thread_layers layers;
};

struct debug_slot {
	address_t address;
	uint8_t size;
	enum breakpoint_kind kind;
	unsigned users;
};

struct process {
	TAILQ_ENTRY(process) link;
	TAILQ_HEAD(, thread) threads;
	struct tracer *tracer;
	struct space *space;
	pid_t pid;
	pid_t parent_tid; /* the traced thread that forked it, or 0 */
	pid_t host;       /* see process_host, or 0 */
	bool attached;
	bool dies_with_tracer;
	bool dying; /* all of its threads are on their way out */
	bool dead;
	bool silent; /* its end gives no event */
	struct debug_slot debug[DEBUG_SLOTS];
	uint64_t debug_version;
	guard_item guarded_debug;
	struct process_layers layers;
};

struct space {
	struct tracer *tracer;
	unsigned users;
	int memory_fd;
	int maps_fd;
	code_maps modules;       /* as process_modules last found them */
	struct map breakpoints;  /* address -> its owners << 8 | the byte that int3 replaced */
	unsigned untraced_users; /* released processes that may still run in it */
	struct map deferred;     /* addresses of the int3s that wait for those to leave */
	pid_t guarded_pid;       /* of a process that has it and would outlive us, or 0 */
	struct map guarded;      /* address -> guard_item */
	address_t syscall_site;  /* of some `syscall` instruction, or 0 */
	struct space_layers layers;
};

struct wait_result {
	pid_t tid;
	int status;
};

typedef VECTOR(struct wait_result) wait_results;

/* What launched programs inherit in place of our own changed state. */
struct inherited_state {
	sigset_t mask;
	sigset_t ignored;
	struct rlimit descriptors;
};

struct tracer {
	TAILQ_HEAD(, process) processes;
	struct map threads; /* tid -> struct thread * */
	struct tracer_policy policy;
	const struct driver *driver;
	VECTOR(const struct observer *) observers;
	bool reports_diversions; /* some observer has that hook */
	struct tracer_layers layers;
	struct guard *guard; /* from the first attach on */
	struct inherited_state inherited;
	int signal_fd;
	int epoll_fd;     /* over that, and what the driver watches */
	int timer_fd;     /* also watched, from when it is first needed */
	uint64_t wake_at; /* what that is set to, or 0 */
	uint64_t events_posted;
	uint64_t module_serials; /* the last that was given out */
	VECTOR(struct space *) unused_spaces;
	bool has_gone;
	unsigned dispatching; /* how many calls of wait_and_dispatch are acting on a status */
	VECTOR(struct event) queued_events; /* events that halt no thread */
	wait_results backlog;               /* taken from the kernel, and not yet acted on */
	wait_results early_stops;           /* first stops that came before the parent's event */

	struct map let_go; /* the pids that process_let_go has detached */

	pthread_mutex_t interrupts_lock;
	VECTOR(pid_t) interrupts;
};

/* Calls a hook of each observer that has it. A hook may add an observer. */
#define NOTIFY(tracer, hook, ...)                                                                  \
	do {                                                                                       \
		for (size_t i_ = 0; i_ < (tracer)->observers.count; i_++)                          \
			if ((tracer)->observers.items[i_]->hook)                                   \
				(tracer)->observers.items[i_]->hook(__VA_ARGS__);                  \
	} while (0)

/* Whether the thread may be running the program, so that its registers are not ours to look at. A
 * thread that is killed stops being so before any caller can learn of it. */
static inline bool thread_is_running(const struct thread *thread)
{
	return thread->stage == THREAD_ALIVE && thread->motion != MOTION_NONE &&
	       thread->motion != MOTION_VFORK && thread->motion != MOTION_ENDING;
}

static inline bool signal_is_from_write(int signal)
{
	return signal == SIGPIPE || signal == SIGXFSZ;
}

/* ptrace with numbers for arguments. Failure with ESRCH means that the thread has been killed; its
 * end will come through wait, so most callers need not look. */
static inline long trace(enum __ptrace_request request, pid_t tid, uintptr_t address,
			 uintptr_t data)
{
	return ptrace(request, tid, address, data);
}

/* tracer.c */
void thread_post(struct thread *thread, struct event event);
void thread_interrupt(struct thread *thread);
void tracer_free_gone(struct tracer *tracer);

/* lookup.c */
/* Also finds a thread that has exited and is not yet reaped. */
struct thread *tracer_find_any_thread(const struct tracer *tracer, pid_t tid);
/* Iterates over the live threads of every process. */
struct thread *tracer_next_thread(const struct tracer *tracer, const struct thread *previous);
/* Whether the client wants the system call reported. */
bool thread_catches_syscall(const struct thread *thread, int number);
struct process *thread_unannounced_child(const struct thread *thread);

/* wait.c */
/* Acts on one stop or exit. Returns false if there is none, or with `block`, none can come. */
bool wait_and_dispatch(struct tracer *tracer, bool block);
/* Waits for one thread, keeping what comes from others. Returns false if nothing can come. */
bool wait_for_thread(struct tracer *tracer, pid_t tid, int *status);
/* As wait_and_dispatch with `block`, for a caller that needs this thread to stop or end. */
bool wait_on_behalf_of(struct thread *thread);
/* Gives back a status from wait_for_thread, to be acted on in the usual way. */
void wait_put_back(struct tracer *tracer, pid_t tid, int status);

/* stop.c */
void stop_dispatch(struct thread *thread, int status);

/* resume.c */
void thread_proceed(struct thread *thread);
void thread_move(struct thread *thread, enum __ptrace_request request, int signal,
		 enum motion motion);
/* Sends a signal that could not be passed with a resume, to be delivered with no event. */
void thread_resend(struct thread *thread, const siginfo_t *info);
void thread_queue_signal(struct thread *thread, int signal);
/* Readies the queued signal, and returns what to pass with the resume or the detach. */
int thread_take_signal(struct thread *thread);
bool thread_is_in_syscall(const struct thread *thread);
/* For a thread that will stay halted for long: makes it safe to lose its tracer. */
void thread_secure_after_step(struct thread *thread);

/* step.c */
/* Returns false if the thread has not moved, because the driver stood in for the instruction. */
bool step_begin(struct thread *thread);
/* Undoes what stepping needed, at whatever stop comes next. Returns false if the signal that the
 * thread holds is to be dropped. */
bool step_end(struct thread *thread, bool holds_signal);
/* The instruction has run. */
void step_finish(struct thread *thread);
/* Ends the client's step, unless the pc is still in its range. */
void step_report(struct thread *thread);
/* The step ended in a trap of ours. */
void step_repair_trap_action(struct thread *thread);

/* pass.c */
bool pass_is_due(struct thread *thread);
/* As step_begin, but the step is over when it returns. */
bool pass_step(struct thread *thread);

/* restart.c */
/* Whether a call's result is one by which the kernel asks for a restart. */
bool restart_is_code(uint64_t result);
bool restart_is_pending(struct thread *thread);
/* The client changes the registers, or resumes the thread. */
void restart_note_change(struct thread *thread, const struct user_regs_struct *before);
void restart_note_resume(struct thread *thread);
void restart_after_interruption(struct thread *thread);
void restart_at_entry(struct thread *thread);
void restart_at_return(struct thread *thread, bool interrupted);
/* For a thread at a call's entry: the registers that it would have, had it not entered. */
struct user_regs_struct restart_take_back(struct thread *thread);
/* Before a detach. */
void restart_let_go(struct thread *thread);
/* Reads an option of the socket that is the call's first argument. */
bool restart_socket_option(struct thread *thread, int option, void *value, socklen_t size);

/* transfer.c */
bool transfer_is_unfinished(struct thread *thread);
void transfer_after_interruption(struct thread *thread);
/* Just before the thread is resumed, up to the call's entry. */
void transfer_rewind(struct thread *thread);
/* These two return whether the call is one of ours, for the rest. */
bool transfer_at_entry(struct thread *thread);
bool transfer_abandon(struct thread *thread);
void transfer_at_return(struct thread *thread, bool interrupted);

/* inject.c */
/* Copies bytes to below the thread's red zone, and returns their address, or 0. */
address_t thread_write_scratch(struct thread *thread, const void *bytes, size_t size);

/* lifecycle.c */
struct process *process_create(struct tracer *tracer, pid_t pid, struct space *space);
struct thread *thread_create(struct process *process, pid_t tid);
void thread_mark_gone(struct thread *thread);
void process_mark_gone(struct process *process);
/* The child has inherited the `held` signals in its mask. */
void lifecycle_spawned(struct thread *parent, uint64_t held);
void lifecycle_executed(struct tracer *tracer, pid_t pid);
void lifecycle_exiting(struct thread *thread);
void lifecycle_let_exit(struct thread *thread);
void lifecycle_reaped(struct thread *thread, int status);

/* attach.c */
/* Becomes the tracer of one thread, which keeps running. */
struct error *seize(pid_t tid, bool dies_with_tracer);

/* release.c */
/* As process_detach, but the process is freed only by the next sweep. */
void process_release(struct process *process);

/* space.c */
struct space *space_create(struct tracer *tracer, pid_t tid);
/* Has the guard take its breakpoints out, if we are killed. */
void space_guard(struct space *space, pid_t pid);
/* The next sweep frees a space with no user, so that one outlives any pause. */
void space_unuse(struct space *space);
void space_destroy(struct space *space);
bool space_has_int3(const struct space *space, address_t address);
struct error *space_insert_int3(struct space *space, unsigned owners, address_t address);
struct error *space_remove_int3(struct space *space, unsigned owners, address_t address);
void space_remove_every_int3(struct space *space, unsigned owners);
/* An int3 would kill a process that we no longer trace, so none goes in while one is there. */
void space_add_untraced_user(struct space *space);
void space_drop_untraced_user(struct space *space);
/* Takes an int3 out for one step, without telling the driver. The result, which is 0 if there was
 * none, goes to space_restore_int3. */
uint64_t space_lift_int3(struct space *space, address_t address);
void space_restore_int3(struct space *space, address_t address, uint64_t saved);

/* breakpoint.c */
void debug_registers_apply(struct thread *thread);
void debug_registers_disable(pid_t tid);
/* The slot that caused the thread's debug trap, or NULL. */
const struct debug_slot *debug_registers_hit(struct thread *thread);
bool process_has_debug_slot(const struct process *process, enum breakpoint_kind kind,
			    address_t address);
void process_clear_debug_slots(struct process *process);

/* registers.c */
void thread_flush_registers(struct thread *thread);
/* The same, if the thread would outlive us: it would go on with what the kernel has. */
void thread_secure_registers(struct thread *thread);
uint64_t thread_signal_mask(struct thread *thread);
void thread_set_signal_mask(struct thread *thread, uint64_t mask);
