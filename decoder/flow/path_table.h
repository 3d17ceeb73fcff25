/* The paths that a block log names.
 *
 * A path is a route through the program's code, with one entry and several ways out. It is a list
 * of segments, each a run of whole instructions at consecutive addresses. Inside a segment every
 * conditional branch falls through. A segment that is not the last ends in a branch of any kind
 * that went to the next segment. The table keeps the bytes that were there, so a log keeps its
 * meaning when code changes or is unmapped. A position in a path is an offset into those bytes,
 * all segments joined.
 *
 * A zeroed table is empty. It has no lock of its own. */
#pragma once

#include "base/address.h"
#include "base/vector.h"

#define PATH_MAX_BYTES 4095
#define PATH_MAX_ID ((UINT32_C(1) << 30) - 1)

typedef uint32_t path_id; /* from 1; 0 is none */

struct path_segment {
	address_t address;
	uint32_t size;
};

/* A `struct path` is a view into the table, and is valid until the table next changes. */
struct path {
	const struct path_segment *segments;
	const uint8_t *code;
	uint32_t segment_count; /* 0 in a path that stops before its first instruction */
	uint32_t size;
	address_t start;
};

/* Returns the path with `moved` added to its addresses. `segments` is filled in for it. */
static inline struct path path_moved(const struct path *path, uint64_t moved,
				     struct path_segment *segments)
{
	for (size_t i = 0; i < path->segment_count; i++)
		segments[i] = (struct path_segment){path->segments[i].address + moved,
						    path->segments[i].size};
	return (struct path){segments, path->code, path->segment_count, path->size,
			     path->start + moved};
}

struct path_entry {
	address_t start;
	uint32_t first_segment;
	uint32_t first_byte;
	uint16_t segment_count;
	uint16_t size;
	bool live;
};

struct path_table {
	VECTOR(struct path_entry) entries; /* id - 1 is the index */
	VECTOR(struct path_segment) segments;
	VECTOR(uint8_t) code;
	VECTOR(path_id) free_ids; /* in falling order */
};

void path_table_deinit(struct path_table *table);
struct path_table path_table_copy(const struct path_table *table);
/* Returns the id that the next path_table_add will return. */
path_id path_table_next_id(const struct path_table *table);
/* Adds a copy of the path, whose `size` must be the sum of its segments' sizes. */
path_id path_table_add(struct path_table *table, const struct path *path);
/* Adds a copy of each path of a table that has freed none, with `moved` added to its addresses.
 * They get consecutive ids, and this returns the first. */
path_id path_table_add_all(struct path_table *table, const struct path_table *paths,
			   uint64_t moved);
/* Returns false for an id that names nothing, as one from a damaged log may. */
bool path_table_get(const struct path_table *table, path_id id, struct path *path);
/* Frees each path whose `keep[id]` is false, for its id and its memory to be used again. `keep` has
 * entries.count + 1 elements. */
void path_table_sweep(struct path_table *table, const bool *keep);
