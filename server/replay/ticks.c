#include "server/replay/ticks.h"

bool insn_ticks(const struct insn *insn)
{
	if (insn->class == INSN_CONDITIONAL || insn->class == INSN_JUMP || insn->class == INSN_CALL)
		return insn->target <= insn->address;
	return insn->class != INSN_PLAIN && insn->class != INSN_SYSCALL;
}

/*	mov [r11+FIRST], rcx ; mov rcx, gs:[WORD]
 *	jrcxz 1f ; jmp 2f ; 1: int3 ; 2:          with `traps`
 *	lea rcx, [rcx-1] ; mov gs:[WORD], rcx ; mov rcx, [r11+FIRST] */
void ticks_emit(struct emitter *emitter, const struct operation *operation, bool traps)
{
	if (!insn_ticks(&operation->insn))
		return;
	emit_before_operation(emitter, operation);
	emit_spill(emitter, REGISTER_RCX);
	emit_context_move(emitter, LOAD, REGISTER_RCX, CONTEXT_CLIENT_WORD(emitter->client));
	if (traps) {
		/* The translator hides a trap that comes midway through an instruction. */
		emit_mark(emitter, MARK_MIDWAY, operation->offset);
		EMIT(emitter, JRCXZ, 2, JMP_SHORT, 1, 0xcc);
	}
	EMIT(emitter, 0x48, 0x8d, 0x49, 0xff);
	emit_context_move(emitter, STORE, REGISTER_RCX, CONTEXT_CLIENT_WORD(emitter->client));
	emit_mark(emitter, MARK_AT, operation->offset);
	emit_unfinished(emitter, true);
	emit_restore(emitter);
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
	*word = given;
	return count;
}
