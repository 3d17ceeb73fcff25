/* Installing a module's image in a cache.
 *
 * Filling in a cache's tables costs several times what copying the code does, and most fragments
 * are never asked about. So an image's fragments get their code, their links and their indexes at
 * once, and are otherwise *dormant*. cache_fragment and cache_exit wake one when it is first looked
 * at, and it is then like any other. Before anything changes where branches to an address lead,
 * the fragments that the image has linked to that address are woken, so that they follow. */
#pragma once

#include "server/translate/cache.h"
#include "server/translate/module_image.h"

/* Whether any fragment may have code from the range. */
bool cache_has_code_from(const struct cache *cache, struct range range);
size_t cache_fragments_in_images(const struct cache *cache);
/* Where the cache would have to end to hold the image, with room left. */
uint64_t cache_end_with_image(const struct cache *cache, const struct module_image *image);
/* Installs the fragments that fit the process, for a module at `base`. The cache must have the
 * room, and no code from the area. It releases the image when it is done with it. */
void cache_install_image(struct cache *cache, struct module_image *image,
			 const struct code_area *area, address_t base);
