/* An image lays out all of a module's stored fragments, and says which of them each exit leads to.
 * That is worked out once, so a process can take them all with no look-up for each; see
 * cache_image.h. An image does not change. Its fragments are numbered from 0 in the order of their
 * code: first the traces, so that hot code lies together, and each kind by the page that it is
 * from. */
#pragma once

#include "base/map.h"
#include "server/translate/stored_fragment.h"

#define NO_ENTRY UINT32_MAX

struct image_fragment {
	const struct stored_fragment *stored;
	uint32_t code; /* from the start of the image's code, as are the entries */
	uint32_t entry;
	uint32_t folding_entry;
	uint32_t first_exit;
	uint32_t first_arrival; /* 1 + the number of an exit that leads here, or 0 */
};

struct image_exit {
	uint32_t entry; /* of the fragment that it leads to, or NO_ENTRY */
	uint32_t folding_entry;
	uint32_t next_arrival; /* as `first_arrival`, for that fragment */
};

struct module_image {
	struct stored_module *module; /* which owns the fragments */
	size_t users;                 /* under the module's lock */
	VECTOR(struct image_fragment) fragments;
	VECTOR(struct image_exit) exits;
	struct map places; /* stored_key -> 1 + a place in the module's order */
	uint32_t *numbers; /* for each such place */
	uint32_t code_bytes;
	uint32_t segment_count; /* of all the paths, as is `path_bytes` */
	uint32_t path_bytes;
};

/* `places` is as in the image, which gets a copy. */
struct module_image *module_image_create(const struct stored_fragment *const *fragments,
					 size_t count, const struct map *places);
void module_image_destroy(struct module_image *image);

/* Stores the number of the fragment for direct branches to an offset in the module, if there is
 * one. */
static inline bool module_image_find(const struct module_image *image, uint64_t offset,
				     uint32_t *number)
{
	size_t place = map_get(&image->places, stored_key(offset, false));
	*number = place ? image->numbers[place - 1] : 0;
	return place;
}

/* The number of the fragment that has an exit. */
uint32_t module_image_owner(const struct module_image *image, uint32_t exit);
/* The number of the fragment whose code, or the padding after it, is at an offset in the image. */
uint32_t module_image_fragment_at(const struct module_image *image, uint32_t code);
