/* What the files that rebuild a call stack share. */
#pragma once

#include "decoder/calls/call_stack.h"

/* MAX_FRAMES is twice what an 8 MiB stack can hold. Deeper calls count towards the deepest
 * frame. */
#define MAX_FRAMES (UINT32_C(1) << 20)
/* A stray return or jump looks this far down for its frame. An unwinder's jump has no limit. */
#define SEARCH_FRAMES 256
/* RARE keeps a function out of the loop over blocks, into which all else is inlined. */
#define RARE __attribute__((noinline))

/* The result lasts until the next call of find_target. */
static inline struct call_target *find_target(struct call_stack *stack, address_t address)
{
	uint64_t index = map_get(&stack->target_index, address);
	if (!index) {
		struct call_target target = {
			symbols_place(stack->symbols, stack->image, stack->epoch, address)};
		vector_push(&stack->targets, target);
		map_put(&stack->target_index, address, index = stack->targets.count);
	}
	return &stack->targets.items[index - 1];
}

static inline struct call call_to(struct call_stack *stack, struct call_target *target,
				  address_t address, enum call_start start)
{
	if (!target->function) {
		target->function = symbols_function(stack->symbols, &target->place, address);
		target->label = symbols_label(stack->symbols, target->function);
		target->context_role = context_role_of(target->function);
	}
	return (struct call){target->function, target->label, .start = start,
			     .context_role = target->context_role};
}

static inline struct call_frame *top(const struct call_stack *stack)
{
	return &stack->frames.items[stack->frames.count - 1];
}

static inline struct call_frame *top_real(const struct call_stack *stack)
{
	return &stack->frames.items[top(stack)->real];
}

static inline void announce(struct call_stack *stack, const struct call_frame *frame)
{
	if (!frame->silent)
		call_clock_give_call(stack->clock, CALL_ENTER, &frame->call, CALL_RETURNED);
}

/* Adds a frame, which the caller completes and announces. */
static inline struct call_frame *push(struct call_stack *stack, const struct call *call)
{
	uint32_t index = stack->frames.count;
	vector_reserve(&stack->frames, 1);
	struct call_frame *frame = &stack->frames.items[stack->frames.count++];
	bool nested = index && (call->start == CALL_TAIL || call->start == CALL_INLINED ||
				call->start == CALL_JUMPED_INTO);
	frame->call = *call;
	frame->caller = stack->here;
	frame->return_address = frame->setjmp_return = 0;
	frame->order = ++stack->last_order;
	frame->base = nested ? frame[-1].base : index;
	frame->real = call->start == CALL_INLINED ? frame[-1].real : index;
	frame->roles = call->function->roles;
	frame->silent = frame->roles & FUNCTION_STUB;
	frame->named = call->function->symbol;
	return frame;
}

static inline void pop_to(struct call_stack *stack, size_t count, enum call_end end)
{
	while (stack->frames.count > count) {
		const struct call_frame *frame = &stack->frames.items[--stack->frames.count];
		if (!frame->silent)
			call_clock_give_call(stack->clock, CALL_LEAVE, &frame->call, end);
	}
}

static inline bool frame_holds(const struct call_frame *frame, const struct place *place)
{
	const struct function *function = frame->call.function;
	return place->function
		       ? function == place->function
		       : function->roles & FUNCTION_UNKNOWN && function->module == place->module;
}

static inline bool is_unwinding(const struct call_stack *stack)
{
	size_t index = stack->frames.count;
	for (int i = 0; i < 3 && index; i++) {
		index = stack->frames.items[index - 1].real;
		if (stack->frames.items[index].roles & FUNCTION_UNWINDS)
			return true;
	}
	return false;
}

static inline size_t search_floor(const struct call_stack *stack)
{
	return stack->frames.count > SEARCH_FRAMES ? stack->frames.count - SEARCH_FRAMES : 0;
}

static inline bool place_is_same(const struct place *a, const struct place *b)
{
	return a->range.begin == b->range.begin && a->range.end == b->range.end &&
	       a->bias == b->bias && a->module == b->module && a->function == b->function &&
	       a->mapped == b->mapped;
}

/* call_inlines.c */

/* Enters and leaves the inlined functions that a run of code passes through. */
void call_stack_follow_inlined(struct call_stack *stack, struct range code, bool inherited);

/* call_contexts.c */

/* Whether an address is too near the start of its function to follow a call. The function in which
 * a fiber begins is given such an address to return to. */
bool call_stack_ends_fiber(struct call_stack *stack, address_t address);
/* Fills an empty stack with the calls of the context that goes on at `address`. */
void call_stack_enter_context(struct call_stack *stack, address_t address);
void call_stack_switch_context(struct call_stack *stack, address_t address);
/* Go's scheduler has a stack of its own, which it abandons when it enters a goroutine. This ends
 * the scheduler's calls, and suspends the goroutine, if any, that they were made from. */
void call_stack_leave_goroutine(struct call_stack *stack);
/* Handles a return to another caller than the one that a resumed call was taken to have. */
void call_stack_correct_context(struct call_stack *stack, address_t address);
