/* Moving what translated code has logged from a seat's ring into its thread's block log.
 *
 * A thread starts at the ring's second word each time it enters the cache. The first word is zero
 * until the ring wraps, which is the only sign that it has. All of this needs the atlas's lock. */
#pragma once

#include "server/translate/native.h"

/* Reads from a seat's ring or workspace. It fails only if the process has just been killed. */
bool ring_read(const struct cache *cache, const struct thread_slot *slot, address_t address,
	       void *bytes, size_t size);

/* Readies a ring that has wrapped or had another owner. */
void ring_reset(const struct cache *cache, struct thread_slot *slot);
/* Returns the log pointer for a thread that enters the cache. */
address_t ring_rewind(struct thread_slot *slot);

/* For a ring that never wraps: hands the words before `log` to the sink, while the thread runs. */
void ring_drain(const struct cache *cache, struct thread_slot *slot, address_t log);
/* For the same, when it is full. The thread may go on at the pointer that this returns. If it
 * stores a seat in `full`, that holds the words before `log`, to be drained before the lock is let
 * go. */
address_t ring_renew(const struct cache *cache, struct thread_slot *slot, address_t log,
		     struct thread_slot *full);
/* For a thread that has stopped: ends its log at the pc in `registers`. It changes those if the
 * last branch has to be taken back, and then returns true. */
bool ring_collect(const struct cache *cache, struct thread_slot *slot, struct native_stop *stop,
		  struct user_regs_struct *registers);

/* Reads some recent words of a running thread. Returns how many, or 0 if they are as last time. */
size_t ring_sample(const struct cache *cache, struct thread_slot *slot, uint32_t *words,
		   size_t count);
