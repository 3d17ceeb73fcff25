/* Pairs the allocations of one address space with their releases. Give it hits in order of time. */
#pragma once

#include "base/map.h"
#include "decoder/format/hit.h"

#define ALLOCATION_KINDS (1 << SITE_ALLOCATE | 1 << SITE_RELEASE)

/* This describes one call of an allocator or a releaser. */
struct allocator_call {
	const struct hit_site *site; /* NULL if there was none */
	address_t caller;
	uint64_t time;
	pid_t tid;
	const void *origin; /* as given to allocations_take */
};

/* A block is the latest use of an address. It is live if it has an allocation and no release. */
struct heap_block {
	address_t address;
	uint64_t size;
	bool has_size;
	struct allocator_call allocation;
	struct allocator_call release;
	bool internal; /* an allocator made the block for itself */
	bool lost;     /* nothing pointed to the block as the process ended */

	/* The latest release, which may still hand the block on to another releaser. */
	pid_t passing_tid;
	const struct hit_site *passing;
	size_t previous; /* the index + 1 of the block that the same thread allocated before */
};

/* A zeroed table is empty. */
struct allocations {
	VECTOR(struct heap_block) blocks;
	struct map places; /* an address and its pool, to its index + 1 */
	struct map latest; /* a thread's id, to the index + 1 of its latest allocation */
	bool searched;     /* the process's memory was searched, so `lost` is known for the heap */
};

/* This describes the release of a block that was not live. */
struct bad_release {
	struct heap_block before;
	struct allocator_call release;
};

void allocations_deinit(struct allocations *table);
struct allocations allocations_copy(const struct allocations *table);
/* Takes the hit of an allocator or a releaser, or a list of lost blocks. Returns true, and fills in
 * `bad`, for the release of something that is not live. */
bool allocations_take(struct allocations *table, const struct hit_site *site,
		      const struct raw_hit *hit, pid_t tid, const void *origin,
		      struct bad_release *bad);

static inline bool heap_block_is_live(const struct heap_block *block)
{
	return block->allocation.site && !block->release.site;
}

/* Returns whether the block is from the malloc family, and not from a pair that the user named. */
static inline bool heap_block_is_malloced(const struct heap_block *block)
{
	return block->allocation.site && !(block->allocation.site->about.flags >> SITE_POOL_SHIFT);
}
