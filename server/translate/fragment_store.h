/* The fragments that have been made for each module, which all of a translator's processes share.
 *
 * Most of a module's fragments are in its image. Those that are newer are kept in the order in
 * which they were first needed, until there are enough of them to make the image again. Any thread
 * may call these functions. */
#pragma once

#include "server/translate/module_image.h"

struct fragment_store;
struct stored_module;

struct fragment_store *fragment_store_create(void);
/* Has modules read from store_folder.h's folder, and written there as they leave memory. */
void fragment_store_use_folder(struct fragment_store *store, uint64_t limit);
/* Every module must have been released. */
void fragment_store_destroy(struct fragment_store *store);

/* Returns the module for a description of a file and of the code that is emitted for it. */
struct stored_module *fragment_store_acquire(struct fragment_store *store,
					     struct bytes description);
void stored_module_release(struct stored_module *module);
/* Returns an image of nearly all of the module's fragments, or NULL if it has none or more than
 * `most`. The image holds on to its module. */
struct module_image *stored_module_acquire_image(struct stored_module *module, size_t most);
void stored_module_release_image(struct module_image *image);

/* How many fragments a process is given at a miss. The number doubles for as long as the program
 * keeps to the order that they are stored in, as the kernel's read-ahead does. It starts zeroed. */
struct read_ahead {
	size_t end; /* the place in the module's order after the last batch */
	size_t count;
};

/* Fills `batch` with the fragment that has a stored_key, and unless `ahead` is NULL, with those
 * that are likely to be needed next. Returns false if there is none. */
bool stored_module_copy(struct stored_module *module, uint64_t key, struct read_ahead *ahead,
			struct buffer *batch);
/* Adds a copy of a fragment. It takes the place of one with the same key only if it is a trace and
 * that one is not, or with `replace`. */
void stored_module_add(struct stored_module *module, const struct stored_fragment *stored,
		       bool replace);
