/* Finding the fragments of an image that must not run in some process. */
#pragma once

#include "server/translate/cache.h"
#include "server/translate/module_image.h"

/* Whether this process needs other code for the path than most would. */
bool path_is_special(const struct cache *cache, const struct path *path);
/* Lists each fragment whose path is special, or whose bytes the area does not hold, for a module at
 * `base`. A fragment may be listed several times. */
void image_list_unfit(struct cache *cache, struct module_image *image, const struct code_area *area,
		      address_t base, fragment_numbers *unfit);
