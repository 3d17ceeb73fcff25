/* Expands debug sections that are compressed with zstd, for a libelf that cannot. */
#pragma once

#include <elfutils/version.h>

#define LIBELF_READS_ZSTD _ELFUTILS_PREREQ(0, 189)

/* Returns a descriptor, which the caller closes, for a copy in memory of an ELF file with those
 * sections expanded. Returns -1 if the file has no such section, or is damaged. */
int zstd_sections_expand(const char *path);
