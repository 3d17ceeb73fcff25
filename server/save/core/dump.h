/* Writes a paused process as an ELF core, laid out like the kernel's, with a trace in one more
 * note. Memory is streamed, and pages of zeros become holes. */
#pragma once

#include "decoder/format/chunk.h"
#include "server/save/core/snapshot.h"

/* Why the file ends before all of the memory. */
enum dump_cut {
	CUT_NOWHERE,
	CUT_BY_KILL,    /* The process was killed meanwhile, and lost its memory. */
	CUT_BY_SIGTERM, /* trstub was told to end, and the save took too long after that. */
};

struct dump_result {
	uint64_t size;     /* the bytes written */
	uint64_t left_out; /* as in struct core_regions */
	enum dump_cut cut;
};

/* Writes the core to `fd`, which is an empty file or something that cannot seek. `hurried` is as in
 * struct output. */
struct error *dump_write(int fd, bool hurried, const struct snapshot *snapshot, struct bytes trace,
			 struct dump_result *result) MUST_CHECK;
