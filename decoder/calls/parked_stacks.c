#include "decoder/calls/parked_stacks.h"

#define MAX_STACKS 16384

void parked_stacks_deinit(parked_stacks *stacks)
{
	vector_each(stack, stacks)
		vector_deinit(&stack->frames);
	vector_deinit(stacks);
}

static struct parked_stack describe(call_frames frames)
{
	struct parked_stack stack = {.frames = frames};
	vector_each(frame, &frames) {
		stack.return_address = frame->return_address ?: stack.return_address;
		stack.has_setjmp |= frame->setjmp_return != 0;
	}
	return stack;
}

void parked_stacks_add(parked_stacks *stacks, const call_frames *frames)
{
	if (stacks->count == MAX_STACKS) {
		vector_deinit(&stacks->items[0].frames);
		vector_remove(stacks, 0);
	}
	call_frames copy = {0};
	vector_append(&copy, frames->items, frames->count);
	vector_push(stacks, describe(copy));
}

/* Returns how many frames stay open if the stack goes on at `address`, or 0 if it cannot. */
static size_t frames_kept(const struct parked_stack *stack, address_t address)
{
	if (stack->return_address != address && !stack->has_setjmp)
		return 0;
	for (size_t i = stack->frames.count; i-- > 0;) {
		const struct call_frame *frame = &stack->frames.items[i];
		if (frame->setjmp_return == address)
			return i + 1;
		if (frame->return_address == address && stack->return_address == address)
			return i;
	}
	return 0;
}

bool parked_stacks_saved(const parked_stacks *stacks, address_t address)
{
	vector_each(stack, stacks)
		if (stack->return_address != address && frames_kept(stack, address))
			return true;
	return false;
}

static bool returns_as(const struct call_frame *frames, size_t count,
		       const return_addresses *returns)
{
	size_t next = 1;
	while (count-- > 0 && next < returns->count) {
		/* No frame says where a signal's handler returns to. */
		if (frames[count].call.start == CALL_HANDLER)
			return true;
		if (frames[count].return_address &&
		    frames[count].return_address != returns->items[next++])
			return false;
	}
	return next == returns->count;
}

call_frames parked_stacks_take(parked_stacks *stacks, const return_addresses *returns, size_t *kept)
{
	for (size_t i = 0; i < stacks->count; i++) {
		call_frames frames = stacks->items[i].frames;
		*kept = frames_kept(&stacks->items[i], returns->items[0]);
		if (*kept && returns_as(frames.items, *kept, returns)) {
			vector_remove(stacks, i);
			return frames;
		}
	}
	return (call_frames){0};
}

call_frames parked_stacks_exchange(parked_stacks *stacks, const call_frames *frames, size_t index,
				   address_t address)
{
	const struct call_frame *returning = &frames->items[index];
	vector_each(stack, stacks) {
		call_frames theirs = stack->frames;
		for (size_t i = theirs.count; i-- > 1;) {
			struct call_frame *frame = &theirs.items[i];
			if (frame->return_address != address ||
			    frame->call.function != returning->call.function)
				continue;
			frame->return_address = returning->return_address;
			frame->caller = returning->caller;
			frame->call.site = returning->call.site;
			call_frames joined = {0};
			vector_append(&joined, frames->items, index);
			vector_append(&joined, frame, theirs.count - i);
			*stack = describe(joined);
			theirs.count = i;
			return theirs;
		}
	}
	return (call_frames){0};
}
