#include "server/replay/repeats.h"

#include <xxhash.h>

#include "base/lock.h"

/* The table starts afresh at this size, so that its memory does not grow with the run. */
#define MOST_PIECES (1 << 18)

void repeat_table_deinit(struct repeat_table *table)
{
	vector_deinit(&table->pieces);
	map_deinit(&table->by_hash);
	table->by_hash = (struct map){0};
}

bool repeat_table_find(struct repeat_table *table, struct bytes bytes, struct stored_piece *piece)
{
	XXH128_hash_t hash = XXH3_128bits(bytes.data, bytes.size);
	*piece = (struct stored_piece){{hash.low64, hash.high64}};
	WITH_LOCKED(&table->lock);
	uint64_t found = map_get(&table->by_hash, hash.low64);
	if (!found || table->pieces.items[found - 1].hash[1] != hash.high64)
		return false;
	*piece = table->pieces.items[found - 1];
	return true;
}

void repeat_table_add(struct repeat_table *table, stored_pieces *added)
{
	WITH_LOCKED(&table->lock);
	if (table->pieces.count + added->count > MOST_PIECES)
		repeat_table_deinit(table);
	vector_each(piece, added) {
		vector_push(&table->pieces, *piece);
		map_put(&table->by_hash, piece->hash[0], table->pieces.count);
	}
	added->count = 0;
}
