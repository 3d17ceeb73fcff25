#include "server/translate/emit.h"

#include <assert.h>

#include "decoder/flow/block_log_record.h"

#define REX_W 0x48
#define REX_R 0x04
#define REX_B 0x01
#define PREFIX_CS 0x2e /* does nothing, and so pads a jump at no cost */

static cache_offset offset_of(const struct emitter *emitter, const uint8_t *place)
{
	return emitter->fragment.code + (cache_offset)(place - emitter->start);
}

/* The mark is built in a register: loading it whole just after storing its fields would stall. */
static void remark(struct emitter *emitter)
{
	__typeof__(&emitter->cache->marks) marks = &emitter->cache->marks;
	const volatile struct mark *now = &emitter->now;
	uint16_t code = emit_position(emitter);
	if (marks->count > emitter->kept_marks && marks->items[marks->count - 1].code == code)
		marks->count--;
	vector_push(marks, (struct mark){code, now->offset, now->place, now->state, now->spilled,
					 now->exit});
}

void emit_mark(struct emitter *emitter, enum mark_place place, uint16_t offset)
{
	emitter->now.place = place;
	emitter->now.offset = offset;
	remark(emitter);
}

void emit_keep_mark(struct emitter *emitter)
{
	emitter->kept_marks = emitter->cache->marks.count;
}

static void change_state(struct emitter *emitter, unsigned set, unsigned clear)
{
	emitter->now.state = (emitter->now.state | set) & ~clear;
	remark(emitter);
}

void emit_begin(struct emitter *emitter, struct cache *cache, address_t start, bool indirect,
		bool trace)
{
	emitter->cache = cache;
	emitter->fragment = (struct fragment){
		.start = start,
		.path = path_table_next_id(&cache->space_paths->paths),
		.code = cache_prepare(cache, trace),
		.first_mark = cache->marks.count,
		.first_exit = cache->exits.count,
		.indirect = indirect,
		.trace = trace,
	};
	emitter->start = emitter->at = region_code(&cache->region, emitter->fragment.code);
	emitter->now = (struct mark){.spilled = NO_REGISTER};
	emitter->kept_marks = cache->marks.count;
	emitter->pointer_saved = emitter->r11_changed = false;
	emitter->literal_count = 0;
}

void emit_end(struct emitter *emitter)
{
	while (emitter->literal_count && offset_of(emitter, emitter->at) % 8)
		EMIT(emitter, 0xcc);
	for (size_t i = 0; i < emitter->literal_count; i++) {
		emit_point_here(emitter, emitter->literals[i].site);
		emit_number(emitter, emitter->literals[i].value, 8);
	}
	struct fragment *fragment = &emitter->fragment;
	assert(emitter->at - emitter->start <= FRAGMENT_MAX_BYTES);
	fragment->size = emit_position(emitter);
	fragment->mark_count = emitter->cache->marks.count - fragment->first_mark;
	fragment->exit_count = emitter->cache->exits.count - fragment->first_exit;
}

void emit_bytes(struct emitter *emitter, const void *bytes, size_t size)
{
	memcpy(emitter->at, bytes, size);
	emitter->at += size;
}

void emit_number(struct emitter *emitter, uint64_t value, size_t size)
{
	emit_bytes(emitter, &value, size);
}

/* mov REG, VALUE */
void emit_constant(struct emitter *emitter, unsigned reg, uint64_t value)
{
	bool wide = value >> 32;
	if (wide || reg >= 8)
		EMIT(emitter, (wide ? REX_W : 0x40) | reg >> 3);
	EMIT(emitter, 0xb8 | (reg & 7));
	emit_number(emitter, value, wide ? 8 : 4);
}

/* push VALUE, or push qword [rip+literal]. Two 32-bit stores would stall the `ret` that loads it.
 */
void emit_push(struct emitter *emitter, uint64_t value)
{
	if (value <= INT32_MAX) {
		EMIT(emitter, 0x68);
		emit_number(emitter, value, 4);
		return;
	}
	EMIT(emitter, 0xff, 0x35);
	emitter->literals[emitter->literal_count++] = (struct literal){emitter->at, value};
	emit_number(emitter, 0, 4);
}

bool emit_reaches(const struct emitter *emitter, const uint8_t *end, address_t address,
		  int32_t *distance)
{
	int64_t wide = (int64_t)(address - (emitter->cache->region.base + offset_of(emitter, end)));
	*distance = (int32_t)wide;
	return *distance == wide;
}

uint8_t *emit_jump(struct emitter *emitter, int condition, bool aligned)
{
	size_t opcode_bytes = condition == CONDITION_ALWAYS ? 1 : 2;
	while (aligned && offset_of(emitter, emitter->at + opcode_bytes) % 8 > 4)
		EMIT(emitter, PREFIX_CS);
	if (condition == CONDITION_ALWAYS)
		EMIT(emitter, 0xe9);
	else
		EMIT(emitter, 0x0f, 0x80 | condition);
	emit_number(emitter, 0, 4);
	return emitter->at - 4;
}

void emit_point(struct emitter *emitter, uint8_t *site, cache_offset target)
{
	uint32_t distance = target - offset_of(emitter, site + sizeof(distance));
	memcpy(site, &distance, sizeof(distance));
}

void emit_point_here(struct emitter *emitter, uint8_t *site)
{
	emit_point(emitter, site, offset_of(emitter, emitter->at));
}

uint8_t *emit_short_jump(struct emitter *emitter, uint8_t opcode)
{
	EMIT(emitter, opcode, 0);
	return emitter->at - 1;
}

void emit_point_short_here(struct emitter *emitter, uint8_t *site)
{
	assert(emitter->at - (site + 1) <= INT8_MAX);
	*site = (uint8_t)(emitter->at - (site + 1));
}

void emit_context_move(struct emitter *emitter, uint8_t opcode, unsigned reg, unsigned field)
{
	EMIT(emitter, 0x65, REX_W | (reg >= 8 ? REX_R : 0), opcode, 0x04 | (reg & 7) << 3, 0x25);
	emit_number(emitter, field, 4);
}

void emit_use_ring_pointer(struct emitter *emitter)
{
	if (!(emitter->now.state & STATE_PROGRAM_R11))
		return;
	if (emitter->r11_changed)
		emit_context_move(emitter, STORE, REGISTER_R11, CONTEXT_R11);
	emit_context_move(emitter, LOAD, REGISTER_R11, CONTEXT_RING_POINTER);
	emitter->r11_changed = false;
	change_state(emitter, 0, STATE_PROGRAM_R11);
}

void emit_before_r11_use(struct emitter *emitter, bool reads)
{
	if (emitter->now.state & STATE_PROGRAM_R11)
		return;
	if (!emitter->pointer_saved)
		emit_context_move(emitter, STORE, REGISTER_R11, CONTEXT_RING_POINTER);
	emitter->pointer_saved = true;
	if (reads) {
		emit_context_move(emitter, LOAD, REGISTER_R11, CONTEXT_R11);
		change_state(emitter, STATE_PROGRAM_R11, 0);
	}
}

void emit_after_r11_write(struct emitter *emitter)
{
	emitter->r11_changed = true;
	emitter->now.state |= STATE_PROGRAM_R11;
}

/* mov [r11+SLOT], REG, or the reverse */
static void move_spill(struct emitter *emitter, uint8_t opcode, unsigned reg, unsigned slot)
{
	assert(!(emitter->now.state & STATE_PROGRAM_R11));
	if (emitter->now.state & STATE_SPILLED_AHEAD)
		slot += sizeof(uint32_t);
	EMIT(emitter, REX_W | REX_B | (reg >= 8 ? REX_R : 0), opcode, 0x43 | (reg & 7) << 3, slot);
}

void emit_spill(struct emitter *emitter, unsigned reg)
{
	move_spill(emitter, STORE, reg, SPILL_FIRST);
	emitter->now.spilled = reg;
	remark(emitter);
}

void emit_restore(struct emitter *emitter)
{
	move_spill(emitter, LOAD, emitter->now.spilled, SPILL_FIRST);
	emitter->now.spilled = NO_REGISTER;
	remark(emitter);
}

void emit_spill_rax(struct emitter *emitter)
{
	move_spill(emitter, STORE, REGISTER_RAX, SPILL_SECOND);
	change_state(emitter, STATE_RAX_SPILLED, 0);
}

void emit_restore_rax(struct emitter *emitter)
{
	move_spill(emitter, LOAD, REGISTER_RAX, SPILL_SECOND);
	if (emitter->now.place == MARK_LOOKUP)
		emitter->now.place = MARK_OUTSIDE;
	change_state(emitter, 0, STATE_RAX_SPILLED);
}

void emit_save_flags(struct emitter *emitter)
{
	emit_spill_rax(emitter);
	EMIT(emitter, 0x9f, 0x0f, 0x90, 0xc0); /* lahf ; seto al */
	change_state(emitter, STATE_FLAGS_IN_AX, 0);
}

void emit_restore_flags(struct emitter *emitter)
{
	EMIT(emitter, 0x3c, 0x81, 0x9e); /* cmp al, 0x81 (overflows just when al is 1) ; sahf */
	change_state(emitter, 0, STATE_FLAGS_IN_AX);
	emit_restore_rax(emitter);
}

/* lea r11, [r11+BYTES] */
static void advance_ring_pointer(struct emitter *emitter, uint8_t bytes)
{
	EMIT(emitter, 0x4d, 0x8d, 0x5b, bytes);
	emitter->pointer_saved = false;
}

void emit_append(struct emitter *emitter, uint32_t word)
{
	EMIT(emitter, 0x41, 0xc7, 0x03); /* mov dword [r11], WORD */
	emit_number(emitter, word, 4);
	advance_ring_pointer(emitter, sizeof(word));
	emitter->now.state &= ~STATE_SPILLED_AHEAD;
}

void emit_append_words(struct emitter *emitter, const uint32_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		EMIT(emitter, 0x41, 0xc7, 0x43, i * sizeof(*words)); /* mov dword [r11+N], WORD */
		emit_number(emitter, words[i], 4);
	}
	advance_ring_pointer(emitter, count * sizeof(*words));
}

/* Each word takes 24 bits of the time, by overlapping stores; then its tag is written over the
 * rest. */
void emit_stamp(struct emitter *emitter, bool for_syscall)
{
	const uint8_t head = record_head(RECORD_TIME) >> 24, more = RECORD_MORE >> 24;
	emit_spill(emitter, REGISTER_RDX);
	emit_spill_rax(emitter);
	EMIT(emitter, 0x0f, 0x31); /* rdtsc */
	if (for_syscall) {
		/* mov gs:[STAMP], eax ; mov gs:[STAMP+4], edx */
		EMIT(emitter, 0x65, STORE, 0x04, 0x25, CONTEXT_STAMP, 0, 0, 0);
		EMIT(emitter, 0x65, STORE, 0x14, 0x25, CONTEXT_STAMP + 4, 0, 0, 0);
		/* mov [r11+6], edx ; mov word [r11+10], MORE << 8 */
		EMIT(emitter, 0x41, STORE, 0x53, 6, 0x66, 0x41, 0xc7, 0x43, 10, 0, more);
	}
	/* mov [r11+1], eax ; mov [r11], eax ; mov [r11+5], dx */
	EMIT(emitter, 0x41, STORE, 0x43, 1, 0x41, STORE, 0x03, 0x66, 0x41, STORE, 0x53, 5);
	/* mov byte [r11+3], HEAD ; mov byte [r11+7], MORE */
	EMIT(emitter, 0x41, 0xc6, 0x43, 3, head, 0x41, 0xc6, 0x43, 7, more);
	emit_restore(emitter);
	emit_restore_rax(emitter);
	advance_ring_pointer(emitter, (for_syscall ? 3 : 2) * sizeof(uint32_t));
}

void emit_fold(struct emitter *emitter)
{
	uint8_t bit = __builtin_ctzll(emitter->cache->region.ring_bytes);
	if (!emitter->cache->options.bmi2) {
		emit_save_flags(emitter);
		EMIT(emitter, 0x49, 0x0f, 0xba, 0xf3, bit); /* btr r11, BIT */
		emit_restore_flags(emitter);
		return;
	}
	EMIT(emitter, 0xc4, 0x43, 0xfb, 0xf0, 0xdb, bit); /* rorx r11, r11, BIT */
	change_state(emitter, STATE_ROTATED, 0);
	EMIT(emitter, 0x41, 0xb3, 0);                          /* mov r11b, 0 */
	EMIT(emitter, 0xc4, 0x43, 0xfb, 0xf0, 0xdb, 64 - bit); /* rorx r11, r11, 64 - BIT */
	change_state(emitter, 0, STATE_ROTATED);
}
