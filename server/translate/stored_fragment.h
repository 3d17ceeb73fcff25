/* A draft as one run of bytes, from which any process can have a copy of the fragment. It is made
 * from the stub's own memory, and never from a cache, which its program can write to. Once made, it
 * does not change.
 *
 * The store keeps each fragment as it would be if its module and the region both began at address
 * 0. So an address of the program's is there an offset in the module. */
#pragma once

#include "base/buffer.h"
#include "server/translate/fragment.h"

#define USUAL_STORED_BYTES ((size_t)512)
/* Code from further into its file than this is not stored. */
#define STORED_MODULE_SPAN (UINT64_C(1) << 31)

/* After this header come the segments, exits, marks and relocations, then the code, and last the
 * program's bytes that it was made from. */
struct stored_fragment {
	uint32_t bytes; /* of the whole; a multiple of 8 */
	uint32_t relocation_count;
	struct fragment fragment;
};

/* Where the parts of a fragment are, in a stored_fragment or in an image. */
struct fragment_parts {
	const struct fragment *fragment;
	const struct path_segment *segments;
	const struct fragment_exit *exits;
	const struct mark *marks;
	const struct relocation *relocations;
	size_t relocation_count;
	const uint8_t *code;
	const uint8_t *path_code;
};

/* Names the place in its module at which a fragment starts, and the kind of branch that arrives. */
static inline uint64_t stored_key(uint64_t offset, bool indirect)
{
	return offset << 1 | indirect;
}

static inline uint64_t stored_key_of(const struct fragment *fragment)
{
	return stored_key(fragment->start, fragment->indirect);
}

/* Appends a stored_fragment to `packed`, and returns it. */
struct stored_fragment *stored_fragment_append(struct buffer *packed,
					       const struct fragment_parts *parts);
/* Replaces what `packed` holds. `path_code` is the program's bytes. Returns false if the draft is
 * not one that can be stored. */
bool stored_fragment_pack(struct buffer *packed, const struct draft *draft,
			  const uint8_t *path_code, address_t module_base,
			  cache_address region_base);
/* Takes the first fragment off the bytes, which are aligned to 8. Returns NULL if none fits. */
const struct stored_fragment *stored_fragment_take(struct bytes *left);
struct fragment_parts stored_fragment_parts(const struct stored_fragment *stored);

/* Returns the fragment's path in a module at this base. `segments` is filled in, and needs room for
 * FRAGMENT_MAX_SEGMENTS. */
struct path stored_path(const struct fragment_parts *parts, address_t module_base,
			struct path_segment *segments);
/* Makes the draft for that path as it will run at `place`. Returns false if an operand is out of
 * reach from there. */
bool stored_fragment_unpack(const struct fragment_parts *parts, const struct path *path,
			    cache_address region_base, cache_offset place, uint32_t tag,
			    struct draft *draft);
