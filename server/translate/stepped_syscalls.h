/* What a system call that is stepped natively means for the translator: the `will_step` and
 * `returned` of struct driver. */
#pragma once

#include "server/process/driver.h"

bool stepped_syscall_will_step(struct thread *thread, const struct step *step);
void stepped_syscall_returned(struct thread *thread);
