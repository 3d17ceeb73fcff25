/* Remembers the panics of Rust and Go programs, in case the program then fails.
 *
 * A panic raises no signal. The runtime prints a message and unwinds the stack, and the thread may
 * end long before its process does. So the thread's registers, stack and history are kept from the
 * moment of the panic. Each thread has at most one panic here, its latest. */
#pragma once

#include "server/save/core/core_trace.h"

struct panic {
	pid_t pid;
	uint64_t nanoseconds; /* when it came, by CLOCK_MONOTONIC */
	bool is_go;
	bool recovered; /* known only for Go */
	struct thread_past past;
};

/* A zeroed struct panics is empty. */
struct panics {
	VECTOR(struct panic) kept; /* oldest first */
	past_list shown;           /* lent to the latest snapshot */
};

void panics_deinit(struct panics *panics);

/* Takes note of a thread that has stopped at a breakpoint, if panic_sites_place put that there. */
void panics_note_breakpoint(struct panics *panics, struct thread *thread);
/* Takes the history out of a thread that has panicked, as the thread exits. */
void panics_note_exit(struct panics *panics, struct thread *thread);
/* Drops the panics of a process. */
void panics_forget(struct panics *panics, pid_t pid);

bool panics_any(const struct panics *panics, pid_t pid);
/* Returns whether a paused thread is still inside its panic, as when the panic aborts. */
bool panics_is_open(const struct panics *panics, struct thread *thread);
/* Makes a snapshot of an ending process show the threads that panicked as they were then. If the
 * panics are `to_blame` for the end, that goes for all of them, and one is put first, whose
 * thread's id is returned. Otherwise it goes only for threads that have ended, and the result is 0.
 */
pid_t panics_show(struct panics *panics, struct snapshot *snapshot, bool to_blame);
