/* The few system calls that the translator must know of. All others run from the cache unseen. */
#pragma once

#include "server/process/syscall_outputs.h"
#include "server/process/syscall_table.h"
#include "server/translate/cache.h"

/* Fills the region's tables, for the calls that matter here and those that the policy catches. */
void syscalls_publish(struct cache *cache, const struct tracer_policy *policy);
/* Whether the call must be stepped natively. */
bool syscall_needs_step(const struct cache *cache, const struct syscall *call);
/* Whether a thread that makes the call from the cache must report its return. */
bool syscall_result_matters(const struct cache *cache, const struct syscall *call);
/* Takes note of a return that a waiting thread reports. Returns false if the thread must be
 * stopped. */
bool syscall_returned(struct cache *cache, const struct thread_slot *slot,
		      const struct syscall *call);
/* Appends the pages whose mappings or contents the call may change, now or later. */
void syscall_list_ranges(int memory_fd, const struct syscall *call, range_list *list);
bool syscall_installs_guards(const struct syscall *call);
/* Whether the call gets or sets the limit on address space. */
bool syscall_names_address_limit(const struct syscall *call);
/* Whether the call sends SIGSTOP to trstub, which could then translate nothing. */
bool syscall_stops_us(const struct syscall *call);
/* Says which call the thread in a slot is about to make, or with NULL, that its last call is over.
 */
void syscall_expect(struct cache *cache, uint32_t slot, const struct syscall *call);
