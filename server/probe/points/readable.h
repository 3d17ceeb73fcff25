/* Which memory inline probes may read. A read that faulted would reset the program's handler, if it
 * had the signal blocked. Both functions need the space's lock. */
#pragma once

#include "server/process/syscall_outputs.h"
#include "server/translate/cache.h"

/* A range around an address that any thread can read without a fault, or an empty one. */
struct range readable_around(struct cache *cache, const struct mapping_list *maps,
			     address_t address);
/* Appends the memory that a system call which is about to be made may leave unreadable. */
void readable_list_lost(const struct cache *cache, const struct syscall *call, range_list *lost);
