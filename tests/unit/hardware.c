/* PT and BTS as flow, in the cases that the simulated CPU does not make. */
#include <inttypes.h>

#include "base/buffer.h"
#include "decoder/flow/pt_packets.h"
#include "tests/unit/unit.h"

/* The test program lies across an edge of the code store's windows, and so does its first
 * instruction. */
#define BASE 0x1ffffc
static const uint8_t program[] = {
	0xc7, 0xf8, 0x04, 0, 0, 0, /* 00 xbegin 0a */
	0x90,                      /* 06 nop */
	0x75, 0xfd,                /* 07 jne 06 */
	0x90,                      /* 09 nop */
	0x90,                      /* 0a nop */
	0xcd, 0x80,                /* 0b int $0x80 */
	0x0f, 0x05,                /* 0d syscall */
	0xc3,                      /* 0f ret */
	0xeb, 0xfe,                /* 10 jmp 10 */
};

/* Addresses are given as offsets into the program. */
#define AT(opcode, offset)                                                                         \
	(opcode) | 2 << 5, (uint8_t)(BASE + (offset)), (BASE + (offset)) >> 8 & 0xff,              \
		(BASE + (offset)) >> 16, 0
#define TIP(offset) AT(0x0d, offset)
#define PGE(offset) AT(0x11, offset)
#define FUP(offset) AT(0x1d, offset)
#define PGD 0x01
#define TAKEN 0x06
#define NOT_TAKEN 0x04
#define OVF 0x02, 0xf3
#define BEGIN_TRANSACTION 0x99, 0x21
#define ABORT_TRANSACTION 0x99, 0x22
#define PSB4 0x02, 0x82, 0x02, 0x82
#define SYNC(offset) PSB4, PSB4, PSB4, PSB4, 0x99, 0x01, FUP(offset), 0x02, 0x23

static bool find_code(struct code_source *source, address_t address, uint64_t time,
		      struct code_region *region)
{
	(void)source, (void)time;
	*region = (struct code_region){range_sized(BASE, sizeof(program)), UINT64_MAX};
	return range_contains(region->range, address);
}

static size_t read_code(struct code_source *source, const struct code_region *region,
			address_t address, void *bytes, size_t size)
{
	(void)source, (void)region;
	memcpy(bytes, program + (address - BASE), size);
	return size;
}

static int set_up(void **state)
{
	static struct code_source source = {find_code, read_code};
	return error_report(code_store_create(&source, (struct code_store **)state));
}

static int tear_down(void **state)
{
	code_store_destroy((struct code_store **)state);
	return 0;
}

/* Checks that the flow is well formed, and matches `expected`: the offsets of its instructions and
 * the kinds of its events. */
static void expect(struct flow *flow, const char *expected)
{
	static const char *const kinds[] = {NULL, "signal", "abort", "jump", NULL, "exec", "end"};
	static const char *const gaps[] = {"unrecorded", "overflow", "code", "damaged"};
	CLEANUP(buffer_deinit) struct buffer text = {0};
	struct flow_item item, previous = {0};
	for (bool first = true; flow_next(flow, &item); first = false, previous = item) {
		assert_true(first || item.begin == previous.next);
		if (item.kind != FLOW_BLOCK) {
			buffer_printf(&text, "%s ",
				      item.kind == FLOW_GAP ? gaps[item.gap] : kinds[item.kind]);
			continue;
		}
		assert_memory_equal(item.code, program + (item.begin - BASE),
				    item.end - item.begin);
		struct insn insn;
		for (address_t pc = item.begin; item.count--; pc = insn_end(&insn)) {
			assert_true(insn_decode(&insn, pc, program + (pc - BASE), item.end - pc));
			if (expected)
				buffer_printf(&text, "%" PRIx64 " ", pc - BASE);
		}
	}
	flow_close(&flow);
	assert_int_equal(previous.kind, FLOW_END);
	text.size--;
	if (expected)
		assert_string_equal(buffer_text(&text), expected);
}

#define EXPECT_PT(pc, expected, ...)                                                               \
	expect(pt_read(&(struct hardware_piece){(uint8_t[]){__VA_ARGS__},                          \
						sizeof((uint8_t[]){__VA_ARGS__}), 0, pc, *state},  \
		       &(struct pt_origin){0}),                                                    \
	       expected)

static void an_abort_is_an_event(void **state)
{
	EXPECT_PT(0, "0 6 7 6 abort a end", SYNC(0), BEGIN_TRANSACTION, FUP(0), TAKEN,
		  ABORT_TRANSACTION, FUP(7), TIP(0xa), FUP(0xb), PGD);
	/* An interrupt aborts the transaction, and the kernel returns to the fallback. */
	EXPECT_PT(0, "0 6 abort a signal 9 end", SYNC(0), BEGIN_TRANSACTION, FUP(0),
		  ABORT_TRANSACTION, FUP(7), PGD, PGE(0xa), FUP(0xb), PGD, PGE(9), FUP(0xa), PGD);
}

static void visits_to_the_kernel_are_told_apart(void **state)
{
	EXPECT_PT(0, "a b d end", SYNC(0xa), FUP(0xb), PGD, PGE(0xd), PGD);
	EXPECT_PT(0, "d d signal 9 end", SYNC(0xd), PGD, PGE(0xd), PGD, PGE(9), FUP(0xa), PGD);
	EXPECT_PT(BASE + 6, "9 jump end", SYNC(9), FUP(0xa), PGD);
}

static void nothing_is_guessed_past_the_last_packet(void **state)
{
	EXPECT_PT(0, "6 7 end", SYNC(6), NOT_TAKEN);
	EXPECT_PT(BASE + 0xa, "6 7 9 end", SYNC(6), NOT_TAKEN);
}

static void losses_are_gaps(void **state)
{
	EXPECT_PT(0, "6 7 overflow 9 end", SYNC(6), TAKEN, OVF, FUP(9), FUP(0xa), PGD);
	EXPECT_PT(0, "f code 9 end", SYNC(0xf), TIP(0x100), TAKEN, 0, SYNC(9), FUP(0xa), PGD);
	EXPECT_PT(0, "f unrecorded 9 end", SYNC(0xf), AT(PGD, 0x100), PGE(9), FUP(0xa), PGD);
}

static void random_damage_always_ends(void **state)
{
	const uint8_t whole[] = {SYNC(6),  TAKEN,     NOT_TAKEN, FUP(0xb),  PGD,
				 PGE(0xf), TIP(0xf),  TIP(6),    SYNC(0xd), PGD,
				 PGE(0xf), TIP(0x10), TAKEN};
	unsigned seed = 1;
	for (int round = 0; round < 150; round++) {
		uint8_t packets[sizeof(whole)];
		memcpy(packets, whole, sizeof(whole));
		for (int flips = round % 4; flips--;)
			packets[rand_r(&seed) % sizeof(packets)] ^= 1 << rand_r(&seed) % 8;
		struct hardware_piece piece = {packets, sizeof(packets) - round % 7,
					       .code = *state};
		expect(pt_read(&piece, &(struct pt_origin){0}), NULL);
		expect(bts_read(&piece), NULL);
	}
}

static void pieces_part_where_a_psb_gives_the_pc(void **state)
{
	(void)state;
	const uint8_t packets[] = {PSB4,
				   PSB4,
				   PSB4,
				   PSB4,
				   0x02,
				   0x23,
				   PGE(6),
				   TAKEN,
				   SYNC(6),
				   TAKEN,
				   /* by erratum BDM70 */ SYNC(0),
				   PGE(6),
				   TAKEN};
	address_t pc = 0;
	assert_int_equal(pt_find_cut(packets, sizeof(packets), 0, &pc), 24);
	assert_int_equal(pc, BASE + 6);
	assert_int_equal(pt_find_cut(packets, sizeof(packets), 25, &pc), sizeof(packets));
}

static void times_get_their_top_byte_back(void **state)
{
	(void)state;
	const uint64_t wrap = UINT64_C(1) << 56;
	assert_int_equal(pt_widen_time(5, 3 * wrap + 9), 3 * wrap + 5);
	assert_int_equal(pt_widen_time(5, wrap - 9), wrap + 5);
	assert_int_equal(pt_widen_time(wrap - 5, wrap + 9), wrap - 5);
	assert_int_equal(pt_widen_time(wrap - 5, 0), wrap - 5);
}

#define EXPECT_BTS(start, pc, expected, ...)                                                       \
	expect(bts_read(&(struct hardware_piece){(uint8_t *)(uint64_t[]){__VA_ARGS__},             \
						 sizeof((uint64_t[]){__VA_ARGS__}), start, pc,     \
						 *state}),                                         \
	       expected)

static void bts_lists_only_what_its_records_prove(void **state)
{
	EXPECT_BTS(BASE, BASE + 0xf, "0 6 7 6 7 9 a b d end", BASE + 7, BASE + 6);
	EXPECT_BTS(0, BASE + 7, "7 6 end", BASE + 7, BASE + 6);
	EXPECT_BTS(BASE + 0xf, BASE + 0x10, "unrecorded 10 end", BASE + 0x10, BASE + 0x10);
	EXPECT_BTS(BASE + 6, BASE + 6, "overflow 7 end", BTS_MARK_LOST, 0, BASE + 7, BASE + 6);
	EXPECT_BTS(BASE + 6, BASE + 0xa, "damaged 9 end", BASE + 7, BASE, BASE + 6, BASE + 9);
	EXPECT_BTS(BASE, BASE + 0xa, "0 signal 9 end", BTS_MARK_AT, BASE + 6, BTS_MARK_SIGNAL + 2,
		   BASE + 9);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_abort_is_an_event),
		cmocka_unit_test(visits_to_the_kernel_are_told_apart),
		cmocka_unit_test(nothing_is_guessed_past_the_last_packet),
		cmocka_unit_test(losses_are_gaps),
		cmocka_unit_test(random_damage_always_ends),
		cmocka_unit_test(pieces_part_where_a_psb_gives_the_pc),
		cmocka_unit_test(times_get_their_top_byte_back),
		cmocka_unit_test(bts_lists_only_what_its_records_prove),
	};
	return cmocka_run_group_tests(tests, set_up, tear_down);
}
