/* Turns a stored CHUNK_BLOCKS back into a block log. */
#pragma once

#include "decoder/format/block_chunk.h"
#include "decoder/format/trace.h"

/* A stall is time that the thread spent in the recorder, before the stamp at `time`. */
struct stall {
	uint64_t time;
	uint64_t ticks;
};

/* A block_cursor is a place between two words of a chunk. */
struct block_cursor {
	uint32_t word;
	uint32_t time_offset; /* in bytes, of the next time */
	uint64_t time;        /* to which the next time is added */
};

/* This holds the log of one chunk. It is empty when zeroed, and can be read into again and
 * again. */
struct stored_blocks {
	struct block_streams streams; /* which lie in `body` and `decoded` */
	VECTOR(struct stall) stalls;
	VECTOR(uint32_t) words; /* as a block log, in which every TIME record has three words */
	struct buffer body;
	VECTOR(uint32_t) decoded; /* the stored words, if the body has them as ranks */
};

/* Reads a chunk, and sets all but `words`. */
struct error *stored_blocks_load(struct stored_blocks *blocks, const struct trace *trace,
				 const struct trace_piece *piece) MUST_CHECK;
/* Does as stored_blocks_load, as if the chunk had no times and no stalls. */
struct error *stored_blocks_load_words(struct stored_blocks *blocks, const struct trace *trace,
				       const struct trace_piece *piece) MUST_CHECK;
/* Sets `words` to the log from a cursor up to the stored word with index `end`. */
void stored_blocks_expand(struct stored_blocks *blocks, struct block_cursor from, size_t end);
/* Loads a chunk and expands all of it. */
struct error *stored_blocks_read(struct stored_blocks *blocks, const struct trace *trace,
				 const struct trace_piece *piece) MUST_CHECK;
void stored_blocks_deinit(struct stored_blocks *blocks);
