/* The records of a block log. Trace files store them, so their numbers and layout are fixed.
 *
 *   10 tttt pppp d...   a seal or an event: the top 4 bits of its pc, and a 22-bit detail
 *   11 p...             bits 0-29 of the pc
 *   11 p...             bits 30-59
 *
 *   0xb8 tttttt         TIME: bits 0-23 of the TSC, as the open path's last instruction was reached
 *   0xc0 tttttt         bits 24-47
 *   0xc1 ..tttt         bits 48-63; this word is optional
 *
 *   10 1111 t...        STALL: time spent in the recorder, in units of 16 ticks
 *
 *   10 1101 0...        SHARED_TIME: the path before the open one ended with a TIME of two words,
 *                       and only quick instructions have run since. That time is the open path's
 *                       instead. A file has the result, and never this record.
 *
 * These three leave the open path open. The first TIME after an ENTER counts. */
#pragma once

#include "decoder/flow/block_log.h"

enum record_type {
	RECORD_LEAVE = 0,
	RECORD_NOTHING = 1, /* one word */
	RECORD_SEAL = 2,    /* a seal or an event holds the pc at which it happened */
	RECORD_SIGNAL = 3,
	RECORD_ABORT = 4,
	RECORD_JUMP = 5,
	RECORD_GAP = 6,
	RECORD_EXEC = 7,
	RECORD_SHARED_TIME = 13,
	RECORD_TIME = 14,
	RECORD_STALL = 15,
};

/* The records of events are in the order of enum flow_kind, at this distance from it. */
#define RECORD_OF_FLOW (RECORD_SIGNAL - FLOW_SIGNAL)
_Static_assert(FLOW_EXEC + RECORD_OF_FLOW == RECORD_EXEC, "an event has no record");

#define RECORD_WORDS 3
#define RECORD_HEAD UINT32_C(0x80000000)
#define RECORD_MORE UINT32_C(0xc0000000)
#define RECORD_TIME_END UINT32_C(0xc1000000)
#define RECORD_TYPE_SHIFT 26
#define RECORD_TOP_SHIFT 22
#define RECORD_DETAIL_MASK ((UINT32_C(1) << RECORD_TOP_SHIFT) - 1)

struct record {
	enum record_type type;
	uint32_t detail;
	uint64_t value;
};

/* Returns a read-only view of a plain array of words as a log that has not wrapped. */
static inline struct block_log block_log_over(const uint32_t *words, size_t count, address_t pc)
{
	return (struct block_log){(uint32_t *)words, power_of_two_ceiling(count), .position = count,
				  .pc = pc};
}

static inline uint32_t block_log_word(const struct block_log *log, uint64_t position)
{
	return log->words[position & (log->allocated - 1)];
}

static inline bool record_continues(uint32_t word)
{
	return word >= RECORD_MORE;
}

static inline uint32_t record_head(enum record_type type)
{
	return RECORD_HEAD | (uint32_t)type << RECORD_TYPE_SHIFT;
}

static inline bool record_is(uint32_t word, enum record_type type)
{
	return word >> RECORD_TYPE_SHIFT == record_head(type) >> RECORD_TYPE_SHIFT;
}

static inline void record_encode(struct record record, uint32_t words[RECORD_WORDS])
{
	words[0] = record_head(record.type) | (uint32_t)(record.value >> 60) << RECORD_TOP_SHIFT |
		   (record.detail & RECORD_DETAIL_MASK);
	words[1] = RECORD_MORE | (uint32_t)record.value;
	words[2] = RECORD_MORE | (uint32_t)(record.value >> 30);
}

/* Returns false unless a whole three-word record starts at `position`. */
static inline bool record_decode(const struct block_log *log, uint64_t position,
				 struct record *record)
{
	if (position < log->oldest || position + RECORD_WORDS > log->position)
		return false;
	uint32_t head = block_log_word(log, position);
	uint32_t low = block_log_word(log, position + 1);
	uint32_t high = block_log_word(log, position + 2);
	if ((head & RECORD_MORE) != RECORD_HEAD || !record_continues(low & high))
		return false;
	*record = (struct record){
		.type = head >> RECORD_TYPE_SHIFT & 0xf,
		.detail = head & RECORD_DETAIL_MASK,
		.value = (uint64_t)(head >> RECORD_TOP_SHIFT & 0xf) << 60 |
			 (uint64_t)(high & ~RECORD_MORE) << 30 | (low & ~RECORD_MORE),
	};
	return true;
}
