/* How the layers above the tracer follow its threads, and where they keep their own state. */
#pragma once

#include "decoder/flow/insn.h"
#include "server/process/tracer.h"

/* An address space. Threads share one, and so does the child of a vfork until it execs. */
struct space;
struct syscall;

/* What a step has to do with the kernel's uprobes; see uprobes.c. */
enum step_uprobe {
	UPROBE_NONE,
	UPROBE_BREAKPOINT, /* Memory has an int3 in place of the instruction. */
	UPROBE_TRAMPOLINE, /* The instruction is the kernel's, and no part of the program. */
};

/* The instruction that a native step runs. */
struct step {
	struct insn insn; /* `length` is 0 if it cannot be read or decoded */
	ZydisMnemonic mnemonic;
	uint8_t code[INSN_MAX_BYTES]; /* with breakpoints hidden */
	bool repeats;                 /* It is a string instruction with a rep prefix. */
	bool restart;                 /* It is a system call that the kernel will make again. */
	enum step_uprobe uprobe;
};

/* Any hook may be NULL. All of them are called on the tracer's thread. */
struct observer {
	/* The child has run no instruction yet. */
	void (*thread_created)(struct thread *parent, struct thread *child);
	/* The thread is in its new space, and the old one is not yet gone. */
	void (*executed)(struct thread *thread);
	void (*thread_gone)(struct thread *thread);
	/* The process is paused and about to be detached. */
	void (*releasing)(struct process *process);
	void (*process_gone)(struct process *process);
	void (*space_gone)(struct space *space);
	/* A debugger has written to memory, or the tracer is about to write below a thread's red
	 * zone. */
	void (*memory_written)(struct space *space, struct range range);
	/* A breakpoint came or went at the address. */
	void (*breakpoint_changed)(struct space *space, address_t address);
	/* The stopped thread has been moved from `from` to its pc: into the handler of `signal`, or
	 * with 0 by a debugger. Having this hook costs each signal one more stop. */
	void (*diverted)(struct thread *thread, address_t from, int signal);
	/* A ptrace stop of the thread has been seen, or is about to end. */
	void (*held)(struct thread *thread, bool held);
	/* Each tracer_next_event calls this hook, so it comes soon after a descriptor that was
	 * given to tracer_watch has something new. */
	void (*poll)(struct tracer *tracer);

	/* A thread that is not driven, and that thread_watch_calls has chosen, is about to go on.
	 * `call` is the system call that it has entered and not yet made, or NULL. The hook may
	 * pause threads, start to drive this one, or let its process go. */
	void (*going_on)(struct thread *thread, const struct syscall *call);

	/* The hooks below are called only for driven threads; see driver.h. */

	/* The thread is outside a system call, and has been resumed. Returning false keeps it
	 * stopped until a later tracer_next_event. The hook may pause threads. */
	bool (*may_move)(struct thread *thread);
	/* The thread is about to move, in any of the three ways. */
	void (*moving)(struct thread *thread);
	/* The instruction of a native step has run; a system call has only been entered. */
	void (*stepped)(struct thread *thread, const struct step *step);
	/* A system call that was stepped has returned. */
	void (*returned)(struct thread *thread);
	void (*entered_handler)(struct thread *thread, int signal);
};

/* Adds an observer, unless it is there already. Observers hear of each event in the order in which
 * they were added. The table must outlive the tracer. */
void tracer_observe(struct tracer *tracer, const struct observer *observer);

/* What the layers above keep with a tracer, a process, an address space and a thread. Each pointer
 * starts as NULL, and belongs to the layer that defines its type. The tracer never looks at one. */
struct tracer_layers {
	struct translator *translator;
	struct recording *recording;
	struct capturer *capturer;
	struct player *player;
};

struct process_layers {
	struct address_limit *address_limit;
	struct process_stats *stats;
	struct stand_in *stand_in;
	struct thread
		*playing; /* the thread of a replay process that plays, unless it is the first */
};

struct space_layers {
	struct translated_space *translated;
	struct space_paths *paths;
	struct code_history *code_history;
	struct points *points;
	struct capture *capture;
};

struct thread_layers {
	struct translated_thread *translated;
	struct thread_recording *recording;
	struct probe_thread *probes;
	struct captured_thread *captured;
};

struct tracer_layers *tracer_layers(const struct tracer *tracer);
struct process_layers *process_layers(const struct process *process);
struct space_layers *space_layers(const struct space *space);
struct thread_layers *thread_layers(const struct thread *thread);

/* Makes tracer_fd readable whenever `fd` has something new, until `fd` is closed. */
struct error *tracer_watch(struct tracer *tracer, int fd) MUST_CHECK;

/* Pausing returns with the threads stopped. They go on, with no event, at the next
 * tracer_next_event. A thread that waits for the child of its vfork stays in that call, where its
 * registers can be read. */
void thread_pause(struct thread *thread);
void space_pause(struct space *space);
/* Whether the thread has yet to end. Pausing handles the stops of every thread, so any thread may
 * end during any pause. Its pointer stays valid until the next tracer_next_event. */
bool thread_is_live(const struct thread *thread);
/* From its next resume, the thread stops at each system call, for the `going_on` hook. */
void thread_watch_calls(struct thread *thread, bool watched);
/* Decodes the instruction that a stopped thread will run next. */
void thread_read_step(struct thread *thread, struct step *step);
/* The signal that a stopped thread will get when it next moves, or NULL. */
const siginfo_t *thread_queued_signal(const struct thread *thread);
/* For the `returned` hook: whether the call set the pc, as rt_sigreturn does. */
bool thread_returned_elsewhere(struct thread *thread);

/* Detaches as process_detach does, but may be called from a hook. If the process is our own child,
 * its end still gives EVENT_EXITED. */
void process_let_go(struct process *process);

struct tracer *process_tracer(const struct process *process);
struct space *process_space(const struct process *process);
/* Iterates over the live threads of all the processes that share the space. */
struct thread *space_next_thread(const struct space *space, const struct thread *previous);
/* Whether a software or hardware breakpoint is at the address. */
bool space_breaks_at(const struct space *space, address_t address);
/* Descriptors of /proc/PID/mem and /proc/PID/maps that the space owns, or -1. Memory that is read
 * through the descriptor shows our int3 breakpoints. */
int space_memory_fd(const struct space *space);
int space_maps_fd(const struct space *space);
