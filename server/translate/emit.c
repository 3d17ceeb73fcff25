#include "server/translate/emit.h"

#include <assert.h>

#define MOVE_SPILL_BYTES 4
#define PREFIX_CS 0x2e /* This prefix does nothing, and so pads a jump at no cost. */

static cache_offset offset_of(const struct emitter *emitter, const uint8_t *place)
{
	return emitter->draft.fragment.code + (cache_offset)(place - emitter->draft.code);
}

/* Adds `now` to the marks. It is copied field by field, since loading it whole just after storing
 * its fields would stall. */
static void remark(struct emitter *emitter)
{
	__typeof__(&emitter->draft.marks) marks = &emitter->draft.marks;
	const volatile struct mark *now = &emitter->now;
	uint16_t code = emit_position(emitter);
	if (marks->count > emitter->kept_marks && marks->items[marks->count - 1].code == code)
		marks->count--;
	vector_push(marks,
		    (struct mark){
			    code, now->offset, now->place, now->state, now->spilled, {now->exit}});
}

void emit_mark(struct emitter *emitter, enum mark_place place, uint16_t offset)
{
	if (place != MARK_EXITING &&
	    (emitter->now.place == MARK_EXITING || offset != emitter->now.offset))
		emitter->now.unfinished = 0;
	emitter->now.place = place;
	emitter->now.offset = offset;
	remark(emitter);
}

void emit_keep_mark(struct emitter *emitter)
{
	emitter->kept_marks = emitter->draft.marks.count;
}

void emit_before_operation(struct emitter *emitter, const struct operation *operation)
{
	emit_mark(emitter, MARK_AT, operation->offset);
	emit_use_ring_pointer(emitter);
}

void emit_unfinished(struct emitter *emitter, bool unfinished)
{
	assert(emitter->now.place != MARK_EXITING);
	emitter->now.unfinished &= ~(1 << emitter->client);
	emitter->now.unfinished |= unfinished << emitter->client;
	remark(emitter);
}

static void change_state(struct emitter *emitter, unsigned set, unsigned clear)
{
	emitter->now.state = (emitter->now.state | set) & ~clear;
	remark(emitter);
}

void emit_tallied(struct emitter *emitter)
{
	change_state(emitter, STATE_TALLIED, 0);
}

void emit_begin(struct emitter *emitter, const struct plan *plan, cache_offset place, bool indirect)
{
	struct draft *draft = &emitter->draft;
	draft->fragment = (struct fragment){
		.start = plan->path.start,
		.code = place,
		.segment_count = plan->path.segment_count,
		.path_size = plan->path.size,
		.indirect = indirect,
		.trace = plan->kind == PLAN_TRACE,
	};
	draft->segments = plan->segments;
	draft->marks.count = emitter->kept_marks = emitter->literal_count = 0;
	draft->relocations.count = 0;
	draft->pinned = false;
	emitter->plan = plan;
	emitter->at = draft->code;
	emitter->lent_end = NULL;
	emitter->now = (struct mark){.spilled = NO_REGISTER};
	emitter->pointer_saved = emitter->r11_changed = false;
}

void emit_end(struct emitter *emitter)
{
	while (emitter->literal_count && emit_here(emitter) % 8)
		EMIT(emitter, 0xcc);
	for (size_t i = 0; i < emitter->literal_count; i++) {
		emit_point_here(emitter, emitter->literals[i].site);
		emit_relocation(emitter, emitter->at, RELOCATE_ADDRESS);
		emit_number(emitter, emitter->literals[i].value, 8);
	}
	emitter->draft.fragment.size = emit_position(emitter);
	emitter->draft.fragment.mark_count = emitter->draft.marks.count;
}

void emit_bytes(struct emitter *emitter, const void *bytes, size_t size)
{
	assert(emit_position(emitter) + size <= FRAGMENT_MAX_BYTES);
	memcpy(emitter->at, bytes, size);
	emitter->at += size;
}

void emit_number(struct emitter *emitter, uint64_t value, size_t size)
{
	emit_bytes(emitter, &value, size);
}

void emit_relocation(struct emitter *emitter, const uint8_t *site, enum relocation_kind kind)
{
	vector_push(&emitter->draft.relocations,
		    (struct relocation){site - emitter->draft.code, kind});
}

/* mov REG, VALUE */
static void emit_load(struct emitter *emitter, unsigned reg, uint64_t value)
{
	bool wide = value >> 32;
	if (wide || reg >= 8)
		EMIT(emitter, (wide ? REX_W : REX) | reg >> 3);
	EMIT(emitter, 0xb8 | (reg & 7));
	emit_number(emitter, value, wide ? 8 : 4);
}

void emit_constant(struct emitter *emitter, unsigned reg, uint64_t value)
{
	emit_load(emitter, reg, value);
	emitter->draft.pinned |= value > UINT32_MAX;
}

/* A short address needs no relocation; see LOWEST_MOVABLE. */
void emit_address(struct emitter *emitter, unsigned reg, uint64_t value, enum relocation_kind kind)
{
	emit_load(emitter, reg, value);
	if (value > UINT32_MAX)
		emit_relocation(emitter, emitter->at - sizeof(value), kind);
}

/* push VALUE, or push qword [rip+literal]. Writing the two halves apart would stall the `ret` that
 * loads them. */
void emit_push(struct emitter *emitter, address_t value)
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
	cache_address from = region_address(&emitter->cache->region, offset_of(emitter, end));
	int64_t wide = (int64_t)(address - from.value);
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
	if (target < emitter->draft.fragment.code)
		emit_relocation(emitter, site, RELOCATE_TO_REGION);
}

void emit_point_here(struct emitter *emitter, uint8_t *site)
{
	emit_point(emitter, site, emit_here(emitter));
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

/* A CPU guesses that a branch which it has forgotten is not taken, so in a large program the usual
 * way must fall through. These branches reach only 127 bytes, and so lead to a jump that is the
 * last five bytes of a lea.
 *	OPCODE 1f ; lea ecx, [rcx+rbp*8+DISTANCE], where 1: is at the SIB byte */
static uint8_t *emit_hidden_jump(struct emitter *emitter, uint8_t opcode, bool aligned)
{
	EMIT(emitter, opcode, 2, 0x8d, 0x8c);
	uint8_t *site = emit_jump(emitter, CONDITION_ALWAYS, false);
	assert(!aligned || offset_of(emitter, site) % 8 <= 4);
	return site;
}

/* With no quick `loop`: jrcxz 1f ; jmp ELSEWHERE ; 1: */
uint8_t *emit_jump_unless_match(struct emitter *emitter, bool aligned)
{
	if (emitter->cache->options.quick_loop)
		return emit_hidden_jump(emitter, LOOP, aligned);
	uint8_t *match = emit_short_jump(emitter, JRCXZ);
	uint8_t *site = emit_jump(emitter, CONDITION_ALWAYS, aligned);
	emit_point_short_here(emitter, match);
	return site;
}

uint8_t *emit_jump_if_zero(struct emitter *emitter)
{
	return emit_hidden_jump(emitter, JRCXZ, false);
}

struct fragment_exit *emit_add_exit(struct emitter *emitter, enum exit_kind kind, address_t target,
				    uint16_t offset)
{
	struct fragment *fragment = &emitter->draft.fragment;
	assert(fragment->exit_count < FRAGMENT_MAX_EXITS);
	struct fragment_exit *exit = &emitter->draft.exits[fragment->exit_count++];
	*exit = (struct fragment_exit){
		.target = target,
		.offset = offset,
		.kind = kind,
		.client = emitter->client,
		.folds = target <= fragment->start,
	};
	cache_prefetch(emitter->cache, target, false);
	return exit;
}

void emit_bind_exit(struct emitter *emitter, struct fragment_exit *exit, const uint8_t *site)
{
	exit->site = offset_of(emitter, site);
}

void emit_ask(struct emitter *emitter, enum exit_kind kind)
{
	assert(emitter->now.place == MARK_OUTSIDE && !emitter->now.state &&
	       emitter->now.spilled == NO_REGISTER);
	emit_bind_exit(emitter, emit_add_exit(emitter, kind, emitter->draft.fragment.start, 0),
		       emit_jump(emitter, CONDITION_ALWAYS, true));
}

void emit_step_exit(struct emitter *emitter, const struct operation *operation)
{
	assert(!(emitter->now.state & ~STATE_TALLIED) && emitter->now.spilled == NO_REGISTER);
	emit_bind_exit(
		emitter,
		emit_add_exit(emitter, EXIT_STEP, operation->insn.address, operation->offset),
		emit_jump(emitter, CONDITION_ALWAYS, true));
}

struct zero_test emit_unless_zero(struct emitter *emitter)
{
	struct zero_test test = {emit_short_jump(emitter, JRCXZ), emitter->now};
	emit_restore(emitter);
	return test;
}

void emit_end_unless_zero(struct emitter *emitter, struct zero_test test)
{
	emit_point_short_here(emitter, test.site);
	emitter->now = test.state;
	remark(emitter);
	emit_restore(emitter);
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
	assert(emitter->now.spilled == NO_REGISTER);
	move_spill(emitter, STORE, reg, SPILL_FIRST);
	emitter->now.spilled = reg;
	remark(emitter);
}

void emit_restore(struct emitter *emitter)
{
	move_spill(emitter, LOAD, emitter->now.spilled, SPILL_FIRST);
	emit_drop_spill(emitter);
}

void emit_drop_spill(struct emitter *emitter)
{
	emitter->now.spilled = NO_REGISTER;
	remark(emitter);
}

void emit_restore_or_lend(struct emitter *emitter)
{
	assert(emitter->now.spilled == REGISTER_RCX);
	emit_restore(emitter);
	emitter->lent_end = emitter->at;
}

void emit_borrow(struct emitter *emitter)
{
	if (emitter->at != emitter->lent_end) {
		emit_spill(emitter, REGISTER_RCX);
		return;
	}
	assert(emitter->draft.marks.count > emitter->kept_marks);
	emitter->draft.marks.count--; /* the one after the restore */
	emitter->at -= MOVE_SPILL_BYTES;
	emitter->lent_end = NULL;
	emitter->now.spilled = REGISTER_RCX;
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
void emit_advance(struct emitter *emitter, uint8_t bytes)
{
	EMIT(emitter, 0x4d, 0x8d, 0x5b, bytes);
	emitter->pointer_saved = false;
}

/*	mov dword [r11], WORD */
static void emit_store_word(struct emitter *emitter, uint32_t word)
{
	EMIT(emitter, 0x41, 0xc7, 0x03);
	emit_number(emitter, word, sizeof(word));
}

void emit_store_tag(struct emitter *emitter, uint32_t word)
{
	assert(word >> 1 == emitter->draft.fragment.tag);
	emit_store_word(emitter, word);
	emit_relocation(emitter, emitter->at - sizeof(word), RELOCATE_TAG);
}

static void emit_pass_word(struct emitter *emitter)
{
	emit_advance(emitter, sizeof(uint32_t));
	emitter->now.state &= ~STATE_SPILLED_AHEAD;
}

void emit_append(struct emitter *emitter, uint32_t word)
{
	emit_store_word(emitter, word);
	emit_pass_word(emitter);
}

void emit_append_tag(struct emitter *emitter, uint32_t word)
{
	emit_store_tag(emitter, word);
	emit_pass_word(emitter);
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
