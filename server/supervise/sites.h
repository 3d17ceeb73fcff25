/* Where the functions that a user has named start, in a file that a process maps. */
#pragma once

#include "decoder/calls/pattern.h"
#include "server/process/modules.h"

/* The dynamic linker calls this function as it loads and unloads libraries. */
#define SITE_LOADER SIZE_MAX

struct site {
	uint64_t offset; /* in the file */
	size_t pattern;  /* an index, or SITE_LOADER */
	char *name;
	bool inlined; /* it is a copy with no call or return of its own */
};

struct file_sites {
	char *path;
	uint64_t inode;
	struct build_id build_id;
	VECTOR(struct site) sites;
};

/* Each file is read once. A zeroed one has no patterns. */
struct site_finder {
	VECTOR(pattern_list) patterns;
	VECTOR(struct file_sites *) files;
};

void site_finder_deinit(struct site_finder *finder);
/* `tid` is a thread that maps the file. A pattern matches a symbol, or its demangled name with or
 * without parameters. */
const struct file_sites *site_finder_read(struct site_finder *finder, pid_t tid,
					  const struct code_map *map);
