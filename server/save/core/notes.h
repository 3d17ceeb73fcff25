/* The notes of an ELF core, as the kernel writes them. */
#pragma once

#include "server/save/core/regions.h"
#include "server/save/core/snapshot.h"

void notes_append_process(struct buffer *notes, const struct snapshot *snapshot,
			  const struct core_regions *regions);
/* What precedes a note's contents. Those are padded to four bytes. */
void notes_append_header(struct buffer *notes, const char *name, uint32_t type, size_t size);
