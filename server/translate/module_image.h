/* An image holds a module's stored fragments, laid out and linked to each other. All that does not
 * depend on where things lie is worked out once, so a process gets the code by a copy and a few
 * passes over short lists; see cache_image.h.
 *
 * An image is one run of bytes with no pointer in it, and goes to a file as it is. It does not
 * change. Its fragments are numbered from 0 in the order of their code: first the traces, so that
 * hot code lies together, and each kind by the page that it is from. A fragment's tag is its
 * number, and places in the code count from the start of the image's. */
#pragma once

#include "server/translate/stored_fragment.h"

typedef VECTOR(uint32_t) fragment_numbers;

/* What an image knows of a fragment beyond its `struct fragment`. */
struct image_fragment {
	uint32_t first_relocation;
	uint32_t relocation_count;
	/* 1 + the number of an exit that leads here, or 0. Its `next` gives another in that way. */
	uint32_t first_arrival;
};

/* Code is copied and relocated a chunk of whole fragments at a time, while it is in the CPU's
 * cache. The chunk's relocations count from its start, and are sorted by kind. */
struct image_chunk {
	uint32_t first_fragment;
	uint32_t fragment_count;
	uint32_t code;
	uint32_t size;
	uint32_t first_relocation;
	uint32_t relocation_count;
};

/* An exit that leads to no fragment of the image, and so needs its stub. */
struct open_exit {
	uint64_t target;
	uint32_t site;
	uint32_t number;
};

/* A forward jump that leads to its target's fold, which it can skip if the module lies so that the
 * two ends are in one FOLD_WINDOW. */
struct near_link {
	uint32_t site;
	uint32_t from;
	uint32_t to;
	uint32_t fold_bytes;
};

/* A fragment for indirect branches. */
struct image_indirect {
	uint32_t start;
	uint32_t number;
	uint32_t code;
	uint32_t chain_site;
};

/* Bytes within one page, which the program must have if a fragment is to run. */
struct expected_bytes {
	uint32_t offset;
	uint32_t size;
	uint32_t first_byte; /* in `path_code` */
	uint32_t number;
};

/* A slot of a hash table. */
struct image_slot {
	uint32_t key;    /* a stored_key */
	uint32_t number; /* plus 1, or 0 in an empty slot */
};

#define IMAGE_TABLES(TABLE)                                                                        \
	TABLE(struct fragment, fragments)                                                          \
	TABLE(struct image_fragment, details)                                                      \
	TABLE(struct fragment_exit, exits)                                                         \
	TABLE(struct mark, marks)                                                                  \
	TABLE(struct relocation, relocations)                                                      \
	TABLE(struct image_slot, slots)                                                            \
	TABLE(struct path_entry, paths)                                                            \
	TABLE(struct path_segment, segments)                                                       \
	TABLE(uint8_t, path_code)                                                                  \
	TABLE(uint8_t, code)                                                                       \
	TABLE(struct image_chunk, chunks)                                                          \
	TABLE(struct relocation, chunk_relocations)                                                \
	TABLE(struct image_indirect, indirects) /* in the fragments' order */                      \
	TABLE(struct expected_bytes, expected)  /* sorted by page */                               \
	TABLE(struct near_link, near_links)                                                        \
	TABLE(struct open_exit, open_exits)

#define IMAGE_TABLE_FIELD(type, name)                                                              \
	struct {                                                                                   \
		type *items;                                                                       \
		size_t count;                                                                      \
	} name;

struct module_image {
	struct bytes bytes; /* a count for each table, and then the tables */
	IMAGE_TABLES(IMAGE_TABLE_FIELD)
	void *memory;                 /* freed with the image */
	size_t reusable_bytes;        /* the size of `memory` if that may become a spare, or 0 */
	struct stored_module *module; /* these two are for the store */
	size_t users;
	struct matched_file *_Atomic matched; /* for image_check.c; set once, and freed with free */
};

/* The kernel takes as long to provide fresh pages for a large image as we take to fill them. So the
 * last one to go out of use is kept as a spare, whose memory goes to the next that is made. Any
 * thread may use it, and a zeroed one is empty. */
struct spare_image {
	struct module_image *_Atomic image;
};

/* Makes an image of copies of the fragments, whose keys must differ. */
struct module_image *module_image_create(const struct fragment_parts *fragments, size_t count,
					 struct spare_image *spare);
/* Returns the image that has these `bytes`, which it borrows, or NULL if they hold none. */
struct module_image *module_image_open(struct bytes bytes);
/* Frees the image, or makes it the spare. */
void module_image_destroy(struct module_image *image, struct spare_image *spare);
void spare_image_clear(struct spare_image *spare);

/* Stores the number of the fragment with a stored_key, if there is one. */
bool module_image_find(const struct module_image *image, uint64_t key, uint32_t *number);
struct fragment_parts module_image_parts(const struct module_image *image, uint32_t number);
/* The number of the fragment whose code, or the padding after it, is at an offset in the image. */
uint32_t module_image_fragment_at(const struct module_image *image, uint32_t code);
/* The fragments' paths, for reading only. */
struct path_table module_image_paths(const struct module_image *image);

/* For module_image_build.c: the slot that has a key, or else the empty one where it would go. */
struct image_slot *module_image_slot(const struct module_image *image, uint64_t key);
void module_image_prefetch(const struct module_image *image, uint64_t key);
/* Gives memory to an image whose counts say how much room each table needs, and empties them. */
void module_image_allocate(struct module_image *image, struct spare_image *spare);
/* Makes `bytes` of the tables, as full as they now are. */
void module_image_finish(struct module_image *image);
