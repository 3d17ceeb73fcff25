/* A draft as one run of bytes, from which any process can have a copy of the fragment. It is made
 * from the stub's own memory, and never from a cache, which its program can write to. Once made, it
 * does not change. */
#pragma once

#include "base/buffer.h"
#include "server/translate/fragment.h"

#define USUAL_STORED_BYTES ((size_t)512)

/* After this header come the segments, exits, marks and relocations, then the code, and last the
 * program's bytes that it was made from. Addresses are those of the process that made it. */
struct stored_fragment {
	uint32_t bytes; /* of the whole; a multiple of 8 */
	uint32_t relocation_count;
	address_t module_base;
	cache_address region_base;
	struct fragment fragment;
};

/* Names the place in its module at which a fragment starts, and the kind of branch that arrives. */
static inline uint64_t stored_key(uint64_t offset, bool indirect)
{
	return offset << 1 | indirect;
}

static inline uint64_t stored_fragment_key(const struct stored_fragment *stored)
{
	return stored_key(stored->fragment.start - stored->module_base, stored->fragment.indirect);
}

/* Going through many fragments is bound by misses in the CPU's caches, unless each is fetched a
 * little ahead. */
static inline void stored_fragment_prefetch(const struct stored_fragment *stored, size_t bytes)
{
	const size_t line_bytes = 64;
	for (size_t line = 0; line < bytes; line += line_bytes)
		__builtin_prefetch((const char *)stored + line);
}

/* Replaces what `packed` holds. `path_code` is the program's bytes. */
void stored_fragment_pack(struct buffer *packed, const struct draft *draft,
			  const uint8_t *path_code, address_t module_base,
			  cache_address region_base);
/* Returns the fragment that starts the bytes, which are aligned to 8, or NULL if none fits there.
 */
const struct stored_fragment *stored_fragment_at(struct bytes bytes);

/* Returns the fragment's path in a module at this base. `segments` is filled in, and needs room for
 * FRAGMENT_MAX_SEGMENTS. */
struct path stored_fragment_path(const struct stored_fragment *stored, address_t module_base,
				 struct path_segment *segments);
/* The exits as they are in the process that made the fragment. */
const struct fragment_exit *stored_fragment_exits(const struct stored_fragment *stored);
const struct mark *stored_fragment_marks(const struct stored_fragment *stored);

/* Writes the code for that path as it will run at `place`, with exits that lead nowhere yet.
 * Returns false if an operand is out of reach from there. */
bool stored_fragment_copy_code(const struct stored_fragment *stored, const struct path *path,
			       cache_address region_base, cache_offset place, uint32_t tag,
			       uint8_t *code);
/* As stored_fragment_copy_code, but makes a whole draft. */
bool stored_fragment_unpack(const struct stored_fragment *stored, const struct path *path,
			    cache_address region_base, cache_offset place, uint32_t tag,
			    struct draft *draft);
