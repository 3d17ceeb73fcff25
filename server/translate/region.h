/* The translator's mappings in the program: the shared region of layout.h, and each slot's rings.
 *
 * They are made by system calls injected into a paused thread, lie where the program's own mappings
 * and the sanitizers' shadows do not, and are neither dumped nor inherited by a forked child. */
#pragma once

#include "server/process/syscall_outputs.h"
#include "server/translate/code_memory.h"
#include "server/translate/seccomp_filters.h"

/* A ring's start is mapped again after its end, so that the ring pointer may run this far past the
 * end before it is folded back. No ring is smaller. */
#define RING_OVERRUN (UINT64_C(1) << 20)

/* A chain of jumps that all go forwards inside one such window of the program appends less than
 * RING_OVERRUN, and so needs no fold. Every loop has a jump that is not of this kind. */
#define FOLD_WINDOW 0x10000

/* The thread that makes the system calls, and the filters that they must pass. */
struct injector {
	struct thread *thread;
	const struct seccomp_filters *filters;
};

/* A context and a ring, which one thread uses at a time. */
struct thread_slot {
	cache_address ring;
	cache_address
		spare_ring; /* a ring that is drained is swapped with this one, unless it is 0 */
	/* These are our own mappings of those two rings, or NULL if they must be read by a call. */
	const uint8_t *ring_view, *spare_view;
	cache_address workspace; /* RING_OVERRUN bytes for a client that needs them, or 0 */
	struct thread *thread;   /* NULL if the slot is free */
	pid_t tid;
	bool evicted;     /* the cache was flushed while the thread was blocked in it */
	uint64_t taken;   /* the bytes of the ring that clients have been given */
	uint64_t sampled; /* a hash of the last sample, to tell whether the thread has moved */
	void *client_data[MAX_CLIENTS]; /* each stays with the slot, and is freed with free */
};

struct region_options {
	uint64_t ring_bytes;
	struct range avoid;
	bool locks_future;
	struct code_pool *pool;
};

struct shared_region {
	cache_address base;
	uint8_t *data; /* our own mapping of all before REGION_CODE */
	struct code_memory code;
	uint64_t ring_bytes;
	uint64_t next_ring;       /* the next ring goes below this address */
	cache_address ready_ring; /* mapped with the region and not yet given out, or 0 */
	struct range avoid;       /* addresses that the program is about to map */
	bool locks_future; /* the kernel locks each new mapping, and counts it against a limit */
	VECTOR(struct thread_slot) slots;
	uint32_t first_free_slot; /* No slot before this one is free. */
};

/* The region gets the address and the size of `like`, unless that is NULL.
 * After a failure there is nothing to undo. */
struct error *region_create(struct shared_region *region, struct injector injector,
			    const struct shared_region *like, struct region_options options)
	MUST_CHECK;
/* Takes the mappings out of the program, as far as it can. */
void region_unmap(struct shared_region *region, struct injector injector);
void region_deinit(struct shared_region *region);

/* The region grows in two steps, because only the second, code_memory_grow, needs the space's lock.
 */
struct error *region_grow_program(struct shared_region *region, struct injector injector,
				  cache_offset end) MUST_CHECK;
/* Maps a ring, for the caller to add to `slots`. */
struct error *region_map_ring(struct shared_region *region, struct injector injector,
			      cache_address *ring) MUST_CHECK;
/* Maps a slot's ring and spare ring, with views of them. Returns false, with nothing changed, if
 * they must be mapped by region_map_ring. */
bool region_map_viewed_rings(struct shared_region *region, struct injector injector,
			     struct thread_slot *slot);
/* Appends each of the ranges that are mapped in the program. */
void region_list(const struct shared_region *region, range_list *ranges);
bool region_overlaps(const struct shared_region *region, struct range range);

static inline struct control_block *region_control(const struct shared_region *region)
{
	return (struct control_block *)(region->data + REGION_CONTROL);
}

static inline cache_offset context_offset(uint32_t slot)
{
	return REGION_CONTEXTS + slot * CONTEXT_BYTES;
}

static inline struct thread_context *region_context(const struct shared_region *region,
						    uint32_t slot)
{
	return (struct thread_context *)(region->data + context_offset(slot));
}

static inline struct thread_context *slot_context(const struct shared_region *region,
						  const struct thread_slot *slot)
{
	return region_context(region, slot - region->slots.items);
}

static inline cache_address region_address(const struct shared_region *region, cache_offset offset)
{
	return cache_address_add(region->base, offset);
}

/* Where a place in the code is in our own mapping. */
static inline uint8_t *region_code(const struct shared_region *region, cache_offset offset)
{
	return region->code.view + (offset - REGION_CODE);
}
