/* The memory that holds a cache's code, and a pool of it.
 *
 * The kernel takes longer to clear fresh pages than we take to fill them, so the memory of a
 * process that has ended goes to the next. It is a file that is sealed once we have mapped it:
 * nobody can write to it but through our mapping, so no process can change the code of one that
 * comes later. Only the tracer's thread uses a pool. */
#pragma once

#include "base/error.h"
#include "base/vector.h"
#include "server/translate/layout.h"

/* The code lies in the file where it does in the region, from REGION_CODE on. With no view,
 * it owns nothing. */
struct code_memory {
	uint8_t *view;         /* our own mapping, which moves when it grows */
	cache_offset end;      /* of what is mapped */
	cache_offset huge_end; /* code below this is on huge pages, if the kernel allows */
	int fd;                /* of the sealed file, or -1 if this cannot go to a pool */
	uint64_t program;      /* tells which program it is for, since programs differ in size */
};

#define FIRST_CODE_END (REGION_CODE + (4 << 20))

/* A zeroed pool is empty. */
struct code_pool {
	VECTOR(struct code_memory) idle; /* oldest first */
};

/* Gives a file the size of a whole region. */
struct error *region_file_size(int fd) MUST_CHECK;

/* Maps the code of such a file. There is no view if that fails. */
struct code_memory code_memory_map(int fd, cache_offset end);
/* Makes sealed memory. It has no view if the kernel refuses. */
struct code_memory code_memory_create(cache_offset end);
void code_memory_deinit(struct code_memory *memory);
struct error *code_memory_grow(struct code_memory *memory, cache_offset end) MUST_CHECK;
/* Tries to put huge pages behind the code, up to at least `end`. */
void code_memory_make_huge(struct code_memory *memory, cache_offset end);

/* As code_memory_create, but the memory may hold old code, and may be larger than a new one. */
struct code_memory code_pool_take(struct code_pool *pool, uint64_t program);
/* Takes over memory that no process has mapped any more, unless it cannot go to a pool. */
void code_pool_give(struct code_pool *pool, struct code_memory *memory);
void code_pool_deinit(struct code_pool *pool);
