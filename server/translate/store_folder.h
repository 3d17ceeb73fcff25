/* The folder in which translations are kept between runs: $XDG_CACHE_HOME/trstub.
 *
 * Each file is a series of batches, and each batch has a checksum that covers the file's name too.
 * A reader takes the batches up to the first that is not whole. A writer either appends a batch
 * with one call or replaces the file, so many trstubs can share the folder with no lock. A folder
 * or a file that another user could write is not used. No failure is an error: it only leaves code
 * to be translated again. */
#pragma once

#include "base/buffer.h"
#include "base/vector.h"

/* A hash of all that a file's contents depend on. */
struct store_name {
	uint64_t words[2];
};

struct store_folder {
	char *path;              /* NULL if nothing is kept */
	uint64_t limit;          /* the bytes that all files may take together */
	struct store_name build; /* of this trstub and its decoder */
};

/* A file as it was read. The batches are aligned to 8, and point into memory that it owns. */
struct store_file {
	VECTOR(struct bytes) batches;
	bool whole;   /* the file was there, and each of its bytes is in a batch */
	void *memory; /* from malloc */
};

struct store_name store_name_of(struct bytes description);

/* Leaves `path` NULL if the user has no home. A `limit` of 0 chooses the default. */
void store_folder_init(struct store_folder *folder, uint64_t limit);
void store_folder_deinit(struct store_folder *folder);

/* Reads a file, and marks it as used just now. */
struct store_file store_folder_read(const struct store_folder *folder, struct store_name name);
void store_file_deinit(struct store_file *file);
/* Writes a batch, whose size is a multiple of 8, after the file's others or in their place. */
void store_folder_write(const struct store_folder *folder, struct store_name name,
			struct bytes batch, bool append);
/* Removes the files that were used longest ago, until the rest are within the limit. */
void store_folder_trim(const struct store_folder *folder);
