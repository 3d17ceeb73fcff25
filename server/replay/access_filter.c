#include "server/replay/access_filter.h"

#include "server/replay/accesses.h"

/* The first level has the address of a leaf for each value of a number's bits 16 to 31, and a leaf
 * has a byte for each value of the bits below. That byte is 0 for no access, or else 1 << N if an
 * access of 2^N bytes or more that begins there reaches the ranges. */
#define LEAF_BYTES UINT64_C(0x10000)
#define ROOT_ENTRIES UINT64_C(0x10000)
#define LEAVES_AT (REGION_FILTER + ROOT_ENTRIES * sizeof(cache_address))
#define LEAVES ((REGION_FILTER_END - LEAVES_AT) / LEAF_BYTES)
#define EMPTY_LEAF 0
#define FULL_LEAF 1
#define WIDEST_ACCESS 64

#define SCRATCH SPILL_GS /* The slot in the ring is free while gs is ours. */
#define SPARE_EXITS 8    /* for the fragment's prologue and its end */
#define JLE 0x7e

struct table {
	struct cache *cache;
	uint8_t leaf_of[ROOT_ENTRIES];
	size_t leaves;
	bool overflowed;
};

static uint8_t *leaf_bytes(const struct table *table, size_t leaf)
{
	return table->cache->region.data + LEAVES_AT + leaf * LEAF_BYTES;
}

/* Gives some numbers a byte, unless they have one that takes in more. */
static void fill(struct table *table, struct range numbers, uint8_t value)
{
	numbers.end = MIN(numbers.end, numbers.begin + ROOT_ENTRIES * LEAF_BYTES);
	for (uint64_t at = numbers.begin, end; at < numbers.end; at = end) {
		end = MIN(numbers.end, align_down(at, LEAF_BYTES) + LEAF_BYTES);
		uint8_t *leaf = &table->leaf_of[at / LEAF_BYTES % ROOT_ENTRIES];
		bool whole = end - at == LEAF_BYTES;
		bool no_room = !whole && *leaf == EMPTY_LEAF && table->leaves == LEAVES;
		table->overflowed |= no_room;
		if (whole || no_room) {
			*leaf = FULL_LEAF;
			continue;
		}
		if (*leaf == EMPTY_LEAF) {
			*leaf = table->leaves++;
			memset(leaf_bytes(table, *leaf), 0, LEAF_BYTES);
		}
		for (uint8_t *byte = leaf_bytes(table, *leaf) + at % LEAF_BYTES; at < end;
		     at++, byte++)
			*byte = *byte ? MIN(*byte, value) : value;
	}
}

bool access_filter_publish(const struct access_filter *filter, struct cache *cache)
{
	if (!filter->kind)
		return true;
	AUTO_FREE struct table *table = xcalloc(1, sizeof(*table));
	table->cache = cache;
	table->leaves = FULL_LEAF + 1;
	memset(leaf_bytes(table, EMPTY_LEAF), 0, LEAF_BYTES);
	memset(leaf_bytes(table, FULL_LEAF), 1, LEAF_BYTES);
	uint64_t unit = filter->kind == FILTER_PAGES ? PAGE_BYTES : 1;
	vector_each(range, &filter->ranges) {
		fill(table, (struct range){range->begin / unit, range->end / unit}, 1);
		for (uint8_t size = 2; unit == 1 && size <= WIDEST_ACCESS; size *= 2)
			fill(table, (struct range){range->begin - (size - 1), range->begin}, size);
	}
	cache_address *root = (cache_address *)(cache->region.data + REGION_FILTER);
	for (size_t i = 0; i < ROOT_ENTRIES; i++)
		root[i] =
			region_address(&cache->region, LEAVES_AT + table->leaf_of[i] * LEAF_BYTES);
	return !table->overflowed;
}

enum test {
	TEST_NONE,
	TEST_TABLE,
	TEST_ROUNDS, /* whether the rounds of a rep instruction come near the ranges */
	TEST_ALWAYS, /* its addresses are too rare a kind to be worked out in the cache */
};

static enum test test_for(const struct access_filter *filter, const struct cache *cache,
			  const struct accesses *accesses, const struct access *access)
{
	const ZydisDecodedOperandMem *place = &access->place;
	bool fs = place->segment == ZYDIS_REGISTER_FS;
	bool fixed = place->base == ZYDIS_REGISTER_RIP || (!place->base && !place->index);
	bool rare = access->index_bytes || place->segment == ZYDIS_REGISTER_GS ||
		    place->index == ZYDIS_REGISTER_AL || accesses->address_32;
	if (filter->kind == FILTER_PAGES)
		return fs || fixed || rare || place->base == ZYDIS_REGISTER_RSP ? TEST_NONE
										: TEST_TABLE;
	if (!access->writes && filter->kind == FILTER_WRITES)
		return TEST_NONE;
	if (rare || access->bit_offset || access->size > WIDEST_ACCESS ||
	    (fs && (!cache->options.gs_instructions || accesses->repeats ||
		    place->base == ZYDIS_REGISTER_RIP)))
		return TEST_ALWAYS;
	if (accesses->repeats)
		return TEST_ROUNDS;
	if (!fixed || fs)
		return TEST_TABLE;
	struct range range = access_range(accesses, access, &(struct user_regs_struct){0}, 1);
	return range_set_overlaps(&filter->ranges, range) ? TEST_ALWAYS : TEST_NONE;
}

size_t access_filter_limit(const struct access_filter *filter, const struct plan *plan)
{
	size_t count = 0, exits = SPARE_EXITS;
	for (; filter->kind && count < plan->count; count++) {
		const struct operation *operation = &plan->operations[count];
		struct accesses accesses;
		accesses_decode(&accesses, &operation->insn, operation->code);
		exits += accesses.count + (operation->insn.class != INSN_PLAIN);
		if (exits > FRAGMENT_MAX_EXITS)
			return count;
	}
	return plan->count;
}

/* lea rcx, [BASE+INDEX*SCALE+DISPLACEMENT], where either register may be NO_REGISTER */
static void emit_lea(struct emitter *emitter, unsigned base, unsigned index, unsigned scale,
		     int64_t displacement)
{
	bool based = base != NO_REGISTER;
	base = based ? base : REGISTER_RBP;
	index = index == NO_REGISTER ? REGISTER_RSP : index;
	EMIT(emitter, 0x48 | (index >> 3) << 1 | base >> 3, 0x8d, based ? 0x8c : 0x0c,
	     __builtin_ctz(MAX(scale, 1)) << 6 | (index & 7) << 3 | (base & 7));
	emit_number(emitter, displacement, 4);
}

static void emit_shift_left(struct emitter *emitter, unsigned bits)
{
	for (; bits >= 3; bits -= 3)
		emit_lea(emitter, NO_REGISTER, REGISTER_RCX, 8, 0);
	for (; bits; bits--)
		EMIT(emitter, 0x48, 0x8d, 0x0c, 0x09); /* lea rcx, [rcx+rcx] */
}

/* Puts an operand's address in rcx, which has been spilled and still has the program's value. */
static void emit_operand_address(struct emitter *emitter, const ZydisDecodedOperandMem *place)
{
	unsigned base = place->base ? access_register_number(place->base) : NO_REGISTER;
	unsigned index = place->index ? access_register_number(place->index) : NO_REGISTER;
	unsigned r11 = base == REGISTER_RCX || index == REGISTER_RCX ? REGISTER_RAX : REGISTER_RCX;
	bool uses_r11 = base == REGISTER_R11 || index == REGISTER_R11;
	bool fs = place->segment == ZYDIS_REGISTER_FS;
	if (fs || (uses_r11 && r11 == REGISTER_RAX))
		emit_spill_rax(emitter);
	if (uses_r11)
		emit_context_move(emitter, LOAD, r11, CONTEXT_R11);
	if (place->disp.value != (int32_t)place->disp.value)
		emit_constant(emitter, REGISTER_RCX, place->disp.value);
	else
		emit_lea(emitter, base == REGISTER_R11 ? r11 : base,
			 index == REGISTER_R11 ? r11 : index, place->scale, place->disp.value);
	if (fs) /* rdfsbase rax ; lea rcx, [rcx+rax] */
		EMIT(emitter, 0xf3, 0x48, 0x0f, 0xae, 0xc0, 0x48, 0x8d, 0x0c, 0x01);
	if (emitter->now.state & STATE_RAX_SPILLED)
		emit_restore_rax(emitter);
}

/* Leaves rcx 0 unless the table has the access. A page's number is shifted to start at a byte.
 *	mov [r11+SCRATCH], rcx ; mov rcx, ROOT/8 ; mov cx, [r11+HIGH] ; mov rcx, [rcx*8]
 *	mov cx, [r11+LOW] ; movzx ecx, byte [rcx] */
static void emit_table_test(struct emitter *emitter, const struct access *access, bool by_page)
{
	uint8_t low = SCRATCH + (by_page ? 2 : 0);
	emit_operand_address(emitter, &access->place);
	emit_shift_left(emitter, by_page ? 4 : 0);
	EMIT(emitter, 0x49, STORE, 0x4b, SCRATCH);
	emit_constant(emitter, REGISTER_RCX,
		      region_address(&emitter->cache->region, REGION_FILTER).value / 8);
	EMIT(emitter, 0x66, 0x41, LOAD, 0x4b, low + 2, 0x48, LOAD, 0x0c, 0xcd, 0, 0, 0, 0);
	EMIT(emitter, 0x66, 0x41, LOAD, 0x4b, low, 0x0f, 0xb6, 0x09);
	if (by_page)
		return;
	/* The bits of wider accesses than this one fall off the top of cl. */
	emit_shift_left(emitter, access->size == 1 ? 7 : __builtin_clz(access->size - 1) - 25);
	EMIT(emitter, 0x0f, 0xb6, 0xc9); /* movzx ecx, cl */
}

/* Leaves rcx 0 if the rounds cannot reach from the pointer, either way, to the span of the ranges.
 * A count that is negative, as a search's often is, reaches everywhere.
 *	mov rcx, -MIDDLE ; add rcx, POINTER ; jns 1f ; neg rcx     the distance
 * 1:	mov [r11+SCRATCH], rcx ; mov rcx, -HALF ; add rcx, [r11+SCRATCH] ; sar rcx, SIZE
 *	jle 2f ; cmp rcx, [r11+FIRST]
 *	setbe cl ; jmp 3f ; 2: mov cl, 1 ; 3: movzx ecx, cl */
static void emit_rounds_test(struct emitter *emitter, const struct access *access,
			     const range_set *ranges)
{
	struct range span = {ranges->items[0].begin, ranges->items[ranges->count - 1].end};
	uint64_t half = (span.end - span.begin) / 2;
	emit_save_flags(emitter);
	emit_constant(emitter, REGISTER_RCX, -(span.begin + half));
	EMIT(emitter, 0x48, 0x01, 0xc1 | access_register_number(access->place.base) << 3);
	EMIT(emitter, 0x79, 3, 0x48, 0xf7, 0xd9, 0x49, STORE, 0x4b, SCRATCH);
	emit_constant(emitter, REGISTER_RCX, -(half + access->size + 1));
	EMIT(emitter, 0x49, 0x03, 0x4b, SCRATCH, 0x48, 0xc1, 0xf9, __builtin_ctz(access->size));
	EMIT(emitter, 0x48, 0x85, 0xc9, JLE, 9, 0x49, 0x3b, 0x4b, SPILL_FIRST);
	EMIT(emitter, 0x0f, 0x96, 0xc1, JMP_SHORT, 2, 0xb1, 1, 0x0f, 0xb6, 0xc9);
	emit_restore_flags(emitter);
}

void access_filter_emit(const struct access_filter *filter, struct emitter *emitter,
			const struct operation *operation)
{
	struct accesses accesses = {0};
	if (filter->kind)
		accesses_decode(&accesses, &operation->insn, operation->code);
	for (const struct access *access = accesses.items; access < accesses.items + accesses.count;
	     access++) {
		enum test test = test_for(filter, emitter->cache, &accesses, access);
		if (!test)
			continue;
		emit_before_operation(emitter, operation);
		if (test == TEST_ALWAYS) {
			emit_step_exit(emitter, operation);
			continue;
		}
		emit_spill(emitter, REGISTER_RCX);
		if (test == TEST_TABLE)
			emit_table_test(emitter, access, filter->kind == FILTER_PAGES);
		else
			emit_rounds_test(emitter, access, &filter->ranges);
		struct zero_test clear = emit_unless_zero(emitter);
		emit_step_exit(emitter, operation);
		emit_end_unless_zero(emitter, clear);
	}
}
