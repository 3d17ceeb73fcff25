/* Rebuilds a thread's stack of calls from its branches alone.
 *
 * A trace has no stack pointer. A return is matched by its address; a jump to the start of another
 * function is a tail call; a jump into the middle of an open function leaves the calls above it.
 * The PLT, the loader's lazy binding and the signal trampoline are frames with no events. */
#pragma once

#include "decoder/calls/call_clock.h"

struct call_frame {
	struct call call;
	struct place caller;      /* where the return leads */
	address_t return_address; /* 0 if the call was not seen */
	address_t setjmp_return;  /* of the frame's latest call to setjmp */
	uint32_t base; /* the frame that was really called, below tail and inlined ones */
	uint32_t real; /* the nearest frame that is not inlined */
	uint16_t roles;
	/* A silent frame has no events. */
	bool silent;
	bool named; /* The frame began in a function with a symbol, as most stubs are. */
};

/* A call_target caches what is at an address that a branch has led to. */
struct call_target {
	struct place place;
	struct function *function; /* NULL until needed, if the place has none */
	const struct label *label;
	uint64_t slot; /* the slot of the GOT through which the target was last reached */
	const struct label *slot_label;
};

enum call_inlines {
	INLINES_NONE,
	INLINES_OF_PROGRAM,
	INLINES_ALL
};

/* The user sets the first four fields, and zeroes the others. */
struct call_stack {
	struct symbols *symbols;
	struct call_clock *clock;
	enum call_inlines inlines;
	bool blocks; /* Give CALL_BLOCK events. */

	const struct trace_image *image;
	uint32_t epoch;
	struct place here;
	VECTOR(struct call_frame) frames;
	uint64_t beyond_limit; /* open calls that have no frame */
	bool quiet;            /* Print no notice about such calls. */
	struct map target_index;
	VECTOR(struct call_target) targets;
	/* Where the thread has returned to from the oldest known call, in order. */
	VECTOR(address_t) outer;
};

void call_stack_deinit(struct call_stack *stack);
/* Call this before the first item, and before any whose image or epoch differs from the last. */
void call_stack_set_image(struct call_stack *stack, const struct trace_image *image,
			  uint32_t epoch);
/* Opens the calls that will return to these addresses, innermost first, and the one at `pc`. */
void call_stack_begin(struct call_stack *stack, const address_t *returns, size_t count,
		      address_t pc);
void call_stack_take(struct call_stack *stack, const struct flow_item *item);
