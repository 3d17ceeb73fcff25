#include "decoder/calls/span_skip.h"

#include "decoder/calls/call_stack_internal.h"

/* Whether the stack is in the state that effects assume (call_effects.h). */
static bool stack_fits(struct call_stack *stack, address_t pc)
{
	if (!stack->frames.count || stack->beyond_limit ||
	    stack->frames.count >= MAX_FRAMES - 2 * SPAN_MAX_ACTIVATIONS * ACTIVATION_MAX_FRAMES)
		return false;
	return place_is_same(&stack->here, &find_target(stack, pc)->place) &&
	       frame_holds(top(stack), &stack->here) && !top(stack)->call.context_role &&
	       !is_unwinding(stack);
}

static bool is_any_open(const struct call_spans *spans, struct span_slice functions,
			const struct call_stack *stack)
{
	for (uint32_t i = functions.begin; i < functions.end; i++)
		for (size_t frame = search_floor(stack); frame < stack->frames.count; frame++)
			if (stack->frames.items[frame].call.function == spans->not_open.items[i])
				return true;
	return false;
}

static bool clock_fits(const struct call_clock *clock, const struct call_span *span)
{
	return !span->stamp || (clock->now.time == span->stamp && clock->debt == span->first_debt &&
				clock->stamp_instructions == clock->now.spent.instructions &&
				clock->stamp_stalled == *clock->stalled && clock->working &&
				!clock->in_kernel && !clock->starting && !clock->waiting.count);
}

static struct moment moment_after(struct moment start, struct moment since)
{
	start.time += since.time;
	cost_add(&start.spent, since.spent);
	return start;
}

/* A tree_walk takes the filter through a span's tree as if each node were a call. */
struct tree_walk {
	const struct call_spans *spans;
	struct call_filter *filter;
	bool shows;            /* Otherwise the filter is only asked what it would show. */
	bool found;            /* It would show something. */
	VECTOR(uint32_t) path; /* the nodes that are open, outermost first, without the root */
};

static void leave_node(struct tree_walk *walk, bool with_calls)
{
	uint32_t index = walk->path.items[--walk->path.count];
	const struct span_node *node = &walk->spans->nodes.items[index];
	if (walk->shows)
		call_filter_leave_sum(walk->filter, with_calls ? node->calls : 0,
				      with_calls ? node->total : (struct cost){0});
	else
		call_filter_leave_trial(walk->filter);
}

static void move_to(struct tree_walk *walk, uint32_t target)
{
	const struct span_node *nodes = walk->spans->nodes.items;
	uint32_t common = target;
	while (nodes[common].depth && (nodes[common].depth > walk->path.count ||
				       walk->path.items[nodes[common].depth - 1] != common))
		common = nodes[common].parent;
	while (walk->path.count > nodes[common].depth)
		leave_node(walk, false);
	vector_reserve(&walk->path, nodes[target].depth);
	for (uint32_t node = target; node != common; node = nodes[node].parent)
		walk->path.items[nodes[node].depth - 1] = node;
	while (walk->path.count < nodes[target].depth) {
		const struct call *call =
			&walk->spans->node_calls.items[walk->path.items[walk->path.count++]];
		if (walk->shows)
			call_filter_enter_sum(walk->filter, call);
		else
			walk->found |= call_filter_enter_trial(walk->filter, call);
	}
}

/* Returns whether a trial finds a call that the filter may show. */
static bool walk_tree(const struct call_spans *spans, const struct call_span *span,
		      struct call_filter *filter, bool shows)
{
	struct tree_walk walk = {spans, filter, shows};
	for (uint32_t i = span->firsts.begin; i < span->firsts.end; i++) {
		const struct first_event *first = &spans->firsts.items[i];
		move_to(&walk, first->node);
		if (!first->enters)
			leave_node(&walk, true);
	}
	while (walk.path.count)
		leave_node(&walk, false);
	vector_deinit(&walk.path);
	return walk.found;
}

/* Deals with the calls that return within the span. Returns false if each must be read. */
static bool pass_returned_calls(const struct call_spans *spans, const struct call_span *span,
				struct call_filter *filter, bool sums)
{
	const struct cost least = filter->rules->least;
	if (filter->range == RANGE_INSIDE && sums && call_filter_takes_sums(filter)) {
		walk_tree(spans, span, filter, true);
		return true;
	}
	bool hidden = filter->range != RANGE_INSIDE || span->longest.ticks < least.ticks ||
		      span->longest.instructions < least.instructions;
	/* A pattern must hear of the calls that it matches, even if none is shown. */
	bool found = (!hidden || filter->has_patterns) && walk_tree(spans, span, filter, false);
	return hidden || !found;
}

static void pass_filter(const struct call_spans *spans, const struct call_span *span,
			struct call_filter *filter, struct moment start)
{
	for (uint32_t i = span->open.begin; i < span->open.end; i++) {
		const struct open_call *open = &spans->open.items[i];
		call_filter_take(filter, &(struct call_event){
						 CALL_ENTER, .at = moment_after(start, open->start),
						 .call = &open->call});
	}
	if (span->firsts.begin < span->firsts.end)
		call_filter_pass(filter, moment_after(start, span->latest));
}

static void pass_clock(const struct call_spans *spans, const struct call_span *span,
		       struct call_clock *clock)
{
	const uint64_t instructions = clock->now.spent.instructions;
	clock->now = moment_after(clock->now, span->end);
	if (span->stamped) {
		clock->stamp_time = clock->now.time;
		clock->stamp_instructions = instructions + span->stamp_instructions;
		clock->stamp_stalled += span->stalled;
		clock->debt = span->debt;
	}
	for (uint32_t i = span->waiting.begin; i < span->waiting.end; i++) {
		struct waiting_event waiting = spans->waiting.items[i];
		waiting.instructions += instructions;
		vector_push(&clock->waiting, waiting);
	}
}

static void pass_stack(const struct call_spans *spans, const struct call_span *span,
		       struct call_stack *stack)
{
	for (uint32_t i = span->frames.begin; i < span->frames.end; i++) {
		struct call_frame kept = spans->frames.items[i];
		struct call_frame *frame = push(stack, &kept.call);
		kept.order = frame->order;
		kept.base = frame->base;
		kept.real = frame->real;
		*frame = kept;
	}
	stack->here = find_target(stack, span->end_pc)->place;
}

/* Serves a span outside the range, of which only the open calls can matter. */
static void pass_stack_only(const struct call_spans *spans, const struct call_span *span,
			    struct call_stack *stack)
{
	const size_t known = stack->frames.count;
	stack->clock->now.spent.instructions += span->end.spent.instructions;
	pass_stack(spans, span, stack);
	for (size_t i = known; i < stack->frames.count; i++)
		announce(stack, &stack->frames.items[i]);
}

bool span_skip(const struct call_spans *spans, size_t index, struct call_stack *stack,
	       struct call_filter *filter, bool sums)
{
	const struct call_span *span = &spans->spans.items[index];
	const struct moment start = stack->clock->now;
	if (!stack_fits(stack, spans->piece.spans.items[index].from_pc) ||
	    is_any_open(spans, span->not_open, stack))
		return false;
	if (spans->stack_only) {
		pass_stack_only(spans, span, stack);
		return true;
	}
	if (!clock_fits(stack->clock, span) ||
	    call_filter_meets_edge(filter, moment_after(start, span->end)) ||
	    (stack->blocks && filter->range == RANGE_INSIDE) ||
	    !pass_returned_calls(spans, span, filter, sums))
		return false;
	pass_filter(spans, span, filter, start);
	pass_clock(spans, span, stack->clock);
	pass_stack(spans, span, stack);
	return true;
}
