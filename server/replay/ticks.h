/* Counting a program's progress without the CPU's counters.
 *
 * A tick is the running of an instruction after which the pc may not have risen: an indirect
 * branch, a return, or a direct branch whose target is not above it, taken or not. The count
 * depends only on the program, and not on how its code was translated. Translated code counts down,
 * in the client's word of the thread's context. */
#pragma once

#include "server/translate/translator.h"

bool insn_ticks(const struct insn *insn);

/* For a client's `emit_instruction`. With `traps`, a thread whose word is 0 stops before the tick,
 * and one whose word is below the ticks of a trace stops at its start. It is then to be stepped.
 * Only a process whose signals are ours may do that, and its word must be below TICKS_UNLIMITED. */
void ticks_emit(struct emitter *emitter, const struct operation *operation, bool traps);
/* These two are the client's `emit_exit` and `emit_data`. */
void ticks_emit_exit(struct emitter *emitter, struct way_out *way);
void ticks_emit_data(struct emitter *emitter);

#define TICKS_UNLIMITED (UINT64_C(1) << 55)
/* Puts the count from before an instruction in rcx, which has been spilled. Inside a trace the word
 * itself lags behind. This goes before that instruction's ticks_emit. */
void ticks_emit_read(struct emitter *emitter, const struct operation *operation);

uint64_t *ticks_word(const struct cache *cache, const struct thread_slot *slot,
		     const struct translator_client *client);
/* Returns how many ticks a thread has run since its word was `given`, and sets the word to that
 * again. `stop` is NULL if the thread waits for the stub. */
uint64_t ticks_take(const struct cache *cache, const struct thread_slot *slot,
		    const struct translator_client *client, uint64_t given,
		    const struct native_stop *stop);
