/* How many instructions a block log ran, and when, without its blocks.
 *
 * A summary is a series of tallies. Each counts the instructions up to a time stamp. There is one
 * at the first and the last stamp, at each system call and at the stamp after it. Otherwise there
 * is one at the first stamp that is at least the summary's `spacing` after the tally before. */
#pragma once

#include "decoder/format/block_reader.h"
#include "decoder/format/passage.h"

/* A longer log is not summarised, so that its instructions always fit 32 bits. */
#define SUMMARY_MAX_WORDS (UINT32_C(1) << 19)
/* A stored summary has a tally about every 50 microseconds. */
#define SUMMARY_SPACING (UINT64_C(1) << 17)

struct tally {
	uint32_t instructions; /* since the tally before; at least 1 */
	bool syscall;          /* The last of them is a system call, and has the stamp. */
	uint64_t time;         /* 0 for the instructions after the last stamp */
};

typedef VECTOR(struct tally) tallies;

/* A tallier holds the rule for which stamps get a tally. It starts with `wants_stamp` set. */
struct tallier {
	tallies *result;
	uint64_t spacing;
	uint32_t instructions; /* since the last tally; the user adds to this */
	uint64_t time;         /* of the last tally */
	bool wants_stamp;      /* The next stamp gets a tally, however soon it comes. */
};

static inline bool tallier_wants(const struct tallier *tallier, uint64_t time)
{
	return tallier->wants_stamp || time - tallier->time >= tallier->spacing;
}

void tallier_add(struct tallier *tallier, uint64_t time, bool syscall);

/* A block_counter keeps the count of instructions of each passage that it has met. The user sets
 * the fields before `counts`, and zeroes the others. */
struct block_counter {
	/* `find` gets a path by its number in the trace, and returns false if there is none. */
	bool (*find)(void *context, path_id number, struct path *path);
	void *context;

	struct passage_map counts;
	struct counted_pair *pairs; /* a cache of the counts */
	size_t misses;              /* of that cache; the user may reset this */
	/* Unless this is 0, no new passage is counted once `learnt` has reached it. */
	size_t most_learnt, learnt;
	flow_items blocks;
};

static inline bool block_counter_is_spent(const struct block_counter *counter)
{
	return counter->most_learnt && counter->learnt >= counter->most_learnt;
}

void block_counter_deinit(struct block_counter *counter);

struct passage_count {
	uint32_t instructions;
	bool syscall;    /* The last of them is one. */
	bool needs_next; /* The passage has a LEAVE, and is sound only before certain paths. */
};

/* Counts the passage that starts at `words`. Returns false unless it is plain and sound. */
bool block_counter_count(struct block_counter *counter, const uint32_t *words,
			 struct passage_count *result);
/* Appends the tallies of the passages from a cursor on, and moves the cursor past them. It stops at
 * the first that is not plain and sound, or that starts at the word with index `end` or later. That
 * word and the next must be readable. `spacing` is in ticks. Returns whether the last passage that
 * it took ended in a system call. */
bool block_counter_tally(struct block_counter *counter, const struct block_streams *streams,
			 struct block_cursor *at, size_t end, uint64_t spacing, tallies *result);

/* Appends the form in which a CHUNK_BLOCKS holds its summary. */
void block_summary_encode(const tallies *summary, uint64_t first_time, uint64_t spacing,
			  struct buffer *out);
/* Replaces the tallies in `summary`. Returns false if the bytes are empty or make no sense. */
bool block_summary_decode(struct bytes stored, uint64_t first_time, uint64_t *spacing,
			  tallies *summary);
