/* What a system call that is stepped natively means for the translator: it may change code, take
 * the cache's addresses, or forbid the system calls that the translator makes in the program. */
#pragma once

#include "server/process/driver.h"

/* These are the driver's `will_step` and the observer's `returned`. */
bool stepped_syscall_will_step(struct thread *thread, const struct step *step);
void stepped_syscall_returned(struct thread *thread);
