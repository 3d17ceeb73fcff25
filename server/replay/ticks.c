#include "server/replay/ticks.h"

/* The program waits for a spilled register to come back, so counting takes the one that compilers
 * use least. An indirect branch spills rcx anyway. */
#define IDLE_REGISTER REGISTER_R10

static bool is_direct(const struct insn *insn)
{
	return insn->class == INSN_CONDITIONAL || insn->class == INSN_JUMP ||
	       insn->class == INSN_CALL;
}

bool insn_ticks(const struct insn *insn)
{
	if (is_direct(insn))
		return insn->target <= insn->address;
	return insn->class != INSN_PLAIN && insn->class != INSN_SYSCALL;
}

/* The ticks among the instructions that end no further into the path than `offset`. */
static unsigned ticks_up_to(const struct plan *plan, uint16_t offset)
{
	unsigned count = 0;
	for (const struct operation *operation = plan->operations;
	     operation < plan->operations + plan->count && operation_end(operation) <= offset;
	     operation++)
		count += insn_ticks(&operation->insn);
	return count;
}

/* A trace with several ticks counts them all at once: before the last, or on its way out. */
static bool is_tallied(const struct plan *plan)
{
	return plan->kind == PLAN_TRACE && ticks_up_to(plan, UINT16_MAX) > 1;
}

/*	mov [r11+FIRST], REG ; mov REG, gs:[WORD] */
static void emit_load_word(struct emitter *emitter, unsigned reg)
{
	emit_spill(emitter, reg);
	emit_context_move(emitter, LOAD, reg, CONTEXT_CLIENT_WORD(emitter->client));
}

/*	lea REG, [REG-COUNT] */
static void emit_subtract(struct emitter *emitter, unsigned reg, unsigned count)
{
	bool narrow = count <= -INT8_MIN;
	EMIT(emitter, REX_W | (reg >= 8 ? REX_R | REX_B : 0), 0x8d,
	     (narrow ? 0x40 : 0x80) | (reg & 7) << 3 | (reg & 7));
	emit_number(emitter, -(uint64_t)count, narrow ? 1 : 4);
}

/* The translator hides a trap that comes midway through an instruction. The int3 is the last byte
 * of a nop, so that the usual way takes no jump.
 *	jrcxz 1f ; nop [rax+DISPLACEMENT], where 1: is at the displacement */
static void emit_trap_if_zero(struct emitter *emitter)
{
	EMIT(emitter, JRCXZ, 3, 0x0f, 0x1f, 0x40, 0xcc);
}

static void emit_count(struct emitter *emitter, unsigned count)
{
	unsigned reg = emitter->now.spilled;
	emit_subtract(emitter, reg, count);
	emit_context_move(emitter, STORE, reg, CONTEXT_CLIENT_WORD(emitter->client));
	if (is_tallied(emitter->plan))
		emit_tallied(emitter);
}

/* Traps unless the word has room for all of a trace's ticks.
 *	lea rcx, [rcx-COUNT] ; bswap rcx ; movzx ecx, cl ; lea rcx, [rcx-0xff] */
static void emit_room_test(struct emitter *emitter, const struct operation *first)
{
	emit_before_operation(emitter, first);
	emit_load_word(emitter, REGISTER_RCX);
	emit_mark(emitter, MARK_MIDWAY, 0);
	emit_subtract(emitter, REGISTER_RCX, ticks_up_to(emitter->plan, UINT16_MAX));
	EMIT(emitter, 0x48, 0x0f, 0xc9, 0x0f, 0xb6, 0xc9);
	emit_subtract(emitter, REGISTER_RCX, 0xff);
	emit_trap_if_zero(emitter);
	emit_restore(emitter);
	emit_mark(emitter, MARK_AT, 0);
}

void ticks_emit(struct emitter *emitter, const struct operation *operation, bool traps)
{
	const struct plan *plan = emitter->plan;
	if (traps && !operation->offset && is_tallied(plan))
		emit_room_test(emitter, operation);
	if (!insn_ticks(&operation->insn))
		return;
	bool tallied = is_tallied(plan);
	unsigned count = tallied ? ticks_up_to(plan, operation_end(operation)) : 1;
	if (tallied && count < ticks_up_to(plan, UINT16_MAX))
		return;
	emit_before_operation(emitter, operation);
	bool tests = traps && !tallied, indirect = !is_direct(&operation->insn);
	emit_load_word(emitter, tests || indirect ? REGISTER_RCX : IDLE_REGISTER);
	if (tests) {
		emit_mark(emitter, MARK_MIDWAY, operation->offset);
		emit_trap_if_zero(emitter);
	}
	emit_count(emitter, count);
	emit_mark(emitter, MARK_AT, operation->offset);
	emit_unfinished(emitter, true);
	(indirect ? emit_restore_or_lend : emit_restore)(emitter);
}

void ticks_emit_read(struct emitter *emitter, const struct operation *operation)
{
	emit_context_move(emitter, LOAD, REGISTER_RCX, CONTEXT_CLIENT_WORD(emitter->client));
	if (is_tallied(emitter->plan) && !(emitter->now.state & STATE_TALLIED))
		emit_subtract(emitter, REGISTER_RCX, ticks_up_to(emitter->plan, operation->offset));
}

void ticks_emit_exit(struct emitter *emitter, struct way_out *way)
{
	unsigned count = ticks_up_to(emitter->plan, way->offset);
	if (!count || emitter->now.state & STATE_TALLIED || !is_tallied(emitter->plan))
		return;
	emit_load_word(emitter, IDLE_REGISTER);
	emit_count(emitter, count);
	if (way->kind == WAY_MISSED_GUESS)
		emit_unfinished(emitter, true);
	emit_restore(emitter);
}

/* The data is where in the path each tick ends. The client's word in the fragment has the place of
 * that in its low half, and their number in its high half. */
void ticks_emit_data(struct emitter *emitter)
{
	const struct plan *plan = emitter->plan;
	if (!is_tallied(plan))
		return;
	emitter->draft.fragment.client_words[emitter->client] =
		emit_position(emitter) | ticks_up_to(plan, UINT16_MAX) << 16;
	for (size_t i = 0; i < plan->count; i++)
		if (insn_ticks(&plan->operations[i].insn))
			emit_number(emitter, operation_end(&plan->operations[i]), sizeof(uint16_t));
}

/* The ticks that a thread had run in a trace, and not yet counted, when it stopped. */
static unsigned uncounted(const struct cache *cache, size_t client, const struct native_stop *stop)
{
	uint32_t word = stop->fragment && !stop->tallied ? stop->fragment->client_words[client] : 0;
	unsigned count = 0;
	for (size_t at = (uint16_t)word; count < word >> 16 && at + 2 <= stop->fragment->size;
	     at += sizeof(uint16_t), count++) {
		uint16_t end;
		memcpy(&end, region_code(&cache->region, stop->fragment->code + at), sizeof(end));
		if (end > stop->offset)
			break;
	}
	return count;
}

uint64_t *ticks_word(const struct cache *cache, const struct thread_slot *slot,
		     const struct translator_client *client)
{
	return &slot_context(&cache->region, slot)->client_words[client_index(cache, client)];
}

uint64_t ticks_take(const struct cache *cache, const struct thread_slot *slot,
		    const struct translator_client *client, uint64_t given,
		    const struct native_stop *stop)
{
	uint64_t *word = ticks_word(cache, slot, client);
	bool unfinished = stop && stop->unfinished >> client_index(cache, client) & 1;
	/* A branch that has been taken back was counted as it ran. */
	uint64_t count = given - *word - unfinished - (stop && stop->branch_undone);
	if (stop)
		count += uncounted(cache, client_index(cache, client), stop);
	*word = given;
	return count;
}
