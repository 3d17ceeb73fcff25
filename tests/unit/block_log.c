/* Block logs are written word by word, and checked against the flow that they read as. */
#include "decoder/flow/block_log.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "tests/unit/unit.h"

struct log_fixture {
	struct path_table paths;
	struct block_log log;
	struct buffer text;
};

enum {
	FORK = 1,
	LOOP,
	CALLS,
	KERNEL,
	AFTER_KERNEL,
	EMPTY,
	ELSEWHERE,
	TARGET,
	BROKEN
};

#define ENTER(id) ((id) << 1)
#define ENTER_AFTER_WHOLE(id) ((id) << 1 | 1)
#define LEAVE(offset) block_log_leave_word(offset)
#define APPEND(self, pc, ...)                                                                      \
	block_log_append(&(self)->log, (uint32_t[]){__VA_ARGS__},                                  \
			 ARRAY_SIZE(((uint32_t[]){__VA_ARGS__})), pc)

static void add_path(struct log_fixture *self, const char *code,
		     const struct path_segment *segments)
{
	struct path path = {segments, (const uint8_t *)code, .start = segments[0].address};
	while (segments[path.segment_count].size)
		path.size += segments[path.segment_count++].size;
	path_table_add(&self->paths, &path);
}

#define PATH(self, code, ...) add_path(self, code, (struct path_segment[]){__VA_ARGS__, {0}})

static int set_up(void **state)
{
	struct log_fixture *self = *state = xcalloc(1, sizeof(*self));
	/* FORK: nop; je 120; nop; nop; jne 120; jmp 120 */
	PATH(self, "\x90\x74\x1d\x90\x90\x75\x19\xeb\x17", {0x100, 9});
	/* LOOP, unrolled twice: nop; jne 200 */
	PATH(self, "\x90\x75\xfd\x90\x75\xfd", {0x200, 3}, {0x200, 3});
	/* CALLS: call 310 | ret | nop */
	PATH(self, "\xe8\x0b\0\0\0\xc3\x90", {0x300, 5}, {0x310, 1}, {0x305, 1});
	PATH(self, "\x0f\x05", {0x400, 2}); /* KERNEL: syscall */
	PATH(self, "\x90", {0x402, 1});     /* AFTER_KERNEL */
	PATH(self, "", {0x402, 0});         /* EMPTY */
	PATH(self, "\xc3", {0x500, 1});     /* ELSEWHERE */
	PATH(self, "\xc3", {0x120, 1});     /* TARGET */
	PATH(self, "\x90\x0f", {0x600, 2}); /* BROKEN */
	block_log_init(&self->log, 4096, 0x100);
	return 0;
}

static int tear_down(void **state)
{
	struct log_fixture *self = *state;
	path_table_deinit(&self->paths);
	block_log_deinit(&self->log);
	buffer_deinit(&self->text);
	free(self);
	return 0;
}

/* Describes the flow, with "BEGIN*COUNT" for a block and "KIND@BEGIN" for any other item, and
 * checks that it is continuous. */
static const char *describe(struct log_fixture *self, uint64_t from)
{
	static const char *const kinds[] = {NULL, "signal", "abort", "jump", "gap", "exec", "end"};
	CLEANUP(flow_close) struct flow *flow = block_log_read(&self->log, &self->paths, from);
	struct flow_item item, previous = {0};
	self->text.size = 0;
	while (flow_next(flow, &item)) {
		if (self->text.size) {
			assert_int_equal(item.begin, previous.next);
			buffer_append_byte(&self->text, ' ');
		}
		if (item.kind == FLOW_BLOCK)
			buffer_printf(&self->text, "%" PRIx64 "*%u", item.begin, item.count);
		else if (item.kind == FLOW_GAP && item.gap == FLOW_GAP_DAMAGED)
			buffer_append_text(&self->text, "damage");
		else
			buffer_printf(&self->text, "%s@%" PRIx64, kinds[item.kind], item.begin);
		previous = item;
	}
	assert_int_equal(previous.kind, FLOW_END);
	return buffer_text(&self->text);
}

#define EXPECT(self, expected)                                                                     \
	(assert_string_equal(describe(self, 0), expected), block_log_forget(&(self)->log))

static void a_path_is_left_by_the_first_branch_that_fits(void **state)
{
	struct log_fixture *self = *state;
	EXPECT(self, "end@100");
	APPEND(self, 0x7, ENTER(FORK), ENTER(TARGET));
	EXPECT(self, "100*2 120*1 end@7");
	APPEND(self, 0x7, ENTER(FORK), ENTER_AFTER_WHOLE(TARGET));
	EXPECT(self, "100*2 103*3 107*1 120*1 end@7");
	APPEND(self, 0x7, ENTER(FORK), LEAVE(7), LEAVE(1), ENTER(TARGET));
	EXPECT(self, "100*2 103*3 120*1 end@7");
	APPEND(self, 0x203, ENTER(LOOP), ENTER(LOOP));
	EXPECT(self, "200*2 200*2 200*2 end@203");
	APPEND(self, 0x203, ENTER(LOOP), LEAVE(BLOCK_LOG_WHOLE));
	EXPECT(self, "200*2 200*2 end@203");
}

static void a_leave_cuts_a_path_at_any_instruction(void **state)
{
	struct log_fixture *self = *state;
	APPEND(self, 0x104, ENTER(FORK), LEAVE(0), ENTER(FORK), LEAVE(4));
	EXPECT(self, "100*2 103*1 end@104");
	APPEND(self, 0x306, ENTER(CALLS));
	EXPECT(self, "300*1 310*1 305*1 end@306");
	APPEND(self, 0x7, ENTER(CALLS), LEAVE(6), ENTER(ELSEWHERE));
	EXPECT(self, "300*1 310*1 500*1 end@7");
}

static void events_keep_their_details_and_all_64_bits(void **state)
{
	struct log_fixture *self = *state;
	APPEND(self, 0xffffffffff600000, ENTER(ELSEWHERE));
	block_log_event(&self->log, FLOW_SIGNAL, 11, 0x1);
	block_log_event(&self->log, FLOW_GAP, FLOW_GAP_OVERFLOW, 0x2);
	block_log_event(&self->log, FLOW_EXEC, 0, 0x3);
	block_log_event(&self->log, FLOW_ABORT, 0, 0x4);
	block_log_event(&self->log, FLOW_JUMP, 0, 0x5);
	assert_string_equal(describe(self, 0),
			    "500*1 signal@ffffffffff600000 gap@1 exec@2 abort@3 jump@4 end@5");
	CLEANUP(flow_close) struct flow *flow = block_log_read(&self->log, &self->paths, 1);
	struct flow_item item;
	assert_true(flow_next(flow, &item) && item.signal == 11);
	assert_true(flow_next(flow, &item) && item.gap == FLOW_GAP_OVERFLOW);
}

static void times_go_to_the_last_block_of_their_path(void **state)
{
	struct log_fixture *self = *state;
	const uint32_t words[] = {
		0xb8000009, 0xc0000009,       ENTER(CALLS), 0xbc000005,
		0xb8665544, 0xc0998877,       0xc0ffbbaa,   0xb8000001,
		0xc0000001, LEAVE(6),         0xbc000005,   ENTER(ELSEWHERE),
		0xb8000001, ENTER(ELSEWHERE), 0xb8000001,   0xc0000002,
	};
	const uint64_t times[] = {0, 0xbbaa998877665544, 0, 0x2000001};
	CLEANUP(path_blocks_deinit) struct path_blocks paths;
	path_blocks_init(&paths, &self->paths);
	CLEANUP(flow_close)
	struct flow *flow = block_log_read_words(words, ARRAY_SIZE(words), 7, &paths);
	struct flow_item item;
	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		assert_true(flow_next(flow, &item) && item.kind == FLOW_BLOCK);
		assert_int_equal(item.time, times[i]);
	}
	assert_true(flow_next(flow, &item) && item.kind == FLOW_END);
}

static void a_restarted_system_call_is_no_gap(void **state)
{
	struct log_fixture *self = *state;
	APPEND(self, 0x402, ENTER(KERNEL), ENTER(EMPTY), ENTER(AFTER_KERNEL), LEAVE(0));
	uint64_t seal = block_log_seal(&self->log);
	assert_int_equal(block_log_seal(&self->log), seal);
	assert_string_equal(describe(self, seal), "end@402");
	block_log_append(&self->log, NULL, 0, 0x400);
	assert_int_not_equal(block_log_seal(&self->log), seal);
	APPEND(self, 0x403, ENTER(KERNEL), ENTER(AFTER_KERNEL));
	assert_string_equal(describe(self, seal), "jump@402 400*1 402*1 end@403");
	EXPECT(self, "400*1 400*1 402*1 end@403");

	/* Recording starts while the thread is in the call. */
	block_log_seal(&self->log);
	APPEND(self, 0x402, ENTER(KERNEL));
	assert_string_equal(describe(self, self->log.oldest), "400*1 end@402");
}

static void nonsense_is_a_gap(void **state)
{
	struct log_fixture *self = *state;
	APPEND(self, 0x7, ENTER(AFTER_KERNEL), ENTER(ELSEWHERE));
	EXPECT(self, "402*1 damage 500*1 end@7");
	APPEND(self, 0x7, ENTER(FORK), LEAVE(3), ENTER(ELSEWHERE));
	EXPECT(self, "100*2 damage 500*1 end@7");
	APPEND(self, 0x7, ENTER(FORK), LEAVE(2), ENTER(FORK), LEAVE(10), ENTER(ELSEWHERE));
	EXPECT(self, "damage 500*1 end@7");
	APPEND(self, 0x7, ENTER(FORK), ENTER(99), 0, 0xffffffff, ENTER(BROKEN), ENTER(ELSEWHERE));
	EXPECT(self, "damage 500*1 end@7");
}

static void random_words_give_a_continuous_flow(void **state)
{
	struct log_fixture *self = *state;
	unsigned seed = 1;
	for (int i = 0; i < 20000; i++) {
		uint32_t low = rand_r(&seed) % 22;
		uint32_t words[] = {low, low, LEAVE(low), 0xc0000000,
				    (uint32_t)rand_r(&seed) << 26};
		APPEND(self, low, words[rand_r(&seed) % ARRAY_SIZE(words)]);
		if (i % 50 == 0)
			describe(self, rand_r(&seed) % (i + 1));
	}
}

static void expect_newest(const struct block_log *log, uint64_t count)
{
	assert_int_equal(log->position - log->oldest, count);
	for (uint64_t position = log->oldest; position < log->position;) {
		size_t size;
		const uint32_t *words = block_log_span(log, position, &size);
		for (size_t i = 0; i < size; i++)
			assert_int_equal(words[i], position++);
	}
}

static void append_positions(struct block_log *log, size_t count)
{
	AUTO_FREE uint32_t *words = xcalloc(count, sizeof(*words));
	for (size_t i = 0; i < count; i++)
		words[i] = log->position + i;
	block_log_append(log, words, count, 0);
}

static void the_ring_keeps_the_newest_words(void **state)
{
	struct block_log *log = &((struct log_fixture *)*state)->log;
	append_positions(log, 1000);
	append_positions(log, 100);
	expect_newest(log, 1024);
	block_log_resize(log, 1 << 30);
	append_positions(log, 3000);
	expect_newest(log, 4024);
	assert_int_equal(log->allocated, 4096);
	block_log_resize(log, 8192);
	expect_newest(log, 2048);
	append_positions(log, 5001);
	expect_newest(log, 2048);
}

static void a_ring_that_wraps_inside_a_record_starts_after_it(void **state)
{
	struct log_fixture *self = *state;
	block_log_event(&self->log, FLOW_JUMP, 0, 0x200);
	for (int i = 0; i < 511; i++)
		APPEND(self, 0x200, ENTER(LOOP), LEAVE(0));
	APPEND(self, 0x203, ENTER(LOOP));
	assert_string_equal(describe(self, 0), "200*2 end@203");
	bool used[LOOP + 1] = {0};
	block_log_mark_paths(&self->log, used, ARRAY_SIZE(used));
	assert_true(used[LOOP] && !used[FORK]);
}

#define WITH_FIXTURE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_FIXTURE(a_path_is_left_by_the_first_branch_that_fits),
		WITH_FIXTURE(a_leave_cuts_a_path_at_any_instruction),
		WITH_FIXTURE(events_keep_their_details_and_all_64_bits),
		WITH_FIXTURE(times_go_to_the_last_block_of_their_path),
		WITH_FIXTURE(a_restarted_system_call_is_no_gap),
		WITH_FIXTURE(nonsense_is_a_gap),
		WITH_FIXTURE(random_words_give_a_continuous_flow),
		WITH_FIXTURE(the_ring_keeps_the_newest_words),
		WITH_FIXTURE(a_ring_that_wraps_inside_a_record_starts_after_it),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
