#include "server/translate/prologue.h"

#include <xxhash.h>

#define CONDITION_BELOW 2
#define JUMP_BYTES 5

/* Goes on if rcx is 0, and otherwise asks for the stub. Either way, it restores rcx. */
static void emit_ask_unless_zero(struct emitter *emitter, enum exit_kind kind)
{
	struct zero_test test = emit_unless_zero(emitter);
	emit_ask(emitter, kind);
	emit_end_unless_zero(emitter, test);
}

/* Asks for the stub if the tables of layout.h say that it must look at the system call. Every call
 * asks once the stub has died, so that a thread in warm code leaves the cache too.
 *	mov rcx, TABLE ; mov cx, ax ; mov ch, [rcx] ; mov [r11+SECOND], r10d
 *	mov cl, dl ; mov ch, [rcx+ROWS] ; mov cl, r10b ; mov ch, [rcx+ROWS]
 *	mov cl, [r11+SECOND+2] ; movzx ecx, byte [rcx+ROWS]
 *	mov ch, gs:[ASKS_BEFORE_CALLS] ; bswap ecx           if a client watches system calls
 *	mov ch, [rip+OWNER_DIED] */
static void emit_syscall_test(struct emitter *emitter)
{
	emit_spill(emitter, REGISTER_RCX);
	emit_address(emitter, REGISTER_RCX,
		     region_address(&emitter->cache->region, REGION_SYSCALLS).value,
		     RELOCATE_REGION);
	EMIT(emitter, 0x66, 0x89, 0xc1, 0x8a, 0x29, 0x45, STORE, 0x53, SPILL_SECOND);
	EMIT(emitter, 0x88, 0xd1, 0x8a, 0xa9);
	emit_number(emitter, REGION_ASK - REGION_SYSCALLS, 4);
	EMIT(emitter, 0x44, 0x88, 0xd1, 0x8a, 0xa9);
	emit_number(emitter, REGION_ASK - REGION_SYSCALLS, 4);
	EMIT(emitter, 0x41, 0x8a, 0x4b, SPILL_SECOND + 2, 0x0f, 0xb6, 0x89);
	emit_number(emitter, REGION_ASK - REGION_SYSCALLS, 4);
	if (emitter->cache->options.watches_syscalls)
		EMIT(emitter, 0x65, 0x8a, 0x2c, 0x25, CONTEXT_ASKS_BEFORE_CALLS, 0, 0, 0, 0x0f,
		     0xc9);
	EMIT(emitter, 0x8a, 0x2d, 0, 0, 0, 0);
	emit_point(emitter, emitter->at - 4, REGION_CONTROL + CONTROL_OWNER_DIED);
	emit_ask_unless_zero(emitter, EXIT_SYSCALL);
	emitter->draft.fragment.cleared = emit_position(emitter);
}

/* In a ring that is drained, this takes the place of a fold. It jumps if the ring pointer is
 * RING_OVERRUN or more into the ring. The shift by four puts that bit at the bottom of the top
 *byte. lea ecx, [r11*8-OVERRUN*8] ; lea ecx, [rcx+rcx] ; bswap ecx ; movzx ecx, cl */
static uint8_t *emit_fullness_test(struct emitter *emitter)
{
	_Static_assert(RING_OVERRUN == 1 << 20, "the shift");
	emit_spill(emitter, REGISTER_RCX);
	EMIT(emitter, 0x42, 0x8d, 0x0c, 0xdd);
	emit_number(emitter, -8 * RING_OVERRUN, 4);
	EMIT(emitter, 0x8d, 0x0c, 0x09, 0x0f, 0xc9, 0x0f, 0xb6, 0xc9);
	uint8_t *full = emit_jump_if_zero(emitter);
	emit_restore(emitter);
	return full;
}

/* An indirect branch arrives with its target in rax, and with rcx and rax spilled.
 *	mov rcx, MATCH-START ; lea rcx, [rcx+rax] ; UNLESS MATCH, jmp next_indirect */
static void emit_indirect_entry(struct emitter *emitter)
{
	struct fragment *fragment = &emitter->draft.fragment;
	uint64_t addend = emit_match(emitter) - fragment->start;
	emitter->now.state = STATE_RAX_SPILLED;
	emitter->now.spilled = REGISTER_RCX;
	emit_mark(emitter, MARK_LOOKUP, 0);
	if (fragment->start <= INT32_MAX) {
		EMIT(emitter, 0x48, 0x8d, 0x88); /* lea rcx, [rax+MATCH-START] */
		emit_number(emitter, addend, 4);
	} else {
		emit_address(emitter, REGISTER_RCX, addend, RELOCATE_NEGATED);
		EMIT(emitter, 0x48, 0x8d, 0x0c, 0x01);
	}
	fragment->chain_site = emit_jump_unless_match(emitter, true) - emitter->draft.code;
	emit_restore(emitter);
	emit_restore_rax(emitter);
}

/* Asks for the stub if a condition holds. The flags must be saved, and stay so if it does not. */
static void emit_ask_if(struct emitter *emitter, int condition, enum exit_kind kind)
{
	struct mark saved = emitter->now;
	uint8_t *otherwise = emit_short_jump(emitter, 0x70 | (condition ^ 1));
	emit_restore_flags(emitter);
	if (emitter->now.spilled != NO_REGISTER)
		emit_restore(emitter);
	emit_ask(emitter, kind);
	emit_point_short_here(emitter, otherwise);
	emitter->now = saved;
	emit_mark(emitter, MARK_OUTSIDE, 0);
}

/* Our own code would fault once popf had set the alignment-check flag, or wrpkru had denied key 0.
 *	test byte [rsp+2], 4      or      test byte [r11+SECOND], 3 */
static void emit_harm_test(struct emitter *emitter, enum insn_care care)
{
	emit_save_flags(emitter);
	if (care == CARE_SETS_FLAGS)
		EMIT(emitter, 0xf6, 0x44, 0x24, 2, 4);
	else
		EMIT(emitter, 0x41, 0xf6, 0x43, SPILL_SECOND, 3);
	emit_ask_if(emitter, CONDITION_NOT_EQUAL, EXIT_UNSAFE);
	emit_restore_flags(emitter);
}

/*	mov rcx, REACH-START ; add rcx, rsp ; cmp rcx, 2*REACH */
static void emit_stack_test(struct emitter *emitter, const struct path *path)
{
	emit_constant(emitter, REGISTER_RCX, PLAN_STACK_REACH - path->start);
	EMIT(emitter, 0x48, 0x01, 0xe1, 0x48, 0x81, 0xf9);
	emit_number(emitter, (uint64_t)2 * PLAN_STACK_REACH, 4);
	emit_ask_if(emitter, CONDITION_BELOW, EXIT_ON_STACK);
}

/* Has the stub compare the code. It finds the code's hash after the next jump, and sends the thread
 * to that jump if all is well. Returns the jump's site. */
static uint8_t *emit_ask_to_compare(struct emitter *emitter, const struct path *path)
{
	emit_ask(emitter, EXIT_COMPARE);
	uint8_t *same = emit_jump(emitter, CONDITION_ALWAYS, false);
	emit_number(emitter, XXH3_64bits(path->code, path->size), sizeof(uint64_t));
	return same;
}

cache_offset prologue_compare(const struct cache *cache, const struct fragment_exit *exit)
{
	const struct fragment *fragment = cache_fragment(cache, exit->fragment);
	cache_offset same = exit->site + sizeof(uint32_t);
	uint8_t code[PATH_MAX_BYTES];
	uint64_t hash;
	memcpy(&hash, region_code(&cache->region, same + JUMP_BYTES), sizeof(hash));
	ssize_t size =
		pread(cache->program.memory_fd, code, fragment->path_size, (off_t)fragment->start);
	return size == fragment->path_size && XXH3_64bits(code, size) == hash ? same : 0;
}

/* Goes on if the thread may read memory that has the key. Otherwise the stub compares the code, and
 * this returns the site as emit_ask_to_compare does. Every CPU with keys has pext.
 *	mov gs:[..], rax, rcx, rdx and r11 ; mov ecx, 0 ; rdpkru ; mov ecx, DENIED
 *	pext ecx, eax, ecx ; mov rax and rdx, gs:[..] ; jrcxz 1f ; mov rcx, gs:[RCX] ; ASK
 * 1:	mov rcx, gs:[RCX] */
static uint8_t *emit_key_test(struct emitter *emitter, const struct path *path, unsigned key)
{
	struct mark plain = emitter->now, saved = plain;
	saved.state = STATE_IN_CONTEXT;
	saved.spilled = REGISTER_RDX;
	emit_context_move(emitter, STORE, REGISTER_RAX, CONTEXT_RAX);
	emit_context_move(emitter, STORE, REGISTER_RCX, CONTEXT_RCX);
	emit_context_move(emitter, STORE, REGISTER_RDX, CONTEXT_RDX);
	emit_context_move(emitter, STORE, REGISTER_R11, CONTEXT_RING_POINTER);
	emitter->now = saved;
	emit_mark(emitter, MARK_OUTSIDE, 0);
	emit_constant(emitter, REGISTER_RCX, 0);
	EMIT(emitter, 0x0f, 0x01, 0xee);
	emit_constant(emitter, REGISTER_RCX, UINT32_C(1) << 2 * key);
	EMIT(emitter, 0xc4, 0xe2, 0x7a, 0xf5, 0xc9);
	emit_context_move(emitter, LOAD, REGISTER_RAX, CONTEXT_RAX);
	emit_context_move(emitter, LOAD, REGISTER_RDX, CONTEXT_RDX);
	uint8_t *allowed = emit_short_jump(emitter, JRCXZ);
	emit_context_move(emitter, LOAD, REGISTER_RCX, CONTEXT_RCX);
	emitter->now = plain;
	emit_mark(emitter, MARK_OUTSIDE, 0);
	uint8_t *same = emit_ask_to_compare(emitter, path);

	emit_point_short_here(emitter, allowed);
	emitter->now = saved;
	emit_mark(emitter, MARK_OUTSIDE, 0);
	emit_context_move(emitter, LOAD, REGISTER_RCX, CONTEXT_RCX);
	emitter->now = plain;
	emit_mark(emitter, MARK_OUTSIDE, 0);
	return same;
}

/* Compares the program's bytes with those that were translated.
 *	mov rcx, START ; cmp dword [rcx+N], BYTES ; jne stale ... */
static void emit_comparison(struct emitter *emitter, const struct path *path)
{
	emit_spill(emitter, REGISTER_RCX);
	emit_save_flags(emitter);
	if (emitter->plan->trusts_stack)
		emit_stack_test(emitter, path);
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

/* A fault would reset the program's handler if it had SIGSEGV blocked, so the fragment never reads
 * code that it may not. */
static void emit_code_check(struct emitter *emitter, const struct plan *plan)
{
	uint8_t *same = NULL;
	if (plan->key == KEY_UNREADABLE)
		same = emit_ask_to_compare(emitter, &plan->path);
	else if (plan->key)
		same = emit_key_test(emitter, &plan->path, plan->key);
	if (plan->key != KEY_UNREADABLE)
		emit_comparison(emitter, &plan->path);
	if (same)
		emit_point_here(emitter, same);
}

struct prologue prologue_emit(struct emitter *emitter)
{
	struct prologue prologue = {0};
	struct fragment *fragment = &emitter->draft.fragment;
	if (fragment->indirect)
		emit_indirect_entry(emitter);
	emit_mark(emitter, MARK_OUTSIDE, 0);
	fragment->folding_entry = emit_position(emitter);
	/* A loop may run through fragments that leave no trail, so each of the others always folds.
	 */
	bool trail = emitter->cache->options.leaves_trail;
	if (emitter->cache->options.drains_ring)
		prologue.full = emit_fullness_test(emitter);
	else if (!trail || !fragment->final)
		emit_fold(emitter);
	fragment->entry = trail ? fragment->folding_entry : emit_position(emitter);
	if (emitter->plan->checked)
		emit_code_check(emitter, emitter->plan);
	enum insn_care care = emitter->plan->operations[0].info.care;
	if (care == CARE_SETS_FLAGS || care == CARE_SETS_KEY_RIGHTS)
		emit_harm_test(emitter, care);
	if (emitter->plan->operations[0].insn.class == INSN_SYSCALL)
		emit_syscall_test(emitter);
	return prologue;
}

void prologue_emit_cold(struct emitter *emitter, struct prologue prologue)
{
	if (!prologue.full)
		return;
	emit_point_here(emitter, prologue.full);
	emitter->now = (struct mark){.spilled = REGISTER_RCX};
	emit_mark(emitter, MARK_OUTSIDE, 0);
	emit_restore(emitter);
	emit_ask(emitter, EXIT_FULL);
}
