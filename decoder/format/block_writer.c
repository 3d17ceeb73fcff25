#include "decoder/format/block_writer.h"

#include <assert.h>

#include "base/map.h"
#include "decoder/flow/block_log_record.h"
#include "decoder/format/block_chunk.h"
#include "decoder/format/varint.h"

/* A chunk of this many words is large enough to compress well, and small enough to stay in the
 * CPU's cache while it is read. */
#define CHUNK_WORDS (UINT32_C(1) << 17)
#define PATHS_CHUNK_BYTES (UINT32_C(1) << 20)
#define SHORT_TIME_MASK ((UINT64_C(1) << 48) - 1)
/* The time stamp counters of different CPUs may disagree by this many ticks. */
#define TIME_SLACK (UINT64_C(1) << 36)
#define USUAL_RUN 1024
#define NO_PATH SIZE_MAX

struct path_writer {
	struct trace_writer *writer;
	uint32_t table;
	VECTOR(uint32_t) numbers; /* by the recorder's id; 0 if it has none yet */
	struct map by_contents;   /* a hash of a path, to its number */
	VECTOR(address_t) starts; /* by number - 1 */
	struct buffer pending;
	uint32_t written;
};

struct block_writer {
	struct path_writer *paths;
	struct chunk_history chunk;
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

struct path_writer *path_writer_create(struct trace_writer *writer)
{
	struct path_writer *paths = xcalloc(1, sizeof(*paths));
	paths->writer = writer;
	paths->table = trace_writer_new_table(writer);
	return paths;
}

void path_writer_destroy(struct path_writer *paths)
{
	vector_deinit(&paths->numbers);
	vector_deinit(&paths->starts);
	map_deinit(&paths->by_contents);
	buffer_deinit(&paths->pending);
	free(paths);
}

void path_writer_forget_ids(struct path_writer *paths)
{
	paths->numbers.count = 0;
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
static uint32_t number_path(struct path_writer *paths, const struct path_table *table, path_id id)
{
	struct path path;
	if (!path_table_get(table, id, &path) || paths->starts.count == STORED_MAX_ID)
		return 0;
	size_t before = paths->pending.size;
	encode_path(&paths->pending, &path);
	uint64_t hash = map_hash_bytes(paths->pending.data + before, paths->pending.size - before);
	uint32_t number = map_get(&paths->by_contents, hash);
	if (number && paths->starts.items[number - 1] == path.start) {
		paths->pending.size = before;
	} else {
		vector_push(&paths->starts, path.start);
		number = paths->starts.count;
		map_put(&paths->by_contents, hash, number);
	}
	while (paths->numbers.count <= id)
		vector_push(&paths->numbers, 0);
	paths->numbers.items[id] = number;
	if (paths->pending.size >= PATHS_CHUNK_BYTES)
		write_paths(paths);
	return number;
}

struct block_writer *block_writer_create(struct path_writer *paths, pid_t tid)
{
	struct block_writer *blocks = xcalloc(1, sizeof(*blocks));
	blocks->paths = paths;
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

/* Ends a TIME record. One of two words lacks the top bits of the time, which are taken from the
 * present time. */
static void end_partial_time(struct block_writer *blocks)
{
	if (blocks->partial_words == 2)
		put_time(blocks,
			 blocks->now - ((blocks->now - blocks->partial_time) & SHORT_TIME_MASK));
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

void block_writer_flush(struct block_writer *blocks, address_t pc)
{
	end_partial_time(blocks);
	size_t count = blocks->words.count;
	if (!count)
		return;
	write_paths(blocks->paths);
	struct chunk chunk = {.type = CHUNK_BLOCKS, .history = blocks->chunk};
	chunk.history.start = first_pc(blocks);
	chunk.history.pc =
		pc || count < RECORD_WORDS ? pc : record_pc(blocks, count - RECORD_WORDS);
	chunk.history.last_time = blocks->times.size ? blocks->last_time : 0;
	chunk.history.word_count = count;
	chunk.history.time_bytes = blocks->times.size;

	/* The words become the start of the body, uncopied. */
	struct buffer body = {(uint8_t *)blocks->words.items, count * sizeof(uint32_t),
			      blocks->words.capacity * sizeof(uint32_t)};
	buffer_append(&body, blocks->times.data, blocks->times.size);
	buffer_append(&body, blocks->stalls.data, blocks->stalls.size);
	trace_write_streams(blocks->paths->writer, &chunk, &body, count * sizeof(uint32_t));

	memset(&blocks->words, 0, sizeof(blocks->words));
	blocks->times.size = blocks->stalls.size = blocks->unstalled = 0;
	blocks->open_path = NO_PATH;
	blocks->chunk =
		(struct chunk_history){.tid = chunk.history.tid, .table = chunk.history.table};
}

static void put_enter(struct block_writer *blocks, const struct path_table *table, uint32_t word)
{
	struct path_writer *paths = blocks->paths;
	path_id id = word >> 1;
	uint32_t number = id < paths->numbers.count ? paths->numbers.items[id] : 0;
	if (!number)
		number = number_path(paths, table, id);
	if (blocks->words.count >= CHUNK_WORDS && number) {
		/* What this word says of the path before it has to stay in that path's chunk. */
		if (word & 1)
			vector_push(&blocks->words, block_log_leave_word(BLOCK_LOG_WHOLE));
		block_writer_flush(blocks, paths->starts.items[number - 1]);
		vector_reserve(&blocks->words, 3 * (size_t)CHUNK_WORDS / 2);
	}
	blocks->open_path = blocks->words.count;
	vector_push(&blocks->words, block_log_enter_word(number, word & 1));
}

static void put_record_word(struct block_writer *blocks, uint32_t word)
{
	if (record_is(word, RECORD_TIME)) {
		blocks->partial_time = word & 0xffffff;
		blocks->partial_words = 1;
	} else if (record_is(word, RECORD_STALL)) {
		blocks->stall += (uint64_t)(word & 0x3ffffff) * STORED_STALL_UNIT;
	} else if (!record_continues(word)) {
		/* A storm of signals makes records and no ENTER. */
		if (blocks->words.count >= STORED_MAX_WORDS - RECORD_WORDS)
			block_writer_flush(blocks, 0);
		blocks->chunk.execs += record_is(word, RECORD_EXEC);
		vector_push(&blocks->words, word);
	} else if (blocks->words.count) {
		/* A continuation with no word before it is dropped: a ring wrapped in the middle of
		 * its record. */
		vector_push(&blocks->words, word);
	}
}

/* Returns whether the words start with a TIME of two words, and if so stores how long after `last`
 * that time is. */
static bool short_time_at(const uint32_t *words, uint64_t last, uint64_t *ticks)
{
	const uint64_t tags = UINT64_C(0xc0000000fc000000);
	uint64_t pair;
	memcpy(&pair, words, sizeof(pair));
	*ticks = (((pair & 0xffffff) | (pair >> 32 << 24)) - last) & SHORT_TIME_MASK;
	bool ends = !record_continues(words[2]);
	return ((pair & tags) == ((uint64_t)RECORD_MORE << 32 | record_head(RECORD_TIME))) & ends;
}

/* Nearly every word is a known path, a short time or a LEAVE. Recording waits on this loop, so it
 * keeps its state in registers, and has no branch on whether a path has a time: that is hard to
 * predict. Returns how many words it took. */
static size_t append_usual(struct block_writer *blocks, const uint32_t *words, size_t count)
{
	if (blocks->stall || count < 4 || blocks->words.count >= CHUNK_WORDS)
		return 0;
	count = MIN(count - 3, MIN(CHUNK_WORDS - blocks->words.count, USUAL_RUN));
	vector_reserve(&blocks->words, count);
	const uint32_t *numbers = blocks->paths->numbers.items;
	const size_t known = blocks->paths->numbers.count;
	/* A chunk's first time is not a difference. */
	const uint64_t too_long = blocks->times.size ? 1 << 14 : 0;
	const uint32_t *in = words, *end = words + count;
	uint32_t *const first = blocks->words.items + blocks->words.count, *out = first;
	uint8_t *times = buffer_reserve(&blocks->times, 2 * count);
	uint64_t last_time = blocks->last_time;
	uint32_t stamps = 0, offset;
	while (in < end) {
		uint32_t word = *in;
		if (word >> 1 >= known) { /* an id is below 2^30, so this takes in every record */
			if (!block_log_left(word, &offset))
				break;
			*out++ = *in++;
			continue;
		}
		uint64_t ticks, timed = short_time_at(in + 1, last_time, &ticks);
		ticks &= -timed;
		if (!numbers[word >> 1] || ticks + timed > too_long)
			break;
		uint16_t wide = ticks >= 0x80,
			 varint = (ticks & 0x7f) | wide << 7 | ticks >> 7 << 8;
		memcpy(times, &varint, sizeof(varint));
		times += timed + wide;
		last_time += ticks;
		stamps += timed;
		*out++ = block_log_enter_word(numbers[word >> 1], word & 1) | timed * STORED_TIMED;
		in += 1 + 2 * timed;
	}
	blocks->words.count = out - blocks->words.items;
	while (out > first && out[-1] >= RECORD_HEAD)
		out--;
	if (out > first)
		blocks->open_path =
			out[-1] & STORED_TIMED ? NO_PATH : (size_t)(out - 1 - blocks->words.items);
	blocks->times.size = times - blocks->times.data;
	blocks->last_time = last_time;
	blocks->unstalled += stamps;
	return in - words;
}

void block_writer_append(struct block_writer *blocks, const struct path_table *table,
			 const uint32_t *words, size_t count)
{
	blocks->now = trace_now() + TIME_SLACK;
	for (size_t i = 0; i < count; i++) {
		if (blocks->partial_words && record_continues(words[i])) {
			continue_time(blocks, words[i]);
			continue;
		}
		end_partial_time(blocks);
		i += append_usual(blocks, words + i, count - i);
		if (i == count)
			break;
		if (words[i] < RECORD_HEAD)
			put_enter(blocks, table, words[i]);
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
	block_writer_flush(blocks, pc);
	vector_deinit(&blocks->words);
	buffer_deinit(&blocks->times);
	buffer_deinit(&blocks->stalls);
	free(blocks);
}
