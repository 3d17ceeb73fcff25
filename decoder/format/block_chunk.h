/* How a block log is stored in a CHUNK_BLOCKS, for its writer and its readers alone. The body is
 * three streams:
 *
 *   words   the log without its TIME and STALL records; an ENTER has STORED_TIMED if a time
 *           followed it. They may be stored as ranks and then a graph (word_graph.h)
 *   times   for each such ENTER, a varint: the ticks since the previous time, or since `first_time`
 *   stalls  pairs of varints: how many times have passed since the previous stall, and its ticks */
#pragma once

#include "base/buffer.h"
#include "decoder/flow/block_log.h"

#define STORED_TIMED (UINT32_C(1) << 30)
#define STORED_MAX_ID ((UINT32_C(1) << 29) - 1)
#define STORED_MAX_WORDS (UINT32_C(1) << 22)

#define STORED_STALL_UNIT 16

/* These are a chunk's words and times, as they are stored. */
struct block_streams {
	const uint32_t *words;
	size_t count;
	struct bytes times;
	uint64_t first_time;
};

static inline bool stored_is_timed(uint32_t word)
{
	return word >> 30 == STORED_TIMED >> 30;
}
