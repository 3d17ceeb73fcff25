/* Code that is overwritten in place, of which the kernel reports nothing: finding it afterwards,
 * and telling beforehand which system calls make it possible. */
#pragma once

#include "server/process/observer.h"
#include "server/record/hardware/code_history.h"

/* Adds to the history of a thread's address space each part of a file's code that may no longer be
 * what was mapped. The history must just have been refreshed. */
void code_changes_find(struct code_history *history, struct thread *thread);
/* Returns whether a call that the thread has entered lets it generate or change code. */
bool code_changes_allowed_by(const struct code_history *history, struct thread *thread,
			     const struct syscall *call);
