/* The ways in which a traced thread moves, and the points at which it stops. */
#pragma once

/* What the tracer last told the kernel to do with a thread. */
enum motion {
	MOTION_NONE,    /* The thread is in a ptrace stop. */
	MOTION_FREE,    /* The thread runs natively. */
	MOTION_ENTERED, /* The thread runs between the driver's `enter` and `leave`. */
	MOTION_STEP,    /* The thread runs one instruction. */
	MOTION_SYSCALL, /* The thread runs to the entry or the return of a system call. */
	MOTION_DELIVER, /* The thread takes a signal, and stops before any instruction. */
	MOTION_LISTEN,  /* Job control has stopped the thread, which waits for SIGCONT. */
	MOTION_VFORK,   /* The thread waits for its vfork child, and cannot be interrupted. */
	MOTION_ENDING,  /* The thread was killed or let exit, so only its end can come. */
};

/* Where in the kernel a stopped thread is, which decides what can be done with it. */
enum stop_point {
	STOPPED_AT_TRAP,   /* on the way back to the program */
	STOPPED_AT_SIGNAL, /* on the way back, with a signal that a resume can deliver */
	STOPPED_AT_ENTRY,  /* before a system call */
	STOPPED_AT_EVENT,  /* inside a system call, at a clone, fork, exec or vfork-done event */
	STOPPED_AT_VFORK,  /* inside vfork, before it waits for the child */
	STOPPED_AT_RETURN, /* after a system call */
	STOPPED_AT_EXIT,   /* just before its end, with its memory still there */
};
