#include "server/translate/x87_pointer.h"

#include <sys/ptrace.h>

#include "server/translate/native.h"

/* Whether the context has the upper half of the instruction's address already. */
static bool follows_note(const struct plan *plan, const struct operation *operation)
{
	for (const struct operation *earlier = operation; earlier-- > plan->operations;) {
		if (earlier->info.care == CARE_USES_X87_POINTER)
			return false;
		if (earlier->info.care == CARE_SETS_X87_POINTER)
			return earlier->insn.address >> 32 == operation->insn.address >> 32;
	}
	return false;
}

/* The first note of a fragment keeps it from being shared, so the others need no relocation.
 *	mov [r11+FIRST], rcx ; mov rcx, PC ; mov gs:[X87_PC], rcx ; mov rcx, [r11+FIRST]
 * or	mov dword gs:[X87_PC], PC */
static void emit_note(struct emitter *emitter, const struct operation *operation)
{
	if (follows_note(emitter->plan, operation)) {
		emit_mark(emitter, MARK_AT, operation->offset);
		EMIT(emitter, 0x65, 0xc7, 0x04, 0x25, CONTEXT_X87_PC, 0, 0, 0);
		emit_number(emitter, operation->insn.address, 4);
		return;
	}
	emit_before_operation(emitter, operation);
	emit_spill(emitter, REGISTER_RCX);
	emit_constant(emitter, REGISTER_RCX, operation->insn.address);
	emit_context_move(emitter, STORE, REGISTER_RCX, CONTEXT_X87_PC);
	emit_restore(emitter);
}

/*	mov rcx, gs:[X87_PC] ; jrcxz 1f ; lea rax, [r11+SPILL_X87] ; mov al, 0
 *	fxsave64 [rax] ; mov [rax+8], rcx ; fxrstor64 [rax] ; mov qword gs:[X87_PC], 0
 * 1: */
static void emit_correction(struct emitter *emitter, const struct operation *operation)
{
	emit_before_operation(emitter, operation);
	emit_spill(emitter, REGISTER_RCX);
	emit_spill_rax(emitter);
	emit_context_move(emitter, LOAD, REGISTER_RCX, CONTEXT_X87_PC);
	uint8_t *right = emit_short_jump(emitter, JRCXZ);
	EMIT(emitter, 0x49, 0x8d, 0x83);
	emit_number(emitter, SPILL_X87, 4);
	EMIT(emitter, 0xb0, 0, 0x48, 0x0f, 0xae, 0x00, 0x48, STORE, 0x48, 8, 0x48, 0x0f, 0xae,
	     0x08);
	EMIT(emitter, 0x65, 0x48, 0xc7, 0x04, 0x25, CONTEXT_X87_PC, 0, 0, 0, 0, 0, 0, 0);
	emit_point_short_here(emitter, right);
	emit_restore_rax(emitter);
	emit_restore(emitter);
}

void x87_pointer_emit(struct emitter *emitter, const struct operation *operation)
{
	if (operation->info.care == CARE_SETS_X87_POINTER)
		emit_note(emitter, operation);
	else if (operation->info.care == CARE_USES_X87_POINTER)
		emit_correction(emitter, operation);
}

/* The note may be of an instruction that has yet to run, or that has faulted, so the x87's own
 * pointer is the better witness. AMD's CPUs keep that through a stop only if an exception is
 * pending.
 */
void x87_pointer_leave(const struct cache *cache, const struct thread_slot *slot)
{
	struct thread_context *context = slot_context(&cache->region, slot);
	struct user_fpregs_struct x87;
	address_t noted = context->x87_pc;
	context->x87_pc = 0;
	if (!noted || ptrace(PTRACE_GETFPREGS, slot->tid, NULL, &x87) < 0)
		return;
	struct user_regs_struct there = {.rip = x87.rip};
	struct native_stop stop;
	if (!slot->evicted &&
	    native_state(cache, slot - cache->region.slots.items, &there, true, &stop))
		x87.rip = there.rip;
	else if (noted != thread_registers(slot->thread)->rip)
		x87.rip = noted;
	ptrace(PTRACE_SETFPREGS, slot->tid, NULL, &x87);
}
