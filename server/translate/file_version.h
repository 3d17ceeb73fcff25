/* Knowing, without reading them, that two processes have the same bytes from a file.
 *
 * They do if they map the same version of it, and have made no page their own. A version is told by
 * the inode's change time, which every write sets and no program can set back. */
#pragma once

#include "server/translate/program_code.h"

/* A store through a shared mapping changes a file's time only if the page was clean, and the kernel
 * cleans pages within half of this many seconds. */
#define FILE_SETTLES 60

/* The part of a file that an area shows. It has no padding. */
struct mapped_version {
	uint64_t device, inode, size;
	int64_t changed_seconds, changed_nanoseconds;
	uint64_t offset, length;
};

/* Returns false unless the file has not changed since well before `program->mapped_after`, and each
 * page of the area is the file's. */
bool file_version_of(const struct program_code *program, const struct code_area *area,
		     struct mapped_version *version);
/* Whether the area's file is on a file system that keeps the change time as described above. Memory
 * file systems do not for a store through a mapping, and remote ones cache it. */
bool file_version_is_reliable(const struct program_code *program, const struct code_area *area);
