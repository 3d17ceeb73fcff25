/* Faults that the program catches. A crash handler may run for long enough to push the fault out of
 * the history, so the history is held from the fault until the handler has been left.
 *
 * Nothing watches for a handler's end, which may be a jump. It is looked for at the thread's next
 * fault, cheaply, and when the process ends, with care. */
#pragma once

#include "server/record/recording.h"
#include "server/save/core/snapshot.h"

struct fault {
	pid_t pid;
	pid_t tid;
	siginfo_t info;
	struct thread_past past;
	address_t frame; /* that the kernel built for the handler; 0 until it has */
};

/* A zeroed one is empty. */
struct faults {
	VECTOR(struct fault *) held; /* oldest first */
};

void faults_deinit(struct faults *faults);

/* The halted thread is about to be given a signal that it catches. If this returns true, resume it
 * with a step, and call faults_note_handler at the EVENT_STEPPED. */
bool faults_note(struct faults *faults, struct thread *thread, const siginfo_t *info);
void faults_note_handler(struct faults *faults, struct thread *thread);
/* Drops those of a thread that is gone, or with `tid` 0, of a process. */
void faults_forget(struct faults *faults, pid_t pid, pid_t tid);

bool faults_any(const struct faults *faults, pid_t pid);
/* The first fault whose handler a paused thread is still in, or has come back from without running
 * anything more; or NULL. */
const struct fault *faults_find_open(const struct faults *faults, struct recording *recording,
				     struct thread *thread);
