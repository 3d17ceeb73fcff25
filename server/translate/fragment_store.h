/* The fragments that have been made for each module, which all of a translator's processes share.
 *
 * A module's fragments are kept in the order in which they were first needed, so those that follow
 * one that a thread asks for are likely to be needed next. Any thread may call these functions. */
#pragma once

#include "server/translate/module_image.h"

struct fragment_store;
struct stored_module;

struct fragment_store *fragment_store_create(void);
/* Has modules read from store_folder.h's folder, and written there as they leave memory. */
void fragment_store_use_folder(struct fragment_store *store, uint64_t limit);
/* Every module must have been released. */
void fragment_store_destroy(struct fragment_store *store);

/* Returns the module for a description of a file and of the code that is emitted for it. Its
 * fragments stay in place until it is released. */
struct stored_module *fragment_store_acquire(struct fragment_store *store,
					     struct bytes description);
void stored_module_release(struct stored_module *module);
/* Returns an image of nearly all of the module's fragments, or NULL if it has none or more than
 * `most`. The image holds on to its module. */
struct module_image *stored_module_acquire_image(struct stored_module *module, size_t most);
void stored_module_release_image(struct module_image *image);

/* Stores the place in the module's order of the fragment with a stored_key, if there is one. */
bool stored_module_find(struct stored_module *module, uint64_t key, size_t *place);
/* Lists up to `most` fragments from a place on, and returns how many. */
size_t stored_module_list(struct stored_module *module, size_t place,
			  const struct stored_fragment **fragments, size_t most);
/* Adds a copy of a fragment. It takes the place of one with the same key only if it is a trace and
 * that one is not, or with `replace`. */
void stored_module_add(struct stored_module *module, const struct stored_fragment *stored,
		       bool replace);
