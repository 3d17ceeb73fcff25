#include "decoder/format/block_writer.h"

#include <assert.h>

#include "base/map.h"
#include "decoder/flow/block_log_record.h"
#include "decoder/format/block_summary.h"
#include "decoder/format/usual_words.h"
#include "decoder/format/varint.h"
#include "decoder/format/word_ranker.h"

/* A chunk of this many words is large enough to compress well, and small enough to stay in the
 * CPU's cache while it is read. */
#define CHUNK_WORDS (UINT32_C(1) << 17)
#define PATHS_CHUNK_BYTES (UINT32_C(1) << 20)
#define SHORT_TIME_MASK ((UINT64_C(1) << 48) - 1)
/* The time stamp counters of different CPUs may disagree by this many ticks. */
#define TIME_SLACK (UINT64_C(1) << 36)
#define USUAL_RUN 2048
/* A summary with more tallies would take nearly as long to read as the words do. */
#define MAX_TALLIES (CHUNK_WORDS / 64)
/* A program such as a compiler keeps running more code than a graph or the counter's cache holds,
 * and trying would add a third to the cost of recording it. After a chunk that shows this, some
 * chunks go without ranks, or without a summary. They are twice as many each time that the next
 * chunk shows the same. */
#define MANY_PASSAGES (UINT32_C(1) << 14)
#define MANY_MISSES (CHUNK_WORDS / 16)
#define MOST_LEFT_OUT 256
/* Counting a new passage costs as much as storing a thousand words, and most of those in a
 * program's start never come again. So each chunk earns the right to count only a few. */
#define FIRST_PASSAGES 512
#define PASSAGES_FOR_CHUNK 128
#define MOST_PASSAGES_SAVED 4096
#define NO_PATH SIZE_MAX

struct backoff {
	unsigned left; /* how many more chunks are left out */
	unsigned last; /* how many it was after the latest try */
};

struct path_writer {
	struct trace_writer *writer;
	uint32_t table;
	VECTOR(uint32_t) numbers; /* by the recorder's id; 0 if it has none yet */
	struct map by_contents;   /* a hash of a path, to its number */
	VECTOR(address_t) starts; /* by number - 1 */
	VECTOR(path_id) ids;      /* by number - 1; an id is right only if `numbers` agrees */
	struct buffer pending;
	uint32_t written;

	struct block_counter counter;
	const struct path_table *source; /* the recorder's table, while words are appended */
	struct backoff uncounted;
	tallies tallies;
	struct buffer summary;
	VECTOR(struct block_writer *) ranking; /* those that have a ranker */
};

struct block_writer {
	struct path_writer *paths;
	const struct usual_loops *loops;
	struct chunk_history chunk;
	/* A thread that has filled a chunk gets a ranker for the next. `words` then has only the
	 * few that the ranker has yet to take, with the recorder's ids, each of which has a number.
	 */
	struct word_ranker *ranker;
	struct backoff unranked;
	bool busy; /* A chunk has been ranked since the last flush. */
	VECTOR(uint32_t) words;
	struct buffer times;
	struct buffer stalls;
	size_t open_path;       /* the index of the ENTER that a time would belong to */
	uint64_t last_time;     /* times never go back */
	uint32_t unstalled;     /* times since the last stall */
	uint64_t stall;         /* ticks that wait for the next time */
	uint64_t now;           /* later than every time in the words */
	uint64_t partial_time;  /* a TIME record that is still arriving */
	unsigned partial_words; /* how much of it has come */
};

static bool backoff_allows(struct backoff *backoff)
{
	return !backoff->left || !backoff->left--;
}

static void backoff_note(struct backoff *backoff, bool failed)
{
	backoff->last = backoff->left = failed ? MIN(MAX(2 * backoff->last, 1), MOST_LEFT_OUT) : 0;
}

static bool find_path(void *context, path_id number, struct path *path)
{
	const struct path_writer *paths = context;
	path_id id = number ? paths->ids.items[number - 1] : 0;
	return id && id < paths->numbers.count && paths->numbers.items[id] == number &&
	       path_table_get(paths->source, id, path);
}

struct path_writer *path_writer_create(struct trace_writer *writer)
{
	struct path_writer *paths = xcalloc(1, sizeof(*paths));
	paths->writer = writer;
	paths->table = trace_writer_new_table(writer);
	paths->counter = (struct block_counter){find_path, paths, .most_learnt = FIRST_PASSAGES};
	return paths;
}

void path_writer_destroy(struct path_writer *paths)
{
	vector_deinit(&paths->numbers);
	vector_deinit(&paths->starts);
	vector_deinit(&paths->ids);
	map_deinit(&paths->by_contents);
	block_counter_deinit(&paths->counter);
	vector_deinit(&paths->tallies);
	buffer_deinit(&paths->summary);
	vector_deinit(&paths->ranking);
	buffer_deinit(&paths->pending);
	free(paths);
}

static void write_paths(struct path_writer *paths)
{
	if (paths->written == paths->starts.count)
		return;
	struct chunk chunk = {
		.type = CHUNK_PATHS,
		.paths = {paths->table, paths->written + 1, paths->starts.count - paths->written}};
	trace_write_streams(paths->writer, &chunk, &paths->pending, paths->pending.size);
	paths->written = paths->starts.count;
}

static void encode_path(struct buffer *out, const struct path *path)
{
	varint_append(out, path->start);
	varint_append(out, path->segment_count);
	for (uint32_t i = 0; i < path->segment_count; i++) {
		if (i > 0)
			varint_append(out, path->segments[i].address);
		varint_append(out, path->segments[i].size);
	}
	buffer_append(out, path->code, path->size);
}

/* Gives a path its number in the trace, and queues the path for writing if it is new. Returns 0,
 * which reads as damage, for an id that names nothing. */
static uint32_t number_path(struct path_writer *paths, path_id id)
{
	struct path path;
	if (!path_table_get(paths->source, id, &path) || paths->starts.count == STORED_MAX_ID)
		return 0;
	size_t before = paths->pending.size;
	encode_path(&paths->pending, &path);
	uint64_t hash = map_hash_bytes(paths->pending.data + before, paths->pending.size - before);
	uint32_t number = map_get(&paths->by_contents, hash);
	if (number && paths->starts.items[number - 1] == path.start) {
		paths->pending.size = before;
	} else {
		vector_push(&paths->starts, path.start);
		vector_push(&paths->ids, id);
		number = paths->starts.count;
		map_put(&paths->by_contents, hash, number);
	}
	while (paths->numbers.count <= id)
		vector_push(&paths->numbers, 0);
	paths->numbers.items[id] = number;
	paths->ids.items[number - 1] = id;
	if (paths->pending.size >= PATHS_CHUNK_BYTES)
		write_paths(paths);
	return number;
}

/* Returns a stored word with the number of its path in place of the id. */
static uint32_t number_word(void *context, uint32_t word)
{
	struct path_writer *paths = context;
	if (word >= RECORD_HEAD)
		return word;
	path_id id = block_log_entered(word & ~STORED_TIMED);
	uint32_t number = id < paths->numbers.count ? paths->numbers.items[id] : 0;
	return (number ?: number_path(paths, id)) << 1 | (word & (STORED_TIMED | 1));
}

static void renumber(struct block_writer *blocks, uint32_t *words, size_t count)
{
	struct path_writer *paths = blocks->paths;
	for (uint32_t *word = words; word < words + count; word++) {
		word += blocks->loops->renumber(word, words + count - word, paths->numbers.items,
						paths->numbers.count);
		if (word < words + count)
			*word = number_word(paths, *word);
	}
}

static void start_ranking(struct block_writer *blocks)
{
	struct path_writer *paths = blocks->paths;
	blocks->ranker =
		word_ranker_create((struct word_ranker_user){number_word, paths, &paths->counter});
	vector_push(&paths->ranking, blocks);
}

/* Makes `words` hold all of the chunk so far, with the numbers of the trace. */
static void stop_ranking(struct block_writer *blocks)
{
	if (!blocks->ranker)
		return;
	const size_t taken = word_ranker_count(blocks->ranker), rest = blocks->words.count;
	renumber(blocks, blocks->words.items, rest);
	vector_reserve(&blocks->words, taken);
	memmove(blocks->words.items + taken, blocks->words.items, rest * sizeof(uint32_t));
	word_ranker_give_back(blocks->ranker, blocks->words.items);
	blocks->words.count += taken;
	blocks->open_path += blocks->open_path == NO_PATH ? 0 : taken;

	if (word_ranker_is_full(blocks->ranker) || block_counter_is_spent(&blocks->paths->counter))
		backoff_note(&blocks->unranked, true);
	word_ranker_destroy(blocks->ranker);
	blocks->ranker = NULL;
	struct path_writer *paths = blocks->paths;
	size_t index = 0;
	while (paths->ranking.items[index] != blocks)
		index++;
	vector_remove(&paths->ranking, index);
}

void path_writer_forget_ids(struct path_writer *paths)
{
	while (paths->ranking.count)
		stop_ranking(paths->ranking.items[0]);
	paths->numbers.count = 0;
	block_counter_deinit(&paths->counter);
}

struct block_writer *block_writer_create(struct path_writer *paths, pid_t tid)
{
	struct block_writer *blocks = xcalloc(1, sizeof(*blocks));
	blocks->paths = paths;
	blocks->loops = usual_loops_best();
	blocks->chunk = (struct chunk_history){.tid = tid, .table = paths->table};
	blocks->open_path = NO_PATH;
	return blocks;
}

static void put_time(struct block_writer *blocks, uint64_t time)
{
	if (blocks->open_path == NO_PATH)
		return;
	blocks->words.items[blocks->open_path] |= STORED_TIMED;
	blocks->open_path = NO_PATH;
	time = MAX(time, blocks->last_time);
	if (!blocks->times.size)
		blocks->chunk.first_time = blocks->last_time = time;
	if (blocks->stall) {
		varint_append(&blocks->stalls, blocks->unstalled);
		varint_append(&blocks->stalls, blocks->stall);
		blocks->stall = blocks->unstalled = 0;
	}
	blocks->unstalled++;
	if (blocks->times.capacity - blocks->times.size < VARINT_MAX_BYTES)
		buffer_reserve(&blocks->times, VARINT_MAX_BYTES);
	uint8_t *end =
		varint_put(blocks->times.data + blocks->times.size, time - blocks->last_time);
	blocks->times.size = end - blocks->times.data;
	blocks->last_time = time;
}

/* A TIME record of two words lacks the top bits of the time, which are taken from the present
 * time. */
static uint64_t complete_time(const struct block_writer *blocks, uint64_t short_time)
{
	return blocks->now - ((blocks->now - short_time) & SHORT_TIME_MASK);
}

static void end_partial_time(struct block_writer *blocks)
{
	if (blocks->partial_words == 2)
		put_time(blocks, complete_time(blocks, blocks->partial_time));
	blocks->partial_words = 0;
}

static void continue_time(struct block_writer *blocks, uint32_t word)
{
	blocks->partial_time |= (uint64_t)(word & 0xffffff) << (24 * blocks->partial_words);
	if (++blocks->partial_words == 3) {
		put_time(blocks, blocks->partial_time);
		blocks->partial_words = 0;
	}
}

/* Returns the pc in the record at `index` of the pending words, or 0 if there is none. */
static address_t record_pc(const struct block_writer *blocks, size_t index)
{
	const struct block_log log = block_log_over(blocks->words.items, blocks->words.count, 0);
	struct record record;
	return record_decode(&log, index, &record) ? record.value : 0;
}

static address_t first_pc(const struct block_writer *blocks)
{
	for (size_t i = 0; i < blocks->words.count; i++) {
		uint32_t word = blocks->words.items[i];
		path_id number = word < RECORD_HEAD ? block_log_entered(word & ~STORED_TIMED) : 0;
		address_t pc =
			number ? blocks->paths->starts.items[number - 1] : record_pc(blocks, i);
		if (pc)
			return pc;
	}
	return 0;
}

/* Writes the pending chunk, whose `body` has the words so far. */
static void write_chunk(struct block_writer *blocks, struct buffer *body)
{
	write_paths(blocks->paths);
	struct chunk chunk = {.type = CHUNK_BLOCKS, .history = blocks->chunk};
	chunk.history.last_time = blocks->times.size ? blocks->last_time : 0;
	chunk.history.time_bytes = blocks->times.size;
	size_t word_bytes = body->size;
	buffer_append(body, blocks->times.data, blocks->times.size);
	buffer_append(body, blocks->stalls.data, blocks->stalls.size);
	trace_write_streams(blocks->paths->writer, &chunk, body, word_bytes);

	struct block_counter *counter = &blocks->paths->counter;
	counter->most_learnt = MIN(counter->most_learnt + PASSAGES_FOR_CHUNK,
				   counter->learnt + MOST_PASSAGES_SAVED);
	blocks->words.count = blocks->times.size = blocks->stalls.size = blocks->unstalled = 0;
	blocks->open_path = NO_PATH;
	blocks->chunk =
		(struct chunk_history){.tid = chunk.history.tid, .table = chunk.history.table};
}

static void write_pending(struct block_writer *blocks, address_t pc)
{
	end_partial_time(blocks);
	stop_ranking(blocks);
	size_t count = blocks->words.count;
	if (!count)
		return;
	blocks->chunk.start = first_pc(blocks);
	blocks->chunk.pc =
		pc || count < RECORD_WORDS ? pc : record_pc(blocks, count - RECORD_WORDS);
	blocks->chunk.word_count = count;
	struct buffer body = {(uint8_t *)blocks->words.items, count * sizeof(uint32_t),
			      blocks->words.capacity * sizeof(uint32_t)};
	memset(&blocks->words, 0, sizeof(blocks->words));
	write_chunk(blocks, &body);
}

void block_writer_flush(struct block_writer *blocks, address_t pc)
{
	write_pending(blocks, pc);
	if (blocks->busy && !blocks->unranked.left)
		start_ranking(blocks);
	blocks->busy = false;
}

static void keep_summary(struct block_writer *blocks, const tallies *summary)
{
	struct buffer *stored = &blocks->paths->summary;
	if (summary->count > MAX_TALLIES)
		return;
	stored->size = 0;
	block_summary_encode(summary, blocks->chunk.first_time, SUMMARY_SPACING, stored);
	blocks->chunk.summary = bytes_of(stored);
}

/* Gives a chunk without ranks a summary, if all of its passages are plain. `next` is the stored
 * ENTER that follows them. */
static void summarise(struct block_writer *blocks, uint32_t next)
{
	struct path_writer *paths = blocks->paths;
	const size_t count = blocks->words.count;
	if (!backoff_allows(&paths->uncounted) || count > SUMMARY_MAX_WORDS)
		return;
	vector_reserve(&blocks->words, PASSAGE_WORDS - 1);
	blocks->words.items[count] = blocks->words.items[count + 1] = next;
	const struct block_streams streams = {blocks->words.items, count, bytes_of(&blocks->times),
					      blocks->chunk.first_time};
	struct block_cursor at = {.time = streams.first_time};
	paths->tallies.count = paths->counter.misses = 0;
	block_counter_tally(&paths->counter, &streams, &at, count, SUMMARY_SPACING,
			    &paths->tallies);
	backoff_note(&paths->uncounted, block_counter_is_spent(&paths->counter) ||
						(paths->counter.counts.count > MANY_PASSAGES &&
						 paths->counter.misses > MANY_MISSES));
	if (at.word == count)
		keep_summary(blocks, &paths->tallies);
}

static address_t start_of(const struct block_writer *blocks, uint32_t stored)
{
	return blocks->paths->starts.items[block_log_entered(stored) - 1];
}

/* Writes a full chunk that has no ranks, and that the stored ENTER `next` follows. */
static void write_unranked(struct block_writer *blocks, uint32_t next)
{
	summarise(blocks, next);
	/* What the next word says of the path before it has to stay in that path's chunk. */
	if (next & 1)
		vector_push(&blocks->words, block_log_leave_word(BLOCK_LOG_WHOLE));
	write_pending(blocks, start_of(blocks, next));
	if (backoff_allows(&blocks->unranked))
		start_ranking(blocks);
	else
		vector_reserve(&blocks->words, 3 * (size_t)CHUNK_WORDS / 2);
}

/* Gives the ranker the words before an ENTER, and writes the chunk if that fills it. Returns false
 * if the ranker refuses them. */
static bool rank_pending(struct block_writer *blocks, uint32_t word, uint32_t stored)
{
	vector_reserve(&blocks->words, 2);
	struct ranker_input input = {
		blocks->words.items,      blocks->words.count,      word,
		bytes_of(&blocks->times), blocks->chunk.first_time, blocks->last_time};
	if (!word_ranker_take(blocks->ranker, &input))
		return false;
	input.words[0] = input.words[input.count - 1];
	blocks->words.count = input.count = 1;
	if (word_ranker_count(blocks->ranker) < CHUNK_WORDS)
		return true;
	struct ranked_chunk ranked;
	if (!word_ranker_finish(blocks->ranker, &input, &ranked))
		return false;
	blocks->chunk.start = start_of(blocks, ranked.first_word & ~STORED_TIMED);
	blocks->chunk.pc = start_of(blocks, stored);
	blocks->chunk.word_count = ranked.word_count;
	blocks->chunk.graph_bytes = ranked.graph_bytes;
	keep_summary(blocks, ranked.summary);
	write_chunk(blocks, &ranked.body);
	backoff_note(&blocks->unranked, false);
	blocks->busy = true;
	return true;
}

static void put_enter(struct block_writer *blocks, uint32_t word)
{
	const uint32_t stored = number_word(blocks->paths, word < STORED_TIMED ? word : word & 1);
	const bool known = block_log_entered(stored);
	if (blocks->ranker &&
	    (!known || (blocks->words.count && !rank_pending(blocks, word, stored))))
		stop_ranking(blocks);
	if (blocks->words.count >= CHUNK_WORDS && known)
		write_unranked(blocks, stored);
	blocks->open_path = blocks->words.count;
	vector_push(&blocks->words, blocks->ranker ? word : stored);
}

static void put_record_word(struct block_writer *blocks, uint32_t word)
{
	if (record_is(word, RECORD_TIME)) {
		blocks->partial_time = word & 0xffffff;
		blocks->partial_words = 1;
	} else if (record_is(word, RECORD_SHARED_TIME)) {
		/* The earlier path is already stored with the time, so both have it. */
		if (blocks->last_time)
			put_time(blocks, blocks->last_time);
	} else if (record_is(word, RECORD_STALL)) {
		blocks->stall += (uint64_t)(word & 0x3ffffff) * STORED_STALL_UNIT;
	} else if (!record_continues(word)) {
		if (!record_is(word, RECORD_LEAVE) || !blocks->words.count ||
		    blocks->words.count >= CHUNK_WORDS)
			stop_ranking(blocks);
		/* A storm of signals makes records and no ENTER. */
		if (blocks->words.count >= STORED_MAX_WORDS - RECORD_WORDS)
			write_pending(blocks, 0);
		blocks->chunk.execs += record_is(word, RECORD_EXEC);
		vector_push(&blocks->words, word);
	} else if (blocks->words.count) {
		/* A continuation with no word before it is dropped: a ring wrapped in the middle of
		 * its record. */
		stop_ranking(blocks);
		vector_push(&blocks->words, word);
	}
}

/* Takes a run of usual words (usual_words.h), and returns how many. An ENTER follows them. */
static size_t append_usual(struct block_writer *blocks, const uint32_t *words, size_t count)
{
	if (blocks->words.count >= CHUNK_WORDS || words[0] >= RECORD_HEAD)
		return 0;
	count = MIN(count, USUAL_RUN);
	vector_reserve(&blocks->words, count + USUAL_SLACK_BYTES / sizeof(*words));
	uint32_t times[1 + USUAL_RUN / 2 + USUAL_SLACK_BYTES / sizeof(*words)];
	times[0] = (uint32_t)blocks->last_time;
	struct usual_split split = {blocks->words.items + blocks->words.count, times + 1};
	/* A chunk's first time is not a difference, and a stall goes with the next time. */
	uint32_t high = blocks->times.size && !blocks->stall ? (uint16_t)(blocks->last_time >> 32)
							     : USUAL_NO_TIMES;
	size_t taken = blocks->loops->split(words, count, high, &split);
	if (!blocks->ranker)
		renumber(blocks, split.words, split.word_count);
	blocks->words.count += split.word_count;
	if (split.time_count) {
		uint8_t *out = buffer_reserve(&blocks->times, split.time_count * VARINT_MAX_BYTES +
								      USUAL_SLACK_BYTES);
		blocks->times.size +=
			blocks->loops->put_times(out, split.times, split.time_count) - out;
		blocks->last_time += times[split.time_count] - times[0];
		blocks->unstalled += split.time_count;
	}
	return taken;
}

void block_writer_append(struct block_writer *blocks, const struct path_table *table,
			 const uint32_t *words, size_t count)
{
	blocks->now = trace_now() + TIME_SLACK;
	blocks->paths->source = table;
	for (size_t i = 0; i < count; i++) {
		if (blocks->partial_words && record_continues(words[i])) {
			continue_time(blocks, words[i]);
			continue;
		}
		end_partial_time(blocks);
		i += append_usual(blocks, words + i, count - i);
		if (words[i] < RECORD_HEAD)
			put_enter(blocks, words[i]);
		else
			put_record_word(blocks, words[i]);
	}
}

void block_writer_append_log(struct block_writer *blocks, const struct path_table *table,
			     const struct block_log *log, uint64_t from, uint64_t to)
{
	assert(to <= log->position);
	for (from = MAX(from, log->oldest); from < to;) {
		size_t count;
		const uint32_t *words = block_log_span(log, from, &count);
		count = MIN(count, to - from);
		block_writer_append(blocks, table, words, count);
		from += count;
	}
}

void block_writer_close(struct block_writer *blocks, address_t pc)
{
	write_pending(blocks, pc);
	vector_deinit(&blocks->words);
	buffer_deinit(&blocks->times);
	buffer_deinit(&blocks->stalls);
	free(blocks);
}
