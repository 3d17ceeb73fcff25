/* Traces are written to memory and read back, both whole and damaged. */
#include "decoder/format/trace.h"

#include "decoder/format/block_writer.h"
#include "decoder/format/trace_flow.h"
#include "tests/unit/unit.h"

enum {
	PID = 40,
	TID = 41
};

struct trace_fixture {
	struct buffer bytes;
	struct trace_writer *writer;
	struct path_writer *paths;
	struct block_writer *blocks;
	struct path_table table;
	struct block_log log;
	struct trace *trace;
};

static path_id add_path(struct trace_fixture *self, address_t start, const char *code,
			uint32_t size)
{
	struct path_segment segment = {start, size};
	return path_table_add(&self->table,
			      &(struct path){&segment, (const uint8_t *)code, 1, size, start});
}

#define WRITE(self, ...) trace_write((self)->writer, &(struct chunk){__VA_ARGS__})

static int set_up(void **state)
{
	struct trace_fixture *self = *state = xcalloc(1, sizeof(*self));
	self->writer = trace_writer_to_buffer(&self->bytes);
	self->paths = path_writer_create(self->writer);
	self->blocks = block_writer_create(self->paths, TID);
	block_log_init(&self->log, 1 << 22, 0x100);
	WRITE(self, CHUNK_RECORDING, .recording = {.recorder = "step", .whole = true});
	WRITE(self, CHUNK_PROCESS, .process = {.pid = PID, .program = "/bin/first"});
	WRITE(self, CHUNK_THREAD, .thread = {PID, TID, .name = "one"});
	/* 1: je 100; nop; jmp *%rax, which can reach 100 in two ways.  2: ret */
	add_path(self, 0x100, "\x74\xfe\x90\xff\xe0", 5);
	add_path(self, 0x200, "\xc3", 1);
	return 0;
}

static int tear_down(void **state)
{
	struct trace_fixture *self = *state;
	trace_close(&self->trace);
	buffer_deinit(&self->bytes);
	path_table_deinit(&self->table);
	block_log_deinit(&self->log);
	free(self);
	return 0;
}

static void reopen(struct trace_fixture *self, size_t size)
{
	trace_close(&self->trace);
	assert_null(trace_open_memory("test", self->bytes.data, size, &self->trace));
}

static void finish(struct trace_fixture *self, address_t pc)
{
	block_writer_close(self->blocks, pc);
	path_writer_destroy(self->paths);
	assert_null(trace_writer_finish(self->writer));
	reopen(self, self->bytes.size);
}

#define APPEND(self, ...)                                                                          \
	block_writer_append((self)->blocks, &(self)->table, (uint32_t[]){__VA_ARGS__},             \
			    ARRAY_SIZE(((uint32_t[]){__VA_ARGS__})))

/* Writes a run that is long enough for several chunks. */
static void write_long_run(struct trace_fixture *self)
{
	uint32_t seed = 1;
	for (int i = 0; i < 400000; i++) {
		seed = seed * 1103515245 + 12345;
		uint32_t word = seed >> 20 & 3 ? block_log_enter_word(1, seed >> 24 & 1)
					       : block_log_enter_word(2, false);
		block_log_append(&self->log, &word, 1, 0x300);
	}
	block_writer_append_log(self->blocks, &self->table, &self->log, 0, self->log.position);
	finish(self, 0x300);
}

struct flow_summary {
	size_t blocks;
	size_t gaps;
};

static struct flow_summary count_items(const struct trace *trace)
{
	struct flow_summary summary = {0};
	vector_each(thread, &trace->threads) {
		CLEANUP(flow_close) struct flow *flow = &trace_flow_open(trace, *thread, 0)->flow;
		for (struct flow_item item; flow_next(flow, &item);) {
			summary.blocks += item.kind == FLOW_BLOCK;
			summary.gaps += item.kind == FLOW_GAP;
		}
	}
	return summary;
}

static void chunks_give_the_flow_of_the_log(void **state)
{
	struct trace_fixture *self = *state;
	write_long_run(self);
	const struct trace_thread *thread = trace_find_thread(self->trace, TID);
	assert_true(self->trace->complete);
	assert_true(thread->pieces.count > 2);
	CLEANUP(flow_close) struct flow *want = block_log_read(&self->log, &self->table, 0);
	CLEANUP(flow_close) struct flow *got = &trace_flow_open(self->trace, thread, 0)->flow;
	struct flow_item a;
	struct flow_item b;
	while (flow_next(want, &a)) {
		assert_true(flow_next(got, &b));
		assert_true(a.kind == b.kind && a.begin == b.begin && a.next == b.next);
	}
	assert_false(flow_next(got, &b));
}

static void a_cut_file_reads_up_to_the_cut(void **state)
{
	struct trace_fixture *self = *state;
	write_long_run(self);
	size_t all = count_items(self->trace).blocks;
	/* This is in the second of three full pieces, which differ in size. */
	const struct stored_body *body = &self->trace->threads.items[0]->pieces.items[1].body;
	reopen(self, body->offset + body->header.stored_size / 2);
	struct flow_summary half = count_items(self->trace);
	assert_false(self->trace->complete);
	assert_int_equal(self->trace->problems.count, 0);
	assert_int_equal(half.gaps, 0);
	assert_in_range(half.blocks, all / 4, all / 2);
}

static void damage_is_one_gap(void **state)
{
	struct trace_fixture *self = *state;
	write_long_run(self);
	size_t all = count_items(self->trace).blocks;
	struct stored_body body = self->trace->threads.items[0]->pieces.items[1].body;
	const uint64_t places[] = {body.offset + 10, body.offset - 1, body.offset - 30};
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		self->bytes.data[places[i]] ^= 1;
		reopen(self, self->bytes.size);
		struct flow_summary summary = count_items(self->trace);
		assert_int_equal(summary.gaps, 1);
		assert_in_range(summary.blocks, all / 2, all - 1);
		self->bytes.data[places[i]] ^= 1;
	}
}

static void reused_ids_keep_their_meaning(void **state)
{
	struct trace_fixture *self = *state;
	APPEND(self, 2 << 1);
	path_table_sweep(&self->table, (bool[]){false, true, false});
	path_writer_forget_ids(self->paths);
	assert_int_equal(add_path(self, 0x500, "\xc3", 1), 2);
	APPEND(self, 2 << 1);
	finish(self, 0x600);
	CLEANUP(flow_close)
	struct flow *flow = &trace_flow_open(self->trace, self->trace->threads.items[0], 0)->flow;
	struct flow_item item;
	assert_true(flow_next(flow, &item) && item.begin == 0x200 && item.next == 0x500);
	assert_true(flow_next(flow, &item) && item.begin == 0x500 && item.next == 0x600);
}

static void times_and_stalls_come_back(void **state)
{
	struct trace_fixture *self = *state;
	const uint64_t first = trace_now();
	const uint64_t second = first + 5000;
	/* The words hold a short TIME record, a stall, and a long TIME record that arrives in two
	 * pieces. */
	APPEND(self, 2 << 1, 0xb8000000 | (first & 0xffffff), 0xc0000000 | (first >> 24 & 0xffffff),
	       0xbc000000 | 100, 2 << 1, 2 << 1, 0xb8000000 | (second & 0xffffff));
	APPEND(self, 0xc0000000 | (second >> 24 & 0xffffff), 0xc0ab0000 | second >> 48);
	finish(self, 0x600);
	struct trace_flow *cursor = trace_flow_open(self->trace, self->trace->threads.items[0], 0);
	CLEANUP(flow_close) struct flow *flow = &cursor->flow;
	struct flow_item item;
	assert_true(flow_next(flow, &item) && item.time == first && cursor->stalled == 0);
	assert_true(flow_next(flow, &item) && item.time == 0);
	assert_true(flow_next(flow, &item) && item.time == second && cursor->stalled == 1600);
}

static void an_address_belongs_to_the_mapping_of_its_time(void **state)
{
	struct trace_fixture *self = *state;
	WRITE(self, CHUNK_MAP, .map = {PID, .range = {0, 0x3000}, .path = "old"});
	APPEND(self, 2 << 1);
	block_writer_flush(self->blocks, 0x200);
	WRITE(self, CHUNK_UNMAP, .map = {PID, .range = {0, 0x1000}});
	APPEND(self, 2 << 1);
	block_writer_flush(self->blocks, 0x200);
	WRITE(self, CHUNK_MAP, .map = {PID, .range = {0, 0x1000}, .path = "new"});
	finish(self, 0x200);
	const struct trace_thread *thread = self->trace->threads.items[0];
	const struct trace_piece *pieces = thread->pieces.items;
	assert_string_equal(trace_image_mapping(thread->image, pieces[0].epoch, 0x200)->path,
			    "old");
	assert_string_equal(trace_image_mapping(thread->image, pieces[1].epoch, 0x200)->path,
			    "new");
	assert_int_equal(trace_image_mapping(thread->image, pieces[1].epoch, 0x1800)->offset,
			 0x1000);
}

static void an_exec_changes_the_image(void **state)
{
	struct trace_fixture *self = *state;
	uint32_t word = 2 << 1;
	block_log_append(&self->log, &word, 1, 0x300);
	block_log_event(&self->log, FLOW_EXEC, 0, 0x200);
	block_log_append(&self->log, &word, 1, 0x400);
	WRITE(self, CHUNK_PROCESS,
	      .process = {.pid = PID, .origin = PROCESS_EXECUTED, .program = "/bin/second"});
	WRITE(self, CHUNK_THREAD_NAME, .thread = {PID, TID, .name = "two"});
	block_writer_append_log(self->blocks, &self->table, &self->log, 0, self->log.position);
	finish(self, 0x400);
	const struct trace_thread *thread = self->trace->threads.items[0];
	assert_int_equal(thread->names.count, 2);
	struct trace_flow *cursor = trace_flow_open(self->trace, thread, 0);
	CLEANUP(flow_close) struct flow *flow = &cursor->flow;
	struct flow_item item;
	assert_true(flow_next(flow, &item));
	assert_string_equal(cursor->image->process.program, "/bin/first");
	assert_true(flow_next(flow, &item) && item.kind == FLOW_EXEC);
	assert_string_equal(cursor->image->process.program, "/bin/second");
}

static void unknown_chunks_are_skipped(void **state)
{
	struct trace_fixture *self = *state;
	WRITE(self, 999, .body = {(const uint8_t *)"from a later release", 20});
	WRITE(self, CHUNK_SIGNAL, .signal = {TID, .number = SIGABRT, .code = SI_TKILL});
	finish(self, 0);
	assert_int_equal(self->trace->problems.count, 0);
	assert_int_equal(trace_signalled_thread(self->trace)->signal.code, SI_TKILL);
}

#define WITH_FIXTURE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_FIXTURE(chunks_give_the_flow_of_the_log),
		WITH_FIXTURE(a_cut_file_reads_up_to_the_cut),
		WITH_FIXTURE(damage_is_one_gap),
		WITH_FIXTURE(reused_ids_keep_their_meaning),
		WITH_FIXTURE(an_address_belongs_to_the_mapping_of_its_time),
		WITH_FIXTURE(times_and_stalls_come_back),
		WITH_FIXTURE(an_exec_changes_the_image),
		WITH_FIXTURE(unknown_chunks_are_skipped),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
