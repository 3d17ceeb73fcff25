/* The state behind tracer.h, observer.h and driver.h. Only the files of this folder include it. */
#pragma once

#include <assert.h>
#include <pthread.h>
#include <sys/ptrace.h>
#include <sys/queue.h>
#include <sys/resource.h>

#include "base/map.h"
#include "server/process/driver.h"
#include "server/process/fatal.h"
#include "server/process/guard.h"
#include "server/process/modules.h"
#include "server/process/motion.h"
#include "server/process/signal_throttle.h"
#include "server/process/syscall_table.h"
#include "server/process/trampoline.h"
#include "server/process/wait.h"

#define DEBUG_SLOTS 4
#define INT3 0xcc
#define FLAG_TRAP 0x100
#define SYSCALL_BYTES 2
#define SYSCALL_STOP (SIGTRAP | 0x80)

enum thread_stage {
	THREAD_ALIVE,
	THREAD_EXITED, /* past its last stop, and not yet reaped */
	THREAD_GONE,   /* reaped or detached, and waiting for tracer_free_gone */
};

/* A system call with a timeout, which restart.c may have to make again. */
struct timed_call {
	uint64_t began;    /* CLOCK_MONOTONIC ns, or 0 if unknown */
	bool restarting;   /* The next call that the thread enters is this one again. */
	bool patched;      /* We have put a shorter timeout in the call's register. */
	uint64_t argument; /* what that register held */
};

/* A system call that has moved only some of its bytes; see transfer.c. */
struct transfer {
	enum {
		TRANSFER_NONE,
		TRANSFER_SHORT,   /* The thread is after the call, with the count so far. */
		TRANSFER_REWOUND, /* The thread is on its way to make the call again. */
		TRANSFER_RESUMED, /* The thread is in the second call, with our arguments. */
	} stage;
	struct user_regs_struct registers; /* as they were at TRANSFER_SHORT */
	struct range rest;                 /* the next run of bytes to move */
	bool piece_is_new;     /* The last call moved a whole struct iovec, and did not wait. */
	struct syscall second; /* what the kernel is asked for at TRANSFER_RESUMED */
	bool on_trampoline;    /* The second call is made from a trampoline. */
};

/* What a thread gets back after a system call of ours. */
struct injection {
	struct user_regs_struct registers;
	uint64_t mask;
};

/* A thread belongs to its process. */
struct thread {
	TAILQ_ENTRY(thread) link;
	struct process *process;
	uint64_t serial; /* An older thread has a lower one. */
	bool listed;     /* It is among the tracer's `candidates`. */
	pid_t tid;
	enum thread_stage stage;
	enum motion motion;
	enum stop_point stopped_at;
	bool interrupted;  /* We have sent PTRACE_INTERRUPT, and seen no stop since. */
	bool paused_by_us; /* We had sent it when the present stop came. */
	bool stop_kept;    /* The kernel still has the status of its stop; see status.c. */
	bool job_stopped;  /* Job control has stopped the thread's process. */

	/* What the client has asked for, and what it has been told */
	bool resumed;
	bool halt_requested;
	struct resume resume;
	struct event pending;   /* not yet handed out */
	uint64_t pending_order; /* The lowest is handed out first. */
	struct event last;
	pid_t cloned_by; /* the thread whose EVENT_CLONE announces this one, or 0 */
	bool passing;    /* The next move passes the breakpoint at `passing_at`; see pass.c. */
	address_t passing_at;

	/* Registers */
	struct user_regs_struct registers;
	bool registers_valid;   /* They have been read since the last stop. */
	bool registers_dirty;   /* The kernel does not have our changes yet. */
	uint64_t debug_version; /* of the debug slots that the thread's registers hold */

	/* Signals */
	siginfo_t siginfo; /* of the signal that the thread is stopped with */
	bool has_siginfo;
	siginfo_t kernel_siginfo; /* as the kernel gave it at this stop, unless si_signo is 0 */
	siginfo_t signal;         /* to deliver at the next resume, unless si_signo is 0 */
	int delivering;           /* the signal that was passed with the last resume */
	VECTOR(siginfo_t) resent; /* signals that we sent again, to pass on when they come */
	bool stop_deferred;       /* A SIGSTOP came during a system call that we injected. */
	address_t moved_from_sp;  /* the stack pointer before the last MOTION_DELIVER */
	address_t moved_from_pc;  /* the pc before the last MOTION_DELIVER */
	struct signal_throttle throttle;
	uint64_t held_signals;      /* those that the throttle has blocked for this move */
	guard_item guarded_signals; /* has the guard unblock `held_signals` */

	/* Native steps; see step.c */
	struct step step;
	bool own_trap_flag;      /* The program itself had set the trap flag. */
	bool trap_unblocked;     /* We have unblocked SIGTRAP for the step. */
	bool trap_ignored;       /* The program ignores SIGTRAP; valid with `stepped_last`. */
	bool stepped_last;       /* The last move was a single step. */
	bool needs_plain_resume; /* The next move must not be a single step; see step_finish. */
	address_t own_int3; /* an int3 that has turned out to be no uprobe, until it is stepped */
	siginfo_t waiting_trap; /* a blocked SIGTRAP that the step let through; see step_end */

	/* System calls */
	int syscall;              /* the last that the thread was seen to enter */
	address_t saved_sleep_sp; /* the stack pointer of a sleep that is set aside, or 0 */
	struct timed_call timed_call;
	struct transfer transfer;
	struct trampoline *trampoline;     /* or NULL */
	const struct injection *injection; /* the call of ours that is under way, or NULL */
	int injected_descriptor; /* one that an injected call has opened and none has closed, or -1
				  */
	bool has_untraced_vfork_child; /* We have released the child that the thread waits for. */

	bool driven;
	bool calls_watched; /* see thread_watch_calls */
	bool yields;        /* thread_yield has broken off the resume that is under way. */
	struct thread_layers layers;
};

/* One of the CPU's debug address registers. It is free if it has no users. */
struct debug_slot {
	address_t address;
	uint8_t size;
	enum breakpoint_kind kind;
	unsigned users;
};

/* A process belongs to the tracer. */
struct process {
	TAILQ_ENTRY(process) link;
	TAILQ_HEAD(, thread) threads;
	struct tracer *tracer;
	struct space *space; /* NULL once the process is dead */
	pid_t pid;
	pid_t parent_tid; /* the traced thread that forked the process, or 0 */
	pid_t host;       /* see process_host, or 0 */
	bool attached;    /* We attached to the process, or to an ancestor. */
	bool dies_with_tracer;
	bool dying;            /* All of its threads are on their way out. */
	bool exec_entered;     /* One of its threads has been seen to call exec. */
	bool dead;             /* It has ended or been detached, and waits for tracer_free_gone. */
	bool silent;           /* Its end gives no event. */
	uint64_t signalled_at; /* when a thread last stopped for a signal, in CLOCK_MONOTONIC ns */
	struct debug_slot debug[DEBUG_SLOTS];
	uint64_t debug_version;   /* counts the changes to `debug` */
	guard_item guarded_debug; /* has the guard clear the debug registers */
	struct process_layers layers;
};

/* An address space is shared by the processes that use it, and outlives the last of them until
 * tracer_free_gone. */
struct space {
	struct tracer *tracer;
	unsigned users;
	int memory_fd;
	int maps_fd;
	code_maps modules;         /* as process_modules last found them */
	struct map breakpoints;    /* address -> its owners << 8 | the byte that int3 replaced */
	unsigned untraced_users;   /* released processes that may still run in the space */
	struct map deferred;       /* the breakpoints, for as long as there are untraced users */
	pid_t guarded_pid;         /* a process that has the space and would outlive us, or 0 */
	struct map guarded;        /* address of a breakpoint -> guard_item */
	address_t syscall_site;    /* of some `syscall` instruction, or 0 */
	struct range vdso;         /* as it was last found; may be empty */
	uint32_t trampoline_slots; /* a bit for each that is in use */
	struct map under_int3; /* address -> the eight bytes there, with the first from the file */
	struct range return_trampoline; /* the kernel's pages for uprobes, once they are met */
	struct range call_trampoline;
	struct space_layers layers;
};

/* Our signal state and descriptor limit from before we changed them, for launched programs. */
struct inherited_state {
	sigset_t mask;
	sigset_t ignored;
	struct rlimit descriptors;
};

/* A file with no build id, whose checksums modules.c has computed. */
struct summed_file {
	uint64_t version[5]; /* its device, inode, size, and time of change */
	struct file_checksums checksums;
};

typedef VECTOR(struct thread *) thread_vector;

struct tracer {
	TAILQ_HEAD(, process) processes;
	struct map threads; /* tid -> struct thread * */
	struct tracer_policy policy;
	const struct driver *driver;
	VECTOR(const struct observer *) observers;
	bool reports_diversions; /* Some observer has the `diverted` hook. */
	struct tracer_layers layers;
	pid_t pid; /* our own */
	time_t created;
	bool has_attached;
	struct guard *guard; /* NULL until the first attach */
	struct inherited_state inherited;
	int signal_fd;
	int epoll_fd;     /* over the other two, and what tracer_watch adds */
	int timer_fd;     /* the signal throttle's timer, or -1 until it is needed */
	uint64_t wake_at; /* when the timer expires, in CLOCK_MONOTONIC ns, or 0 */
	int stat_fd;      /* the `stat` file of the thread `stat_tid`, or -1 */
	pid_t stat_tid;
	uint64_t events_posted;
	uint64_t module_serials; /* the last that was given out */
	VECTOR(struct summed_file) summed_files;
	VECTOR(struct space *) unused_spaces;
	/* The threads that may have an event or be ready to move, oldest first. The event loop
	 * looks at no others, so a stop costs the same however many threads are running or halted.
	 */
	thread_vector candidates;
	thread_vector gone_threads; /* for tracer_free_gone */
	bool has_dead_process;
	bool expects_sigchld; /* Since it was last read, a status has come or the caller has waited.
			       */
	uint64_t threads_created;
	unsigned dispatching; /* how many calls of wait_and_dispatch are acting on a status */
	VECTOR(struct event) queued_events; /* events that halt no thread */
	struct waiter waiter;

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

/* Whether the thread may be running the program, so that its registers cannot be used. A kill never
 * makes this true of a thread that was stopped. */
static inline bool thread_is_running(const struct thread *thread)
{
	return thread->stage == THREAD_ALIVE && thread->motion != MOTION_NONE &&
	       thread->motion != MOTION_VFORK && thread->motion != MOTION_ENDING;
}

/* Whether the signal is one that a failing write raises in the thread that made it. */
static inline bool signal_is_from_write(int signal)
{
	return signal == SIGPIPE || signal == SIGXFSZ;
}

/* Calls ptrace with numbers for arguments. Failure with ESRCH means that the thread has been
 * killed. Its end will come through wait, so most callers need not check. */
static inline long trace(enum __ptrace_request request, pid_t tid, uintptr_t address,
			 uintptr_t data)
{
	return ptrace(request, tid, address, data);
}

/* tracer.c */
/* Has the event loop look at a thread that has stopped, been resumed, or got an event. */
void thread_attend(struct thread *thread);
/* Makes the event the pending one of a stopped thread, and fills in whose it is. */
void thread_post(struct thread *thread, struct event event);
/* Makes tracer_fd readable from a time on, in CLOCK_MONOTONIC ns, or with 0 at no time. `*timer_fd`
 * is opened if it is -1. Returns false if there is no timer. */
bool tracer_set_timer(struct tracer *tracer, int *timer_fd, uint64_t when);
/* Frees the threads, processes and spaces that are gone. No caller may still hold a pointer to
 * one. */
void tracer_free_gone(struct tracer *tracer);

/* lookup.c */
/* Finds a thread as tracer_find_thread does, and also one that has exited and is not yet reaped. */
struct thread *tracer_find_any_thread(const struct tracer *tracer, pid_t tid);
/* The child of the thread's pending fork or vfork event, or NULL. */
struct process *thread_unannounced_child(const struct thread *thread);

/* status.c */
/* Adds one or more statuses to the backlog. Returns false if there is none, or with `block`, if
 * none can come. `wanted` is the thread that the caller waits for, or 0. */
bool status_collect(struct tracer *tracer, pid_t wanted, bool block);
/* Does the same without blocking, and overlooks no thread, however many there are. */
bool status_collect_now(struct tracer *tracer);
/* Whether a status is found by the thread that SIGCHLD names, so that each one has to be read. */
bool status_needs_signals(const struct tracer *tracer);
/* Takes a pending SIGCHLD, so that tracer_fd is no longer readable for it. */
void status_read_signal(struct tracer *tracer);
/* Notes that the thread is about to be resumed or interrupted, so that a new status will come. */
void status_expect(struct thread *thread);
/* Notes that the thread is leaving its stop, which may have been a kept one, and so also
 * its `kernel_siginfo`. */
void status_forget_kept(struct thread *thread);

/* wait.c */
/* Acts on one stop or exit. Returns false if there is none, or with `block`, if none can come. */
bool wait_and_dispatch(struct tracer *tracer, bool block);
/* Waits for a status of one thread, and keeps those of other threads for later. Returns false if
 * none can come. */
bool wait_for_thread(struct tracer *tracer, pid_t tid, int *status);
/* Does what wait_and_dispatch does with `block`, for a caller that needs this thread to stop or
 * end. */
bool wait_on_behalf_of(struct thread *thread);

/* stop.c */
/* Acts on a ptrace stop, and leaves the thread stopped with the program's own registers. A stop
 * that is only on the way to another is passed through. */
void stop_dispatch(struct thread *thread, int status);
/* The kernel reports an interrupt before a fault or trap that came at the same moment. That signal
 * would be misread if it were seen apart from its instruction, so if this returns true the caller
 * lets it arrive first. */
bool stop_hides_instruction_signal(struct thread *thread);
/* Whether a signal that the thread has not blocked is waiting for it. */
bool thread_has_signal_pending(struct thread *thread);

/* resume.c */
/* Sets a resumed and stopped thread moving, unless it first gets an event or yields. */
void thread_proceed(struct thread *thread);
/* Makes the ptrace request that starts a motion. */
void thread_move(struct thread *thread, enum __ptrace_request request, int signal,
		 enum motion motion);
/* Sends a signal that could not be passed with a resume, to be delivered with no event. */
void thread_resend(struct thread *thread, const siginfo_t *info);
/* Arranges for a signal to be delivered when the thread next moves. */
void thread_queue_signal(struct thread *thread, int signal);
/* Readies the queued signal, and returns what to pass with the resume or the detach. */
int thread_take_signal(struct thread *thread);
/* Takes a thread into the handler of the signal that it is stopped with, if it is to get one. After
 * a system call of ours that signal could only be sent again, without its sender and its value. */
void thread_enter_handler_now(struct thread *thread);
bool thread_is_in_syscall(const struct thread *thread);
/* Makes a thread that will stay halted for long safe against the loss of its tracer. */
void thread_secure_after_step(struct thread *thread);

/* step.c */
/* Starts a native step of one instruction. Returns false if the thread has not moved, because the
 * driver did the instruction's work. */
bool step_begin(struct thread *thread);
/* Undoes what stepping needed, at whatever stop comes next. Returns false if the signal that the
 * thread is stopped with is to be dropped. */
bool step_end(struct thread *thread, bool holds_signal);
/* Tidies up after a stepped instruction that has run, and tells the observers. */
void step_finish(struct thread *thread);
/* Ends the client's step, unless the pc is still in its range. */
void step_report(struct thread *thread);
/* Puts back the action of SIGTRAP after a step that ended in a trap of ours. */
void step_repair_trap_action(struct thread *thread);

/* uprobes.c */
/* Given the `*size` bytes that memory has at the pc, sets `uprobe` in the step, and puts back the
 * instruction that a uprobe may have replaced. `*size` becomes 0 if that is not known. */
void uprobes_read_step(struct thread *thread, struct step *step, address_t pc, size_t *size);
/* Whether a signal is like the one that the kernel sends a thread, in place of a step's trap, once
 * it has run a probed instruction. */
bool uprobes_ended_step(const siginfo_t *info);
/* Turns that signal into the trap that it stands for. */
void uprobes_note_signal(struct thread *thread);
/* Only running an int3 tells a uprobe from one that the program wrote. If the int3 that has just
 * trapped was stepped as a uprobe, this has it stepped again as what it is, and returns true. */
bool uprobes_take_back(struct thread *thread, address_t address);
/* Corrects the step of a thread that has just left a trampoline. */
void uprobes_finish_step(struct thread *thread);

/* pass.c */
/* Whether the thread is still at the breakpoint that it was told to pass. */
bool pass_is_due(struct thread *thread);
/* Steps past the breakpoint. The result is that of step_begin, but the step is over on return. */
bool pass_step(struct thread *thread);

/* restart.c */
/* Whether a call's result is one by which the kernel asks for a restart. */
bool restart_is_code(uint64_t result);
/* Changes registers that ask for a restart as the kernel would, if no handler ran. */
void restart_apply(struct user_regs_struct *registers);
/* Whether the thread, once resumed, will make its last system call again. */
bool restart_is_pending(struct thread *thread);
/* Notes that the client, by changing the registers, has set an interrupted sleep aside. */
void restart_note_change(struct thread *thread, const struct user_regs_struct *before);
/* Notes at a resume whether the client has put such a sleep back, or has abandoned it. */
void restart_note_resume(struct thread *thread);
/* Makes a call that a signal or an interrupt has cut short go on, unless a handler runs first. */
void restart_after_interruption(struct thread *thread);
/* Gives a call that is being made again what is left of its timeout, or of its bytes. */
void restart_at_entry(struct thread *thread);
/* Undoes restart_at_entry. `interrupted` says that we have asked the thread to stop. */
void restart_at_return(struct thread *thread, bool interrupted);
/* The registers that a thread at a call's entry would have, had it not entered. */
struct user_regs_struct restart_take_back(struct thread *thread);
/* Puts back the program's own arguments before a detach. */
void restart_let_go(struct thread *thread);

/* futex_wait.c */
/* Ends an interrupted wait on a futex, as if it had been woken, just before the thread moves on. */
void futex_wait_end(struct thread *thread);

/* transfer.c */
/* Whether the thread stands after a call that has moved only some of its bytes. */
bool transfer_is_unfinished(struct thread *thread);
/* Notes whether a signal or an interrupt has cut a transfer short. */
void transfer_after_interruption(struct thread *thread);
/* Puts a thread with an unfinished transfer back at its `syscall` instruction, just before it is
 * resumed. */
void transfer_rewind(struct thread *thread);
/* If the call being entered continues a transfer, gives it the remaining bytes and returns true. */
bool transfer_at_entry(struct thread *thread);
/* If the thread is in such a call, gives it back the first call's registers and returns true. */
bool transfer_abandon(struct thread *thread);
/* While a transfer is being continued, the kernel has the registers of our second call, which may
 * lead to a trampoline, and everything else sees those of the program's own call. These two convert
 * between them. The first returns whether the registers now lead to the trampoline. */
bool transfer_give_registers(const struct thread *thread, struct user_regs_struct *registers);
void transfer_take_registers(const struct thread *thread, struct user_regs_struct *registers);
/* Adds up the counts of a continued transfer, and notes whether any bytes still remain. */
void transfer_at_return(struct thread *thread, bool interrupted);

/* inject.c */

enum inject_goal {
	UNTIL_SYSCALL, /* the next system-call stop */
	UNTIL_INTERRUPT,
	UNTIL_SIGTRAP,
};

/* Runs a thread that is making calls of ours, and waits for it. */
struct error *inject_advance(struct thread *thread, enum inject_goal goal) MUST_CHECK;
/* Gives the thread back what its `injection` holds. */
void inject_end(struct thread *thread);
/* Sets `syscall_site` to a `syscall` instruction that the program already has. */
struct error *space_find_syscall_site(struct space *space);

/* undumpable.c */
/* Opens the memory of a newborn child, if that was refused because the child is undumpable. */
void undumpable_open_child(struct thread *parent, struct thread *child);

/* lifecycle.c */
struct process *process_create(struct tracer *tracer, pid_t pid, struct space *space);
struct thread *thread_create(struct process *process, pid_t tid);
/* Marking tells the observers and hides the thread or process. tracer_free_gone frees it later. */
void thread_mark_gone(struct thread *thread);
void process_mark_gone(struct process *process);
/* Takes on the child of a clone, fork or vfork. The child has inherited the `held` signals in its
 * mask. */
void lifecycle_spawned(struct thread *parent, uint64_t held);
/* Acts on the exec event of a process. */
void lifecycle_executed(struct tracer *tracer, pid_t pid);
/* Acts on a thread's exit stop, by reporting it or by letting the thread go on. */
void lifecycle_exiting(struct thread *thread);
/* Lets a thread go on from its exit stop. */
void lifecycle_let_exit(struct thread *thread);
/* Acts on a thread's final wait status. */
void lifecycle_reaped(struct thread *thread, int status);

/* attach.c */
/* Becomes the tracer of one thread, which keeps running. */
struct error *seize(pid_t tid, bool dies_with_tracer);

/* release.c */
/* Detaches as process_detach does, but leaves the freeing to the next tracer_free_gone. */
void process_release(struct process *process);

/* space.c */
struct space *space_create(struct tracer *tracer, pid_t tid);
/* Has the guard take the space's breakpoints out of the process, if we are killed. */
void space_guard(struct space *space, pid_t pid);
/* Drops one user. A space with none is freed only by tracer_free_gone, so it outlives any pause. */
void space_unuse(struct space *space);
void space_destroy(struct space *space);
bool space_has_int3(const struct space *space, address_t address);
struct error *space_insert_int3(struct space *space, unsigned owners, address_t address);
struct error *space_remove_int3(struct space *space, unsigned owners, address_t address);
void space_remove_every_int3(struct space *space, unsigned owners);
/* An int3 would kill a process that we no longer trace, so breakpoints are deferred for as long as
 * such a process shares the space. */
void space_add_untraced_user(struct space *space);
void space_drop_untraced_user(struct space *space);
/* Takes an int3 out for one step, without telling the observers. The result, which is 0 if there
 * was none, goes to space_restore_int3. */
uint64_t space_lift_int3(struct space *space, address_t address);
void space_restore_int3(struct space *space, address_t address, uint64_t saved);

/* breakpoint.c */
/* Brings a stopped thread's debug registers up to date with its process's slots. */
void debug_registers_apply(struct thread *thread);
void debug_registers_disable(pid_t tid);
/* The slot that caused the thread's debug trap, or NULL. */
const struct debug_slot *debug_registers_hit(struct thread *thread);
bool process_has_debug_slot(const struct process *process, enum breakpoint_kind kind,
			    address_t address);
void process_clear_debug_slots(struct process *process);

/* registers.c */
/* Writes changed registers to the kernel. */
void thread_flush_registers(struct thread *thread);
/* Flushes the registers if the thread would outlive us, since it would go on with what the kernel
 * has. */
void thread_secure_registers(struct thread *thread);
/* In a signal mask, bit N-1 is signal N. The thread must be stopped. */
uint64_t thread_signal_mask(struct thread *thread);
void thread_set_signal_mask(struct thread *thread, uint64_t mask);
