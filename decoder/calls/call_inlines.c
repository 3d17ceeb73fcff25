/* The frames of inlined functions, which only the debug information shows. */
#include "decoder/calls/call_stack_internal.h"

#define MAX_INLINE_ORDERS (UINT32_C(1) << 21)

static uint64_t inline_key(const struct call_stack *stack, const struct inline_site *site,
			   uint64_t address)
{
	const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t frame = stack->frames.items[0].order << 21 ^ top(stack)->real;
	return ((frame * odd ^ (uintptr_t)site) * odd ^ address) * odd;
}

/* The compiler mixes an inlined function's instructions with others, so control comes into the
 * function many times in one call. A new call is taken to begin where control comes in for the
 * first time in the call around it, or by a way that the present call has already used. */
static void open_inlined(struct call_stack *stack, const struct inline_site *site, uint64_t address,
			 bool inherited)
{
	if (!site)
		return;
	size_t index = top(stack)->real + site->depth;
	if (index < stack->frames.count && stack->frames.items[index].call.inlined == site)
		return;
	open_inlined(stack, site->parent, address, inherited);
	pop_to(stack, index, CALL_RETURNED);
	struct map *orders = &stack->inline_orders;
	if (orders->count >= MAX_INLINE_ORDERS)
		map_deinit(orders);
	uint64_t latest = map_get(orders, inline_key(stack, site, 0));
	bool goes_on = latest > top(stack)->order &&
		       map_get(orders, inline_key(stack, site, address)) != latest;
	const struct label *label = symbols_label(stack->symbols, site->function);
	struct call_frame *frame = push(
		stack, &(struct call){site->function, label, .inlined = site, .start = CALL_INLINED,
				      .continued = goes_on || inherited});
	frame->order = goes_on ? latest : frame->order;
	map_put(orders, inline_key(stack, site, 0), frame->order);
	map_put(orders, inline_key(stack, site, address), frame->order);
	announce(stack, frame);
}

void call_stack_follow_inlined(struct call_stack *stack, struct range code, bool inherited)
{
	const struct place *here = &stack->here;
	if (!stack->inlines || !here->function || !frame_holds(top_real(stack), here) ||
	    top_real(stack)->silent || (here->module->system && stack->inlines != INLINES_ALL))
		return;
	for (uint64_t at = code.begin - here->bias, end; at < code.end - here->bias; at = end) {
		const struct inline_site *site = debug_info_inline(here->module, at, &end);
		open_inlined(stack, site, at, inherited);
		pop_to(stack, top(stack)->real + 1 + (site ? site->depth : 0), CALL_RETURNED);
	}
}
