#include "decoder/calls/call_spans.h"

#include "decoder/format/varint.h"

#define MAX_NODES (UINT32_C(1) << 16)
#define RECENT_BITS 11
#define MAX_WAITING 256
/* A span ends at a longer interval between two stamps, so that no sum of them can overflow. */
#define MAX_ELAPSED UINT32_MAX
#define SELDOM __attribute__((noinline, cold))
#define ALWAYS_INLINE inline __attribute__((always_inline))

_Static_assert(MAX_WAITING + PASSAGE_MAX_CHANGES < CALL_CLOCK_MAX_WAITING,
	       "the clock would not have waited for the stamp");

struct waiting_change {
	const struct call_change *change;
	uint32_t instructions;
};

struct open_node {
	uint32_t node;
	const struct call *call;
	struct moment start;
};

/* A log_position is how far the words and the stamps have been read. */
struct log_position {
	const uint32_t *word;
	const uint8_t *next_time;
	uint64_t time;
	const struct stall *stall;
	uint64_t stall_time; /* of `stall`, or UINT64_MAX after the last */
	uint64_t debt;
};

struct walk_mode {
	bool knows_clock; /* The span starts just after a stamp, with a known debt. */
	bool interpolates;
	bool detailed;
};

struct span_finder {
	struct call_spans *result;
	struct call_effects *effects;
	const struct stored_blocks *blocks;
	struct walk_mode mode;
	uint64_t stamp_cost;
	const uint32_t *words_end; /* No passage starts here or later. */
	const uint8_t *times_end;

	struct log_position at;
	/* The clock's debt is unknown where a piece starts. It lies between at.debt and this, and
	 * a few stamps bring the two together. */
	uint64_t most_debt;
	bool after_stamp; /* The last block had a stamp, and was no system call. */

	const struct passage_branch *stuck;       /* the branch that ended the span, or NULL */
	size_t first_not_open;                    /* of the present span, in result->not_open */
	struct map children;                      /* a node and a callee, to a node */
	struct map_slot recent[1 << RECENT_BITS]; /* a cache of that, with one place for each key */
	/* activations[0] is NULL, and open[0] is the root. */
	const struct activation *activations[SPAN_MAX_ACTIVATIONS + PASSAGE_MAX_BRANCHES];
	struct open_node
		open[(SPAN_MAX_ACTIVATIONS + PASSAGE_MAX_BRANCHES) * ACTIVATION_MAX_FRAMES];
	struct waiting_change waiting[MAX_WAITING + PASSAGE_MAX_CHANGES];
};

/* This is what changes at each passage of a span. It is apart from the finder so that the compiler
 * can keep it in registers. */
struct span_walk {
	struct log_position at;
	const struct activation **top;
	struct open_node *open;
	struct waiting_change *waiting; /* past the last */
	uint32_t blocks;
	uint32_t instructions;
	uint32_t stamp_instructions;
	uint64_t ticks;
	struct cost longest;
	struct moment latest;
};

static inline void next_stall(const struct span_finder *finder, struct log_position *at)
{
	const struct stored_blocks *blocks = finder->blocks;
	bool more = blocks->stalls.count && at->stall < blocks->stalls.items + blocks->stalls.count;
	at->stall_time = more ? at->stall->time : UINT64_MAX;
}

/* Moves on to a stamp, and returns the ticks of the stalls before it. */
static inline uint64_t pass_stamp(const struct span_finder *finder, struct log_position *at,
				  const uint8_t *next_time, uint64_t elapsed)
{
	at->next_time = next_time;
	at->time += elapsed;
	uint64_t stalled = 0;
	for (; __builtin_expect(at->stall_time <= at->time, false); next_stall(finder, at))
		stalled += at->stall++->ticks;
	return stalled;
}

static inline uint64_t child_key(uint32_t parent, uint32_t callee)
{
	return (uint64_t)parent << 32 | callee;
}

static inline struct map_slot *recent_child(struct span_finder *finder, uint64_t key)
{
	return &finder->recent[key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - RECENT_BITS)];
}

static uint32_t add_node(struct span_finder *finder, uint32_t parent,
			 const struct call_change *change, uint64_t key)
{
	struct call_spans *result = finder->result;
	uint32_t node = result->nodes.count;
	uint32_t depth = result->nodes.items[parent].depth + 1;
	vector_push(&result->nodes, (struct span_node){parent, change->callee, depth});
	vector_push(&result->node_calls, change->call);
	vector_push(&result->firsts, (struct first_event){node, true});
	map_put(&finder->children, key, node);
	if (node >= MAX_NODES)
		finder->words_end = finder->blocks->streams.words;
	return node;
}

static SELDOM void find_child(struct span_finder *finder, uint32_t parent,
			      const struct call_change *change)
{
	uint64_t key = child_key(parent, change->callee);
	*recent_child(finder, key) = (struct map_slot){
		key, map_get(&finder->children, key) ?: add_node(finder, parent, change, key)};
}

static SELDOM void note_first_return(struct call_spans *result, uint32_t node)
{
	vector_push(&result->firsts, (struct first_event){node, false});
}

static ALWAYS_INLINE void add_event(struct span_finder *finder, struct span_walk *walk,
				    const struct call_change *change, struct moment at,
				    struct walk_mode mode)
{
	if (mode.detailed)
		walk->latest = at;
	uint32_t index = walk->open->node;
	if (change->enters) {
		uint64_t key = child_key(index, change->callee);
		const struct map_slot *child = recent_child(finder, key);
		if (child->key != key)
			find_child(finder, index, change);
		walk->open++;
		walk->open->node = child->value;
		walk->open->call = &change->call;
		walk->open->start.spent = at.spent;
		if (mode.detailed)
			walk->open->start.time = at.time;
		return;
	}
	struct cost total = cost_since(at.spent, walk->open--->start.spent);
	struct span_node *node = &finder->result->nodes.items[index];
	cost_add(&node->total, total);
	if (mode.detailed) {
		walk->longest.ticks = MAX(walk->longest.ticks, total.ticks);
		walk->longest.instructions = MAX(walk->longest.instructions, total.instructions);
	}
	if (!node->calls++)
		note_first_return(finder->result, index);
}

/* Does as call_clock_stamp. The events of the stamp's own block are among those that wait. */
static ALWAYS_INLINE void take_stamp(struct span_finder *finder, struct span_walk *walk,
				     const uint8_t *next_time, uint32_t elapsed,
				     struct walk_mode mode)
{
	const uint64_t before = walk->at.time - finder->at.time;
	const uint64_t stalled = pass_stamp(finder, &walk->at, next_time, elapsed);
	const uint32_t own =
		call_clock_own_ticks(finder->stamp_cost, &walk->at.debt, stalled, elapsed);
	const struct waiting_change *each = finder->waiting;
	double share = 0;
	for (; each < walk->waiting && each->instructions != walk->instructions; each++) {
		if (mode.interpolates) {
			double least = call_clock_share(
				walk->instructions - walk->stamp_instructions,
				walk->instructions - each->instructions, own,
				each->change->shares_stamp & (finder->stamp_cost != 0));
			share = MAX(share, least);
		}
		add_event(finder, walk, each->change,
			  (struct moment){
				  before + call_clock_part(elapsed, share),
				  {walk->ticks + call_clock_part(own, share), each->instructions}},
			  mode);
	}
	walk->ticks += own;
	for (; each < walk->waiting; each++)
		add_event(finder, walk, each->change,
			  (struct moment){before + elapsed, {walk->ticks, walk->instructions}},
			  mode);
	walk->waiting = finder->waiting;
	walk->stamp_instructions = walk->instructions;
}

/* Serves a clock for which no event waits. */
static ALWAYS_INLINE void give_unstamped(struct span_finder *finder, struct span_walk *walk,
					 struct walk_mode mode)
{
	for (const struct waiting_change *each = finder->waiting; each < walk->waiting; each++)
		add_event(finder, walk, each->change,
			  (struct moment){walk->at.time - finder->at.time,
					  {walk->ticks, each->instructions}},
			  mode);
	walk->waiting = finder->waiting;
}

/* Returns false if a function is open within the span. Otherwise the span notes that it must not be
 * open below. */
static SELDOM bool require_not_open(struct span_finder *finder, const struct activation **top,
				    const struct function *function)
{
	for (; *top; top--)
		for (uint32_t i = 0; i < (*top)->count; i++)
			if ((*top)->frames[i].call.function == function)
				return false;
	struct call_spans *result = finder->result;
	for (size_t i = finder->first_not_open; i < result->not_open.count; i++)
		if (result->not_open.items[i] == function)
			return true;
	vector_push(&result->not_open, function);
	if (result->not_open.count - finder->first_not_open == SPAN_MAX_NOT_OPEN)
		finder->words_end = finder->blocks->streams.words;
	return true;
}

/* Applies a branch to the activations. Returns its effect, or NULL if it has none. */
static inline const struct call_effect *
take_branch(struct span_finder *finder, struct span_walk *walk, const struct passage_branch *branch)
{
	if (branch->kind == BRANCH_CALLS) {
		*++walk->top = branch->effect->top;
		return branch->effect;
	}
	const struct activation *top = *walk->top;
	if (!top)
		return NULL;
	if (branch->kind == BRANCH_RETURNS) {
		if (top->return_address != branch->target || !top->returning)
			return NULL;
		walk->top--;
		return top->returning;
	}
	const struct call_effect *effect = call_effects_of_jump(finder->effects, branch, top);
	if (!effect || (effect->not_open && !require_not_open(finder, walk->top, effect->not_open)))
		return NULL;
	*walk->top = effect->top;
	return effect;
}

/* Returns false if it has to stop part of the way through the passage. */
static ALWAYS_INLINE bool take_branches(struct span_finder *finder, struct span_walk *walk,
					const struct passage_effects *passage)
{
	const struct passage_branch *branch = passage->branches, *end = branch + passage->count;
	do {
		const struct call_effect *effect = take_branch(finder, walk, branch);
		if (!effect) {
			finder->stuck = branch;
			return false;
		}
		const uint32_t instructions = walk->instructions + branch->instructions;
		/* Nearly every effect has one change, so the first is stored whether it is there or
		 * not. */
		walk->waiting[0] = (struct waiting_change){effect->changes, instructions};
		for (uint32_t i = 1; __builtin_expect(i < effect->count, false); i++)
			walk->waiting[i] =
				(struct waiting_change){&effect->changes[i], instructions};
		walk->waiting += effect->count;
	} while (++branch < end);
	return true;
}

/* Takes passages for as long as it can. Stamps need `knows_clock`, and so do events that would wait
 * for one. */
static ALWAYS_INLINE void take_passages(struct span_finder *finder, struct span_walk *walk,
					struct walk_mode mode)
{
	const struct passage_effects *next = call_effects_at(finder->effects, walk->at.word);
	for (;;) {
		const struct passage_effects *passage = next;
		const uint32_t *next_word = walk->at.word + 1 + (walk->at.word[1] >> 31);
		if (!passage->known || next_word >= finder->words_end)
			return;
		/* The branches below are hard to predict. A look-up that starts before them is done
		 * by the time that the CPU has found its way. */
		next = call_effects_at(finder->effects, next_word);
		uint64_t elapsed = 0;
		const uint8_t *next_time = NULL;
		if (passage->timed) {
			next_time = varint_get(walk->at.next_time, finder->times_end, &elapsed);
			if (!mode.knows_clock || !next_time || elapsed > MAX_ELAPSED)
				return;
		}
		if (passage->count && ((mode.interpolates && !mode.knows_clock) ||
				       walk->top >= finder->activations + SPAN_MAX_ACTIVATIONS ||
				       walk->waiting > finder->waiting + MAX_WAITING ||
				       !take_branches(finder, walk, passage)))
			return;
		walk->instructions += passage->instructions;
		walk->blocks += passage->blocks;
		walk->at.word = next_word;
		if (next_time)
			take_stamp(finder, walk, next_time, elapsed, mode);
		else if (!mode.interpolates)
			give_unstamped(finder, walk, mode);
	}
}

static ALWAYS_INLINE void walk_in_mode(struct span_finder *finder, struct span_walk *result,
				       struct walk_mode mode)
{
	struct span_walk walk = *result;
	take_passages(finder, &walk, mode);
	if (!mode.interpolates)
		give_unstamped(finder, &walk, mode);
	*result = walk;
}

/* The commonest mode is compiled apart from the others, with its tests left out. */
static __attribute__((noinline, flatten)) void walk_timed_sums(struct span_finder *finder,
							       struct span_walk *walk)
{
	walk_in_mode(finder, walk, (struct walk_mode){.knows_clock = true, .interpolates = true});
}

static __attribute__((noinline, flatten)) void
walk_span(struct span_finder *finder, struct span_walk *walk, struct walk_mode mode)
{
	if (mode.knows_clock && mode.interpolates && !mode.detailed)
		walk_timed_sums(finder, walk);
	else
		walk_in_mode(finder, walk, mode);
}

static struct block_cursor cursor_at(const struct span_finder *finder,
				     const struct log_position *at)
{
	const struct block_streams *streams = &finder->blocks->streams;
	return (struct block_cursor){at->word - streams->words, at->next_time - streams->times.data,
				     at->time};
}

static void keep_unfinished(struct span_finder *finder, const struct span_walk *walk,
			    struct call_span *span)
{
	struct call_spans *result = finder->result;
	span->frames.begin = result->frames.count;
	for (const struct activation **each = finder->activations + 1; each <= walk->top; each++)
		vector_append(&result->frames, (*each)->frames, (*each)->count);
	span->frames.end = result->frames.count;

	span->open.begin = result->open.count;
	for (const struct open_node *each = finder->open + 1; each <= walk->open; each++)
		vector_push(&result->open,
			    (struct open_call){*each->call,
					       {finder->mode.detailed ? each->start.time : 0,
						each->start.spent}});
	span->open.end = result->open.count;

	span->waiting.begin = result->waiting.count;
	for (const struct waiting_change *each = finder->waiting; each < walk->waiting; each++)
		vector_push(&result->waiting,
			    (struct waiting_event){each->change->enters ? CALL_ENTER : CALL_LEAVE,
						   CALL_RETURNED, each->change->call,
						   each->instructions});
	span->waiting.end = result->waiting.count;
}

/* Keeps the span that runs from the finder's position to the walk's. */
static void keep_span(struct span_finder *finder, struct span_walk *walk, struct call_span span)
{
	struct call_spans *result = finder->result;
	struct block_span words = {cursor_at(finder, &finder->at), cursor_at(finder, &walk->at),
				   call_effects_start_of(finder->effects, *finder->at.word),
				   call_effects_start_of(finder->effects, *walk->at.word)};
	span.end_pc = words.to_pc;
	if (finder->stuck) {
		const struct branch_block *block =
			&finder->effects->branches.items[finder->stuck->number];
		words.last_blocks = block->index;
		span.end_pc = block->item.begin;
		walk->instructions += finder->stuck->instructions - block->item.count;
	}
	span.blocks = walk->blocks + words.last_blocks;
	span.end =
		(struct moment){walk->at.time - finder->at.time, {walk->ticks, walk->instructions}};
	span.stamped = walk->at.next_time != finder->at.next_time;
	span.stamp_instructions = walk->stamp_instructions;
	for (const struct stall *stall = finder->at.stall; stall != walk->at.stall; stall++)
		span.stalled += stall->ticks;
	span.debt = walk->at.debt;
	span.not_open = (struct span_slice){finder->first_not_open, result->not_open.count};
	span.firsts.end = result->firsts.count;
	span.longest = walk->longest;
	span.latest = walk->latest;
	keep_unfinished(finder, walk, &span);
	vector_push(&result->piece.spans, words);
	vector_push(&result->spans, span);
}

static void find_span(struct span_finder *finder)
{
	struct call_spans *result = finder->result;
	bool knows_clock = finder->after_stamp && finder->at.debt == finder->most_debt;
	struct call_span span = {knows_clock ? finder->at.time : 0, finder->at.debt,
				 .firsts.begin = result->firsts.count};
	const uint32_t root = result->nodes.count;
	finder->first_not_open = result->not_open.count;
	finder->open[0].node = root;
	vector_push(&result->nodes, (struct span_node){root});
	vector_push(&result->node_calls, (struct call){0});

	struct span_walk walk = {finder->at, finder->activations, finder->open, finder->waiting};
	finder->stuck = NULL;
	finder->mode.knows_clock = knows_clock;
	if (walk.at.word < finder->words_end)
		walk_span(finder, &walk, finder->mode);
	if (walk.at.word - finder->at.word >= SPAN_MIN_WORDS) {
		keep_span(finder, &walk, span);
	} else {
		for (uint32_t i = root + 1; i < result->nodes.count; i++) {
			const struct span_node *node = &result->nodes.items[i];
			uint64_t key = child_key(node->parent, node->callee);
			map_remove(&finder->children, key);
			recent_child(finder, key)->key = 0;
		}
		result->nodes.count = result->node_calls.count = root;
		result->firsts.count = span.firsts.begin;
		result->not_open.count = finder->first_not_open;
	}
	finder->at = walk.at;
	if (knows_clock)
		finder->most_debt = walk.at.debt;
}

/* Goes past the word at which a span had to end. Returns false if its time makes no sense. */
static bool pass_word(struct span_finder *finder)
{
	struct log_position *at = &finder->at;
	const uint32_t *word = at->word++;
	uint32_t offset;
	at->word += block_log_left(*at->word, &offset);
	finder->after_stamp = false;
	if (!stored_is_timed(*word))
		return true;
	uint64_t elapsed;
	const uint8_t *next_time = varint_get(at->next_time, finder->times_end, &elapsed);
	if (!next_time || elapsed > INT64_MAX || at->time + elapsed > INT64_MAX)
		return false;
	bool first = at->next_time == finder->blocks->streams.times.data;
	uint64_t stalled = pass_stamp(finder, at, next_time, elapsed);
	if (!first) {
		call_clock_own_ticks(finder->stamp_cost, &at->debt, stalled, elapsed);
		call_clock_own_ticks(finder->stamp_cost, &finder->most_debt, stalled, elapsed);
	}
	finder->after_stamp = at->time && call_effects_at(finder->effects, word)->known;
	return true;
}

void call_spans_clear(struct call_spans *spans)
{
	spans->piece.spans.count = spans->spans.count = spans->firsts.count = 0;
	spans->nodes.count = spans->node_calls.count = spans->not_open.count = 0;
	spans->frames.count = spans->open.count = spans->waiting.count = 0;
	spans->stack_only = false;
}

void call_spans_find(struct call_spans *spans, struct call_effects *effects,
		     struct span_settings settings)
{
	call_spans_clear(spans);
	const struct stored_blocks *blocks = &spans->piece.blocks;
	const struct block_streams *streams = &blocks->streams;
	if (streams->count < PASSAGE_WORDS || streams->count > SPAN_MAX_WORDS ||
	    streams->first_time > INT64_MAX)
		return;

	/* The finder's large arrays need not be cleared. */
	AUTO_FREE struct span_finder *finder = xmalloc(sizeof(*finder));
	memset(finder, 0, offsetof(struct span_finder, activations[1]));
	finder->result = spans;
	finder->effects = effects;
	finder->blocks = blocks;
	finder->mode = (struct walk_mode){.interpolates = settings.interpolates,
					  .detailed = settings.detailed};
	finder->stamp_cost = finder->most_debt = settings.stamp_cost;
	finder->words_end = streams->words + streams->count - (PASSAGE_WORDS - 1);
	finder->times_end = streams->times.data + streams->times.size;
	finder->at = (struct log_position){streams->words, streams->times.data, streams->first_time,
					   blocks->stalls.items};
	next_stall(finder, &finder->at);
	while (finder->at.word < finder->words_end &&
	       spans->frames.count + spans->open.count + spans->waiting.count <
		       SPAN_MAX_FRAMES_KEPT &&
	       pass_word(finder))
		find_span(finder);
	map_deinit(&finder->children);
}

void call_spans_deinit(struct call_spans *spans)
{
	stored_blocks_deinit(&spans->piece.blocks);
	vector_deinit(&spans->piece.spans);
	vector_deinit(&spans->spans);
	vector_deinit(&spans->nodes);
	vector_deinit(&spans->node_calls);
	vector_deinit(&spans->firsts);
	vector_deinit(&spans->not_open);
	vector_deinit(&spans->frames);
	vector_deinit(&spans->open);
	vector_deinit(&spans->waiting);
}
