/* A hash table from 64-bit keys to non-zero 64-bit values. A zeroed map is empty. */
#pragma once

#include "base/util.h"

struct map_slot {
	uint64_t key;
	uint64_t value; /* 0 in an empty slot */
};

struct map {
	struct map_slot *slots;
	size_t capacity; /* 0, or a power of two */
	size_t count;
};

void map_deinit(struct map *map);
struct map map_copy(const struct map *map);
/* Returns 0 for an absent key. */
uint64_t map_get(const struct map *map, uint64_t key);
/* Starts fetching the memory that a look-up of this key will need. */
void map_prefetch(const struct map *map, uint64_t key);
void map_put(struct map *map, uint64_t key, uint64_t value);
/* Returns where a key's value is, after giving it `initial` if it was absent. The caller may store
 * any value but 0 there, until the map next changes. */
uint64_t *map_claim(struct map *map, uint64_t key, uint64_t initial);
/* Makes room for `extra` more keys. */
void map_reserve(struct map *map, size_t extra);
void map_remove(struct map *map, uint64_t key);

/* Serves a map whose values are pointers. map_each declares `item`, which is each value in turn;
 * its body must not change the map, and cannot leave the loop with `break`. */
#define map_pointer(map, key) ((void *)(uintptr_t)map_get(map, key))
#define map_each(type, item, map)                                                                  \
	for (size_t slot_ = 0; slot_ < (map)->capacity; slot_++)                                   \
		for (type *item = (void *)(uintptr_t)(map)->slots[slot_].value; item; item = NULL)

/* Returns a key for a run of bytes. Different bytes can, very rarely, give the same key. */
uint64_t map_hash_bytes(const void *bytes, size_t size);
