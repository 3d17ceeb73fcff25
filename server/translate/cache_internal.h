/* What cache.c and cache_image.c share. */
#pragma once

#include <assert.h>

#include "server/translate/cache.h"

#define ARENA_BYTES (256 << 10)

/* cache.c */

/* Takes room from the end of the cache. */
cache_offset cache_take(struct cache *cache, cache_offset size);
/* Says that some of that room is about to be written. */
void cache_prefault(struct cache *cache, cache_offset offset, size_t size);
/* Makes room for the stubs of all exits so far, and for those of one more fragment. */
void cache_add_stub_blocks(struct cache *cache);
/* Enters a fragment whose code is in place, and its exits, in the table of destinations. An exit
 * whose target has no fragment there is left as it points. */
void cache_enter_in_table(struct cache *cache, uint32_t index);
/* Adds a fragment to the lists of the pages that it has code from. */
void cache_list_by_pages(struct cache *cache, uint32_t index);
/* Where the lookup table sends an indirect branch to an address. */
cache_offset cache_chain_head(const struct cache *cache, address_t pc);
void cache_set_first_indirect(struct cache *cache, address_t pc, uint32_t index, cache_offset code);

/* cache_image.c */

/* Returns the fragment that an image has for direct branches to an address, or 0. It wakes. */
uint32_t images_find(struct cache *cache, address_t pc);
/* If that fragment is dormant and fit to run, returns its entry or its folding entry, and otherwise
 * 0. It does not wake. An awake one is in the table of destinations. */
cache_offset images_dormant_entry(const struct cache *cache, address_t pc, bool folds);
/* Whether a chain has a fragment for an address, from `index` on. It does not wake. */
bool images_chain_has(const struct cache *cache, uint32_t index, address_t pc);
/* Wakes the fragment of images_find, and every fragment that an image has linked to it. */
void images_wake_arrivals(struct cache *cache, address_t pc);
/* Returns the fragment of an image that lies at a place in the cache, or 0. */
uint32_t images_fragment_at(const struct cache *cache, cache_offset offset);
/* Returns where a fragment's code is, without waking it. */
cache_offset images_code_of(const struct cache *cache, uint32_t index);
/* Makes ordinary fragments of all that are in an image with code from the range. */
void images_dissolve(struct cache *cache, struct range range);
void images_forget(struct cache *cache);

static inline cache_offset stub_of(const struct cache *cache, uint32_t exit)
{
	return cache->stub_blocks.items[exit / STUBS_PER_BLOCK] +
	       exit % STUBS_PER_BLOCK * STUB_BYTES;
}

/* `target` is where the program would go on natively. Returns the stub's place. */
static inline cache_offset write_stub(struct cache *cache, uint32_t exit, address_t target)
{
	cache_offset stub = stub_of(cache, exit);
	uint8_t *code = region_code(&cache->region, stub);
	/* mov dword [r11+SPILL_FIRST], EXIT ; jmp runtime_request */
	uint64_t store = (0x43c741 | SPILL_FIRST << 24) | (uint64_t)exit << 32;
	uint32_t distance = runtime_offset(runtime_request) - (stub + STUB_TARGET);
	_Static_assert(STUB_TARGET == 13 && STUB_BYTES == STUB_TARGET + sizeof(target), "stub");
	memcpy(code, &store, sizeof(store));
	code[sizeof(store)] = 0xe9;
	memcpy(code + sizeof(store) + 1, &distance, sizeof(distance));
	memcpy(code + STUB_TARGET, &target, sizeof(target));
	return stub;
}

static inline bool in_one_fold_window(address_t first, address_t second)
{
	return first / FOLD_WINDOW == second / FOLD_WINDOW;
}

/* Whether an exit of a fragment at `start` must lead to its target's `folding_entry`. */
static inline bool exit_folds(const struct fragment_exit *exit, address_t start, address_t target)
{
	return exit->folds || !in_one_fold_window(start, target);
}

static inline void make_room_for_tag(struct cache *cache, uint32_t tag)
{
	if (tag < cache->tagged.count)
		return;
	size_t added = tag + 1 - cache->tagged.count;
	vector_reserve(&cache->tagged, added);
	memset(cache->tagged.items + cache->tagged.count, 0, added * sizeof(uint32_t));
	cache->tagged.count += added;
}
