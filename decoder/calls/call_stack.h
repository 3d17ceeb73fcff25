/* Rebuilds a thread's stack of calls from its branches alone.
 *
 * A trace has no stack pointer. A return is matched by its address; a jump to the start of another
 * function is a tail call; a jump into the middle of an open function leaves the calls above it.
 * The PLT, the loader's lazy binding and the signal trampoline are frames with no events. At a
 * switch of context, all the open calls are suspended, and those of the other context go on. */
#pragma once

#include "decoder/calls/call_clock.h"
#include "decoder/calls/parked_stacks.h"

/* A call_target caches what is at an address that a branch has led to. */
struct call_target {
	struct place place;
	struct function *function; /* NULL until needed, if the place has none */
	const struct label *label;
	enum context_role context_role;
	uint64_t slot; /* the slot of the GOT through which the target was last reached */
	const struct label *slot_label;
};

enum call_inlines {
	INLINES_NONE,
	INLINES_OF_PROGRAM,
	INLINES_ALL
};

/* The user sets the fields before `image`, and zeroes the others. */
struct call_stack {
	struct symbols *symbols;
	struct call_clock *clock;
	enum call_inlines inlines;
	bool blocks; /* Give CALL_BLOCK events. */
	/* A stack that only searches for outer calls prints no notice, and follows no switch of
	 * context: its user stops when `switched` is set. */
	bool searching;
	/* The calls that are found to be open began in another thread or fiber, and were counted
	 * there. */
	bool inherited;
	/* look_ahead may be NULL. It is given the address at which a context is resumed, and
	 * appends those to which the context then returns. */
	void (*look_ahead)(struct call_stack *stack, return_addresses *returns);

	const struct trace_image *image;
	uint32_t epoch;
	struct place here;
	call_frames frames;
	uint64_t beyond_limit; /* open calls that have no frame */
	bool quiet;            /* Print no notice about such calls. */
	struct map target_index;
	VECTOR(struct call_target) targets;
	/* Where the thread has returned to from the oldest known call, in order. */
	return_addresses outer;

	uint64_t last_order;
	/* inline_orders leads from an inlined copy at a depth to the order of its latest call, and
	 * from an address of the copy to the order of the latest call that came in there. */
	struct map inline_orders;

	parked_stacks parked;
	uint32_t last_serial;
	bool switched;
	bool finished;         /* The function in which the present fiber began has returned. */
	address_t interrupted; /* by the latest signal */
};

void call_stack_deinit(struct call_stack *stack);
/* Call this before the first item, and before any whose image or epoch differs from the last. */
void call_stack_set_image(struct call_stack *stack, const struct trace_image *image,
			  uint32_t epoch);
/* Opens the calls that will return to these addresses, innermost first, and the one at `pc`. */
void call_stack_begin(struct call_stack *stack, const address_t *returns, size_t count,
		      address_t pc);
/* Whether a thread's first open calls were made, and counted, by the thread that created it. */
bool thread_inherits_calls(const struct trace *trace, const struct trace_thread *thread);
void call_stack_take(struct call_stack *stack, const struct flow_item *item);
