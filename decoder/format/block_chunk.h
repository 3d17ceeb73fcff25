/* How a block log is stored in a CHUNK_BLOCKS, for its writer and its readers alone. The body is
 * three streams:
 *
 *   words   the log without its TIME and STALL records; an ENTER has STORED_TIMED if a time
 *           followed it
 *   times   for each such ENTER, a varint: the ticks since the previous time, or since `first_time`
 *   stalls  pairs of varints: how many times have passed since the previous stall, and its ticks */
#pragma once

#include "decoder/flow/block_log.h"

#define STORED_TIMED (UINT32_C(1) << 30)
#define STORED_MAX_ID ((UINT32_C(1) << 29) - 1)
#define STORED_MAX_WORDS (UINT32_C(1) << 22)

#define STORED_STALL_UNIT 16
