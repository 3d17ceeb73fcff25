#include "decoder/format/word_ranker.h"

#include <assert.h>

#include "decoder/format/varint.h"

#define PLACE_BITS 14
#define PLACES (1 << PLACE_BITS)
/* A graph serves several chunks, since filling it again for each would add a tenth to the cost. It
 * is stored with each of them, so it is emptied now and then to drop what no longer runs. */
#define GRAPH_LIFE 8
/* Each chunk can add an edge and a node that no pair in the table accounts for. */
#define MOST_PAIRS (WORD_GRAPH_MAX_EDGES - 2 * GRAPH_LIFE)
#define SPARE_BYTES 16384

/* A pair's `count` has these parts, and those of a batch of pairs can be added up. */
#define BATCH_WORDS 64
#define STAMP_SHIFT 18
#define SYSCALL_SHIFT 25
#define INSTRUCTIONS(count) ((count) & ((1 << STAMP_SHIFT) - 1))
#define STAMPS(count) ((count) >> STAMP_SHIFT & ((1 << (SYSCALL_SHIFT - STAMP_SHIFT)) - 1))
#define SYSCALLS(count) ((count) >> SYSCALL_SHIFT)

_Static_assert(BATCH_WORDS *PATH_MAX_BYTES < 1 << STAMP_SHIFT, "a batch overflows");

/* What two words in a row stand for. If the second is a LEAVE that is sound only before certain
 * paths, its offset is in `leave`, and `words` has the third word in its place, marked with
 * RECORD_MORE. */
struct ranked_pair {
	uint64_t words; /* 0 in an empty place */
	uint32_t count;
	uint16_t leave;
	uint8_t rank;
};

struct word_ranker {
	struct ranked_pair pairs[PLACES]; /* a hash table with linear probing */
	size_t pair_count;
	struct word_graph graph;
	unsigned graph_age; /* in chunks */
	struct word_ranker_user user;
	bool failed, full;

	uint32_t first_word; /* of the chunk, as it is stored */
	struct buffer ranks;
	tallies summary;
	struct tallier tallier;
	/* The times before this offset belong to words that were taken, and add up to `time`. */
	size_t time_offset;
	uint64_t time;
	uint32_t after_stamp; /* the instructions since the latest of them */
};

struct word_ranker *word_ranker_create(struct word_ranker_user user)
{
	struct word_ranker *ranker = xcalloc(1, sizeof(*ranker));
	ranker->user = user;
	return ranker;
}

void word_ranker_destroy(struct word_ranker *ranker)
{
	if (!ranker)
		return;
	word_graph_deinit(&ranker->graph);
	buffer_deinit(&ranker->ranks);
	vector_deinit(&ranker->summary);
	free(ranker);
}

size_t word_ranker_count(const struct word_ranker *ranker)
{
	return ranker->ranks.size;
}

bool word_ranker_is_full(const struct word_ranker *ranker)
{
	return ranker->full;
}

static inline uint64_t both_at(const uint32_t *words)
{
	uint64_t both;
	memcpy(&both, words, sizeof(both));
	return both;
}

static inline size_t home_of(uint64_t both)
{
	return both * UINT64_C(0x9e3779b97f4a7c15) >> (64 - PLACE_BITS);
}

static uint64_t key_with_third(const uint32_t *words)
{
	return (uint64_t)(words[2] | RECORD_MORE) << 32 | words[0];
}

static uint32_t number(const struct word_ranker *ranker, uint32_t word)
{
	return ranker->user.number(ranker->user.context, word);
}

/* Works out a pair that is new. Returns false if it makes no sense, or there is no room for it. */
static bool learn_pair(struct word_ranker *ranker, const uint32_t *words, struct ranked_pair *pair)
{
	uint32_t numbered[PASSAGE_WORDS] = {number(ranker, words[0]), number(ranker, words[1])};
	struct passage_count count = {0};
	if (words[1] >= RECORD_HEAD)
		numbered[2] = number(ranker, words[2]);
	if (words[0] < RECORD_HEAD ? !block_counter_count(ranker->user.counter, numbered, &count)
				   : !block_log_entered(numbered[1] & ~STORED_TIMED))
		return false;
	uint8_t rank = word_graph_rank(&ranker->graph, numbered[0], numbered[1]);
	ranker->full = ranker->graph.overflowed || ++ranker->pair_count == MOST_PAIRS;
	*pair = (struct ranked_pair){count.needs_next ? key_with_third(words) : both_at(words),
				     count.instructions | stored_is_timed(words[0]) << STAMP_SHIFT |
					     count.syscall << SYSCALL_SHIFT,
				     (uint16_t)words[1], rank};
	return !ranker->full;
}

/* Serves a pair that is not at its first choice of place, and moves it there. */
static __attribute__((noinline)) const struct ranked_pair *find_pair(struct word_ranker *ranker,
								     const uint32_t *words)
{
	const uint64_t both = both_at(words);
	const bool has_third = words[1] >> 16 == RECORD_HEAD >> 16 && words[2] < RECORD_HEAD;
	const uint64_t with_third = has_third ? key_with_third(words) : both;
	struct ranked_pair *home = &ranker->pairs[home_of(both)], *place = home;
	while (place->words && place->words != both &&
	       (place->words != with_third || place->leave != (uint16_t)words[1]))
		place = &ranker->pairs[(place + 1 - ranker->pairs) % PLACES];
	if (!place->words && (ranker->failed || !learn_pair(ranker, words, place))) {
		ranker->failed = true;
		return place;
	}
	if (place == home || place->words != both)
		return place;
	struct ranked_pair found = *place;
	*place = *home;
	*home = found;
	return home;
}

static inline const struct ranked_pair *pair_at(struct word_ranker *ranker, const uint32_t *words)
{
	const uint64_t both = both_at(words);
	const struct ranked_pair *home = &ranker->pairs[home_of(both)];
	return __builtin_expect(home->words == both, true) ? home : find_pair(ranker, words);
}

/* Stores the rank of the word after each of `count` words, and returns the sum of their counts. */
static uint32_t rank_words(struct word_ranker *ranker, const uint32_t *words, size_t count,
			   uint8_t *ranks)
{
	uint32_t sum = 0;
	for (size_t i = 0; i < count; i++) {
		const struct ranked_pair *pair = pair_at(ranker, words + i);
		sum += pair->count;
		ranks[i] = pair->rank;
	}
	return sum;
}

/* Does what rank_words does, for a whole batch. With no loop, and with each field addressed from
 * the start of the table, this takes a quarter fewer instructions. */
static __attribute__((noinline)) uint32_t rank_batch(struct word_ranker *ranker,
						     const uint32_t *words, uint8_t *ranks)
{
	const uint8_t *table = (const uint8_t *)ranker->pairs;
	uint32_t sum = 0;
#pragma GCC unroll 64
	for (size_t i = 0; i < BATCH_WORDS; i++) {
		const uint64_t both = both_at(words + i);
		size_t offset = home_of(both) * sizeof(struct ranked_pair);
		if (__builtin_expect(*(const uint64_t *)(table + offset) != both, false))
			offset = (const uint8_t *)find_pair(ranker, words + i) - table;
		__asm__("" : "+r"(offset)); /* keeps the compiler from making a pointer of it */
		sum += *(const uint32_t *)(table + offset + offsetof(struct ranked_pair, count));
		ranks[i] = table[offset + offsetof(struct ranked_pair, rank)];
	}
	return sum;
}

static void pass_times(struct word_ranker *ranker, struct bytes times, size_t count)
{
	const uint8_t *next = varint_add_up(times.data + ranker->time_offset,
					    times.data + times.size, count, &ranker->time);
	assert(next);
	ranker->time_offset = next - times.data;
}

/* Passes all times of the input but that of its last word, without reading them. */
static void pass_all_times(struct word_ranker *ranker, const struct ranker_input *input)
{
	const uint8_t *first = input->times.data, *end = first + input->times.size, *last = end;
	uint64_t ticks = 0;
	if (stored_is_timed(input->words[input->count - 1])) {
		for (last--; last > first && last[-1] & 0x80;)
			last--;
		varint_get(last, end, &ticks);
	}
	ranker->time_offset = last - first;
	ranker->time = input->last_time - ticks;
}

/* Counts a batch in which a stamp may need a tally. */
static void tally_batch(struct word_ranker *ranker, const uint32_t *words, size_t count,
			uint32_t sum, struct bytes times)
{
	const size_t offset = ranker->time_offset;
	const uint64_t time = ranker->time;
	if (!SYSCALLS(sum)) {
		pass_times(ranker, times, STAMPS(sum));
		if (!tallier_wants(&ranker->tallier, ranker->time)) {
			ranker->tallier.instructions += INSTRUCTIONS(sum);
			return;
		}
	}
	ranker->time_offset = offset;
	ranker->time = time;
	for (size_t i = 0; i < count; i++) {
		uint32_t one = pair_at(ranker, words + i)->count;
		ranker->tallier.instructions += INSTRUCTIONS(one);
		if (!STAMPS(one))
			continue;
		pass_times(ranker, times, 1);
		if (SYSCALLS(one) || tallier_wants(&ranker->tallier, ranker->time))
			tallier_add(&ranker->tallier, ranker->time, SYSCALLS(one));
	}
}

/* Returns the instructions that the words before `end` ran after their last stamp. */
static uint32_t count_back_to_stamp(struct word_ranker *ranker, const uint32_t *end)
{
	uint32_t instructions = 0;
	while (!stored_is_timed(*--end))
		instructions += INSTRUCTIONS(pair_at(ranker, end)->count);
	return instructions;
}

static void start_chunk(struct word_ranker *ranker, uint32_t word)
{
	ranker->first_word = number(ranker, word);
	ranker->summary.count = ranker->time_offset = ranker->after_stamp = 0;
	ranker->tallier = (struct tallier){&ranker->summary, SUMMARY_SPACING, .wants_stamp = true};
}

bool word_ranker_take(struct word_ranker *ranker, const struct ranker_input *input)
{
	const size_t count = input->count - 1;
	const uint32_t *words = input->words, *stamped_end = NULL;
	input->words[input->count] = input->next;
	if (!ranker->ranks.size)
		start_chunk(ranker, words[0]);
	if (!ranker->time_offset)
		ranker->time = input->first_time;
	uint8_t *ranks = buffer_reserve(&ranker->ranks, count + 1);
	size_t unread = 0; /* Times are read only if one of them may need a tally. */
	for (size_t done = 0, size; done < count; done += size) {
		size = MIN(count - done, BATCH_WORDS);
		uint32_t sum = size == BATCH_WORDS
				       ? rank_batch(ranker, words + done, ranks + done)
				       : rank_words(ranker, words + done, size, ranks + done);
		if (ranker->failed)
			return false;
		if (STAMPS(sum) &&
		    (SYSCALLS(sum) || tallier_wants(&ranker->tallier, input->last_time))) {
			pass_times(ranker, input->times, unread);
			unread = 0;
			tally_batch(ranker, words + done, size, sum, input->times);
		} else {
			unread += STAMPS(sum);
			ranker->tallier.instructions += INSTRUCTIONS(sum);
		}
		stamped_end = STAMPS(sum) ? words + done + size : stamped_end;
		ranker->after_stamp = STAMPS(sum) ? 0 : ranker->after_stamp + INSTRUCTIONS(sum);
	}
	if (unread)
		pass_all_times(ranker, input);
	if (stamped_end)
		ranker->after_stamp += count_back_to_stamp(ranker, stamped_end);
	ranker->ranks.size += count;
	return true;
}

void word_ranker_give_back(struct word_ranker *ranker, uint32_t *words)
{
	if (!ranker->ranks.size)
		return;
	CLEANUP(buffer_deinit) struct buffer graph = {0};
	word_graph_encode(&ranker->graph, ranker->first_word, &graph);
	bool decoded = word_graph_decode(bytes_of(&graph), bytes_of(&ranker->ranks), words);
	assert(decoded);
}

/* A summary has a tally at the last stamp, and one for the instructions after it. */
static void end_summary(struct word_ranker *ranker)
{
	ranker->tallier.instructions -= ranker->after_stamp;
	if (ranker->tallier.instructions)
		tallier_add(&ranker->tallier, ranker->time, false);
	if (ranker->after_stamp)
		vector_push(&ranker->summary, (struct tally){ranker->after_stamp});
}

static void age_graph(struct word_ranker *ranker)
{
	if (++ranker->graph_age < GRAPH_LIFE && ranker->pair_count < MOST_PAIRS / 2)
		return;
	memset(ranker->pairs, 0, sizeof(ranker->pairs));
	word_graph_clear(&ranker->graph);
	ranker->graph_age = ranker->pair_count = 0;
}

bool word_ranker_finish(struct word_ranker *ranker, const struct ranker_input *input,
			struct ranked_chunk *chunk)
{
	assert(input->count == 1);
	/* What the next word says of the path before it has to stay in that path's chunk. */
	const bool leaves = input->next & 1;
	const uint8_t leave_rank =
		leaves ? word_graph_rank(&ranker->graph, number(ranker, input->words[0]),
					 block_log_leave_word(BLOCK_LOG_WHOLE))
		       : 0;
	struct ranker_input with_next = *input;
	with_next.words[with_next.count++] = input->next;
	if (ranker->graph.overflowed || !word_ranker_take(ranker, &with_next))
		return false;
	end_summary(ranker);

	struct buffer *body = &ranker->ranks;
	body->data[body->size - 1] = leave_rank;
	const size_t rank_count = body->size -= !leaves;
	word_graph_encode(&ranker->graph, ranker->first_word, body);
	*chunk = (struct ranked_chunk){*body, ranker->first_word, rank_count + 1,
				       body->size - rank_count, &ranker->summary};
	*body = (struct buffer){0};
	/* The next body will be of much the same size, once it has its times. */
	buffer_reserve(body, chunk->body.size + input->times.size + SPARE_BYTES);
	age_graph(ranker);
	return true;
}
