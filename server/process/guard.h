/* The guard is a small process that cleans up after us. If we are killed, a process that we
 * attached to runs on, and its next breakpoint would end it. So the guard waits for our end, and
 * then undoes whatever is still on its list. */
#pragma once

#include <sys/types.h>

#include "base/address.h"

struct guard;
/* The number of an entry on the list, or 0 for none. */
typedef uint32_t guard_item;

/* Starts the guard. Returns NULL if its process cannot be made; the other functions accept NULL and
 * then do nothing. */
struct guard *guard_create(void);
void guard_destroy(struct guard *guard);

/* What an entry has the guard do. Entries are undone in this order: breakpoints go first, because
 * removing one needs no wait. */
enum guard_entry_kind {
	GUARD_INT3,            /* Put `original` back at the address `value`. */
	GUARD_DEBUG_REGISTERS, /* Clear the debug registers of every thread of the process. */
	GUARD_BLOCKED, /* Unblock signal N in the thread `pid`, for each bit N-1 of `value`. */
	GUARD_KINDS
};

/* Lists one thing to undo. Returns 0 if the list is full. */
guard_item guard_add(struct guard *guard, pid_t pid, enum guard_entry_kind kind, uint64_t value,
		     uint8_t original);
void guard_remove(struct guard *guard, guard_item item);
