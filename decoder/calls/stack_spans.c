#include "decoder/calls/stack_spans.h"

#define STEP_BITS 13
#define JUMP_BITS 12
#define STEP_CALLS 2
#define BLOCKS_SHIFT 32
/* No return leads here, so a step that expects it always takes the slow way. */
#define NO_TARGET UINT32_MAX

/* A stack_cell stands for an activation. A zeroed one stands for all that lies below a span. */
struct stack_cell {
	uint32_t index;  /* the activation's number + 1 */
	uint32_t target; /* the number of the only address that it returns to, or 0 */
};

/* A stack_step is what the first of two or three stored words does. Most passages end one call at
 * most, and then begin two at most, which takes no branch to apply. */
struct stack_step {
	uint64_t words;
	uint32_t third;  /* if the second is a record; otherwise 0 */
	uint32_t target; /* the number of the address that it returns to, or 0, or NO_TARGET */
	uint64_t ran;    /* instructions, and blocks at BLOCKS_SHIFT */
	struct stack_cell opened[STEP_CALLS];
	int32_t returned; /* -1 if it returns, and otherwise 0 */
	int32_t growth;   /* of the stack */
	/* A passage that starts with jumps to other functions has NO_TARGET, and these three. */
	const struct passage_branch *jumps;
	uint32_t jump_count;
	uint32_t target_after_jumps;
};

/* This caches the activation that the jumps of a step make of another. */
struct known_jumps {
	const struct passage_branch *jumps;
	uint32_t from;
	struct stack_cell to; /* zeroed if they need the slow way */
};

struct stack_finder {
	struct stack_step steps[1 << STEP_BITS];  /* a cache, with one place for each */
	struct known_jumps jumps[1 << JUMP_BITS]; /* likewise */
	struct call_effects *effects;
	struct map target_numbers;
	VECTOR(const struct activation *) activations; /* by index */
	size_t calls_given;
	struct stack_cell stack[SPAN_MAX_ACTIVATIONS + PASSAGE_MAX_BRANCHES + STEP_CALLS];
};

struct stack_progress {
	struct call_spans *result;
	size_t first_not_open; /* of the present span, in result->not_open */
	const uint32_t *word;
	size_t depth;
	uint64_t ran; /* as in a step */
};

struct stack_finder *stack_finder_create(struct call_effects *effects)
{
	struct stack_finder *finder = xcalloc(1, sizeof(*finder));
	finder->effects = effects;
	finder->steps[0].target = NO_TARGET; /* where two words of 0 are looked for */
	vector_push(&finder->activations, NULL);
	return finder;
}

void stack_finder_destroy(struct stack_finder *finder)
{
	if (!finder)
		return;
	map_deinit(&finder->target_numbers);
	vector_deinit(&finder->activations);
	free(finder);
}

static uint32_t number_target(struct stack_finder *finder, address_t address)
{
	return *map_claim(&finder->target_numbers, address, finder->target_numbers.count + 1);
}

static struct stack_cell cell_of(struct stack_finder *finder, const struct activation *activation)
{
	const uint32_t index = activation->number + 1;
	while (finder->activations.count <= index)
		vector_push(&finder->activations, NULL);
	finder->activations.items[index] = activation;
	return (struct stack_cell){
		index,
		activation->returning ? number_target(finder, activation->return_address) : 0};
}

static bool returns_to(const struct activation *activation, address_t target)
{
	return activation && activation->returning && activation->return_address == target;
}

/* Works out a passage's step. Returns false if it needs the slow way. */
static bool fold_branches(struct stack_finder *finder, const struct passage_effects *passage,
			  struct stack_step *step)
{
	const struct activation *opened[PASSAGE_MAX_BRANCHES];
	size_t count = 0;
	while (step->jump_count < passage->count &&
	       passage->branches[step->jump_count].kind == BRANCH_JUMPS)
		step->jump_count++;
	for (const struct passage_branch *branch = passage->branches + step->jump_count;
	     branch < passage->branches + passage->count; branch++) {
		if (branch->kind == BRANCH_CALLS) {
			opened[count++] = branch->effect->top;
		} else if (branch->kind == BRANCH_JUMPS) {
			const struct call_effect *effect =
				count ? call_effects_of_jump(finder->effects, branch,
							     opened[count - 1])
				      : NULL;
			if (!effect || effect->not_open)
				return false;
			opened[count - 1] = effect->top;
		} else if (count) {
			if (!returns_to(opened[--count], branch->target))
				return false;
		} else if (step->returned) {
			return false;
		} else {
			step->returned = -1;
			step->target = number_target(finder, branch->target);
		}
	}
	for (size_t i = 0; i < MIN(count, STEP_CALLS); i++)
		step->opened[i] = cell_of(finder, opened[i]);
	step->growth = step->returned + (int)count;
	return count <= STEP_CALLS;
}

static __attribute__((noinline, cold)) void
learn_step(struct stack_finder *finder, const uint32_t *words, struct stack_step *step)
{
	if (words[0] >= RECORD_HEAD) /* This is the LEAVE of a passage that has been taken. */
		return;
	const struct passage_effects *passage = call_effects_at(finder->effects, words);
	step->ran = passage->instructions | (uint64_t)passage->blocks << BLOCKS_SHIFT;
	if (!passage->known || !fold_branches(finder, passage, step)) {
		step->target = NO_TARGET;
		step->returned = 0;
	} else if (step->jump_count) {
		step->jumps = passage->branches;
		step->target_after_jumps = step->target;
		step->target = NO_TARGET;
	}
}

static __attribute__((noinline, cold)) struct stack_cell
learn_jumps(struct stack_finder *finder, const struct stack_step *step, uint32_t from)
{
	const struct activation *top = finder->activations.items[from];
	for (size_t i = 0; top && i < step->jump_count; i++) {
		const struct call_effect *effect =
			call_effects_of_jump(finder->effects, &step->jumps[i], top);
		top = effect && !effect->not_open ? effect->top : NULL;
	}
	return top ? cell_of(finder, top) : (struct stack_cell){0};
}

/* Applies a step's jumps, if it has any and the rest of the step can follow. */
static inline bool take_jumps(struct stack_finder *finder, const struct stack_step *step,
			      struct stack_cell *top)
{
	if (!step->jumps)
		return false;
	struct known_jumps *known =
		&finder->jumps[((uintptr_t)step->jumps ^ (uint64_t)top->index << 40) *
				       UINT64_C(0x9e3779b97f4a7c15) >>
			       (64 - JUMP_BITS)];
	if (known->jumps != step->jumps || known->from != top->index)
		*known = (struct known_jumps){step->jumps, top->index,
					      learn_jumps(finder, step, top->index)};
	if (!known->to.index || (known->to.target & step->returned) != step->target_after_jumps)
		return false;
	*top = known->to;
	return true;
}

/* Takes steps up to `end`, or up to one that needs the slow way. The stack must have room for each
 * to begin STEP_CALLS calls. */
static __attribute__((noinline)) void take_steps(struct stack_finder *finder,
						 struct stack_progress *walk, const uint32_t *end)
{
	const uint32_t *word = walk->word;
	struct stack_cell *top = finder->stack + walk->depth;
	uint64_t ran = walk->ran;
	for (; word < end; word++) {
		uint64_t two;
		memcpy(&two, word, sizeof(two));
		const uint32_t third = word[2] & (uint32_t)((int64_t)two >> 63);
		struct stack_step *step =
			&finder->steps[(two + third) * UINT64_C(0x9e3779b97f4a7c15) >>
				       (64 - STEP_BITS)];
		if (__builtin_expect(step->words != two || step->third != third, false)) {
			*step = (struct stack_step){two, third};
			learn_step(finder, word, step);
		}
		if ((top->target & step->returned) != step->target &&
		    !take_jumps(finder, step, top))
			break;
		memcpy(top + step->returned + 1, step->opened, sizeof(step->opened));
		top += step->growth;
		ran += step->ran;
	}
	walk->word = word;
	walk->depth = top - finder->stack;
	walk->ran = ran;
}

/* Returns false if a function is open within the span. Otherwise the span notes that it must not be
 * open below. */
static bool require_not_open(const struct stack_finder *finder, struct stack_progress *walk,
			     size_t depth, const struct function *function)
{
	for (; depth; depth--) {
		const struct activation *open =
			finder->activations.items[finder->stack[depth].index];
		for (uint32_t i = 0; i < open->count; i++)
			if (open->frames[i].call.function == function)
				return false;
	}
	struct call_spans *result = walk->result;
	for (size_t i = walk->first_not_open; i < result->not_open.count; i++)
		if (result->not_open.items[i] == function)
			return true;
	if (result->not_open.count - walk->first_not_open == SPAN_MAX_NOT_OPEN)
		return false;
	vector_push(&result->not_open, function);
	return true;
}

static bool take_branch(struct stack_finder *finder, struct stack_progress *walk,
			const struct passage_branch *branch)
{
	const struct activation *top = finder->activations.items[finder->stack[walk->depth].index];
	if (branch->kind == BRANCH_CALLS) {
		finder->stack[++walk->depth] = cell_of(finder, branch->effect->top);
		return true;
	}
	if (branch->kind == BRANCH_RETURNS) {
		walk->depth -= returns_to(top, branch->target);
		return returns_to(top, branch->target);
	}
	const struct call_effect *effect =
		top ? call_effects_of_jump(finder->effects, branch, top) : NULL;
	if (!effect ||
	    (effect->not_open && !require_not_open(finder, walk, walk->depth, effect->not_open)))
		return false;
	finder->stack[walk->depth] = cell_of(finder, effect->top);
	return true;
}

/* Takes passages for as long as it can. Returns the branch at which it had to stop part of the way
 * through one, or NULL. */
static const struct passage_branch *take_passages(struct stack_finder *finder,
						  struct stack_progress *walk, const uint32_t *end)
{
	while (walk->word < end && walk->depth + STEP_CALLS <= SPAN_MAX_ACTIVATIONS) {
		const size_t room = (SPAN_MAX_ACTIVATIONS - walk->depth) / STEP_CALLS;
		const uint32_t *limit = walk->word + MIN((size_t)(end - walk->word), room);
		take_steps(finder, walk, limit);
		if (walk->word == limit)
			continue;
		const struct passage_effects *passage =
			call_effects_at(finder->effects, walk->word);
		if (!passage->known)
			break;
		for (size_t i = 0; i < passage->count; i++)
			if (!take_branch(finder, walk, &passage->branches[i]))
				return &passage->branches[i];
		walk->ran += passage->instructions | (uint64_t)passage->blocks << BLOCKS_SHIFT;
		walk->word++;
	}
	walk->word += *walk->word >= RECORD_HEAD;
	return NULL;
}

/* Keeps the span that starts at an ENTER, if it is long enough. Returns where it ends. */
static const uint32_t *find_span(struct stack_finder *finder, struct call_spans *result,
				 const uint32_t *start, const uint32_t *end)
{
	struct stack_progress walk = {result, result->not_open.count, start};
	const struct passage_branch *stuck = take_passages(finder, &walk, end);
	if (walk.word - start < SPAN_MIN_WORDS) {
		result->not_open.count = walk.first_not_open;
		return walk.word;
	}
	const uint32_t *words = result->piece.blocks.streams.words;
	struct block_span stretch = {{start - words},
				     {walk.word - words},
				     call_effects_start_of(finder->effects, *start),
				     call_effects_start_of(finder->effects, *walk.word)};
	struct call_span span = {.not_open = {walk.first_not_open, result->not_open.count},
				 .blocks = walk.ran >> BLOCKS_SHIFT,
				 .end.spent.instructions = (uint32_t)walk.ran,
				 .end_pc = stretch.to_pc,
				 .frames.begin = result->frames.count};
	if (stuck) {
		const struct branch_block *block = &finder->effects->branches.items[stuck->number];
		span.blocks += stretch.last_blocks = block->index;
		span.end.spent.instructions += stuck->instructions - block->item.count;
		span.end_pc = block->item.begin;
	}
	for (size_t i = 1; i <= walk.depth; i++) {
		const struct activation *open = finder->activations.items[finder->stack[i].index];
		vector_append(&result->frames, open->frames, open->count);
	}
	span.frames.end = result->frames.count;
	vector_push(&result->piece.spans, stretch);
	vector_push(&result->spans, span);
	return walk.word;
}

void stack_spans_find(struct stack_finder *finder, struct call_spans *spans)
{
	call_spans_clear(spans);
	spans->stack_only = true;
	const struct block_streams *streams = &spans->piece.blocks.streams;
	if (streams->count < PASSAGE_WORDS || streams->count > SPAN_MAX_WORDS)
		return;
	const uint32_t *end = streams->words + streams->count - (PASSAGE_WORDS - 1);
	/* The word at which a span had to end is left to the reader, and so is the first. */
	for (const uint32_t *word = streams->words;
	     ++word < end && spans->frames.count < SPAN_MAX_FRAMES_KEPT;)
		if (*word < RECORD_HEAD)
			word = find_span(finder, spans, word, end);
	const struct call_effects *effects = finder->effects;
	for (; finder->calls_given < effects->first_calls.count; finder->calls_given++)
		vector_push(&spans->node_calls, effects->first_calls.items[finder->calls_given]);
}
