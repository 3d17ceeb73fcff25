/* The x87's pointer to its last instruction, which would otherwise be an address in the cache.
 *
 * Each x87 instruction notes its own address in the thread's context. That is put in the x87 before
 * an instruction that saves or loads the pointer, and when the thread leaves the cache. */
#pragma once

#include "server/translate/emit.h"

/* Emits whatever must come before an instruction. */
void x87_pointer_emit(struct emitter *emitter, const struct operation *operation);
/* Corrects the pointer of a thread that has just left the cache. This needs the space's lock. */
void x87_pointer_leave(const struct cache *cache, const struct thread_slot *slot);
