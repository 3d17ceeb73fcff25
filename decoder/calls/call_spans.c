#include "decoder/calls/call_spans.h"

#include "decoder/format/varint.h"

/* A shorter span would cost more to use than to read. */
#define MIN_SPAN_WORDS 16
/* These bound the memory and the time that one piece takes. */
#define MAX_NODES (UINT32_C(1) << 16)
#define MAX_FRAMES_KEPT (UINT32_C(1) << 16)
#define MAX_NOT_OPEN 256
#define MAX_WAITING 256
/* A span ends at a longer interval between two stamps, so that no sum of them can overflow. */
#define MAX_ELAPSED UINT32_MAX

_Static_assert(MAX_WAITING + PASSAGE_MAX_CHANGES < CALL_CLOCK_MAX_WAITING,
	       "the clock would not have waited for the stamp");

struct waiting_change {
	const struct call_change *change;
	uint64_t instructions;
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

struct span_finder {
	struct call_spans *result;
	struct call_effects *effects;
	const struct stored_blocks *blocks;
	bool interpolates;
	uint64_t stamp_cost;
	const uint32_t *words_end; /* No passage starts here or later. */
	const uint8_t *times_end;

	struct log_position at;
	/* The clock's debt is unknown where a piece starts. It lies between at.debt and this, and
	 * a few stamps bring the two together. */
	uint64_t most_debt;
	bool after_stamp; /* The last block had a stamp, and was no system call. */

	size_t first_not_open; /* of the present span, in result->not_open */
	struct map children;   /* a node and a callee, to a node */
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
	uint64_t blocks;
	struct moment now;
	uint64_t stamp_instructions;
	uint64_t stalled;
	struct cost longest;
	struct moment latest;
	const struct passage_branch *stuck; /* the branch that had no effect, or NULL */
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

static __attribute__((noinline)) uint32_t add_node(struct span_finder *finder, uint32_t parent,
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

static __attribute__((noinline)) void note_first_return(struct call_spans *result, uint32_t node)
{
	vector_push(&result->firsts, (struct first_event){node, false});
}

static inline void add_event(struct span_finder *finder, struct span_walk *walk,
			     const struct call_change *change, struct moment at)
{
	walk->latest = at;
	uint32_t index = walk->open->node;
	if (change->enters) {
		uint64_t key = (uint64_t)index << 32 | change->callee;
		uint32_t child =
			map_get(&finder->children, key) ?: add_node(finder, index, change, key);
		*++walk->open = (struct open_node){child, &change->call, at};
		return;
	}
	struct cost total = cost_since(at.spent, walk->open--->start.spent);
	struct span_node *node = &finder->result->nodes.items[index];
	cost_add(&node->total, total);
	walk->longest.ticks = MAX(walk->longest.ticks, total.ticks);
	walk->longest.instructions = MAX(walk->longest.instructions, total.instructions);
	if (!node->calls++)
		note_first_return(finder->result, index);
}

/* Does as call_clock_stamp. The events of the stamp's own block are among those that wait. */
static inline void take_stamp(struct span_finder *finder, struct span_walk *walk,
			      const uint8_t *next_time, uint64_t elapsed)
{
	uint64_t stalled = pass_stamp(finder, &walk->at, next_time, elapsed);
	uint64_t own = call_clock_own_ticks(finder->stamp_cost, &walk->at.debt, stalled, elapsed);
	const struct moment before = walk->now;
	walk->stalled += stalled;
	walk->now.time += elapsed;
	walk->now.spent.ticks += own;
	const uint64_t instructions = before.spent.instructions;
	double share = 0;
	for (const struct waiting_change *each = finder->waiting; each < walk->waiting; each++) {
		struct moment at = walk->now;
		if (each->instructions != instructions) {
			if (finder->interpolates) {
				double least = call_clock_share(
					instructions - walk->stamp_instructions,
					instructions - each->instructions, own,
					finder->stamp_cost && each->change->shares_stamp);
				share = MAX(share, least);
			}
			at = (struct moment){before.time + call_clock_part(elapsed, share),
					     {before.spent.ticks + call_clock_part(own, share),
					      each->instructions}};
		}
		add_event(finder, walk, each->change, at);
	}
	walk->waiting = finder->waiting;
	walk->stamp_instructions = instructions;
}

/* Serves a clock for which no event waits. */
static inline void give_unstamped(struct span_finder *finder, struct span_walk *walk)
{
	for (const struct waiting_change *each = finder->waiting; each < walk->waiting; each++)
		add_event(finder, walk, each->change,
			  (struct moment){walk->now.time,
					  {walk->now.spent.ticks, each->instructions}});
	walk->waiting = finder->waiting;
}

/* Returns false if a function is open within the span. Otherwise the span notes that it must not be
 * open below. */
static __attribute__((noinline)) bool require_not_open(struct span_finder *finder,
						       const struct activation **top,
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
	if (result->not_open.count - finder->first_not_open == MAX_NOT_OPEN)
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
static inline bool take_branches(struct span_finder *finder, struct span_walk *walk,
				 const struct passage_effects *passage)
{
	for (const struct passage_branch *branch = passage->branches;
	     branch < passage->branches + passage->count; branch++) {
		const struct call_effect *effect = take_branch(finder, walk, branch);
		if (!effect) {
			walk->stuck = branch;
			return false;
		}
		for (uint32_t i = 0; i < effect->count; i++)
			*walk->waiting++ = (struct waiting_change){&effect->changes[i],
								   walk->now.spent.instructions +
									   branch->instructions};
	}
	return true;
}

/* Takes passages for as long as it can. Stamps need `knows_clock`, and so do events that would wait
 * for one. */
static inline void walk_span(struct span_finder *finder, struct span_walk *walk, bool knows_clock)
{
	const bool takes_events = knows_clock || !finder->interpolates;
	if (walk->at.word >= finder->words_end)
		return;
	const struct passage_effects *next =
		call_effects_of(finder->effects, passage_at(walk->at.word));
	for (;;) {
		const struct passage_effects *passage = next;
		const uint32_t *next_word = walk->at.word + 1 + (walk->at.word[1] >= RECORD_HEAD);
		if (!passage->known || next_word >= finder->words_end)
			return;
		/* The branches below are hard to predict. A look-up that starts before them is done
		 * by the time that the CPU has found its way. */
		next = call_effects_of(finder->effects, passage_at(next_word));
		bool timed = *walk->at.word & STORED_TIMED;
		uint64_t elapsed = 0;
		const uint8_t *next_time = NULL;
		if (timed) {
			next_time = varint_get(walk->at.next_time, finder->times_end, &elapsed);
			if (!knows_clock || !next_time || elapsed > MAX_ELAPSED)
				return;
		}
		if (passage->count &&
		    (!takes_events || walk->top >= finder->activations + SPAN_MAX_ACTIVATIONS ||
		     walk->waiting > finder->waiting + MAX_WAITING ||
		     !take_branches(finder, walk, passage)))
			return;
		walk->now.spent.instructions += passage->instructions;
		walk->blocks += passage->blocks;
		walk->at.word = next_word;
		if (timed)
			take_stamp(finder, walk, next_time, elapsed);
		else if (!finder->interpolates)
			give_unstamped(finder, walk);
	}
}

static struct block_cursor cursor_at(const struct span_finder *finder,
				     const struct log_position *at)
{
	const struct block_streams *streams = &finder->blocks->streams;
	return (struct block_cursor){at->word - streams->words, at->next_time - streams->times.data,
				     at->time};
}

/* The word must be the ENTER of a path that exists. */
static address_t path_start(const struct span_finder *finder, uint32_t word)
{
	return path_blocks_get(&finder->effects->paths, block_log_entered(word & ~STORED_TIMED))
		->start;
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
		vector_push(&result->open, (struct open_call){*each->call, each->start});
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
				   path_start(finder, *finder->at.word),
				   path_start(finder, *walk->at.word)};
	span.end_pc = words.to_pc;
	if (walk->stuck) {
		const struct branch_block *block =
			&finder->effects->branches.items[walk->stuck->number];
		words.last_blocks = block->index;
		span.end_pc = block->item.begin;
		walk->now.spent.instructions += walk->stuck->instructions - block->item.count;
	}
	if (!finder->interpolates)
		give_unstamped(finder, walk);
	span.blocks = walk->blocks + words.last_blocks;
	span.end = walk->now;
	span.stamped = walk->at.next_time != finder->at.next_time;
	span.stamp_instructions = walk->stamp_instructions;
	span.stalled = walk->stalled;
	span.debt = walk->at.debt;
	span.not_open = (struct span_slice){finder->first_not_open, result->not_open.count};
	span.firsts.end = result->firsts.count;
	span.longest = walk->longest;
	span.latest = walk->latest;
	keep_unfinished(finder, walk, &span);
	vector_push(&result->piece.spans, words);
	vector_push(&result->spans, span);
}

static __attribute__((flatten)) void find_span(struct span_finder *finder)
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
	walk_span(finder, &walk, knows_clock);
	if (walk.at.word - finder->at.word >= MIN_SPAN_WORDS) {
		keep_span(finder, &walk, span);
	} else {
		for (uint32_t i = root + 1; i < result->nodes.count; i++)
			map_remove(&finder->children,
				   (uint64_t)result->nodes.items[i].parent << 32 |
					   result->nodes.items[i].callee);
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
	finder->after_stamp = at->time && call_effects_of(finder->effects, passage_at(word))->known;
	return true;
}

void call_spans_find(struct call_spans *spans, struct call_effects *effects,
		     const struct call_clock *clock)
{
	spans->piece.spans.count = spans->spans.count = spans->firsts.count = 0;
	spans->nodes.count = spans->node_calls.count = spans->not_open.count = 0;
	spans->frames.count = spans->open.count = spans->waiting.count = 0;
	const struct stored_blocks *blocks = &spans->piece.blocks;
	const struct block_streams *streams = &blocks->streams;
	if (streams->count < PASSAGE_WORDS || streams->first_time > INT64_MAX)
		return;

	/* The finder's large arrays need not be cleared. */
	AUTO_FREE struct span_finder *finder = xmalloc(sizeof(*finder));
	memset(finder, 0, offsetof(struct span_finder, activations[1]));
	finder->result = spans;
	finder->effects = effects;
	finder->blocks = blocks;
	finder->interpolates = clock->interpolates;
	finder->stamp_cost = finder->most_debt = clock->stamp_cost;
	finder->words_end = streams->words + streams->count - (PASSAGE_WORDS - 1);
	finder->times_end = streams->times.data + streams->times.size;
	finder->at = (struct log_position){streams->words, streams->times.data, streams->first_time,
					   blocks->stalls.items};
	next_stall(finder, &finder->at);
	while (finder->at.word < finder->words_end &&
	       spans->frames.count + spans->open.count + spans->waiting.count < MAX_FRAMES_KEPT &&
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
