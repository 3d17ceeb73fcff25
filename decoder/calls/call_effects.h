/* What each passage (format/passage.h) does to the call stack, worked out once.
 *
 * Most of what a branch does depends on no more of the stack than its top activation: the frame of
 * the latest real call, with the frames of the tail calls that it has made. The effect of such a
 * branch is found by giving it to a call_stack that holds nothing else, so the rules stay in
 * call_stack.c. A branch that may depend on more of the stack has no effect here, and is left to
 * the thread's own call_stack.
 *
 * Effects assume that the top frame holds the pc, and that no unwinder or switch of context is at
 * work. None of them changes that. */
#pragma once

#include "decoder/calls/call_stack.h"
#include "decoder/format/passage.h"

#define ACTIVATION_MAX_FRAMES 8
#define PASSAGE_MAX_BRANCHES 32
/* A branch may leave every frame of an activation, and enter one. */
#define PASSAGE_MAX_CHANGES (PASSAGE_MAX_BRANCHES * (ACTIVATION_MAX_FRAMES + 1))

/* A call_change is a CALL_ENTER, or a CALL_LEAVE of a call that has returned. */
struct call_change {
	bool enters;
	bool shares_stamp; /* see call_clock_shares_stamp */
	uint32_t callee;   /* a number that calls share if no filter or sum tells them apart */
	struct call call;
};

struct call_effect {
	const struct activation *top; /* after a call or a jump */
	/* A jump into the middle of a function opens it only if it is not open further down. The
	 * effect of such a jump holds only if no frame there has this function. */
	const struct function *not_open;
	uint32_t count;
	struct call_change changes[];
};

struct activation {
	address_t return_address;            /* the only one to which a return has an effect */
	const struct call_effect *returning; /* NULL if no return has one */
	uint32_t number;
	uint32_t count;
	struct call_frame frames[];
};

enum branch_kind {
	BRANCH_CALLS,
	BRANCH_RETURNS,
	BRANCH_JUMPS, /* to another function */
};

/* A passage_branch is the end of a block, at which the stack may change. */
struct passage_branch {
	uint8_t kind;
	uint16_t instructions; /* of the passage, up to and with the branch */
	uint32_t number;       /* its index in call_effects.branches */
	union {
		const struct call_effect *effect; /* of a call */
		address_t target;                 /* of a return */
	};
};

struct passage_effects {
	bool known; /* The passage is sound, and is neither a system call nor a rare kind of call.
		     */
	bool timed;
	uint16_t instructions;
	uint16_t blocks;
	uint16_t count;
	struct passage_branch branches[];
};

struct branch_block {
	struct flow_item item;
	uint32_t index; /* among the blocks of its passage */
};

/* This caches the passage that starts with two words, as they are stored. */
struct recent_passage {
	uint64_t words;
	uint32_t third; /* if the second is a record; otherwise 0 */
	const struct passage_effects *effects;
};

#define RECENT_PASSAGE_BITS 13

/* The effects of the paths of one table, under one set of mappings. */
struct call_effects {
	struct path_blocks paths;
	struct passage_map by_passage; /* to an index in `passages` */
	VECTOR(const struct passage_effects *) passages;
	struct recent_passage *recent; /* a cache of those, with one place for each */
	VECTOR(struct branch_block) branches;
	struct map jumps;       /* the numbers of a branch and an activation, to an effect */
	struct map activations; /* a hash of the frames, to an activation */
	struct map functions;   /* a function, to a number */
	struct map callees;     /* such a number and a label, to a call_change's `callee` */
	VECTOR(struct call) first_calls; /* one for each `callee`, in order */
	uint32_t activation_count;
	VECTOR(void *) memory;
	size_t bytes; /* about how much memory all of this takes */

	/* The rest is for working effects out. */
	struct call_stack stack;
	struct call_clock clock;
	flow_items blocks;
	VECTOR(struct call_change) changes;
	bool left_otherwise; /* Some call was left, and not by returning. */
};

/* The effects borrow the table, and must not be moved. */
void call_effects_init(struct call_effects *effects, struct symbols *symbols,
		       const struct path_table *table, const struct trace_image *image,
		       uint32_t epoch);
void call_effects_deinit(struct call_effects *effects);
/* Whether the effects take so much memory that the user should start again. */
bool call_effects_are_full(const struct call_effects *effects);

/* This is the slow half of call_effects_at, which callers should use instead. */
const struct passage_effects *call_effects_find(struct call_effects *effects, const uint32_t *words)
	__attribute__((cold));

/* Returns the effects of the passage that starts at `words`. */
static inline const struct passage_effects *call_effects_at(struct call_effects *effects,
							    const uint32_t *words)
{
	uint64_t two;
	memcpy(&two, words, sizeof(two));
	uint32_t third = words[2] & (uint32_t)((int64_t)two >> 63);
	struct recent_passage *recent =
		&effects->recent[(two + third) * UINT64_C(0x9e3779b97f4a7c15) >>
				 (64 - RECENT_PASSAGE_BITS)];
	if (__builtin_expect(recent->words != two || recent->third != third, false))
		*recent = (struct recent_passage){two, third, call_effects_find(effects, words)};
	return recent->effects;
}

/* Returns where the path starts that a stored ENTER names. The path must exist. */
static inline address_t call_effects_start_of(struct call_effects *effects, uint32_t word)
{
	return path_blocks_get(&effects->paths, block_log_entered(word & ~STORED_TIMED))->start;
}

/* Returns the effect of a jump from within an activation, or NULL if it has none. */
const struct call_effect *call_effects_of_jump(struct call_effects *effects,
					       const struct passage_branch *branch,
					       const struct activation *from);
