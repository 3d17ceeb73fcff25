/* What a system call that is stepped natively means for the translator: it may change code, take
 * the cache's addresses, or forbid the system calls that the translator makes in the program. */
#pragma once

#include "server/process/driver.h"

/* These are the driver's `will_step` and the observer's `returned` and `may_move`. The last also
 * acts on the result of a call that the thread made in the cache and was stopped for. */
bool stepped_syscall_will_step(struct thread *thread, const struct step *step);
void stepped_syscall_returned(struct thread *thread);
bool stepped_syscall_may_move(struct thread *thread);
