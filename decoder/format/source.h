/* The bytes of a saved process, in a file or in memory, read piece by piece. Reading is safe from
 * several threads at once. */
#pragma once

#include "base/error.h"

struct source {
	int fd;              /* or -1 */
	const uint8_t *data; /* borrowed, if there is no descriptor */
	uint64_t size;
};

/* An extent is a part of a source, in bytes. */
struct extent {
	uint64_t offset;
	uint64_t size;
};

/* Opens a regular file. One that is compressed with zstd or gzip is expanded into a nameless
 * temporary file. */
struct error *source_open(struct source *source, const char *path) MUST_CHECK;
struct source source_over(const void *data, size_t size);
void source_close(struct source *source);
/* Reads up to `size` bytes at `offset`, and returns how many could be had. */
size_t source_read(const struct source *source, uint64_t offset, void *bytes, size_t size);

/* Returns what a path leads to, such as "a pipe", or NULL if it leads to a regular file or to
 * nothing. */
const char *irregular_file_kind(const char *path);
/* Opens a path that a trace names. It never blocks, and refuses all but regular files. */
struct error *open_regular_file(const char *path, int *fd) MUST_CHECK;
