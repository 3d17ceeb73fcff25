/* What a client tells a thread to do, and what it hears back. The tracer and the targets that GDB
 * debugs share these types. Signal numbers are the host's. */
#pragma once

#include <sys/types.h>

#include "base/address.h"

struct thread;

/* The kinds are numbered as in the protocol's Z packets. */
enum breakpoint_kind {
	BREAKPOINT_SOFTWARE,
	BREAKPOINT_HARDWARE,
	BREAKPOINT_WRITE,
	BREAKPOINT_READ, /* x86 has no such watchpoint, so inserting one fails with EOPNOTSUPP. */
	BREAKPOINT_ACCESS,
};

/* Each kind's comment names the fields of struct event that the kind fills in. */
enum event_kind {
	EVENT_NONE,
	/* The thread has halted, as thread_request_halt asked. */
	EVENT_HALTED,
	/* The thread is about to get `signal`. It does so only if the next resume passes it. */
	EVENT_SIGNAL,
	/* A step is over, or has left its range. */
	EVENT_STEPPED,
	/* The thread hit a `breakpoint` at `address`. The pc is at that address, or for a
	 * watchpoint, after the instruction that made the access. */
	EVENT_BREAKPOINT,
	/* The thread has entered, or come out of, the system call numbered `syscall`. */
	EVENT_SYSCALL_ENTRY,
	EVENT_SYSCALL_RETURN,
	/* `child` is a new process with one halted thread. The child of a vfork shares memory, and
	 * so breakpoints, with its parent until EVENT_VFORK_DONE. */
	EVENT_FORK,
	EVENT_VFORK,
	EVENT_VFORK_DONE,
	/* `child` is a new thread, which is halted. This comes only if the resume asked for it. */
	EVENT_CLONE,
	/* The process runs a new program, and has one thread and no breakpoints. */
	EVENT_EXEC,
	/* `thread` is new, and has not run its first instruction. */
	EVENT_THREAD_CREATED,
	/* Job control has stopped the process with `signal`. No thread is halted. */
	EVENT_JOB_STOPPED,
	/* The thread is ending with wait status `status`, and its registers and memory can be read
	 * one last time. This comes whether or not the thread was resumed. */
	EVENT_EXITING,
	/* The thread, or the whole process, is gone with wait status `status`. */
	EVENT_THREAD_EXITED,
	EVENT_EXITED,
	/* A target that runs backwards has reached the first or the last moment that it can show.
	 */
	EVENT_HISTORY_BEGINS,
	EVENT_HISTORY_ENDS,
};

struct event {
	enum event_kind kind;
	pid_t pid;
	pid_t tid;
	struct thread *thread; /* NULL for EVENT_JOB_STOPPED, EVENT_THREAD_EXITED, EVENT_EXITED */
	int signal;
	int status;
	int syscall;
	pid_t child;
	enum breakpoint_kind breakpoint;
	address_t address;
	/* No breakpoint is at `address`: a probe in translated code needs the stub's help. */
	bool from_recorder;
	pid_t host; /* process_host, if that differs from `pid`; otherwise 0 */
};

struct resume {
	bool step;          /* one instruction, and more for as long as the pc is in `range` */
	struct range range; /* may be empty */
	int signal;         /* to deliver first, or 0 */
	bool clone_event;   /* whether a new thread gives EVENT_CLONE */
	bool backwards;     /* only for a target that runs backwards; the tracer ignores it */
};
