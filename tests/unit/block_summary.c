/* Random block logs are written and read back. Coarse flow, and calls that are summed by spans,
 * must agree with reading every block, whether the log makes sense or not. */
#include <inttypes.h>

#include "decoder/calls/call_reader.h"
#include "decoder/calls/call_tree.h"
#include "decoder/format/block_reader.h"
#include "decoder/format/block_writer.h"
#include "decoder/format/usual_words.h"
#include "decoder/format/varint.h"
#include "decoder/format/word_graph.h"
#include "tests/unit/unit.h"

#define PATHS 13
#define PATH_DISTANCE 0x100
#define ROUNDS 12
/* A path that has given its time to the next keeps it too, where the log was cut between them. */
#define MAY_KEEP_TIME 1

typedef VECTOR(uint32_t) word_vector;

static uint32_t below(unsigned *seed, uint32_t limit)
{
	return rand_r(seed) % limit;
}

/* Each path is `nop; jne PATH` and a call, a return, a jump or a system call. A path with a jump
 * starts where the call two paths before it returns to. */
static const char *const codes[] = {"\x90\x0f\x85....\xff\xd0", "\x90\x0f\x85....\x90\xc3",
				    "\x90\x0f\x85....\xff\xe0", "\x90\x0f\x85....\x0f\x05"};
#define PATH_BYTES 9
#define BRANCH_END 7

static unsigned kind_of(path_id id)
{
	return id == PATHS ? 3 : (id - 1) % 3;
}

static address_t start_of(path_id id)
{
	return id % 3 == 0 ? (id - 2) * PATH_DISTANCE + PATH_BYTES : id * PATH_DISTANCE;
}

static path_id branch_target(path_id id)
{
	return id % 2 + 1;
}

static void add_paths(struct path_table *table)
{
	for (path_id id = 1; id <= PATHS; id++) {
		uint8_t code[PATH_BYTES];
		memcpy(code, codes[kind_of(id)], sizeof(code));
		int32_t distance =
			(int32_t)(start_of(branch_target(id)) - start_of(id) - BRANCH_END);
		memcpy(code + BRANCH_END - sizeof(distance), &distance, sizeof(distance));
		struct path_segment segment = {start_of(id), PATH_BYTES};
		path_table_add(table, &(struct path){&segment, code, 1, PATH_BYTES, start_of(id)});
	}
}

struct random_log {
	word_vector words;
	VECTOR(uint64_t) times; /* for each path, as it should be read back, or 0 */
	uint64_t latest;        /* of those */
	VECTOR(path_id) returns;
	uint64_t time;
	unsigned seed;
	uint32_t rarity; /* of whatever is unusual */
};

static bool rarely(struct random_log *log)
{
	return !below(&log->seed, log->rarity);
}

static void add_time(struct random_log *log, bool whole)
{
	log->time += below(&log->seed, rarely(log) ? 1 << 30 : 1 << (3 + below(&log->seed, 7)));
	uint64_t time = log->time - (rarely(log) ? 5000 : 0);
	vector_push(&log->words, record_head(RECORD_TIME) | (time & 0xffffff));
	vector_push(&log->words, RECORD_MORE | (time >> 24 & 0xffffff));
	if (whole)
		vector_push(&log->words, RECORD_TIME_END | time >> 48);
	log->times.items[log->times.count - 1] = log->latest = MAX(time, log->latest);
}

/* Whether a TIME of two words comes just before the last ENTER. */
static bool follows_short_time(const struct random_log *log)
{
	return log->words.count > 3 &&
	       record_is(log->words.items[log->words.count - 3], RECORD_TIME) &&
	       record_continues(log->words.items[log->words.count - 2]);
}

static void share_time(struct random_log *log)
{
	vector_push(&log->words, record_head(RECORD_SHARED_TIME));
	log->times.items[log->times.count - 2] = MAY_KEEP_TIME;
	log->times.items[log->times.count - 1] = log->latest;
}

/* Returns the path that follows one which ran whole. */
static path_id choose_next(struct random_log *log, path_id id)
{
	if (kind_of(id) == 0)
		vector_push(&log->returns, id + 2);
	if (kind_of(id) == 1 && log->returns.count && !rarely(log))
		return log->returns.items[--log->returns.count];
	if (rarely(log))
		return below(&log->seed, 2) ? PATHS : 3;
	bool calls = !log->returns.count || (log->returns.count < 4 && below(&log->seed, 2));
	return 3 * below(&log->seed, 4) + (calls ? 1 : 2);
}

static void add_damage(struct random_log *log, path_id next)
{
	uint32_t record[RECORD_WORDS];
	record_encode((struct record){RECORD_SEAL + below(&log->seed, 5), 1, start_of(next)},
		      record);
	if (below(&log->seed, 2))
		vector_append(&log->words, record, 1 + below(&log->seed, RECORD_WORDS));
	else if (below(&log->seed, 2))
		vector_push(&log->words, block_log_leave_word(below(&log->seed, 12)));
	else
		vector_push(&log->words, block_log_enter_word(below(&log->seed, PATHS + 2), false));
}

static void make_log(struct random_log *log, size_t count, bool damaged)
{
	bool whole = false;
	for (path_id id = 1; count; count--) {
		vector_push(&log->words, block_log_enter_word(id, whole));
		vector_push(&log->times, 0);
		whole = below(&log->seed, 4);
		if (whole && id != PATHS && follows_short_time(log) && !below(&log->seed, 4))
			share_time(log);
		else if (whole && (id == PATHS || below(&log->seed, 2)))
			add_time(log, id == PATHS);
		if (!below(&log->seed, 10)) {
			uint32_t offset = whole ? PATH_BYTES : BRANCH_END;
			vector_push(&log->words, block_log_leave_word(offset));
		}
		id = whole ? choose_next(log, id) : branch_target(id);
		if (rarely(log))
			vector_push(&log->words, record_head(RECORD_STALL) | below(&log->seed, 99));
		if (damaged && rarely(log))
			add_damage(log, id);
	}
	vector_push(&log->words, block_log_enter_word(3, whole));
	vector_push(&log->times, 0);
}

struct written_log {
	struct random_log log;
	struct buffer file;
	struct trace *trace;
	const struct trace_thread *thread;
};

static void write_any(struct written_log *self, unsigned round, bool damaged)
{
	*self = (struct written_log){{.time = trace_now() / 2,
				      .seed = round,
				      .rarity = round % 3 ? 100000 : 100 + 100 * round}};
	make_log(&self->log, 380000, damaged);
	CLEANUP(path_table_deinit) struct path_table table = {0};
	add_paths(&table);
	struct trace_writer *writer = trace_writer_to_buffer(&self->file);
	trace_write(writer, &(struct chunk){CHUNK_RECORDING, .recording = {.whole = true,
									   .timed_calls = round % 4,
									   .stamp_cost = 20}});
	struct path_writer *paths = path_writer_create(writer);
	struct block_writer *blocks = block_writer_create(paths, 1);
	const word_vector *words = &self->log.words;
	for (size_t done = 0, count; done < words->count; done += count) {
		count = 1 + below(&self->log.seed, 9000);
		count = MIN(count, words->count - done);
		block_writer_append(blocks, &table, words->items + done, count);
	}
	block_writer_close(blocks, 1);
	path_writer_destroy(paths);
	assert_null(trace_writer_finish(writer));
	assert_null(trace_open_memory("test", self->file.data, self->file.size, &self->trace));
	self->thread = self->trace->threads.items[0];
}

static void written_log_deinit(struct written_log *self)
{
	trace_close(&self->trace);
	buffer_deinit(&self->file);
	vector_deinit(&self->log.words);
	vector_deinit(&self->log.times);
	vector_deinit(&self->log.returns);
}

TEST(every_time_is_read_back)
{
	for (unsigned round = 0; round < 3; round++) {
		CLEANUP(written_log_deinit) struct written_log self;
		write_any(&self, round, false);
		CLEANUP(stored_blocks_deinit) struct stored_blocks blocks = {0};
		const uint64_t *want = self.log.times.items;
		size_t given = 0, kept = 0;
		vector_each(piece, &self.thread->pieces) {
			assert_null(stored_blocks_load(&blocks, self.trace, piece));
			struct reader times =
				reader_over(blocks.streams.times.data, blocks.streams.times.size);
			uint64_t time = blocks.streams.first_time;
			for (size_t i = 0; i < blocks.streams.count; i++) {
				uint32_t word = blocks.streams.words[i];
				if (word >= RECORD_HEAD)
					continue;
				uint64_t got =
					stored_is_timed(word) ? time += varint_read(&times) : 0;
				bool gave = *want == MAY_KEEP_TIME;
				assert_int_equal(got, gave ? (got ? want[1] : 0) : *want);
				given += gave;
				kept += gave && got;
				want++;
			}
		}
		assert_ptr_equal(want, self.log.times.items + self.log.times.count);
		assert_true(kept < given / 10);
	}
}

TEST(ranked_words_are_read_back)
{
	CLEANUP(written_log_deinit) struct written_log self;
	write_any(&self, 1, false);
	CLEANUP(stored_blocks_deinit) struct stored_blocks blocks = {0};
	const uint32_t *logged = self.log.words.items;
	address_t starts[PATHS + 1] = {0}; /* by number in the trace */
	size_t ranked = 0;
	vector_each(piece, &self.thread->pieces) {
		ranked += piece->history.graph_bytes > 0;
		assert_null(stored_blocks_load(&blocks, self.trace, piece));
		for (size_t i = 0; i < blocks.streams.count; i++) {
			uint32_t word = blocks.streams.words[i];
			if (word ==
			    block_log_leave_word(BLOCK_LOG_WHOLE)) /* The writer adds these. */
				continue;
			while (*logged >= record_head(RECORD_SHARED_TIME))
				logged++;
			path_id number = block_log_entered(word & ~STORED_TIMED);
			if (number) {
				assert_in_range(number, 1, PATHS);
				starts[number] = starts[number] ?: start_of(*logged >> 1);
				assert_int_equal(starts[number], start_of(*logged >> 1));
			}
			assert_int_equal(number ? word & 1 : word, number ? *logged & 1 : *logged);
			logged++;
		}
	}
	assert_ptr_equal(logged, self.log.words.items + self.log.words.count);
	assert_true(ranked >= 2);
}

TEST(a_graph_says_when_it_is_full)
{
	CLEANUP(word_graph_deinit) struct word_graph graph = {0};
	for (uint32_t next = 0; next < WORD_GRAPH_RANKS; next++)
		assert_int_equal(word_graph_rank(&graph, 7, next), next);
	assert_int_equal(word_graph_rank(&graph, 7, 3), 3);
	assert_false(graph.overflowed);
	word_graph_rank(&graph, 7, WORD_GRAPH_RANKS);
	assert_true(graph.overflowed);

	word_graph_clear(&graph);
	for (uint32_t word = 0; word < WORD_GRAPH_MAX_EDGES; word++)
		word_graph_rank(&graph, word, word + 1);
	CLEANUP(buffer_deinit) struct buffer stored = {0};
	word_graph_encode(&graph, 0, &stored);
	static const uint8_t ranks[WORD_GRAPH_MAX_EDGES];
	uint32_t words[WORD_GRAPH_MAX_EDGES + 1];
	assert_true(
		!graph.overflowed &&
		word_graph_decode(bytes_of(&stored), (struct bytes){ranks, sizeof(ranks)}, words));
	assert_int_equal(words[WORD_GRAPH_MAX_EDGES], WORD_GRAPH_MAX_EDGES);
	word_graph_rank(&graph, 0, 0);
	assert_true(graph.overflowed);
}

TEST(a_damaged_graph_is_refused_or_stays_in_bounds)
{
	CLEANUP(word_graph_deinit) struct word_graph graph = {0};
	CLEANUP(buffer_deinit) struct buffer stored = {0};
	unsigned seed = 1;
	uint8_t ranks[200];
	uint32_t words[ARRAY_SIZE(ranks) + 1];
	for (size_t i = 0; i < ARRAY_SIZE(ranks); i++) {
		word_graph_rank(&graph, below(&seed, 9), below(&seed, 9));
		ranks[i] = below(&seed, WORD_GRAPH_RANKS);
	}
	word_graph_encode(&graph, 1, &stored);
	const struct bytes any = {ranks, sizeof(ranks)};
	assert_true(word_graph_decode(bytes_of(&stored), any, words));
	for (size_t i = 0; i < stored.size; i++) {
		assert_false(word_graph_decode((struct bytes){stored.data, i}, any, words));
		stored.data[i] ^= 0xff;
		word_graph_decode(bytes_of(&stored), any, words);
		stored.data[i] ^= 0xff;
	}
}

/* Reads the items that an item of coarse flow stands for. Returns the first stamp among them. */
static uint64_t expect_tally(struct flow *exact, const struct flow_item *tally)
{
	struct flow_item item;
	uint64_t count = 0, first = 0;
	do {
		assert_true(flow_next(exact, &item));
		assert_int_equal(item.kind, tally->kind);
		count += item.kind == FLOW_BLOCK ? item.count : 0;
		first = first ?: item.time;
		if (item.kind == FLOW_BLOCK && item.time && item.class == INSN_SYSCALL)
			assert_true(count == tally->count && tally->class == INSN_SYSCALL);
	} while (item.kind == FLOW_BLOCK && count < tally->count);
	if (item.kind == FLOW_BLOCK)
		assert_int_equal(count, tally->count);
	if (item.kind == FLOW_GAP)
		assert_int_equal(item.gap, tally->gap);
	if (tally->time)
		assert_int_equal(item.time, tally->time);
	return first;
}

static bool accepts_every_stamp(void *context, const struct coarse_offer *offer)
{
	(void)context;
	return !offer->spacing;
}

TEST(coarse_flow_agrees_with_the_blocks)
{
	size_t summaries = 0;
	for (unsigned round = 0; round < ROUNDS; round++) {
		CLEANUP(written_log_deinit) struct written_log self;
		write_any(&self, round, round >= ROUNDS / 2);
		vector_each(piece, &self.thread->pieces)
			summaries += piece->history.summary.size > 0;
		bool every_stamp = round % 2;
		struct trace_flow *cursor = trace_flow_open(self.trace, self.thread, 0);
		trace_flow_make_coarse(cursor,
				       every_stamp ? (struct coarse_user){0, accepts_every_stamp}
						   : (struct coarse_user){UINT64_MAX});
		CLEANUP(flow_close) struct flow *coarse = &cursor->flow;
		CLEANUP(flow_close)
		struct flow *exact = &trace_flow_open(self.trace, self.thread, 0)->flow;
		struct flow_item item;
		while (flow_next(coarse, &item)) {
			uint64_t first = expect_tally(exact, &item);
			assert_true(!every_stamp || first == item.time);
		}
		assert_false(flow_next(exact, &item));
	}
	assert_true(summaries >= ROUNDS / 2);
}

struct counted_tree {
	struct call_tree tree;
	size_t events;
};

static void count_event(void *context, struct call_event *event)
{
	struct counted_tree *counted = context;
	counted->events++;
	call_tree_take(&counted->tree, event);
}

static void read_tree(struct call_source source, struct counted_tree *counted)
{
	call_tree_init(&counted->tree);
	CLEANUP(call_reader_close)
	struct call_reader *reader =
		call_reader_open(&source, (struct call_sink){count_event, counted});
	while (call_reader_advance(reader, 1000))
		;
}

TEST(summed_calls_agree_with_single_ones)
{
	size_t single_events = 0, summed_events = 0;
	for (unsigned round = 0; round < ROUNDS; round++) {
		CLEANUP(written_log_deinit) struct written_log self;
		write_any(&self, round, round >= ROUNDS / 2);
		CLEANUP(symbols_destroy) struct symbols *symbols = symbols_create(self.trace, NULL);
		struct call_source source = {symbols, self.thread,
					     &(struct call_rules){.depth = 40}};
		struct counted_tree want = {0}, got = {0};
		read_tree(source, &want);
		source.skips = source.sums = true;
		source.helpers = round % 3;
		read_tree(source, &got);
		assert_int_equal(got.tree.nodes.count, want.tree.nodes.count);
		for (size_t i = 0; i < want.tree.nodes.count; i++) {
			const struct call_node *a = &got.tree.nodes.items[i],
					       *b = &want.tree.nodes.items[i];
			assert_true(a->call.label == b->call.label && a->parent == b->parent);
			assert_int_equal(a->calls, b->calls);
			assert_memory_equal(&a->total, &b->total, sizeof(a->total));
		}
		single_events += want.events;
		summed_events += got.events;
		call_tree_deinit(&want.tree);
		call_tree_deinit(&got.tree);
	}
	assert_true(summed_events < single_events);
}

/* Appends all that a view could show of an event. */
static void note_event(void *context, struct call_event *event)
{
	buffer_printf(context, "%d %u %" PRIu64 " %" PRIu64, event->kind, event->depth,
		      event->at.time, event->at.spent.instructions);
	if (event->kind == CALL_LEAVE)
		buffer_printf(context, " %u %d %d %" PRIu64 " %" PRIu64, event->call->label->id,
			      event->call->start, event->end, event->total.ticks,
			      event->self.ticks);
	buffer_append_byte(context, '\n');
}

static struct buffer read_events(struct call_source source)
{
	struct buffer events = {0};
	CLEANUP(call_reader_close)
	struct call_reader *reader =
		call_reader_open(&source, (struct call_sink){note_event, &events});
	while (call_reader_advance(reader, 1000))
		;
	return events;
}

TEST(a_range_is_the_same_if_only_the_stack_is_followed_outside_it)
{
	for (unsigned round = 1; round < ROUNDS; round += 2) {
		CLEANUP(written_log_deinit) struct written_log self;
		write_any(&self, round, round >= ROUNDS / 2);
		CLEANUP(symbols_destroy) struct symbols *symbols = symbols_create(self.trace, NULL);
		const struct trace_thread *thread = self.thread;
		const uint64_t late =
			thread->pieces.items[thread->pieces.count - 1].history.first_time;
		struct call_rules rules = {.times = range_sized(late + 5000, 5000)};
		if (round % 4 == 3)
			rules = (struct call_rules){.instructions = {1000, 2000}};
		struct call_source source = {symbols, thread, &rules};
		CLEANUP(buffer_deinit) struct buffer want = read_events(source);
		source.skips = true;
		source.helpers = round % 3;
		CLEANUP(buffer_deinit) struct buffer got = read_events(source);
		assert_true(want.size > 100);
		assert_string_equal(buffer_text(&got), buffer_text(&want));
	}
}

#define RUN_WORDS 500

/* Stores one run of words, and appends what comes of it to `out`. */
static size_t store_run(const struct usual_loops *loops, const uint32_t *run, uint64_t last,
			struct buffer *out)
{
	static const uint32_t numbers[PATHS + 1] = {0, 5, 4, 3, 2, 1, 6, 7, 8, 9, 10, 11, 12, 13};
	uint32_t words[RUN_WORDS + USUAL_SLACK_BYTES], times[RUN_WORDS] = {(uint32_t)last};
	uint8_t bytes[RUN_WORDS * 10];
	struct usual_split split = {words, times + 1};
	size_t taken = loops->split(run, RUN_WORDS, (uint16_t)(last >> 32), &split);
	assert_true(run[taken] < RECORD_HEAD);
	assert_int_equal(loops->renumber(words, split.word_count, numbers, PATHS + 1),
			 split.word_count);
	buffer_append(&out[0], words, split.word_count * sizeof(*words));
	buffer_append(&out[1], bytes,
		      loops->put_times(bytes, split.times, split.time_count) - bytes);
	return taken;
}

/* The loops may stop at different places, so what one makes must start with what the other does. */
TEST(plain_loops_store_what_the_best_do)
{
	CLEANUP(written_log_deinit) struct written_log self;
	write_any(&self, 3, false);
	const word_vector *words = &self.log.words;
	size_t taken = 0;
	for (size_t at = 0; at + RUN_WORDS < words->count; at += RUN_WORDS) {
		if (words->items[at] >= RECORD_HEAD)
			continue;
		struct buffer plain[2] = {0}, best[2] = {0};
		const uint64_t *near =
			self.log.times.items + at * self.log.times.count / words->count;
		while (*near <= MAY_KEEP_TIME)
			near++;
		const uint64_t last = *near;
		size_t by_plain = store_run(&usual_loops_plain, words->items + at, last, plain);
		size_t by_best = store_run(usual_loops_best(), words->items + at, last, best);
		assert_in_range(by_plain + 16 - by_best, 0, 96);
		taken += by_plain;
		for (int i = 0; i < 2; i++) {
			/* The last word keeps a time that a longer run would give away. */
			size_t both = MIN(plain[i].size, best[i].size);
			if (both > sizeof(uint32_t))
				assert_memory_equal(plain[i].data, best[i].data,
						    both - sizeof(uint32_t));
			buffer_deinit(&plain[i]);
			buffer_deinit(&best[i]);
		}
	}
	assert_true(taken > words->count / 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_time_is_read_back),
		cmocka_unit_test(ranked_words_are_read_back),
		cmocka_unit_test(a_graph_says_when_it_is_full),
		cmocka_unit_test(a_damaged_graph_is_refused_or_stays_in_bounds),
		cmocka_unit_test(coarse_flow_agrees_with_the_blocks),
		cmocka_unit_test(summed_calls_agree_with_single_ones),
		cmocka_unit_test(a_range_is_the_same_if_only_the_stack_is_followed_outside_it),
		cmocka_unit_test(plain_loops_store_what_the_best_do),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
