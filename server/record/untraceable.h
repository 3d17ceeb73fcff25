/* System calls that do not work in a traced process. With no debugger attached, the program matters
 * more than its history, so the process concerned is detached just before such a call. */
#pragma once

#include "server/process/driver.h"

/* Looks at the call that a stopped thread is about to make. Returns true if its process has been
 * detached. */
bool untraceable_call(struct thread *thread);

/* A thread that runs natively makes its system calls unseen. This has it watched if its program may
 * call ptrace. With `executed`, the thread has just called exec; if tracing has cost the program
 * its privileges, the process is let go and starts the program again. */
void untraceable_watch(struct thread *thread, bool executed);
/* This serves as the `going_on` hook of an observer. */
void untraceable_going_on(struct thread *thread, const struct syscall *call);
