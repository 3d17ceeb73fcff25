/* The notes of an ELF core, as the kernel writes them. */
#pragma once

#include "server/save/core/regions.h"
#include "server/save/core/snapshot.h"

/* Appends the notes of the process and of each thread, with the snapshot's own thread first. */
void notes_append_process(struct buffer *notes, const struct snapshot *snapshot,
			  const struct core_regions *regions);
/* Appends the header and name of a note. The caller appends the contents, padded to four bytes. */
void notes_append_header(struct buffer *notes, const char *name, uint32_t type, size_t size);
