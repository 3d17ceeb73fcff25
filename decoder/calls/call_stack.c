#include "decoder/calls/call_stack_internal.h"
#include "decoder/symbols/unwind_table.h"

#define NOT_FOUND SIZE_MAX

void call_stack_deinit(struct call_stack *stack)
{
	vector_deinit(&stack->frames);
	vector_deinit(&stack->targets);
	vector_deinit(&stack->outer);
	map_deinit(&stack->target_index);
	map_deinit(&stack->inline_orders);
	parked_stacks_deinit(&stack->parked);
}

void call_stack_set_image(struct call_stack *stack, const struct trace_image *image, uint32_t epoch)
{
	stack->image = image;
	stack->epoch = epoch;
	stack->targets.count = 0;
	map_deinit(&stack->target_index);
}

static struct code_address site_at(const struct call_stack *stack, address_t address)
{
	return (struct code_address){stack->here.module, address - stack->here.bias};
}

/* Code built with -fno-plt calls through the GOT, whose slot has the name that was called. */
static void name_by_slot(struct call_stack *stack, const struct flow_item *item,
			 struct call_target *target, struct call *call)
{
	const struct module *module = target->place.module;
	if (module == stack->here.module || !module->system || item->kind != FLOW_BLOCK ||
	    item->end - item->last != 6)
		return;
	const uint8_t *code = item->code + (item->last - item->begin);
	int32_t displacement;
	memcpy(&displacement, code + 2, sizeof(displacement));
	if (code[0] != 0xff || (code[1] & 0xc7) != 0x05)
		return;
	if (target->slot != item->end + displacement) {
		target->slot = item->end + displacement;
		struct function *import = symbols_import(stack->symbols, stack->here.module,
							 target->slot - stack->here.bias);
		target->slot_label = import ? symbols_label(stack->symbols, import) : NULL;
	}
	if (target->slot_label) {
		call->label = target->slot_label;
		call->through_stub = true;
	}
}

static void take_call(struct call_stack *stack, const struct flow_item *item)
{
	/* A call to the next instruction only wants its own address. */
	if (item->next == item->end && range_contains(stack->here.range, item->next))
		return;
	struct call_target *target = find_target(stack, item->next);
	if (stack->frames.count >= MAX_FRAMES) {
		if (!stack->quiet && !stack->searching)
			notice("calls past the limit of %u levels count towards the deepest one",
			       MAX_FRAMES);
		stack->quiet = true;
		stack->beyond_limit++;
		stack->here = target->place;
		return;
	}
	struct call call = call_to(stack, target, item->next, CALL_CALLED);
	call.site = site_at(stack, item->last);
	name_by_slot(stack, item, target, &call);
	if (call.function->roles & FUNCTION_SETJMP)
		top_real(stack)->setjmp_return = item->end;
	if (call.context_role == CONTEXT_GO_SCHEDULES)
		call_stack_leave_goroutine(stack);
	struct call_frame *frame = push(stack, &call);
	frame->return_address = item->end;
	/* A call within a function, as in a retpoline, is not one of the program's. */
	frame->silent |= item->next != stack->here.range.begin &&
			 range_contains(stack->here.range, item->next);
	announce(stack, frame);
	stack->here = target->place;
}

/* Whether an unwinder that jumps to `address` means this frame, of several of one function. */
static bool catches(const struct call_stack *stack, size_t index, const struct place *place,
		    address_t address)
{
	const struct call_frame *frames = stack->frames.items;
	size_t callee = index + 1;
	while (callee < stack->frames.count && frames[callee].call.inlined)
		callee++;
	/* A frame from before the history is known by where control came back to it. */
	return frames[index].setjmp_return == address ||
	       (callee < stack->frames.count && frames[callee].return_address == address) ||
	       (callee < stack->frames.count && frames[callee].call.site.module == place->module &&
		unwind_table_landing_pad(place->module, frames[callee].call.site.address) ==
			address - place->bias);
}

/* Returns the index of the open frame in which control goes on, or NOT_FOUND. */
static size_t find_frame(const struct call_stack *stack, const struct place *place,
			 address_t address, bool unwinding, size_t floor)
{
	size_t innermost = NOT_FOUND;
	for (size_t i = stack->frames.count; i-- > (unwinding ? 0 : floor);) {
		if (!frame_holds(&stack->frames.items[i], place))
			continue;
		if (!unwinding || catches(stack, i, place, address))
			return i;
		if (innermost == NOT_FOUND)
			innermost = i;
	}
	/* The oldest frame that we know has let the exception pass, to an older call of itself. */
	if (innermost == 0 && unwind_table_has_landing_pads(place->module, address - place->bias))
		return NOT_FOUND;
	return innermost;
}

/* Whether a longjmp leads into a parked fiber. Fibers that switch in this way call setjmp and then
 * longjmp from one function, so the present stack may have saved the same address. */
static bool jumps_to_fiber(const struct call_stack *stack, size_t found, address_t address)
{
	if (!parked_stacks_saved(&stack->parked, address))
		return false;
	if (found == NOT_FOUND || stack->frames.items[found].setjmp_return != address)
		return true;
	while (++found < stack->frames.count && stack->frames.items[found].call.inlined)
		;
	return found < stack->frames.count && stack->frames.items[found].roles & FUNCTION_UNWINDS;
}

/* Returns the lowest frame that a branch to `address` may mean. Code in no known function cannot be
 * told from other such code of its module, so it ends no call unless that call returns to it. */
static size_t floor_for(const struct call_stack *stack, const struct place *place,
			address_t address)
{
	if (place->function || !stack->frames.count)
		return search_floor(stack);
	size_t base = top(stack)->base;
	return base && stack->frames.items[base].return_address == address
		       ? stack->frames.items[base - 1].real
		       : base;
}

/* Control goes on in the middle of a function. If the function is not open, it is opened with
 * `start`. */
static RARE void resume(struct call_stack *stack, address_t address, enum call_start start,
			struct code_address site)
{
	struct call_target *target = find_target(stack, address);
	bool unwinding = is_unwinding(stack);
	size_t found =
		find_frame(stack, &target->place, address, unwinding,
			   start == CALL_EARLIER ? search_floor(stack)
						 : floor_for(stack, &target->place, address));
	if (unwinding && jumps_to_fiber(stack, found, address)) {
		call_stack_switch_context(stack, address);
		return;
	}
	if (found != NOT_FOUND) {
		while (found + 1 < stack->frames.count &&
		       stack->frames.items[found + 1].call.inlined)
			found++;
		pop_to(stack, found + 1,
		       start == CALL_JUMPED_INTO && !unwinding ? CALL_RETURNED : CALL_UNWOUND);
	} else if (stack->frames.count < MAX_FRAMES) {
		/* An unwinder goes outwards, so this function is older than all that we know. */
		if (unwinding)
			pop_to(stack, 0, CALL_UNWOUND);
		struct call call = call_to(stack, target, address, start);
		call.site = site;
		if (!stack->frames.count) {
			vector_push(&stack->outer, address);
			call = call_to(stack, target, address, CALL_EARLIER);
			stack->finished = stack->switched && call_stack_ends_fiber(stack, address);
			call.continued = stack->inherited && !stack->finished;
		}
		announce(stack, push(stack, &call));
	}
	stack->here = target->place;
}

/* Opens the function that a jump, or the end of a stub, has led to. */
static void enter_by_jump(struct call_stack *stack, struct call call)
{
	if (stack->frames.count >= MAX_FRAMES)
		return;
	/* Functions that jump to each other in a ring do not nest for ever. */
	for (size_t i = stack->frames.count; i-- > top(stack)->base;) {
		struct call_frame *frame = &stack->frames.items[i];
		if (frame->call.function != call.function)
			continue;
		pop_to(stack, i + 1, CALL_RETURNED);
		if (!frame->silent)
			call_clock_give_call(stack->clock, CALL_LEAVE, &frame->call, CALL_RETURNED);
		frame->call.site = call.site;
		frame->call.continued = false;
		frame->call.serial = 0;
		frame->order = ++stack->last_order;
		announce(stack, frame);
		return;
	}
	announce(stack, push(stack, &call));
}

/* Handles a jump out of the stub in the top frame. The frame stays silent until control reaches the
 * function that the stub names. */
static void leave_stub(struct call_stack *stack, struct call call)
{
	struct call_frame *frame = top(stack);
	const struct function *from = frame->call.function;
	bool binding =
		from->roles & FUNCTION_STUB && !from->symbol && call.function->module->loader;
	if (binding || call.function->roles & FUNCTION_STUB) {
		frame->call.function = call.function;
		frame->call.through_stub = true;
		return;
	}
	bool named = frame->named && (call.function->module->system || !call.function->symbol);
	if (named && !(call.function->roles & FUNCTION_WITHHELD))
		call.label = frame->call.label;
	call.site = frame->call.site;
	call.start = frame->call.start;
	call.signal = frame->call.signal;
	call.through_stub = true;
	if (frame->base != stack->frames.count - 1) {
		stack->frames.count--;
		enter_by_jump(stack, call);
		return;
	}
	frame->call = call;
	frame->roles = (frame->roles & ~FUNCTION_STUB) | call.function->roles;
	frame->silent = false;
	announce(stack, frame);
}

/* Handles an indirect jump out of a function with a part in switching contexts. Returns false if
 * the jump is an ordinary one. */
static RARE bool jump_to_context(struct call_stack *stack, address_t address)
{
	enum context_role role = top_real(stack)->call.context_role;
	if (role == CONTEXT_SWITCHES && !is_unwinding(stack)) {
		call_stack_switch_context(stack, address);
		return true;
	}
	if (role != CONTEXT_GO_ENTERS)
		return false;
	const struct call_frame *frames = stack->frames.items;
	size_t base = top(stack)->base;
	if (base && frames[frames[base - 1].real].call.context_role == CONTEXT_GO_STAYS) {
		resume(stack, address, CALL_JUMPED_INTO, (struct code_address){0});
	} else {
		call_stack_leave_goroutine(stack);
		call_stack_enter_context(stack, address);
	}
	return true;
}

static void take_jump(struct call_stack *stack, const struct flow_item *item)
{
	if (item->class == INSN_INDIRECT_JUMP && top_real(stack)->call.context_role &&
	    jump_to_context(stack, item->next))
		return;
	struct call_target *target = find_target(stack, item->next);
	const struct place *place = &target->place;
	struct code_address site = site_at(stack, item->last);
	if (frame_holds(top_real(stack), place) || stack->beyond_limit) {
		stack->here = *place;
		return;
	}
	bool in_stub = top(stack)->roles & FUNCTION_STUB;
	if (!in_stub &&
	    (!place->function || item->next - place->bias != place->function->range.begin)) {
		resume(stack, item->next, CALL_JUMPED_INTO, site);
		return;
	}
	struct call call = call_to(stack, target, item->next, CALL_TAIL);
	call.site = site;
	if (in_stub) {
		leave_stub(stack, call);
	} else if (stack->here.module->loader && call.function->roles & FUNCTION_STARTUP &&
		   !top(stack)->base) {
		/* The loader hands over to the program, and leaves nothing on the stack. */
		pop_to(stack, 0, CALL_RETURNED);
		announce(stack, push(stack, &(struct call){call.function, call.label,
							   .start = CALL_EARLIER}));
	} else {
		name_by_slot(stack, item, target, &call);
		enter_by_jump(stack, call);
	}
	stack->here = *place;
}

static RARE void return_from_handler(struct call_stack *stack, address_t trampoline)
{
	pop_to(stack, top(stack)->base, CALL_RETURNED);
	struct call_target *target = find_target(stack, trampoline);
	struct call call = call_to(stack, target, trampoline, CALL_EARLIER);
	push(stack, &call)->silent = true;
	stack->here = target->place;
}

/* Handles a return to somewhere other than after the innermost call. */
static RARE void return_elsewhere(struct call_stack *stack, const struct flow_item *item)
{
	for (size_t i = stack->frames.count; i-- > search_floor(stack);) {
		if (stack->frames.items[i].return_address == item->next && item->next) {
			stack->here = stack->frames.items[i].caller;
			pop_to(stack, i, CALL_UNWOUND);
			return;
		}
	}
	size_t base = top(stack)->base;
	const struct call_frame *frame = &stack->frames.items[base];
	if (frame->silent && frame->return_address && base) {
		pop_to(stack, base, CALL_RETURNED);
		take_jump(stack, item);
	} else if (!frame->return_address && find_target(stack, item->next)->place.mapped) {
		pop_to(stack, base, CALL_RETURNED);
		resume(stack, item->next, CALL_EARLIER, (struct code_address){0});
	} else if (frame->call.serial && find_target(stack, item->next)->place.function) {
		call_stack_correct_context(stack, item->next);
	} else {
		/* The frame stays, since after a smashed stack it is what the user wants to see. */
		resume(stack, item->next, CALL_RETURNED_INTO, site_at(stack, item->last));
	}
}

static void take_return(struct call_stack *stack, const struct flow_item *item)
{
	size_t base = top(stack)->base;
	const struct call_frame *frame = &stack->frames.items[base];
	if (stack->beyond_limit) {
		stack->beyond_limit--;
		stack->here = find_target(stack, item->next)->place;
	} else if (top_real(stack)->call.context_role == CONTEXT_SWITCHES) {
		call_stack_switch_context(stack, item->next);
	} else if (frame->return_address == item->next && item->next) {
		stack->here = frame->caller;
		pop_to(stack, base, CALL_RETURNED);
	} else if (frame->call.start == CALL_HANDLER) {
		return_from_handler(stack, item->next);
	} else {
		return_elsewhere(stack, item);
	}
}

static void give_item(struct call_stack *stack, enum call_event_kind kind,
		      const struct flow_item *item)
{
	call_clock_give(stack->clock,
			&(struct call_event){kind, .item = item, .place = &stack->here,
					     .image = stack->image});
}

static void take_syscall(struct call_stack *stack, const struct flow_item *item)
{
	if (item->time)
		give_item(stack, CALL_SYSCALL, item);
	if (item->next == item->end || item->next == item->last)
		return;
	/* Only sigreturn goes elsewhere, and it ends the trampoline. */
	if (!top_real(stack)->return_address)
		pop_to(stack, top(stack)->base, CALL_RETURNED);
	struct call_target *target = find_target(stack, item->next);
	if (call_to(stack, target, item->next, CALL_CALLED).context_role != CONTEXT_GO_INJECTED ||
	    !stack->frames.count || !stack->interrupted ||
	    item->next - target->place.bias != target->function->range.begin) {
		resume(stack, item->next, CALL_EARLIER, (struct code_address){0});
		return;
	}
	stack->here = find_target(stack, stack->interrupted)->place;
	take_call(stack,
		  &(struct flow_item){FLOW_JUMP, .next = item->next, .last = stack->interrupted,
				      .end = stack->interrupted});
}

static void take_block(struct call_stack *stack, const struct flow_item *item)
{
	if (stack->inlines)
		call_stack_follow_inlined(stack, (struct range){item->begin, item->end}, false);
	if (stack->blocks)
		give_item(stack, CALL_BLOCK, item);
	call_clock_run(stack->clock, item);
	switch (item->class) {
	case INSN_CALL:
	case INSN_INDIRECT_CALL:
		take_call(stack, item);
		break;
	case INSN_RETURN:
		take_return(stack, item);
		break;
	case INSN_SYSCALL:
	case INSN_FAR:
		take_syscall(stack, item);
		break;
	default:
		if (!range_contains(stack->here.range, item->next))
			take_jump(stack, item);
	}
}

static RARE void take_signal(struct call_stack *stack, const struct flow_item *item)
{
	struct call_target *target = find_target(stack, item->next);
	struct call call = call_to(stack, target, item->next, CALL_HANDLER);
	call.site = site_at(stack, item->begin);
	call.signal = item->signal;
	stack->interrupted = item->begin;
	if (stack->frames.count < 2 * (size_t)MAX_FRAMES)
		announce(stack, push(stack, &call));
	stack->here = target->place;
}

static RARE void take_end(struct call_stack *stack, const struct flow_item *item)
{
	call_stack_follow_inlined(stack, range_sized(item->begin, 1), false);
	/* A thread that stands in a stub has made its call. */
	struct call_frame *frame = top(stack);
	if (frame->silent && frame->roles & FUNCTION_STUB) {
		frame->silent = false;
		announce(stack, frame);
	}
	stack->clock->working &= !stack->clock->in_kernel;
	call_clock_stamp(stack->clock, stack->clock->end_time, false);
	give_item(stack, CALL_STOP, item);
	pop_to(stack, 0, CALL_UNFINISHED);
}

RARE void call_stack_begin(struct call_stack *stack, const address_t *returns, size_t count,
			   address_t pc)
{
	address_t return_address = 0;
	struct code_address site = {0};
	for (size_t i = MIN(count, MAX_FRAMES - 1) + 1; i-- > 0;) {
		/* A call that never returns can be the last instruction of its function. */
		address_t address = i ? returns[i - 1] - 1 : pc;
		struct call_target *target = find_target(stack, address);
		if (i && !target->place.function)
			target = find_target(stack, ++address);
		struct call call = call_to(stack, target, address, CALL_EARLIER);
		call.site = site;
		call.continued = stack->inherited;
		struct call_frame *frame = push(stack, &call);
		frame->return_address = return_address;
		announce(stack, frame);
		stack->here = target->place;
		call_stack_follow_inlined(stack, range_sized(address, 1), stack->inherited);
		site = site_at(stack, address);
		return_address = i ? returns[i - 1] : 0;
	}
}

bool thread_inherits_calls(const struct trace *trace, const struct trace_thread *thread)
{
	const struct trace_image *image = thread->image;
	while (image->previous)
		image = image->previous;
	enum process_origin origin = image->process.origin;
	return trace->recording.whole && (origin == PROCESS_FORKED || (thread->tid != thread->pid &&
								       origin != PROCESS_ATTACHED));
}

__attribute__((flatten)) void call_stack_take(struct call_stack *stack,
					      const struct flow_item *item)
{
	switch (item->kind) {
	case FLOW_BLOCK:
		take_block(stack, item);
		break;
	case FLOW_SIGNAL:
		take_signal(stack, item);
		break;
	case FLOW_EXEC:
		pop_to(stack, 0, CALL_UNWOUND);
		stack->beyond_limit = 0;
		stack->inherited = stack->finished = false;
		parked_stacks_deinit(&stack->parked);
		give_item(stack, CALL_EXEC, item);
		call_stack_begin(stack, NULL, 0, item->next);
		break;
	case FLOW_END:
		take_end(stack, item);
		break;
	default:
		if (item->kind == FLOW_GAP)
			give_item(stack, CALL_GAP, item);
		resume(stack, item->next, CALL_EARLIER, (struct code_address){0});
	}
}
