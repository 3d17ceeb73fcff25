/* What is written reads back the same, for inputs made from seeds. gdb_trace.c does this for PT and
 * BTS. */
#include "decoder/format/block_writer.h"
#include "decoder/format/trace_flow.h"
#include "proto/fields.h"
#include "proto/packet.h"
#include "proto/reply.h"
#include "tests/unit/unit.h"

static size_t below(unsigned *seed, size_t limit)
{
	return rand_r(seed) % limit;
}

/* Each width is as likely as any other. */
static uint64_t any_number(unsigned *seed)
{
	uint64_t bits = 0;
	for (int i = 0; i < 4; i++)
		bits = bits << 16 | below(seed, 1 << 16);
	return bits >> below(seed, 64);
}

/* Appends runs of bytes, many of which mean something in a packet or start a chunk. */
static void append_any_bytes(unsigned *seed, struct buffer *bytes)
{
	static const char special[] = "$#}*+-\003\004\n]\0" CHUNK_SYNC;
	for (size_t runs = below(seed, 24); runs; runs--) {
		uint8_t byte =
			below(seed, 2) ? special[below(seed, sizeof(special))] : rand_r(seed);
		for (size_t count = 1 + below(seed, 1 << below(seed, 9)); count; count--)
			buffer_append_byte(bytes, byte);
	}
	buffer_reserve(bytes, 1);
}

static void expect_same(struct bytes got, struct bytes want)
{
	assert_int_equal(got.size, want.size);
	assert_true(!got.size || !memcmp(got.data, want.data, got.size));
}

/* Expands run-length encoding, as the protocol's manual tells a client to. */
static void expand_runs(const struct buffer *payload, struct buffer *expanded)
{
	for (size_t i = 0; i < payload->size; i++) {
		if (payload->data[i] != '*') {
			buffer_append_byte(expanded, payload->data[i]);
			continue;
		}
		assert_in_range(i, 1, payload->size - 2);
		assert_in_range(payload->data[++i], ' ', '~');
		for (int count = payload->data[i] - 29; count; count--)
			buffer_append_byte(expanded, payload->data[i - 2]);
	}
}

TEST(any_bytes_pass_through_framing_however_they_are_split)
{
	CLEANUP(buffer_deinit) struct buffer sent = {0};
	CLEANUP(buffer_deinit) struct buffer escaped = {0};
	CLEANUP(buffer_deinit) struct buffer frame = {0};
	CLEANUP(buffer_deinit) struct buffer got = {0};
	struct packet_scanner scanner = {0};
	for (unsigned round = 0, seed = 1; round < 3000; round++) {
		sent.size = escaped.size = frame.size = got.size = 0;
		append_any_bytes(&seed, &sent);
		assert_int_equal(reply_binary(&escaped, sent.data, sent.size, PACKET_MAX_SIZE),
				 sent.size);
		packet_frame(&frame, '$', escaped.data, escaped.size);
		for (size_t at = 0; at < frame.size;) {
			struct reader part =
				reader_over(frame.data + at, 1 + below(&seed, frame.size - at));
			at += part.size;
			assert_int_equal(packet_scan(&scanner, &part),
					 at < frame.size ? PACKET_INCOMPLETE : PACKET_PAYLOAD);
		}
		escaped.size = 0;
		expand_runs(&scanner.payload, &escaped);
		struct reader fields = reader_over(escaped.data, escaped.size);
		field_binary(&fields, &got);
		assert_null(field_end(&fields));
		expect_same(bytes_of(&got), bytes_of(&sent));
	}
	buffer_deinit(&scanner.payload);
}

static struct chunk any_mapping(unsigned *seed, address_t begin, struct buffer parts[3])
{
	for (int i = 0; i < 3; i++) {
		parts[i].size = 0;
		append_any_bytes(seed, &parts[i]);
	}
	struct chunk chunk = {CHUNK_MAP, .body = bytes_of(&parts[0])};
	chunk.map = (struct chunk_map){.pid = 1, .range = range_sized(begin, PAGE_BYTES)};
	chunk.map.time = any_number(seed);
	chunk.map.offset = any_number(seed);
	chunk.map.protection = any_number(seed);
	chunk.map.path = buffer_text(&parts[1]);
	chunk.map.build_id = bytes_of(&parts[2]);
	chunk.map.dated = below(seed, 2);
	return chunk;
}

/* A mapping has a field of every kind, and a body. */
TEST(any_fields_and_bodies_pass_through_a_trace)
{
	const size_t count = 2000;
	struct buffer parts[3] = {0};
	CLEANUP(buffer_deinit) struct buffer file = {0};
	CLEANUP(buffer_deinit) struct buffer body = {0};
	struct trace_writer *writer = trace_writer_to_buffer(&file);
	for (unsigned i = 0, seed = 1; i < count; i++) {
		struct chunk chunk = any_mapping(&seed, (address_t)i << 52, parts);
		trace_write(writer, &chunk);
	}
	assert_null(trace_writer_finish(writer));

	CLEANUP(trace_close) struct trace *trace = NULL;
	assert_null(trace_open_memory("test", file.data, file.size, &trace));
	assert_true(trace->complete && !trace->problems.count);
	assert_int_equal(trace->images.items[0]->mappings.count, count);
	size_t compressed = 0;
	for (unsigned i = 0, seed = 1; i < count; i++) {
		struct chunk want = any_mapping(&seed, (address_t)i << 52, parts);
		const struct trace_mapping *got = &trace->images.items[0]->mappings.items[i];
		assert_memory_equal(&got->range, &want.map.range, sizeof(got->range));
		assert_true(got->since == want.map.time && got->offset == want.map.offset);
		assert_true(got->protection == want.map.protection && got->dated == want.map.dated);
		assert_string_equal(got->path, want.map.path);
		expect_same(got->build_id, want.map.build_id);
		assert_null(trace_read_body(trace, &got->contents, &body));
		expect_same(bytes_of(&body), want.body);
		compressed += got->contents.header.compressed;
	}
	assert_in_range(compressed, 1, count - 1);
	for (int i = 0; i < 3; i++)
		buffer_deinit(&parts[i]);
}

TEST(any_hits_pass_through_their_encoding)
{
	const size_t room = sizeof(struct raw_hit) + HIT_MAX_WORDS * sizeof(uint64_t);
	AUTO_FREE struct raw_hit *want = xcalloc(1, room);
	AUTO_FREE struct raw_hit *got = xcalloc(1, room);
	CLEANUP(buffer_deinit) struct buffer body = {0};
	uint64_t time = 0;
	for (unsigned round = 0, seed = 1; round < 2000; round++) {
		want->site = below(&seed, 1 << SITE_ID_BITS);
		want->time = any_number(&seed);
		want->faults = any_number(&seed);
		want->word_count = round ? below(&seed, 20) : HIT_MAX_WORDS;
		for (size_t i = 0; i < want->word_count; i++)
			want->words[i] = any_number(&seed);
		body.size = 0;
		hit_encode(&body, want, &time);
		struct reader reader = reader_over(body.data, body.size);
		assert_true(hit_decode(&reader, got) && !reader_left(&reader));
		assert_memory_equal(got, want, room);
		memset(got->words, 0, got->word_count * sizeof(uint64_t));
		memset(want->words, 0, want->word_count * sizeof(uint64_t));
	}
}

/* Each path is some nops and `jmp *%rax`, so any may follow any other. */
static void log_any_run(unsigned *seed, struct path_table *table, struct block_log *log)
{
	static const uint8_t code[] = "\x90\x90\x90\x90\xff\xe0";
	static const enum flow_kind events[] = {FLOW_SIGNAL, FLOW_JUMP, FLOW_ABORT, FLOW_GAP};
	for (size_t count = 1 + below(seed, 50); count; count--) {
		size_t nops = below(seed, 5);
		struct path_segment segment = {any_number(seed) / 2 + 1, nops + 2};
		path_table_add(table, &(struct path){&segment, code + 4 - nops, 1, segment.size,
						     segment.address});
	}
	assert(table->entries.count);
	size_t id = 1;
	block_log_init(log, 1 << 22, table->entries.items[0].start);
	for (size_t count = 1 + below(seed, 1 << below(seed, 19)); count; count--) {
		uint32_t word = block_log_enter_word(id, below(seed, 2));
		id = 1 + below(seed, table->entries.count);
		address_t next = table->entries.items[id - 1].start;
		bool event = !below(seed, 30);
		block_log_append(log, &word, 1, event ? any_number(seed) | 1 : next);
		if (event)
			block_log_event(log, events[below(seed, ARRAY_SIZE(events))],
					below(seed, FLOW_GAP_DAMAGED), next);
	}
}

static void write_log(struct buffer *file, const struct path_table *table,
		      const struct block_log *log)
{
	struct trace_writer *writer = trace_writer_to_buffer(file);
	struct path_writer *paths = path_writer_create(writer);
	struct block_writer *blocks = block_writer_create(paths, 1);
	block_writer_append_log(blocks, table, log, 0, log->position);
	block_writer_close(blocks, log->pc);
	path_writer_destroy(paths);
	assert_null(trace_writer_finish(writer));
}

TEST(any_block_log_gives_the_same_flow_from_a_trace)
{
	size_t most_pieces = 0;
	for (unsigned round = 0, seed = 1; round < 100; round++) {
		CLEANUP(path_table_deinit) struct path_table table = {0};
		CLEANUP(block_log_deinit) struct block_log log;
		log_any_run(&seed, &table, &log);
		CLEANUP(buffer_deinit) struct buffer file = {0};
		write_log(&file, &table, &log);
		CLEANUP(trace_close) struct trace *trace = NULL;
		assert_null(trace_open_memory("test", file.data, file.size, &trace));
		const struct trace_thread *thread = trace_find_thread(trace, 1);
		most_pieces = MAX(most_pieces, thread->pieces.count);

		CLEANUP(flow_close) struct flow *direct = block_log_read(&log, &table, 0);
		CLEANUP(flow_close) struct flow *stored = &trace_flow_open(trace, thread, 0)->flow;
		struct flow_item want, got;
		while (flow_next(direct, &want)) {
			assert_true(flow_next(stored, &got));
			assert_true(got.kind == want.kind && got.begin == want.begin &&
				    got.next == want.next);
			assert_false(got.kind == FLOW_GAP && got.gap == FLOW_GAP_DAMAGED);
			if (got.kind == FLOW_SIGNAL)
				assert_int_equal(got.signal, want.signal);
			if (got.kind == FLOW_BLOCK)
				expect_same((struct bytes){got.code, got.end - got.begin},
					    (struct bytes){want.code, want.end - want.begin});
		}
		assert_false(flow_next(stored, &got));
	}
	assert_true(most_pieces > 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_bytes_pass_through_framing_however_they_are_split),
		cmocka_unit_test(any_fields_and_bodies_pass_through_a_trace),
		cmocka_unit_test(any_hits_pass_through_their_encoding),
		cmocka_unit_test(any_block_log_gives_the_same_flow_from_a_trace),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
