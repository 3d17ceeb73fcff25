/* The paths of a table, cut into blocks. Each is decoded once, when it is first asked for. */
#pragma once

#include "decoder/flow/flow.h"
#include "decoder/flow/path_table.h"

struct path_block {
	struct flow_item item; /* `next` is where the path goes on; unset in its last block */
	address_t target;      /* of the last instruction, if that is a direct branch */
	uint32_t end_offset;   /* in the path */
};

struct decoded_path {
	address_t start;
	uint32_t size;
	uint32_t count;
	bool sound; /* it is whole instructions, which lead from each segment to the next */
	struct path_block blocks[];
};

struct path_blocks {
	const struct path_table *table; /* borrowed; it must not change */
	struct decoded_path **by_id;
	VECTOR(struct decoded_path *) decoded;
};

void path_blocks_init(struct path_blocks *cache, const struct path_table *table);
void path_blocks_deinit(struct path_blocks *cache);

/* This is the slow half of path_blocks_get, which callers should use instead. */
const struct decoded_path *path_blocks_decode(struct path_blocks *cache, path_id id);

/* Returns a decoded path, which lasts as long as the cache, or NULL for an id that names
 * nothing. */
static inline const struct decoded_path *path_blocks_get(struct path_blocks *cache, path_id id)
{
	if (id > cache->table->entries.count)
		return NULL;
	return cache->by_id[id] ? cache->by_id[id] : path_blocks_decode(cache, id);
}

/* Shortens a block to its first `size` bytes. Returns false if no instruction ends there. */
bool path_block_cut(struct path_block *block, uint32_t size);

/* Returns whether the block's last instruction can go to `pc`. */
static inline bool path_block_can_reach(const struct path_block *block, address_t pc)
{
	switch (block->item.class) {
	case INSN_PLAIN:
		return pc == block->item.end;
	case INSN_CONDITIONAL:
		return pc == block->item.end || pc == block->target;
	case INSN_JUMP:
	case INSN_CALL:
		return pc == block->target;
	default:
		return true;
	}
}
