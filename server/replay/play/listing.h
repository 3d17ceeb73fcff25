/* Listing the instructions that one thread runs in a stretch of a replay, each with its position.
 *
 * While a listing is made, translated code appends two words to the ring before each instruction,
 * and the thread is stopped often enough that the ring does not wrap. */
#pragma once

#include "server/replay/ticks.h"
#include "server/replay/value_log.h"

struct listed {
	struct position position;
	enum insn_class class;
};

struct listing {
	pid_t tid;
	uint64_t slice;  /* the ticks from one stop of that thread to the next */
	bool overflowed; /* the slice was too long, and instructions are missing */
	VECTOR(struct listed) all;
};

/* Neither of the two words is a fragment's tag. */
#define LISTING_WORD UINT32_C(0x80000000)

void listing_emit(struct emitter *emitter, const struct operation *operation);
/* Adds what the ring holds from a run that began at `ticks`. */
void listing_take(struct listing *listing, const struct cache *cache, const struct ring_span *span,
		  uint64_t ticks);
/* Adds an instruction at which the thread has arrived, unless it is the last one already. */
void listing_add(struct listing *listing, struct listed listed);
/* Takes the last instruction back if it is at this position, since it has not run after all. */
void listing_take_back(struct listing *listing, struct position position);
