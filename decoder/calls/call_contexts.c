/* Moving a call stack from one fiber or goroutine to another. */
#include "decoder/calls/call_stack_internal.h"

bool call_stack_ends_fiber(struct call_stack *stack, address_t address)
{
	const struct place *place = &find_target(stack, address)->place;
	return place->function && address - place->bias - place->function->range.begin <= 1;
}

static void number_calls(struct call_stack *stack)
{
	vector_each(frame, &stack->frames)
		frame->call.serial = frame->call.serial ?: ++stack->last_serial;
}

/* Leaves the present context, and leaves the stack empty. */
static void leave_context(struct call_stack *stack, bool may_resume)
{
	may_resume &= !stack->finished && !stack->searching;
	if (may_resume) {
		number_calls(stack);
		parked_stacks_add(&stack->parked, &stack->frames);
	}
	pop_to(stack, 0, may_resume ? CALL_SUSPENDED : CALL_RETURNED);
	stack->beyond_limit = 0;
	stack->finished = false;
	stack->switched = stack->inherited = true;
}

/* Opens parked frames on an empty stack, and frees them. */
static void reopen(struct call_stack *stack, call_frames *frames)
{
	vector_each(parked, frames) {
		struct call_frame *frame = push(stack, &parked->call);
		parked->base = frame->base;
		parked->real = frame->real;
		parked->call.continued = true;
		*frame = *parked;
		announce(stack, frame);
	}
	vector_deinit(frames);
}

void call_stack_enter_context(struct call_stack *stack, address_t address)
{
	struct call_target *target = find_target(stack, address);
	const struct place place = target->place;
	if (place.function && address - place.bias == place.function->range.begin) {
		struct call first = call_to(stack, target, address, CALL_CALLED);
		announce(stack, push(stack, &first));
		stack->here = place;
		return;
	}
	return_addresses returns = {0};
	vector_push(&returns, address);
	if (stack->look_ahead)
		stack->look_ahead(stack, &returns);
	returns.count -=
		returns.count > 1 && call_stack_ends_fiber(stack, returns.items[returns.count - 1]);
	size_t kept;
	call_frames frames = parked_stacks_take(&stack->parked, &returns, &kept);
	if (frames.count) {
		bool by_return =
			kept < frames.count && frames.items[kept].return_address == address;
		reopen(stack, &frames);
		pop_to(stack, kept, by_return ? CALL_RETURNED : CALL_UNWOUND);
	} else {
		/* The context was last seen in another thread, or before the history. */
		call_stack_begin(stack, returns.items + 1, returns.count - 1, address);
	}
	stack->here = place;
	vector_deinit(&returns);
}

void call_stack_switch_context(struct call_stack *stack, address_t address)
{
	leave_context(stack, true);
	call_stack_enter_context(stack, address);
}

void call_stack_leave_goroutine(struct call_stack *stack)
{
	size_t count = stack->frames.count;
	while (count && stack->frames.items[count - 1].call.context_role != CONTEXT_GO_LEAVES)
		count--;
	pop_to(stack, count, CALL_RETURNED);
	leave_context(stack, count > 0);
}

void call_stack_correct_context(struct call_stack *stack, address_t address)
{
	size_t base = top(stack)->base;
	number_calls(stack);
	call_frames callers = parked_stacks_exchange(&stack->parked, &stack->frames, base, address);
	pop_to(stack, base, CALL_RETURNED);
	pop_to(stack, 0, CALL_SUSPENDED);
	if (callers.count)
		reopen(stack, &callers);
	else
		call_stack_enter_context(stack, address);
	stack->here = find_target(stack, address)->place;
}
