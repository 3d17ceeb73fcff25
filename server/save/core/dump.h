/* Writes a paused process as an ELF core, laid out like the kernel's, with a trace in one more
 * note. Memory is streamed, and pages of zeros become holes. */
#pragma once

#include "decoder/format/chunk.h"
#include "server/save/core/snapshot.h"

struct dump_result {
	uint64_t size; /* the bytes written */
	bool cut; /* the process was killed meanwhile, and the file ends where its memory went */
};

/* Writes the core to `fd`, which is an empty file or something that cannot seek. */
struct error *dump_write(int fd, const struct snapshot *snapshot, struct bytes trace,
			 struct dump_result *result) MUST_CHECK;
