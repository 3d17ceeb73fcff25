/* The recorder's mappings in the program: the shared region of layout.h, and a ring for each seat.
 *
 * They are made by system calls injected into a paused thread, lie where the program's own mappings
 * and the sanitizers' shadows do not, and are neither dumped nor inherited by a forked child. */
#pragma once

#include "server/probe/points/inline_layout.h"
#include "server/translate/layout.h"
#include "server/translate/seccomp_filters.h"

/* A ring's start is mapped again after its end, so that the log pointer may run this far past the
 * end before it is folded back. No ring is smaller. */
#define RING_OVERRUN (UINT64_C(1) << 20)

/* The thread that makes the calls. */
struct injector {
	struct thread *thread;
	const struct seccomp_filters *filters;
};

/* A context and a ring, which one thread uses at a time. */
struct thread_slot {
	address_t ring;
	address_t
		spare_ring; /* for a whole run: filled while `ring` is drained, and then swapped */
	struct thread *thread; /* NULL if free */
	pid_t tid;
	address_t collected; /* how far the ring has been copied to the thread's log */
	uint64_t sampled;    /* a hash of the last sample, to tell whether the thread has moved */

	address_t workspace; /* mapped as a ring is, if there are probes; else 0 */
	uint32_t hits_taken; /* how far it has been read */
	struct range readable[READABLE_RANGES]; /* as it has them */
};

struct shared_region {
	address_t base;
	uint8_t *data;    /* our view of all before REGION_CODE */
	uint8_t *code;    /* and of the code, which moves when it grows */
	cache_offset end; /* of what is mapped */
	uint64_t ring_bytes;
	address_t next_ring;
	struct range avoid; /* which the program is about to map */
	VECTOR(struct thread_slot) slots;
};

/* `base` is where it must go, or 0 to choose; `end` is how much to map at first, or 0 for a little.
 * After a failure there is nothing to undo. */
struct error *region_create(struct shared_region *region, struct injector injector, address_t base,
			    cache_offset end, uint64_t ring_bytes, struct range avoid) MUST_CHECK;
/* Takes the mappings out of the program, as far as it can. */
void region_unmap(struct shared_region *region, struct injector injector);
void region_deinit(struct shared_region *region);

/* Growing is in two parts, because our view may move and so needs the lock. */
struct error *region_grow_program(struct shared_region *region, struct injector injector,
				  cache_offset end) MUST_CHECK;
struct error *region_grow_view(struct shared_region *region, cache_offset end) MUST_CHECK;
/* Tries to put one huge page behind an aligned part of the region. */
void region_make_huge(struct shared_region *region, cache_offset offset);
/* Maps a ring, for the caller to add to `seats`. */
struct error *region_map_ring(struct shared_region *region, struct injector injector,
			      address_t *ring) MUST_CHECK;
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

static inline uint8_t *region_code(const struct shared_region *region, cache_offset offset)
{
	return region->code + (offset - REGION_CODE);
}
