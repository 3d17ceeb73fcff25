#include "decoder/format/block_summary.h"

#include "decoder/format/varint.h"

/* The counter has a number with these parts for each passage. Those of a batch of passages can be
 * added up without one part running into the next. */
#define BATCH_WORDS 128
#define STAMP_SHIFT 19
#define INSTRUCTIONS_MASK ((UINT32_C(1) << STAMP_SHIFT) - 1)
#define STAMPS_MASK 0xff
#define COUNT_NOTHING (UINT32_C(1) << 27) /* for a count of 0, which a map cannot hold */
/* The passage has a LEAVE, and is sound only before certain paths. */
#define COUNT_NEEDS_NEXT (UINT32_C(1) << 28)
#define COUNT_FAR (UINT32_C(1) << 29) /* The kernel chooses where the last block leads. */
#define COUNT_SYSCALL (UINT32_C(1) << 30)
#define COUNT_UNKNOWN (UINT32_C(1) << 31)

#define MAX_PASSAGES (UINT32_C(1) << 20)
#define PAIR_BITS 14

_Static_assert(BATCH_WORDS *PATH_MAX_BYTES <= INSTRUCTIONS_MASK && BATCH_WORDS <= STAMPS_MASK,
	       "a batch overflows");

void block_counter_deinit(struct block_counter *counter)
{
	passage_map_deinit(&counter->counts);
	free(counter->pairs);
	counter->pairs = NULL;
	vector_deinit(&counter->blocks);
}

/* Reads a passage from a table of just its two paths, which works whatever table they are in. */
static bool read_passage(struct block_counter *counter, struct passage passage)
{
	uint32_t first = passage.enters, next = passage.enters >> 32;
	struct path path, next_path;
	if (!counter->find(counter->context, block_log_entered(first & ~STORED_TIMED), &path) ||
	    !counter->find(counter->context, block_log_entered(next), &next_path))
		return false;
	CLEANUP(path_table_deinit) struct path_table table = {0};
	first = block_log_enter_word(path_table_add(&table, &path), false);
	next = block_log_enter_word(
		path_table_add(&table, &(struct path){.start = next_path.start}), next & 1);
	CLEANUP(path_blocks_deinit) struct path_blocks paths;
	path_blocks_init(&paths, &table);
	return passage_read((struct passage){(uint64_t)next << 32 | first, passage.leave}, &paths,
			    &counter->blocks);
}

static __attribute__((noinline)) uint32_t learn_count(struct block_counter *counter,
						      struct passage passage)
{
	if (!passage_is_plain(passage) || block_counter_is_spent(counter))
		return COUNT_UNKNOWN;
	counter->learnt++;
	uint32_t count = COUNT_UNKNOWN;
	if (read_passage(counter, passage)) {
		enum insn_class class = counter->blocks.items[counter->blocks.count - 1].class;
		count = (passage.enters & STORED_TIMED ? 1 << STAMP_SHIFT : 0) |
			(class == INSN_SYSCALL ? COUNT_SYSCALL : 0) |
			(class == INSN_SYSCALL || class == INSN_FAR ? COUNT_FAR : 0);
		if (passage.leave && class != INSN_RETURN && class != INSN_INDIRECT_JUMP &&
		    class != INSN_INDIRECT_CALL)
			count |= COUNT_NEEDS_NEXT;
		vector_each(block, &counter->blocks)
			count += block->count;
	}
	passage_map_add(&counter->counts, passage, count);
	return count;
}

static inline uint32_t count_at(struct block_counter *counter, const uint32_t *words)
{
	struct passage passage = passage_at(words);
	return passage_map_find(&counter->counts, passage)->value ?: learn_count(counter, passage);
}

static void ready_counts(struct block_counter *counter)
{
	if (!counter->counts.slots || counter->counts.count > MAX_PASSAGES) {
		block_counter_deinit(counter);
		passage_map_init(&counter->counts);
	}
}

bool block_counter_count(struct block_counter *counter, const uint32_t *words,
			 struct passage_count *result)
{
	ready_counts(counter);
	const uint32_t count = count_at(counter, words);
	*result = (struct passage_count){count & INSTRUCTIONS_MASK, count & COUNT_SYSCALL,
					 count & COUNT_NEEDS_NEXT};
	return !(count & COUNT_UNKNOWN);
}

/* Nearly always, a word's count follows from it and the word after it alone. The counter has a
 * cache of such pairs, with one place for each. */
struct counted_pair {
	uint64_t words;
	uint32_t count;
};

/* Serves a pair that is not at its place in the cache. */
static __attribute__((noinline)) uint32_t
count_pair(struct block_counter *counter, const uint32_t *words, struct counted_pair *place)
{
	uint32_t count = COUNT_UNKNOWN;
	struct path next;
	if (words[0] < RECORD_HEAD)
		count = count_at(counter, words);
	else if (words[1] < RECORD_HEAD &&
		 counter->find(counter->context, block_log_entered(words[1] & ~STORED_TIMED),
			       &next))
		count = COUNT_NOTHING; /* The word is a LEAVE, or the one before is unknown. */
	if (!(count & (COUNT_UNKNOWN | COUNT_NEEDS_NEXT))) {
		counter->misses++;
		*place = (struct counted_pair){(uint64_t)words[1] << 32 | words[0], count};
	}
	return count;
}

/* Returns the sum of the counts of a batch of words, and sets `*flags` to all of their bits. */
static uint32_t add_counts(struct block_counter *counter, const uint32_t *words, size_t first,
			   size_t end, uint32_t *flags)
{
	if (!counter->pairs)
		counter->pairs = xcalloc(1 << PAIR_BITS, sizeof(*counter->pairs));
	struct counted_pair *pairs = counter->pairs;
	uint32_t sum = 0, all = 0;
	words += first;
#pragma GCC unroll 4
	for (size_t i = 0; i < end - first; i++) {
		uint64_t both;
		memcpy(&both, words + i, sizeof(both));
		struct counted_pair *place =
			&pairs[both * UINT64_C(0x9e3779b97f4a7c15) >> (64 - PAIR_BITS)];
		uint32_t count = __builtin_expect(place->words == both, true)
					 ? place->count
					 : count_pair(counter, words + i, place);
		sum += count;
		all |= count;
	}
	*flags = all;
	return sum;
}

void tallier_add(struct tallier *tallier, uint64_t time, bool syscall)
{
	vector_push(tallier->result, (struct tally){tallier->instructions, syscall, time});
	tallier->instructions = 0;
	tallier->time = time;
	tallier->wants_stamp = syscall;
}

struct tally_walk {
	struct block_counter *counter;
	const struct block_streams *streams;
	struct block_cursor at;
	struct tallier tallier;
	bool in_kernel; /* The last passage had COUNT_FAR. */
};

/* Takes the passages of a batch all at once, unless one of them needs a tally or is unusual. */
static bool take_batch(struct tally_walk *walk, size_t end)
{
	uint32_t flags;
	uint32_t sum = add_counts(walk->counter, walk->streams->words, walk->at.word, end, &flags);
	if (flags & (COUNT_FAR | COUNT_UNKNOWN))
		return false;
	const struct bytes times = walk->streams->times;
	const size_t stamps = sum >> STAMP_SHIFT & STAMPS_MASK;
	uint64_t time = walk->at.time;
	const uint8_t *next = varint_add_up(times.data + walk->at.time_offset,
					    times.data + times.size, stamps, &time);
	if (stamps &&
	    (!next || next == times.data + times.size || tallier_wants(&walk->tallier, time)))
		return false;
	walk->at = (struct block_cursor){end, next - times.data, time};
	walk->tallier.instructions += sum & INSTRUCTIONS_MASK;
	walk->in_kernel = false;
	return true;
}

static bool take_passage(struct tally_walk *walk)
{
	const uint32_t *word = walk->streams->words + walk->at.word;
	const struct bytes times = walk->streams->times;
	const uint32_t count = count_at(walk->counter, word);
	const bool timed = stored_is_timed(*word);
	uint64_t ticks = 0;
	const uint8_t *next = times.data + walk->at.time_offset;
	if (timed)
		next = varint_get(next, times.data + times.size, &ticks);
	if (count & COUNT_UNKNOWN || *word >= RECORD_HEAD ||
	    (timed && (!next || !(walk->at.time + ticks))))
		return false;
	walk->at = (struct block_cursor){walk->at.word + 1 + (word[1] >= RECORD_HEAD),
					 next - times.data, walk->at.time + ticks};
	walk->tallier.instructions += count & INSTRUCTIONS_MASK;
	walk->in_kernel = count & COUNT_FAR;
	const bool syscall = count & COUNT_SYSCALL;
	if (timed && (syscall || walk->at.time_offset == times.size ||
		      tallier_wants(&walk->tallier, walk->at.time)))
		tallier_add(&walk->tallier, walk->at.time, syscall);
	return true;
}

bool block_counter_tally(struct block_counter *counter, const struct block_streams *streams,
			 struct block_cursor *at, size_t end, uint64_t spacing, tallies *result)
{
	ready_counts(counter);
	struct tally_walk walk = {counter, streams, *at, {result, spacing, .wants_stamp = true}};
	/* The first batch is one word, so that a log that is full of events wastes little work. */
	bool sound = true;
	for (size_t size = 1; sound && walk.at.word < end; size = MIN(2 * size, BATCH_WORDS)) {
		size_t batch_end = MIN(walk.at.word + size, end);
		batch_end += streams->words[batch_end] >= RECORD_HEAD;
		if (size == BATCH_WORDS && spacing && take_batch(&walk, batch_end))
			continue;
		while (sound && walk.at.word < MIN(batch_end, end))
			sound = take_passage(&walk);
	}
	if (walk.tallier.instructions)
		vector_push(result, (struct tally){walk.tallier.instructions});
	*at = walk.at;
	return walk.in_kernel;
}

enum tally_kind {
	TALLY_UNTIMED,
	TALLY_TIMED,
	TALLY_SYSCALL,
	TALLY_KINDS = 4
};

void block_summary_encode(const tallies *summary, uint64_t first_time, uint64_t spacing,
			  struct buffer *out)
{
	varint_append(out, spacing);
	uint64_t time = first_time;
	vector_each(tally, summary) {
		enum tally_kind kind = !tally->time     ? TALLY_UNTIMED
				       : tally->syscall ? TALLY_SYSCALL
							: TALLY_TIMED;
		varint_append(out, (uint64_t)tally->instructions * TALLY_KINDS + kind);
		if (tally->time) {
			varint_append(out, tally->time - time);
			time = tally->time;
		}
	}
}

bool block_summary_decode(struct bytes stored, uint64_t first_time, uint64_t *spacing,
			  tallies *summary)
{
	struct reader reader = reader_over(stored.data, stored.size);
	*spacing = varint_read(&reader);
	summary->count = 0;
	for (uint64_t time = first_time; !reader.failure && reader_left(&reader);) {
		uint64_t head = varint_read(&reader);
		uint64_t instructions = head / TALLY_KINDS, kind = head % TALLY_KINDS;
		if (!instructions || instructions > UINT32_MAX || kind > TALLY_SYSCALL)
			return false;
		if (kind != TALLY_UNTIMED)
			time += varint_read(&reader);
		vector_push(summary, (struct tally){instructions, kind == TALLY_SYSCALL,
						    kind == TALLY_UNTIMED ? 0 : time});
	}
	return !reader.failure && summary->count;
}
