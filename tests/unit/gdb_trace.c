/* Random walks through a small program go through each writer, and are read back as GDB reads
 * them: PT with libipt's instruction decoder, and BTS by walking each block. */
#include "decoder/flow/gdb_trace.h"

#include <intel-pt.h>

#include "tests/unit/unit.h"

/* GDB's listing is modelled as addresses, with these values for gaps. */
enum {
	OVERFLOW = 1,
	DISABLED = 2
};
typedef VECTOR(address_t) listing;

/* The program repeats every 256 bytes, except in page 0, which is unmapped. */
static const uint8_t program[256] = {
	0x90,                            /* 00 nop */
	0x75, 0xfd,                      /* 01 jne 00 */
	0xe8, 0x0d, 0,    0,    0,       /* 03 call 15 */
	0x0f, 0x05,                      /* 08 syscall */
	0xff, 0xd0,                      /* 0a call *%rax */
	0xcc,                            /* 0c int3 */
	0xe3, 0x00,                      /* 0d jrcxz 0f */
	0xf3, 0xa4,                      /* 0f rep movsb */
	0xe2, 0xed,                      /* 11 loop 00 */
	0xff, 0xe0,                      /* 13 jmp *%rax */
	0xc7, 0xf8, 0,    0,    0,    0, /* 15 xbegin 1b */
	0xc2, 0x08, 0,                   /* 1b ret $8 */
	0xeb, 0xfe,                      /* 1e jmp 1e */
	0x90,                            /* 20 nop */
	0xeb, 0x01,                      /* 21 jmp 24 */
	0x90,                            /* 23 nop */
	0x90,                            /* 24 nop */
	0xeb, 0xfc,                      /* 25 jmp 23 */
	0xe8, 0xfb, 0xff, 0xff, 0xff,    /* 27 call 27 */
	0x9b,                            /* 2c fwait */
	0xdb, 0xe3,                      /* 2d fninit */
	0xcd, 0x80,                      /* 2f int $0x80 */
	0x48, 0xcf,                      /* 31 iretq */
};
static const uint8_t entries[] = {0, 1, 3, 8, 0x0a, 0x0f, 0x13, 0x1b, 0x1e, 0x20, 0x27, 0x2c};
static const address_t copies[] = {0x1000, 0x1100, 0x400000, 0x7fff00001000, 0xffffffffff600000};

static size_t read_program(void *context, address_t address, void *bytes, size_t size)
{
	const struct range *changed = context;
	if (address < PAGE_BYTES)
		return 0;
	for (size_t i = 0; i < size; i++)
		((uint8_t *)bytes)[i] = program[(address + i) % 256] ^
					(changed && range_contains(*changed, address + i));
	return size;
}

static struct insn insn_at(address_t pc)
{
	struct insn insn;
	assert_true(insn_decode(&insn, pc, &program[pc % 256], INSN_MAX_BYTES));
	return insn;
}

struct script {
	struct flow flow;
	VECTOR(struct flow_item) items;
	size_t given;
	address_t pc;
	unsigned seed;
	listing expected; /* as from PT */
};

static bool script_next(struct flow *flow, struct flow_item *item)
{
	struct script *self = CONTAINER_OF(flow, struct script, flow);
	if (self->given == self->items.count)
		return false;
	*item = self->items.items[self->given++];
	return true;
}

static void script_rewind(struct flow *flow)
{
	CONTAINER_OF(flow, struct script, flow)->given = 0;
}

static void script_deinit(struct script *self)
{
	vector_deinit(&self->items);
	vector_deinit(&self->expected);
}

static address_t anywhere(struct script *self)
{
	address_t copy = copies[rand_r(&self->seed) % ARRAY_SIZE(copies)];
	return copy + entries[rand_r(&self->seed) % ARRAY_SIZE(entries)];
}

static void add_event(struct script *self, enum flow_kind kind, address_t next)
{
	vector_push(&self->items, (struct flow_item){kind, self->pc, next});
	if (kind == FLOW_EXEC)
		self->expected.count = 0;
	else if (kind == FLOW_GAP)
		vector_push(&self->expected, OVERFLOW);
	else if (kind == FLOW_JUMP && next != self->pc && self->expected.count)
		vector_push(&self->expected, DISABLED);
	self->pc = next;
}

/* Runs one instruction. An indirect branch goes to `indirect`. */
static void add_step(struct script *self, address_t indirect)
{
	struct insn insn = insn_at(self->pc);
	struct flow_item item = {FLOW_BLOCK, self->pc, indirect, .code = &program[self->pc % 256]};
	item.last = self->pc;
	item.end = insn_end(&insn);
	item.count = 1;
	item.class = insn.class;
	if (insn.class == INSN_PLAIN ||
	    (insn.class == INSN_CONDITIONAL && rand_r(&self->seed) % 4 == 0))
		item.next = item.end;
	else if (insn.class <= INSN_CALL)
		item.next = insn.target;
	vector_push(&self->items, item);
	vector_push(&self->expected, self->pc);
	self->pc = item.next;
}

static struct script script_at(address_t pc, unsigned seed)
{
	return (struct script){.flow = {script_next, script_rewind}, .pc = pc, .seed = seed};
}

/* One move in `calm` is an event. */
static struct script random_walk(unsigned seed, unsigned moves, unsigned calm)
{
	static const enum flow_kind events[] = {FLOW_SIGNAL, FLOW_ABORT, FLOW_JUMP, FLOW_GAP};
	struct script self = script_at(0, seed);
	self.pc = anywhere(&self);
	for (unsigned i = 0; i < moves; i++) {
		if (rand_r(&self.seed) % calm)
			add_step(&self, anywhere(&self));
		else if (moves < 100 && rand_r(&self.seed) % 20 == 0)
			add_event(&self, FLOW_EXEC, anywhere(&self));
		else
			add_event(&self, events[rand_r(&self.seed) % 4], anywhere(&self));
	}
	add_event(&self, FLOW_END, self.pc);
	return self;
}

static int read_for_libipt(uint8_t *bytes, size_t size, const struct pt_asid *asid, uint64_t ip,
			   void *context)
{
	(void)asid;
	return read_program(context, ip, bytes, size) ? (int)size : -pte_nomap;
}

static int take_events(struct pt_insn_decoder *decoder, int status, listing *listed)
{
	while (status >= 0 && status & pts_event_pending) {
		struct pt_event event;
		status = pt_insn_event(decoder, &event, sizeof(event));
		if (status >= 0 && event.type == ptev_overflow)
			vector_push(listed, OVERFLOW);
		if (status >= 0 && event.type == ptev_enabled && !event.status_update &&
		    !event.variant.enabled.resumed && listed->count)
			vector_push(listed, DISABLED);
	}
	return status;
}

/* Decodes from a sync point, counting from 0, to the end. Returns false if there are not so many.
 */
static bool decode_pt(const struct buffer *packets, int sync, listing *listed)
{
	struct pt_config config;
	pt_config_init(&config);
	config.begin = packets->data;
	config.end = packets->data + packets->size;
	struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
	pt_image_set_callback(pt_insn_get_image(decoder), read_for_libipt, NULL);
	int status;
	do
		status = pt_insn_sync_forward(decoder);
	while (sync-- && status >= 0);
	bool found = status >= 0;
	struct pt_insn insn;
	while ((status = take_events(decoder, status, listed)) >= 0 &&
	       (status = pt_insn_next(decoder, &insn, sizeof(insn))) >= 0) {
		vector_push(listed, insn.ip);
		assert_in_range(listed->count, 0, 1000000);
	}
	assert_int_equal(status, -pte_eos);
	pt_insn_free_decoder(decoder);
	return found;
}

static void expect_suffix(const listing *listed, const listing *expected)
{
	assert_in_range(listed->count, 0, expected->count);
	for (size_t i = 1; i <= listed->count; i++)
		assert_int_equal(listed->items[listed->count - i],
				 expected->items[expected->count - i]);
}

/* Returns the number of sync points. */
static int check_pt(struct script *script)
{
	CLEANUP(buffer_deinit) struct buffer packets = {0};
	script_rewind(&script->flow);
	assert_null(pt_write(&script->flow, &packets));
	listing listed = {0};
	int sync = 0;
	for (; decode_pt(&packets, sync, &listed); sync++) {
		if (sync == 0)
			assert_int_equal(listed.count, script->expected.count);
		expect_suffix(&listed, &script->expected);
		listed.count = 0;
	}
	vector_deinit(&listed);
	assert_int_not_equal(sync, 0);
	return sync;
}

static void check_bts(struct script *script)
{
	bts_blocks blocks = {0};
	script_rewind(&script->flow);
	bts_write(&script->flow, &blocks);
	listing listed = {0}, expected = {0};
	vector_each(block, &blocks) {
		assert_int_not_equal(block->begin, 0);
		if (block->begin > block->end)
			vector_push(&listed, OVERFLOW);
		for (address_t pc = block->begin; pc <= block->end; pc += insn_at(pc).length) {
			vector_push(&listed, pc);
			assert_true(program[pc % 256] != 0x9b || pc == block->end);
		}
	}
	vector_each(address, &script->expected)
		if (*address != DISABLED)
			vector_push(&expected, *address);
	vector_push(&expected, script->pc);
	assert_int_equal(listed.count, expected.count);
	expect_suffix(&listed, &expected);
	vector_deinit(&listed);
	vector_deinit(&expected);
	vector_deinit(&blocks);
}

TEST(short_walks_read_back_exactly)
{
	for (unsigned seed = 0; seed < 20000; seed++) {
		CLEANUP(script_deinit)
		struct script script = random_walk(seed, seed % 41, 2 + seed % 13);
		check_pt(&script);
		check_bts(&script);
	}
}

TEST(long_walks_read_back_from_every_sync_point)
{
	for (unsigned calm = 5; calm < 1000; calm *= 3) {
		CLEANUP(script_deinit) struct script script = random_walk(calm, 30000, calm);
		assert_in_range(check_pt(&script), 2, 100);
		check_bts(&script);
	}
}

TEST(a_jump_to_unmapped_memory_is_the_last_instruction)
{
	CLEANUP(script_deinit) struct script script = script_at(0x1013, 0);
	add_step(&script, 0);
	add_event(&script, FLOW_SIGNAL, 0x1013);
	add_step(&script, 0x10);
	add_event(&script, FLOW_END, script.pc);
	check_pt(&script);
}

TEST(only_blocks_that_start_with_the_flow_serve_as_a_delta)
{
	for (enum flow_kind kind = FLOW_SIGNAL; kind <= FLOW_EXEC; kind++) {
		for (int steps_first = 0; steps_first < 2; steps_first++) {
			CLEANUP(script_deinit) struct script script = script_at(0x1000, 0);
			if (steps_first)
				add_step(&script, 0);
			add_event(&script, kind, 0x1020);
			add_event(&script, FLOW_END, script.pc);
			bts_blocks blocks = {0};
			assert_int_equal(bts_write(&script.flow, &blocks),
					 steps_first && kind != FLOW_EXEC);
			vector_deinit(&blocks);
		}
	}
}

TEST(changed_code_becomes_one_gap)
{
	CLEANUP(script_deinit) struct script script = script_at(0x1013, 0);
	add_step(&script, 0x400020);
	add_step(&script, 0);
	add_step(&script, 0);
	add_event(&script, FLOW_SIGNAL, 0x1013);
	add_step(&script, 0x13);
	add_step(&script, 0x1000);
	add_event(&script, FLOW_END, script.pc);

	static const struct flow_item expected[] = {
		{FLOW_BLOCK, 0x1013, 0x400020},  {FLOW_GAP, 0x400020, 0x400024},
		{FLOW_SIGNAL, 0x400024, 0x1013}, {FLOW_BLOCK, 0x1013, 0x13},
		{FLOW_GAP, 0x13, 0x1000},        {FLOW_END, 0x1000, 0x1000},
	};
	struct range changed = {0x400020, 0x400022};
	CLEANUP(flow_close)
	struct flow *flow = flow_against_memory(&script.flow, read_program, &changed);
	struct flow_item item;
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
		assert_true(flow_next(flow, &item));
		assert_int_equal(item.kind, expected[i].kind);
		assert_int_equal(item.begin, expected[i].begin);
		assert_int_equal(item.next, expected[i].next);
		assert_true(item.kind != FLOW_GAP || item.gap == FLOW_GAP_CODE);
	}
	assert_false(flow_next(flow, &item));
}

TEST(the_newest_instructions_are_an_exact_suffix)
{
	CLEANUP(script_deinit) struct script script = script_at(0x1000, 0);
	for (int lap = 0; lap < 20; lap++) {
		add_step(&script, 0);
		add_step(&script, 0);
		/* Make one block of the nop and the branch. */
		struct flow_item *branch = &script.items.items[--script.items.count];
		branch->begin = branch[-1].begin;
		branch->code = branch[-1].code;
		branch->count = 2;
		branch[-1] = *branch;
		add_event(&script, FLOW_SIGNAL, 0x1000);
	}
	add_event(&script, FLOW_END, script.pc);
	for (uint64_t limit = 1; limit < 45; limit++) {
		uint64_t total, count = 0;
		CLEANUP(flow_close) struct flow *flow = flow_newest(&script.flow, limit, &total);
		struct flow_item item;
		while (flow_next(flow, &item) && item.kind != FLOW_END) {
			if (item.kind != FLOW_BLOCK)
				continue;
			assert_int_equal(item.begin, 0x1002 - item.count);
			assert_memory_equal(item.code, &program[item.begin % 256],
					    item.end - item.begin);
			count += item.count;
		}
		assert_int_equal(item.kind, FLOW_END);
		assert_int_equal(total, 40);
		assert_int_equal(count, MIN(limit, total));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(short_walks_read_back_exactly),
		cmocka_unit_test(long_walks_read_back_from_every_sync_point),
		cmocka_unit_test(a_jump_to_unmapped_memory_is_the_last_instruction),
		cmocka_unit_test(only_blocks_that_start_with_the_flow_serve_as_a_delta),
		cmocka_unit_test(the_newest_instructions_are_an_exact_suffix),
		cmocka_unit_test(changed_code_becomes_one_gap),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
