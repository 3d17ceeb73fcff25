/* Control of live processes through ptrace: the interface that the commands and the protocol use.
 *
 * A client resumes threads and takes events. A thread is "resumed" from thread_resume until an
 * event of its own is handed out or tracer_halt_all is called; otherwise it is "halted", and its
 * registers are the program's own, whatever recorder is at work. An event that comes while the
 * client is not listening stays pending, and is handed out once the thread is resumed again.
 *
 * Signal numbers are the host's. All calls come from the thread that created the tracer. */
#pragma once

#include <signal.h>
#include <sys/types.h>
#include <sys/user.h>

#include "base/address.h"
#include "base/buffer.h"
#include "base/vector.h"
#include "server/process/event.h"

struct tracer;
struct process;

/* Who has asked for a software breakpoint. Each is a bit, so that a set of them is an unsigned. */
enum breakpoint_owner {
	OWNER_DEBUGGER = 1,
	OWNER_TRACEPOINTS = 2,
	OWNER_PROBES = 4,
	OWNER_TRIGGERS = 8,
	OWNER_RUST_PANICS = 16,
	OWNER_GO_PANICS = 32,
	OWNER_GO_RECOVERIES = 64,
};

/* What the client wants to hear of. The client may change the policy at any time. A running thread
 * follows a change to the system calls from its next resume. */
struct tracer_policy {
	uint64_t pass_signals; /* Bit N-1 delivers signal N with no event, unless stepping. */
	bool follow_children;  /* Keep new processes, and let them run with no event. */
	bool fork_events;      /* With neither this nor follow_children, a child is detached. */
	bool vfork_events;
	bool exec_events;
	bool thread_events;
	bool exiting_events;
	bool job_control;      /* A stop signal stops the process until SIGCONT, as if untraced. */
	bool all_syscalls;     /* Report every system call, and not only those in `syscalls`. */
	uint64_t syscalls[16]; /* a bit for each number */
};

/* How to start a program. */
struct launch {
	char *const *argv;      /* argv[0] is looked up in PATH if it has no slash. */
	char *const *envp;      /* NULL for ours */
	const char *directory;  /* NULL for ours */
	int stdio[3];           /* descriptors for the program, or -1 for ours */
	bool no_randomization;  /* Turn address space randomization off. */
	bool own_process_group; /* The program can then be interrupted apart from us. */
	bool dies_with_tracer;
};

/* Blocks SIGCHLD in the calling thread. Launched programs get the signal mask, the ignored signals
 * and the descriptor limit that we had when this was called, so call it before changing those. */
struct error *tracer_create(struct tracer **tracer) MUST_CHECK;
/* Kills the processes that die with the tracer, and detaches from the rest. */
void tracer_destroy(struct tracer *tracer);
/* The end of the one process that the caller of tracer_abandon waits for. */
struct abandoned {
	pid_t pid;
	bool ended;
	int status;
};

/* Begins to detach from every process without allocating, for a function that was given to
 * last_resort_set. The recorder's mappings stay in them. Returns a descriptor; whenever that is
 * readable call tracer_abandon_more, until it returns false because all are let go and `end->pid`
 * has ended. The tracer is of no other use afterwards. */
int tracer_abandon(struct tracer *tracer, struct abandoned *end);
bool tracer_abandon_more(struct tracer *tracer, struct abandoned *end);
struct tracer_policy *tracer_policy(struct tracer *tracer);

/* Launching and attaching return with every thread halted. A launched program is at its first
 * instruction. */
struct error *tracer_launch(struct tracer *tracer, const struct launch *launch,
			    struct process **process) MUST_CHECK;
struct error *tracer_attach(struct tracer *tracer, pid_t pid, struct process **process) MUST_CHECK;

/* Does the work that is ready, without blocking, and returns true with an event if there is one.
 * Threads take turns. After false, wait until tracer_fd is readable and call it again. Threads and
 * processes are freed only here and in process_kill and process_detach, so keep ids across those
 * calls and not pointers. */
bool tracer_next_event(struct tracer *tracer, struct event *event);
int tracer_fd(const struct tracer *tracer);
/* Halts every thread, and waits until they are all stopped. */
void tracer_halt_all(struct tracer *tracer);
/* Halts the threads of one process, and waits until they are all stopped. */
void process_halt(struct process *process);
/* Stops every thread of a process, to be looked at as halted ones can be. Those that were resumed
 * go on at the next tracer_next_event. The process may have ended meanwhile, and have no thread. */
void process_pause(struct process *process);
/* Whether any event can come without something being resumed first. */
bool tracer_any_resumed(const struct tracer *tracer);

/* Iteration goes oldest first, and starts from NULL. Threads that have exited are left out. */
struct process *tracer_next_process(const struct tracer *tracer, const struct process *previous);
struct thread *process_next_thread(const struct process *process, const struct thread *previous);
struct thread *tracer_next_thread(const struct tracer *tracer, const struct thread *previous);
struct process *tracer_find_process(const struct tracer *tracer, pid_t pid);
struct thread *tracer_find_thread(const struct tracer *tracer, pid_t tid);

pid_t process_pid(const struct process *process);
/* A clone that shares memory without being a thread or a vfork cannot be detached, nor be given
 * breakpoints, apart from its parent. Unless children are followed, such a clone is announced as a
 * thread is, and its host is the process whose memory it shares. Any other process is its own
 * host. */
pid_t process_host(const struct process *process);
bool process_was_attached(const struct process *process);
/* Whether the process is the child of a fork or vfork event that is still pending. A client should
 * neither list nor resume such a child, which is killed or detached with its parent. */
bool process_is_unannounced(const struct process *process);
/* Killing and detaching free the process, and give no event. Detaching removes breakpoints and the
 * recorder, and delivers the signals that were pending as events or given to thread_resume. */
void process_kill(struct process *process);
void process_detach(struct process *process);

/* Reading and writing see memory with our breakpoints hidden. They work while threads run, and on
 * read-only pages. process_read returns how many bytes it could get. */
size_t process_read(struct process *process, address_t address, void *bytes, size_t size);
struct error *process_write(struct process *process, address_t address, const void *bytes,
			    size_t size) MUST_CHECK;

/* Replaces the contents of `text` with /proc/PID/maps, even of a process that has since made itself
 * undumpable. */
struct error *process_read_maps(struct process *process, struct buffer *text) MUST_CHECK;

/* A software breakpoint stays until each owner that inserted it has removed it, and inserting one
 * twice is the same as once. The other kinds are the debugger's alone. These functions work while
 * threads run. A forked child starts with a copy of its parent's software breakpoints only. */
struct error *process_insert_breakpoint(struct process *process, enum breakpoint_owner owner,
					enum breakpoint_kind kind, address_t address, size_t size)
	MUST_CHECK;
struct error *process_remove_breakpoint(struct process *process, enum breakpoint_owner owner,
					enum breakpoint_kind kind, address_t address, size_t size)
	MUST_CHECK;
/* Removes every software breakpoint of one owner. */
void process_clear_breakpoints(struct process *process, enum breakpoint_owner owner);
/* Whether a debug register covers some of the range. */
bool process_watches(const struct process *process, struct range range);
/* The set of owners of the software breakpoint at an address, which is empty if there is none. */
unsigned process_breakpoint_owners(const struct process *process, address_t address);
/* Whether a mapping in the process is trstub's own, such as a code cache. */
bool process_maps_ours(struct process *process, struct range range);

pid_t thread_tid(const struct thread *thread);
struct process *thread_process(const struct thread *thread);
bool thread_is_resumed(const struct thread *thread);
/* Whether the thread is the child of an EVENT_CLONE that is still pending. */
bool thread_is_unannounced(const struct thread *thread);
/* The last event that was handed out for a halted thread; EVENT_NONE if it was only halted. */
const struct event *thread_last_event(const struct thread *thread);

/* Whether the thread runs 64-bit code. It must be halted. */
bool thread_is_64_bit(struct thread *thread);

/* A resume takes effect at the next tracer_next_event, so resume every thread that should run and
 * then call that. If one of them has an event pending, the event is handed out before any moves. */
void thread_resume(struct thread *thread, const struct resume *resume);
/* The thread's next event comes soon: EVENT_HALTED, unless another is there first. */
void thread_request_halt(struct thread *thread);
/* When the halted thread next moves, it runs the instruction at its pc with no event from a
 * breakpoint there. No other thread misses that breakpoint meanwhile. */
void thread_pass_breakpoint(struct thread *thread);

/* The general registers of any thread. For a running one they are as we last saw or set them. */
const struct user_regs_struct *thread_last_registers(struct thread *thread);
/* The functions below need a halted or paused thread. The pointer from thread_registers is borrowed
 * from the thread. */
const struct user_regs_struct *thread_registers(struct thread *thread);
struct error *thread_set_registers(struct thread *thread, const struct user_regs_struct *registers)
	MUST_CHECK;
/* The XSAVE area as ptrace gives it, or the 512 bytes of FXSAVE on a CPU without XSAVE. Reading
 * replaces the buffer's contents. */
struct error *thread_read_xstate(struct thread *thread, struct buffer *xstate) MUST_CHECK;
struct error *thread_write_xstate(struct thread *thread, const struct buffer *xstate) MUST_CHECK;
struct error *thread_read_siginfo(struct thread *thread, siginfo_t *info) MUST_CHECK;
struct error *thread_write_siginfo(struct thread *thread, const siginfo_t *info) MUST_CHECK;
