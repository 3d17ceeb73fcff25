/* The few system calls that the translator must know of. All others run from the cache unseen. */
#pragma once

#include "server/process/syscall_table.h"
#include "server/translate/cache.h"

/* Fills the region's tables, for the calls that matter here and those that the policy catches. */
void syscalls_publish(struct cache *cache, const struct tracer_policy *policy);
/* Whether the call must be stepped natively. */
bool syscall_needs_step(const struct cache *cache, const struct syscall *call);
/* Whether a thread that reports the return of a call must be stopped. */
bool syscall_result_needs_stop(const struct thread_context *context);
/* Whether the call sends SIGSTOP to trstub, which could then translate nothing. */
bool syscall_stops_us(const struct syscall *call);
/* Says which call the thread in a slot is about to make, or with NULL, that its last call is over.
 */
void syscall_expect(struct cache *cache, uint32_t slot, const struct syscall *call);
