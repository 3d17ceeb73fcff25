#include "decoder/calls/call_effects.h"

#include "decoder/calls/call_stack_internal.h"

#define FULL_BYTES ((size_t)128 << 20)
/* Each thing that is learnt takes about this much room in the maps and vectors. */
#define ENTRY_BYTES 128
#define NO_EFFECT 1 /* in `jumps` */

static const struct passage_effects unknown_passage;
/* The frame of this function stands for all that lie below an activation. It holds no address. */
static const struct function below;

static void *allocate(struct call_effects *effects, size_t size)
{
	effects->bytes += size + ENTRY_BYTES;
	return vector_push(&effects->memory, xmalloc(size));
}

/* Numbers keys from 1. */
static uint32_t number_of(struct map *numbers, uint64_t key)
{
	if (!map_get(numbers, key))
		map_put(numbers, key, numbers->count + 1);
	return map_get(numbers, key);
}

static void note_change(void *context, struct call_event *event)
{
	struct call_effects *effects = context;
	const struct call *call = event->call;
	uint64_t function = number_of(&effects->functions, (uintptr_t)call->function);
	uint64_t key = function << 33 | (uint64_t)call->label->id << 1 | call->through_stub;
	effects->left_otherwise |= event->kind == CALL_LEAVE && event->end != CALL_RETURNED;
	vector_push(&effects->changes,
		    (struct call_change){event->kind == CALL_ENTER,
					 call_clock_shares_stamp(event->kind, call, event->end),
					 number_of(&effects->callees, key), *call});
	if (effects->first_calls.count < effects->callees.count)
		vector_push(&effects->first_calls, *call);
}

void call_effects_init(struct call_effects *effects, struct symbols *symbols,
		       const struct path_table *table, const struct trace_image *image,
		       uint32_t epoch)
{
	*effects = (struct call_effects){.stack = {symbols, &effects->clock, .searching = true},
					 .clock = {{note_change, effects}}};
	call_stack_set_image(&effects->stack, image, epoch);
	path_blocks_init(&effects->paths, table);
	passage_map_init(&effects->by_passage);
	vector_push(&effects->passages, NULL);
	effects->recent = xcalloc(1 << RECENT_PASSAGE_BITS, sizeof(*effects->recent));
	effects->recent[0].effects = &unknown_passage; /* where two words of 0 are looked for */
}

void call_effects_deinit(struct call_effects *effects)
{
	vector_each(each, &effects->memory)
		free(*each);
	vector_deinit(&effects->memory);
	vector_deinit(&effects->passages);
	free(effects->recent);
	vector_deinit(&effects->branches);
	vector_deinit(&effects->blocks);
	vector_deinit(&effects->changes);
	map_deinit(&effects->jumps);
	map_deinit(&effects->activations);
	map_deinit(&effects->functions);
	map_deinit(&effects->callees);
	vector_deinit(&effects->first_calls);
	passage_map_deinit(&effects->by_passage);
	path_blocks_deinit(&effects->paths);
	call_stack_deinit(&effects->stack);
	call_clock_deinit(&effects->clock);
}

bool call_effects_are_full(const struct call_effects *effects)
{
	return effects->bytes > FULL_BYTES;
}

static struct place place_at(struct call_effects *effects, address_t address)
{
	return find_target(&effects->stack, address)->place;
}

/* Gives a block to a stack that holds only the activation `top`, which may be NULL. */
static void try_block(struct call_effects *effects, const struct activation *top,
		      const struct flow_item *block)
{
	struct call_stack *stack = &effects->stack;
	stack->frames.count = effects->changes.count = 0;
	effects->left_otherwise = false;
	vector_push(&stack->frames,
		    (struct call_frame){{(struct function *)&below}, .silent = true});
	if (top)
		vector_append(&stack->frames, top->frames, top->count);
	stack->here = place_at(effects, block->begin);
	call_stack_take(stack, block);
}

/* Makes an effect of the changes that the latest block caused. */
static struct call_effect *keep_changes(struct call_effects *effects)
{
	size_t size = effects->changes.count * sizeof(struct call_change);
	struct call_effect *effect = allocate(effects, sizeof(*effect) + size);
	*effect = (struct call_effect){.count = effects->changes.count};
	if (size)
		memcpy(effect->changes, effects->changes.items, size);
	return effect;
}

/* Whether the stack has come to `address` with one activation, by rules that look no deeper. */
static bool stands_alone(struct call_effects *effects, address_t address)
{
	const struct call_stack *stack = &effects->stack;
	const struct place place = place_at(effects, address);
	if (stack->frames.count < 2 || stack->frames.count - 1 > ACTIVATION_MAX_FRAMES ||
	    effects->left_otherwise || !place_is_same(&stack->here, &place) ||
	    !frame_holds(top(stack), &place))
		return false;
	for (size_t i = 1; i < stack->frames.count; i++) {
		const struct call_frame *frame = &stack->frames.items[i];
		if (frame->base != 1 || frame->call.start == CALL_EARLIER ||
		    frame->call.context_role || frame->roles & (FUNCTION_SETJMP | FUNCTION_UNWINDS))
			return false;
	}
	return true;
}

/* Compares all in which the frames of activations can differ, apart from their `order`. */
static bool is_same_frame(const struct call_frame *a, const struct call_frame *b)
{
	return a->call.function == b->call.function && a->call.label == b->call.label &&
	       a->call.site.module == b->call.site.module &&
	       a->call.site.address == b->call.site.address && a->call.start == b->call.start &&
	       a->call.through_stub == b->call.through_stub &&
	       place_is_same(&a->caller, &b->caller) && a->return_address == b->return_address &&
	       a->roles == b->roles && a->silent == b->silent && a->named == b->named;
}

static bool has_frames(const struct activation *activation, const struct call_frame *frames,
		       size_t count)
{
	bool same = activation && activation->count == count;
	for (size_t i = 0; same && i < count; i++)
		same = is_same_frame(&activation->frames[i], &frames[i]);
	return same;
}

/* A call at the very end of a function returns into other code than that of its caller. */
static void learn_return(struct call_effects *effects, struct activation *activation)
{
	address_t address = activation->frames[0].return_address;
	const struct place place = place_at(effects, address);
	if (!address || !place_is_same(&place, &activation->frames[0].caller))
		return;
	try_block(effects, activation,
		  &(struct flow_item){FLOW_BLOCK, address, address, .class = INSN_RETURN});
	activation->return_address = address;
	activation->returning = keep_changes(effects);
}

/* Returns the activation that is on the stack. Equal ones are kept once, so that functions which
 * jump to each other in a ring do not make new ones for ever. */
static const struct activation *keep_activation(struct call_effects *effects)
{
	const struct call_frame *frames = effects->stack.frames.items + 1;
	size_t count = effects->stack.frames.count - 1;
	uint64_t hash = frames[0].return_address;
	for (size_t i = 0; i < count; i++) {
		const uint64_t parts[] = {hash, (uintptr_t)frames[i].call.function,
					  frames[i].call.label->id, frames[i].call.site.address};
		hash = map_hash_bytes(parts, sizeof(parts));
	}
	struct activation *activation = map_pointer(&effects->activations, hash);
	if (has_frames(activation, frames, count))
		return activation;
	activation = allocate(effects, sizeof(*activation) + count * sizeof(*frames));
	*activation = (struct activation){.number = effects->activation_count++, .count = count};
	memcpy(activation->frames, frames, count * sizeof(*frames));
	map_put(&effects->activations, hash, (uintptr_t)activation);
	learn_return(effects, activation);
	return activation;
}

/* Returns the effect of the block that was last tried, or NULL. */
static struct call_effect *keep_effect(struct call_effects *effects, const struct flow_item *block)
{
	if (!stands_alone(effects, block->next))
		return NULL;
	struct call_effect *effect = keep_changes(effects);
	effect->top = keep_activation(effects);
	return effect;
}

const struct call_effect *call_effects_of_jump(struct call_effects *effects,
					       const struct passage_branch *branch,
					       const struct activation *from)
{
	uint64_t key = (uint64_t)branch->number << 32 | from->number;
	uint64_t found = map_get(&effects->jumps, key);
	if (found || call_effects_are_full(effects))
		return found > NO_EFFECT ? (const void *)(uintptr_t)found : NULL;
	const struct flow_item *block = &effects->branches.items[branch->number].item;
	struct call_effect *effect = NULL;
	/* A jump to the return address may end the call, which only the frames below can tell. */
	if (block->next != from->frames[0].return_address) {
		try_block(effects, from, block);
		effect = keep_effect(effects, block);
	}
	if (effect && effect->top->count > from->count &&
	    effect->top->frames[from->count].call.start == CALL_JUMPED_INTO)
		effect->not_open = place_at(effects, block->next).function;
	effects->bytes += ENTRY_BYTES;
	map_put(&effects->jumps, key, effect ? (uintptr_t)effect : NO_EFFECT);
	return effect;
}

enum block_outcome {
	BLOCK_STAYS, /* in the same frame */
	BLOCK_BRANCHES,
	BLOCK_UNKNOWN,
};

static enum block_outcome learn_block(struct call_effects *effects, const struct flow_item *block,
				      struct passage_branch *branch)
{
	const struct place from = place_at(effects, block->begin);
	const struct place to = place_at(effects, block->next);
	bool inside = range_contains(from.range, block->next);
	switch (block->class) {
	case INSN_SYSCALL:
	case INSN_FAR:
		return BLOCK_UNKNOWN;
	case INSN_RETURN:
		*branch = (struct passage_branch){BRANCH_RETURNS, .target = block->next};
		return BLOCK_BRANCHES;
	case INSN_CALL:
	case INSN_INDIRECT_CALL:
		if (inside && block->next == block->end)
			break;
		try_block(effects, NULL, block);
		*branch = (struct passage_branch){BRANCH_CALLS,
						  .effect = keep_effect(effects, block)};
		return branch->effect ? BLOCK_BRANCHES : BLOCK_UNKNOWN;
	default:
		if (inside)
			break;
		*branch = (struct passage_branch){BRANCH_JUMPS};
		return from.function == to.function && from.module == to.module ? BLOCK_STAYS
										: BLOCK_BRANCHES;
	}
	return place_is_same(&from, &to) ? BLOCK_STAYS : BLOCK_UNKNOWN;
}

static const struct passage_effects *learn_passage(struct call_effects *effects,
						   struct passage passage)
{
	if (!passage_read(passage, &effects->paths, &effects->blocks))
		return &unknown_passage;
	struct passage_effects learnt = {.known = true, .timed = passage.enters & STORED_TIMED};
	struct passage_branch branches[PASSAGE_MAX_BRANCHES + 1];
	vector_each(block, &effects->blocks) {
		struct passage_branch *branch = &branches[learnt.count];
		enum block_outcome outcome = learn_block(effects, block, branch);
		learnt.instructions += block->count;
		if (outcome == BLOCK_BRANCHES) {
			branch->instructions = learnt.instructions;
			branch->number = effects->branches.count;
			vector_push(&effects->branches,
				    (struct branch_block){*block, learnt.blocks});
			effects->bytes += ENTRY_BYTES;
			learnt.count++;
		}
		learnt.blocks++;
		if (outcome == BLOCK_UNKNOWN || learnt.count > PASSAGE_MAX_BRANCHES)
			return &unknown_passage;
	}
	struct passage_effects *kept =
		allocate(effects, sizeof(*kept) + learnt.count * sizeof(*branches));
	*kept = learnt;
	memcpy(kept->branches, branches, learnt.count * sizeof(*branches));
	return kept;
}

const struct passage_effects *call_effects_find(struct call_effects *effects, const uint32_t *words)
{
	const struct passage passage = passage_at(words);
	uint32_t index = passage_map_find(&effects->by_passage, passage)->value;
	if (index)
		return effects->passages.items[index];
	if (!passage_is_plain(passage) || call_effects_are_full(effects))
		return &unknown_passage;
	const struct passage_effects *learnt = learn_passage(effects, passage);
	effects->bytes += ENTRY_BYTES;
	passage_map_add(&effects->by_passage, passage, effects->passages.count);
	vector_push(&effects->passages, learnt);
	return learnt;
}
