#include "base/map.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"

static size_t home(const struct map *map, uint64_t key)
{
	return (key * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - __builtin_ctzll(map->capacity));
}

/* Returns the slot that holds the key, or the empty one where it would go. Probing is linear. */
static struct map_slot *find(const struct map *map, uint64_t key)
{
	size_t index = home(map, key);
	while (map->slots[index].value && map->slots[index].key != key)
		index = (index + 1) & (map->capacity - 1);
	return &map->slots[index];
}

static void grow(struct map *map, size_t count)
{
	struct map old = *map;
	map->capacity = power_of_two_ceiling(MAX(16, count + count / 2 + 1));
	size_t size = map->capacity * sizeof(*map->slots);
	map->slots = memset(size < HUGE_PAGE_BYTES ? xmalloc(size) : xmalloc_huge(size), 0, size);
	for (size_t i = 0; i < old.capacity; i++)
		if (old.slots[i].value)
			*find(map, old.slots[i].key) = old.slots[i];
	free(old.slots);
}

void map_reserve(struct map *map, size_t extra)
{
	if (3 * (map->count + extra) > 2 * map->capacity)
		grow(map, map->count + extra);
}

void map_deinit(struct map *map)
{
	free(map->slots);
	*map = (struct map){0};
}

struct map map_copy(const struct map *map)
{
	struct map copy = *map;
	copy.slots = xmemdup(map->slots, map->capacity * sizeof(*map->slots));
	return copy;
}

uint64_t map_get(const struct map *map, uint64_t key)
{
	return map->count ? find(map, key)->value : 0;
}

void map_prefetch(const struct map *map, uint64_t key)
{
	if (map->count)
		__builtin_prefetch(&map->slots[home(map, key)]);
}

uint64_t *map_claim(struct map *map, uint64_t key, uint64_t initial)
{
	assert(initial);
	map_reserve(map, 1);
	struct map_slot *slot = find(map, key);
	if (!slot->value) {
		*slot = (struct map_slot){key, initial};
		map->count++;
	}
	return &slot->value;
}

void map_put(struct map *map, uint64_t key, uint64_t value)
{
	*map_claim(map, key, value) = value;
}

void map_remove(struct map *map, uint64_t key)
{
	if (!map_get(map, key))
		return;
	size_t mask = map->capacity - 1;
	size_t hole = find(map, key) - map->slots;
	/* Pull back each later slot whose search passes through the hole. */
	for (size_t i = (hole + 1) & mask; map->slots[i].value; i = (i + 1) & mask) {
		if (((i - home(map, map->slots[i].key)) & mask) >= ((i - hole) & mask)) {
			map->slots[hole] = map->slots[i];
			hole = i;
		}
	}
	map->slots[hole].value = 0;
	map->count--;
}

uint64_t map_hash_bytes(const void *bytes, size_t size)
{
	uint64_t hash = size;
	for (size_t i = 0; i < size; i++) {
		hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x9e3779b97f4a7c15);
		hash ^= hash >> 32;
	}
	return hash;
}
