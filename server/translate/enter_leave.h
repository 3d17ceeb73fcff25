/* A thread's way into the cache and out again: the `enter` and `leave` of struct driver. */
#pragma once

#include "server/process/driver.h"

enum entry cache_enter(struct thread *thread);
bool cache_leave(struct thread *thread, siginfo_t *info);
