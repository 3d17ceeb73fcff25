/* The stacks of the fibers and goroutines that a thread has left, and may come back to.
 *
 * A trace has no stack pointer, so a stack is known only by the addresses that it returns to. Of
 * several that fit, the one that has waited longest is taken. The `base` and `real` of a parked
 * frame mean nothing. */
#pragma once

#include "decoder/calls/call_frame.h"

struct parked_stack {
	address_t return_address; /* of the call that switched away */
	bool has_setjmp;
	call_frames frames;
};

typedef VECTOR(struct parked_stack) parked_stacks; /* oldest first */

void parked_stacks_deinit(parked_stacks *stacks);
/* Parks a copy of the frames. If there are too many stacks, the oldest is forgotten. */
void parked_stacks_add(parked_stacks *stacks, const call_frames *frames);
/* Whether a parked frame has called setjmp from just before `address`. */
bool parked_stacks_saved(const parked_stacks *stacks, address_t address);
/* Takes out the stack that goes on at returns[0] and then returns to the other addresses. The
 * caller frees the frames, of which there are none if no stack fits. `*kept` is how many of them
 * stay open as control arrives. */
call_frames parked_stacks_take(parked_stacks *stacks, const return_addresses *returns,
			       size_t *kept);
/* Corrects the choice of a stack, when frames[index] returns to `address` and not to its caller.
 * Finds a parked call of the same function that does return there, gives it the callers from
 * `frames`, and returns the callers that it had. The caller frees those; there may be none. */
call_frames parked_stacks_exchange(parked_stacks *stacks, const call_frames *frames, size_t index,
				   address_t address);
