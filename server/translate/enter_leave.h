/* A thread's way into the cache and out again: the `enter` and `leave` of struct driver. */
#pragma once

#include "server/process/driver.h"

enum entry cache_enter(struct thread *thread);
bool cache_leave(struct thread *thread, siginfo_t *info);
/* Has a thread that holds a slot wait for the stub only in ways that its seccomp filters allow. */
void cache_heed_filters(struct thread *thread);
