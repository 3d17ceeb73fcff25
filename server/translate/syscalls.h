/* The few system calls that the recorder must know of. All others run from the cache unseen. */
#pragma once

#include "server/process/syscall_table.h"
#include "server/translate/cache.h"

/* Fills the region's table, for the calls that matter here and those that the client catches. */
void syscalls_publish(struct cache *cache, const struct tracer_policy *policy);
/* Whether the call must be stepped natively. The fifth argument may be unknown. */
bool syscall_needs_step(const struct cache *cache, const struct syscall *call);
/* Whether it sends SIGSTOP to trstub, which can then translate nothing. */
bool syscall_stops_us(const struct syscall *call);
/* Says which call the thread in a seat is about to make, or with NULL, that its last is over. */
void syscall_expect(struct cache *cache, uint32_t slot, const struct syscall *call);
bool syscall_opens(const struct syscall *call);
