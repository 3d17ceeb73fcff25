/* Remembers the faults that the program catches. A crash handler may run for long enough to push
 * the fault out of the history, so the history is held from the fault until the handler has been
 * left.
 *
 * Nothing watches for a handler's end, which may be a jump. A cheap test looks for that end at the
 * thread's next fault, and a careful one when the process ends. */
#pragma once

#include "server/record/recording.h"
#include "server/save/core/snapshot.h"

struct fault {
	pid_t pid;
	pid_t tid;
	siginfo_t info;
	struct thread_past past;
	address_t frame; /* the handler's signal frame; 0 until the kernel has built it */
};

/* A zeroed struct faults is empty. */
struct faults {
	VECTOR(struct fault *) held; /* oldest first */
};

void faults_deinit(struct faults *faults);

/* Notes that a halted thread is about to be given a signal that it catches. If the result is true,
 * resume the thread with a step, and call faults_note_handler at the EVENT_STEPPED. */
bool faults_note(struct faults *faults, struct thread *thread, const siginfo_t *info);
void faults_note_handler(struct faults *faults, struct thread *thread);
/* Drops the faults of a thread that is gone, or of a whole process if `tid` is 0. */
void faults_forget(struct faults *faults, pid_t pid, pid_t tid);

bool faults_any(const struct faults *faults, pid_t pid);
/* Returns the first fault whose handler a paused thread is still in, or has come back from without
 * running anything more. Returns NULL if there is no such fault. */
const struct fault *faults_find_open(const struct faults *faults, struct recording *recording,
				     struct thread *thread);
