/* Turns a stored CHUNK_BLOCKS back into a block log. */
#pragma once

#include "decoder/format/trace.h"

/* A stall is time that the thread spent in the recorder, before the stamp at `time`. */
struct stall {
	uint64_t time;
	uint64_t ticks;
};

/* This holds the log of one chunk. It is empty when zeroed, and can be read into again and
 * again. */
struct stored_blocks {
	VECTOR(uint32_t) words; /* every TIME record has three words */
	VECTOR(struct stall) stalls;
	struct buffer body;
};

struct error *stored_blocks_read(struct stored_blocks *blocks, const struct trace *trace,
				 const struct trace_piece *piece) MUST_CHECK;
void stored_blocks_deinit(struct stored_blocks *blocks);
