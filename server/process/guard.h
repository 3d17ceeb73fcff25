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

/* Each of the adding functions lists one thing to undo. It returns 0 if the list is full. */
guard_item guard_add_int3(struct guard *guard, pid_t pid, address_t address, uint8_t original);
guard_item guard_add_debug_registers(struct guard *guard, pid_t pid);
/* Lists signals that we have blocked in a thread. Bit N-1 is signal N. */
guard_item guard_add_blocked(struct guard *guard, pid_t tid, uint64_t signals);
void guard_remove(struct guard *guard, guard_item item);
