#include "decoder/format/passage.h"

#define FIRST_INDEX_BITS 8
#define SLOTS_FOR_EACH 4

bool passage_read(struct passage passage, struct path_blocks *paths, flow_items *blocks)
{
	uint32_t next = passage.enters >> 32;
	const struct decoded_path *next_path = path_blocks_get(paths, block_log_entered(next));
	if (!next_path)
		return false;
	const uint32_t words[] = {(uint32_t)passage.enters & ~STORED_TIMED,
				  passage.leave ?: block_log_leave_word(BLOCK_LOG_WHOLE)};
	CLEANUP(flow_close)
	struct flow *flow = block_log_read_words(words, passage.leave || next & 1 ? 2 : 1,
						 next_path->start, paths);
	blocks->count = 0;
	struct flow_item item;
	while (flow_next(flow, &item) && item.kind == FLOW_BLOCK)
		vector_push(blocks, item);
	return item.kind == FLOW_END && blocks->count;
}

static size_t capacity(const struct passage_map *map)
{
	return (size_t)1 << (64 - map->shift);
}

void passage_map_init(struct passage_map *map)
{
	*map = (struct passage_map){.shift = 64 - FIRST_INDEX_BITS};
	map->slots = xcalloc(capacity(map), sizeof(*map->slots));
}

void passage_map_deinit(struct passage_map *map)
{
	free(map->slots);
	*map = (struct passage_map){0};
}

static void grow(struct passage_map *map)
{
	struct passage_map old = *map;
	map->shift--;
	map->slots = xcalloc(capacity(map), sizeof(*map->slots));
	for (struct passage_slot *slot = old.slots; slot < old.slots + capacity(&old); slot++)
		if (slot->value)
			*passage_map_find(map, (struct passage){slot->enters, slot->leave}) = *slot;
	free(old.slots);
}

void passage_map_add(struct passage_map *map, struct passage passage, uint32_t value)
{
	if (++map->count * SLOTS_FOR_EACH > capacity(map))
		grow(map);
	/* Hot code is laid out anew as the program runs, so the latest passages are the most used.
	 * Each takes its first choice of slot, and moves the others along. */
	struct passage_slot moved = {passage.enters, passage.leave, value};
	for (size_t i = passage_map_home(map, passage); moved.value; i = (i + 1) % capacity(map)) {
		struct passage_slot next = map->slots[i];
		map->slots[i] = moved;
		moved = next;
	}
}
