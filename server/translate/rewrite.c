#include "server/translate/rewrite.h"

#include "server/translate/rseq.h"

#define MODRM_REG 0x38
#define MODRM_NEAR 0x40      /* [base + 8 bits] */
#define MODRM_DISPLACED 0x80 /* [base + 32 bits] */
#define MODRM_REGISTER 0xc0
#define MODRM_SIB 4
#define SIB_NO_INDEX 0x20
#define SIB_ABSOLUTE 0x25
#define LOAD_RAX 0xa1 /* from a 64-bit address */

/* Emits the instruction with another ModRM byte, SIB byte if not negative, and displacement. */
static void emit_readdressed(struct emitter *emitter, const struct operation *operation,
			     uint8_t addressing, int sib, int32_t displacement)
{
	size_t rest = operation->info.modrm_at + 1 + sizeof(displacement);
	emit_bytes(emitter, operation->code, operation->info.modrm_at);
	EMIT(emitter, (operation->code[operation->info.modrm_at] & MODRM_REG) | addressing);
	if (sib >= 0)
		EMIT(emitter, sib);
	emit_number(emitter, displacement, sizeof(displacement));
	emit_bytes(emitter, operation->code + rest, operation->insn.length - rest);
}

static bool uses_r11(const struct operation *operation)
{
	return operation->info.reads_r11 || operation->info.writes_r11;
}

/* Whether a rip-relative operand reaches from here, even if more is emitted before the instruction.
 */
static bool operand_is_near(const struct emitter *emitter, const struct operation *operation)
{
	int32_t distance;
	return emit_reaches(emitter, emitter->at, operation->operand, &distance) &&
	       emit_reaches(emitter, emitter->at + 64, operation->operand, &distance);
}

/* Whether the operand can be an absolute 32-bit address. That needs a SIB byte, which would name an
 * index if the instruction's X bit were set. */
static bool operand_is_low(const struct operation *operation)
{
	return operation->operand <= INT32_MAX && !(operation->info.rex & 2) &&
	       operation->insn.length < INSN_MAX_BYTES;
}

static void emit_same_length(struct emitter *emitter, const struct operation *operation)
{
	if (emitter->now.place != MARK_COPIED)
		emit_mark(emitter, MARK_COPIED, operation->offset);
	if (operation->info.rip_relative) {
		int32_t distance;
		emit_reaches(emitter, emitter->at + operation->insn.length, operation->operand,
			     &distance);
		emit_relocation(emitter, emitter->at + operation->info.modrm_at + 1,
				RELOCATE_TO_PROGRAM);
		emit_readdressed(emitter, operation, REGISTER_RBP, -1, distance);
	} else {
		emit_bytes(emitter, operation->code, operation->insn.length);
	}
}

/* Runs an instruction that uses gs with the program's base in it, and then puts ours back. */
static uint16_t emit_with_own_gs(struct emitter *emitter, const struct operation *operation)
{
	emit_mark(emitter, MARK_AT, operation->offset);
	emit_use_ring_pointer(emitter);
	emit_spill(emitter, REGISTER_RCX);
	EMIT(emitter, 0xf3, 0x48, 0x0f, 0xae, 0xc9); /* rdgsbase rcx */
	EMIT(emitter, 0x49, 0x89, 0x4b, SPILL_GS);   /* mov [r11+GS], rcx */
	emit_context_move(emitter, LOAD, REGISTER_RCX, CONTEXT_GS);
	EMIT(emitter, 0xf3, 0x48, 0x0f, 0xae, 0xd9); /* wrgsbase rcx */
	emit_restore(emitter);
	emit_bytes(emitter, operation->code, operation->insn.length);
	uint16_t end = emit_position(emitter);
	emit_mark(emitter, MARK_AT, operation->offset + operation->insn.length);
	emit_spill(emitter, REGISTER_RCX);
	EMIT(emitter, 0x49, 0x8b, 0x4b, SPILL_GS);   /* mov rcx, [r11+GS] */
	EMIT(emitter, 0xf3, 0x48, 0x0f, 0xae, 0xd9); /* wrgsbase rcx */
	emit_restore(emitter);
	return end;
}

/* Returns the register that an instruction loads whole from its operand, with no prefix but REX. */
static unsigned loaded_register(const struct operation *operation)
{
	const uint8_t *code = operation->code;
	size_t at = operation->info.modrm_at;
	uint8_t rex = at == 2 ? code[0] : REX;
	if (at > 2 || (rex & 0xf0) != REX || code[at - 1] != LOAD)
		return NO_REGISTER;
	unsigned reg = (code[at] & MODRM_REG) >> 3 | (rex & REX_R ? 8 : 0);
	return reg == REGISTER_R11 || reg == REGISTER_RSP ? NO_REGISTER : reg;
}

/* A library's globals are out of reach of the cache. A load from one needs no register but its own.
 *	mov rax, [ADDRESS]      or      mov [r11+FIRST], REG ; mov REG, ADDRESS ; mov REG, [REG] */
static uint16_t emit_far_load(struct emitter *emitter, const struct operation *operation,
			      unsigned reg)
{
	uint8_t wide = operation->info.modrm_at == 2 ? operation->code[0] & REX_W : REX;
	emit_mark(emitter, MARK_AT, operation->offset);
	if (reg == REGISTER_RAX) {
		EMIT(emitter, wide, LOAD_RAX);
		emit_relocation(emitter, emitter->at, RELOCATE_ADDRESS);
		emit_number(emitter, operation->operand, sizeof(address_t));
	} else {
		emit_use_ring_pointer(emitter);
		emit_spill(emitter, reg);
		emit_address(emitter, reg, operation->operand, RELOCATE_ADDRESS);
		EMIT(emitter, wide | (reg >= 8 ? REX_R | REX_B : 0), LOAD,
		     MODRM_NEAR | (reg & 7) << 3 | MODRM_SIB, SIB_NO_INDEX | (reg & 7), 0);
		emit_drop_spill(emitter);
	}
	emit_mark(emitter, MARK_AT, operation_end(operation));
	return emit_position(emitter);
}

uint16_t rewrite_plain(struct emitter *emitter, const struct operation *operation)
{
	if (operation->info.uses_gs)
		return emit_with_own_gs(emitter, operation);
	bool same = !operation->info.rip_relative || operand_is_near(emitter, operation);
	bool swaps = uses_r11(operation) && !(emitter->now.state & STATE_PROGRAM_R11);
	bool borrows = !same && !operation->info.loads_address && !operand_is_low(operation);
	/* The abort of a restartable sequence restores only the spare register. */
	if (borrows && loaded_register(operation) != NO_REGISTER &&
	    !rseq_guards(emitter->cache, operation))
		return emit_far_load(emitter, operation, loaded_register(operation));
	if (!same || swaps)
		emit_mark(emitter, MARK_AT, operation->offset);
	if (borrows) {
		emit_use_ring_pointer(emitter);
		emit_spill(emitter, operation->info.spare);
		emit_address(emitter, operation->info.spare, operation->operand, RELOCATE_ADDRESS);
	}
	if (uses_r11(operation))
		emit_before_r11_use(emitter, operation->info.reads_r11);

	if (same)
		emit_same_length(emitter, operation);
	else if (borrows)
		emit_readdressed(emitter, operation, MODRM_DISPLACED | (operation->info.spare & 7),
				 -1, 0);
	else if (operation->info.loads_address)
		emit_address(emitter, operation->info.spare, operation->operand, RELOCATE_ADDRESS);
	else
		emit_readdressed(emitter, operation, MODRM_SIB, SIB_ABSOLUTE,
				 (int32_t)operation->operand);

	uint16_t end = emit_position(emitter);
	if (operation->info.writes_r11)
		emit_after_r11_write(emitter);
	if (!same || swaps)
		emit_mark(emitter, MARK_AT, operation->offset + operation->insn.length);
	if (borrows) {
		emit_use_ring_pointer(emitter);
		emit_restore(emitter);
	}
	return end;
}

static void emit_operand_prefixes(struct emitter *emitter, const struct operation *operation)
{
	if (operation->info.fs)
		EMIT(emitter, 0x64);
	if (operation->info.address_32)
		EMIT(emitter, 0x67);
}

/* Whether an indirect branch's operand names rcx or r9, which share their low three bits. */
static bool target_may_name_rcx(const struct operation *operation)
{
	const uint8_t *modrm = operation->code + operation->info.modrm_at;
	if (operation->insn.class == INSN_RETURN)
		return false;
	if (*modrm >= MODRM_REGISTER || (*modrm & 7) != MODRM_SIB)
		return (*modrm & 7) == REGISTER_RCX;
	return (modrm[1] & 7) == REGISTER_RCX || (modrm[1] >> 3 & 7) == REGISTER_RCX;
}

void rewrite_spill_for_branch(struct emitter *emitter, const struct operation *operation)
{
	if (target_may_name_rcx(operation))
		emit_spill(emitter, REGISTER_RCX);
	else
		emit_borrow(emitter);
}

void rewrite_load_target(struct emitter *emitter, const struct operation *operation, unsigned reg)
{
	if (operation->insn.class == INSN_RETURN) {
		EMIT(emitter, 0x48, 0x8b, reg << 3 | MODRM_SIB, 0x24); /* mov REG, [rsp] */
	} else if (operation->info.rip_relative) {
		emit_address(emitter, reg, operation->operand, RELOCATE_ADDRESS);
		emit_operand_prefixes(emitter, operation);
		EMIT(emitter, 0x48, 0x8b, reg << 3 | reg); /* mov REG, [REG] */
	} else {
		if (operation->info.reads_r11)
			emit_before_r11_use(emitter, true);
		size_t modrm = operation->info.modrm_at;
		emit_operand_prefixes(emitter, operation);
		EMIT(emitter, 0x48 | operation->info.rex, 0x8b, /* mov REG, OPERAND */
		     (operation->code[modrm] & ~MODRM_REG) | reg << 3);
		emit_bytes(emitter, operation->code + modrm + 1,
			   operation->insn.length - modrm - 1);
	}
	emit_mark(emitter, MARK_MIDWAY, operation->offset);
	emit_use_ring_pointer(emitter);
}

void rewrite_finish_branch(struct emitter *emitter, const struct operation *operation)
{
	const struct insn *insn = &operation->insn;
	if (insn->class == INSN_CALL || insn->class == INSN_INDIRECT_CALL) {
		emit_push(emitter, insn_end(insn));
	} else if (insn->class == INSN_RETURN) {
		uint16_t popped = 0;
		if (operation->info.opcode == 0xc2)
			memcpy(&popped, operation->code + insn->length - 2, sizeof(popped));
		size_t width = popped + 8 <= INT8_MAX ? 1 : 4;
		EMIT(emitter, 0x48, 0x8d, width == 1 ? 0x64 : 0xa4, 0x24); /* lea rsp, [rsp+N] */
		emit_number(emitter, popped + 8, width);
	} else {
		emit_keep_mark(emitter);
	}
	if (operation->followed)
		emit_mark(emitter, MARK_AT, operation->offset + insn->length);
}
