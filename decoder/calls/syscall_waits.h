/* Guesses from its code whether a system call may wait for something. */
#pragma once

#include "decoder/flow/flow.h"

/* `block` ends in a system call. The answer is true if the block does not show which call it is. */
bool syscall_may_wait(const struct flow_item *block);
