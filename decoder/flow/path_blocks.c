#include "decoder/flow/path_blocks.h"

typedef VECTOR(struct path_block) block_vector;

void path_blocks_init(struct path_blocks *cache, const struct path_table *table)
{
	*cache = (struct path_blocks){
		.table = table,
		.by_id = xcalloc(table->entries.count + 1, sizeof(*cache->by_id)),
	};
}

void path_blocks_deinit(struct path_blocks *cache)
{
	vector_each(path, &cache->decoded)
		free(*path);
	vector_deinit(&cache->decoded);
	free(cache->by_id);
}

/* Makes a block of the instructions up to the first branch, or to the end of `size` bytes. */
static bool decode_block(struct path_block *block, address_t address, const uint8_t *code,
			 size_t size)
{
	struct insn insn;
	size_t offset = 0;
	uint32_t count = 0;
	do {
		if (!insn_decode(&insn, address + offset, code + offset, size - offset))
			return false;
		offset += insn.length;
		count++;
	} while (offset < size && insn.class == INSN_PLAIN);
	block->item = (struct flow_item){.kind = FLOW_BLOCK, .begin = address};
	block->item.code = code;
	block->item.last = insn.address;
	block->item.end = insn_end(&insn);
	block->item.count = count;
	block->item.class = insn.class;
	block->target = insn.target;
	return true;
}

bool path_block_cut(struct path_block *block, uint32_t size)
{
	return decode_block(block, block->item.begin, block->item.code, size);
}

static bool decode_segment(block_vector *blocks, const struct path *path, uint32_t index,
			   uint32_t path_offset)
{
	const struct path_segment *segment = &path->segments[index];
	if (segment->size == 0 || segment->size > path->size - path_offset)
		return false;
	for (uint32_t offset = 0; offset < segment->size;) {
		struct path_block block;
		if (!decode_block(&block, segment->address + offset,
				  path->code + path_offset + offset, segment->size - offset))
			return false;
		offset += block.item.end - block.item.begin;
		block.end_offset = path_offset + offset;
		if (block.end_offset < path->size) {
			bool inside = offset < segment->size;
			if (!inside && index + 1 == path->segment_count)
				return false;
			block.item.next = inside ? block.item.end : segment[1].address;
			if (!path_block_can_reach(&block, block.item.next))
				return false;
		}
		vector_push(blocks, block);
	}
	return true;
}

static bool decode_path(block_vector *blocks, const struct path *path)
{
	if (path->segment_count && path->segments[0].address != path->start)
		return false;
	uint32_t offset = 0;
	for (uint32_t i = 0; i < path->segment_count; i++) {
		if (!decode_segment(blocks, path, i, offset))
			return false;
		offset += path->segments[i].size;
	}
	return offset == path->size;
}

const struct decoded_path *path_blocks_decode(struct path_blocks *cache, path_id id)
{
	struct path path;
	if (!path_table_get(cache->table, id, &path))
		return NULL;
	block_vector blocks = {0};
	bool sound = decode_path(&blocks, &path);
	size_t bytes = blocks.count * vector_item_size(&blocks);
	struct decoded_path *decoded = xmalloc(sizeof(*decoded) + bytes);
	*decoded = (struct decoded_path){path.start, path.size, blocks.count, sound};
	if (blocks.items)
		memcpy(decoded->blocks, blocks.items, bytes);
	vector_deinit(&blocks);
	vector_push(&cache->decoded, decoded);
	return cache->by_id[id] = decoded;
}
