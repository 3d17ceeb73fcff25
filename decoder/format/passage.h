/* A passage is one way through a path: the path, where it was left, and the path that came next.
 * Two or three stored words say all of that, so whatever follows from a passage can be worked out
 * once, and then be looked up by those words. */
#pragma once

#include "decoder/flow/block_log_record.h"
#include "decoder/format/block_chunk.h"

/* A passage looks at this many words, the last of which belongs to the next passage. */
#define PASSAGE_WORDS 3
/* In a history of fewer words, passages come too seldom to be worth learning. */
#define PASSAGE_WORTHY_WORDS (UINT32_C(1) << 17)

struct passage {
	uint64_t enters; /* this path's ENTER in the low half, and the next path's in the high */
	uint32_t leave;  /* the LEAVE between them, or 0 */
};

/* Returns the passage that starts at `words`. Its bits mean something only if passage_is_plain. */
static inline struct passage passage_at(const uint32_t *words)
{
	const uint64_t of_neighbours = (uint64_t)STORED_TIMED << 32 | 1;
	uint32_t has_leave = words[1] >> 31;
	return (struct passage){((uint64_t)words[1 + has_leave] << 32 | words[0]) & ~of_neighbours,
				words[1] & -has_leave};
}

/* Whether the words are two ENTERs, with no record between them but a LEAVE. */
static inline bool passage_is_plain(struct passage passage)
{
	uint32_t offset;
	return !(passage.enters & ((uint64_t)RECORD_HEAD << 32 | RECORD_HEAD)) &&
	       (!passage.leave || block_log_left(passage.leave, &offset));
}

typedef VECTOR(struct flow_item) flow_items;

/* Sets `blocks` to those that a plain passage runs, with no times. Returns false if it runs none,
 * or makes no sense. */
bool passage_read(struct passage passage, struct path_blocks *paths, flow_items *blocks);

struct passage_slot {
	uint64_t enters;
	uint32_t leave;
	uint32_t value; /* 0 in an empty slot */
};

/* A hash table from passages to numbers other than 0. It is looked into for each word of a trace,
 * so it is kept sparse, and the look-up is inline. */
struct passage_map {
	struct passage_slot *slots;
	unsigned shift; /* 64, less the bits of an index */
	size_t count;
};

void passage_map_init(struct passage_map *map);
void passage_map_deinit(struct passage_map *map);
/* The passage must not be in the map. */
void passage_map_add(struct passage_map *map, struct passage passage, uint32_t value);

/* Returns the index of the first slot that a passage could be in. */
static inline size_t passage_map_home(const struct passage_map *map, struct passage passage)
{
	return (passage.enters ^ passage.leave) * UINT64_C(0x9e3779b97f4a7c15) >> map->shift;
}

/* Returns the slot that holds the passage, or the empty one where it would go. */
static inline struct passage_slot *passage_map_find(const struct passage_map *map,
						    struct passage passage)
{
	size_t index = passage_map_home(map, passage);
	for (;; index = (index + 1) & UINT64_MAX >> map->shift) {
		struct passage_slot *slot = &map->slots[index];
		if (__builtin_expect(slot->enters == passage.enters && slot->leave == passage.leave,
				     true) ||
		    !slot->value)
			return slot;
	}
}
