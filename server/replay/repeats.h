/* The pieces of memory that a file's logs hold already. Every process of a tree maps the same
 * libraries, and most of a snapshot is as it was in the last one, so such a piece is stored once.
 * Any thread may call these functions. */
#pragma once

#include <pthread.h>

#include "base/buffer.h"
#include "base/map.h"
#include "base/vector.h"

/* Where a VALUE_WRITE is in a file: in which block of which log, and how far into its body. */
struct value_repeat {
	uint32_t log;
	uint32_t offset;
	uint64_t sequence;
};

struct stored_piece {
	uint64_t hash[2];
	struct value_repeat place;
};

typedef VECTOR(struct stored_piece) stored_pieces;

/* A zeroed table is empty. */
struct repeat_table {
	pthread_mutex_t lock;
	stored_pieces pieces;
	struct map by_hash; /* the first word of a hash, to an index in `pieces` plus 1 */
};

void repeat_table_deinit(struct repeat_table *table);
/* Sets piece->hash. Returns whether the bytes are stored already, and then sets piece->place too.
 */
bool repeat_table_find(struct repeat_table *table, struct bytes bytes, struct stored_piece *piece);
/* Adds pieces that have reached the file, and empties the list. */
void repeat_table_add(struct repeat_table *table, stored_pieces *added);
