#include "server/translate/prologue.h"

/* Goes on if rcx is 0, and otherwise asks for the stub. Either way, it restores rcx. */
static void emit_ask_unless_zero(struct emitter *emitter, enum exit_kind kind)
{
	struct mark spilled = emitter->now;
	uint8_t *zero = emit_short_jump(emitter, JRCXZ);
	emit_restore(emitter);
	emit_ask(emitter, kind);
	emit_point_short_here(emitter, zero);
	emitter->now = spilled;
	emit_mark(emitter, MARK_OUTSIDE, 0);
	emit_restore(emitter);
}

/* Asks for the stub if the tables of layout.h say that it must look at the system call. Every call
 * asks once the stub has died, so that a thread in warm code leaves the cache too.
 *	mov rcx, TABLE ; mov cx, ax ; mov ch, [rcx] ; mov cl, dl ; movzx ecx, byte [rcx+ROWS]
 *	mov ch, [rip+OWNER_DIED] */
static void emit_syscall_test(struct emitter *emitter)
{
	emit_spill(emitter, REGISTER_RCX);
	emit_address(emitter, REGISTER_RCX,
		     region_address(&emitter->cache->region, REGION_SYSCALLS).value,
		     RELOCATE_REGION);
	EMIT(emitter, 0x66, 0x89, 0xc1, 0x8a, 0x29, 0x88, 0xd1, 0x0f, 0xb6, 0x89);
	emit_number(emitter, REGION_ASK - REGION_SYSCALLS, 4);
	EMIT(emitter, 0x8a, 0x2d, 0, 0, 0, 0);
	emit_point(emitter, emitter->at - 4, REGION_CONTROL + CONTROL_OWNER_DIED);
	emit_ask_unless_zero(emitter, EXIT_SYSCALL);
	emitter->draft.fragment.cleared = emit_position(emitter);
}

/* In a ring that is drained, this takes the place of a fold. It asks for the stub if the ring
 * pointer is RING_OVERRUN or more into the ring. The shift by four puts that bit at the bottom of
 * the top byte.
 *	lea ecx, [r11*8] ; lea ecx, [rcx+rcx] ; bswap ecx ; movzx ecx, cl */
static void emit_fullness_test(struct emitter *emitter)
{
	_Static_assert(RING_OVERRUN == 1 << 20, "the shift");
	emit_spill(emitter, REGISTER_RCX);
	EMIT(emitter, 0x42, 0x8d, 0x0c, 0xdd, 0, 0, 0, 0, 0x8d, 0x0c, 0x09, 0x0f, 0xc9, 0x0f, 0xb6,
	     0xc9);
	emit_ask_unless_zero(emitter, EXIT_FULL);
}

/* An indirect branch arrives with its target in rax, and with rcx and rax spilled.
 *	mov rcx, -START ; lea rcx, [rcx+rax] ; jrcxz 1f ; jmp next_indirect */
static void emit_indirect_entry(struct emitter *emitter)
{
	struct fragment *fragment = &emitter->draft.fragment;
	emitter->now.state = STATE_RAX_SPILLED;
	emitter->now.spilled = REGISTER_RCX;
	emit_mark(emitter, MARK_LOOKUP, 0);
	if (fragment->start <= INT32_MAX) {
		EMIT(emitter, 0x48, 0x8d, 0x88); /* lea rcx, [rax-START] */
		emit_number(emitter, -fragment->start, 4);
	} else {
		emit_address(emitter, REGISTER_RCX, -fragment->start, RELOCATE_NEGATED);
		EMIT(emitter, 0x48, 0x8d, 0x0c, 0x01);
	}
	uint8_t *right = emit_short_jump(emitter, JRCXZ);
	fragment->chain_site = emit_jump(emitter, CONDITION_ALWAYS, true) - emitter->draft.code;
	emit_point_short_here(emitter, right);
	emit_restore(emitter);
	emit_restore_rax(emitter);
}

/* Compares the program's bytes with those that were translated.
 *	mov rcx, START ; cmp dword [rcx+N], BYTES ; jne stale ... */
static void emit_code_check(struct emitter *emitter, const struct path *path)
{
	emit_spill(emitter, REGISTER_RCX);
	emit_save_flags(emitter);
	struct mark saved = emitter->now;
	emit_constant(emitter, REGISTER_RCX, path->start);
	uint8_t *check = emit_short_jump(emitter, JMP_SHORT);
	cache_offset stale = emit_here(emitter);
	emit_restore_flags(emitter);
	emit_restore(emitter);
	emit_ask(emitter, EXIT_STALE);

	emit_point_short_here(emitter, check);
	emitter->now = saved;
	emit_mark(emitter, MARK_OUTSIDE, 0);
	size_t width = path->size >= 4 ? 4 : 1;
	for (size_t done = 0; done < path->size; done += width) {
		size_t at = MIN(done, path->size - width);
		EMIT(emitter, width == 4 ? 0x81 : 0x80, at <= INT8_MAX ? 0x79 : 0xb9);
		emit_number(emitter, at, at <= INT8_MAX ? 1 : 4);
		emit_bytes(emitter, path->code + at, width);
		emit_point(emitter, emit_jump(emitter, CONDITION_NOT_EQUAL, false), stale);
	}
	emit_restore_flags(emitter);
	emit_restore(emitter);
}

void prologue_emit(struct emitter *emitter)
{
	struct fragment *fragment = &emitter->draft.fragment;
	if (fragment->indirect)
		emit_indirect_entry(emitter);
	emit_mark(emitter, MARK_OUTSIDE, 0);
	fragment->folding_entry = emit_position(emitter);
	if (emitter->cache->options.drains_ring)
		emit_fullness_test(emitter);
	else
		emit_fold(emitter);
	fragment->entry = emit_position(emitter);
	if (emitter->plan->checked)
		emit_code_check(emitter, &emitter->plan->path);
	if (emitter->plan->operations[0].insn.class == INSN_SYSCALL)
		emit_syscall_test(emitter);
}
