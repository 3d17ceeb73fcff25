/* The program's own instructions, moved into the cache. Their bytes are copied, and changed only
 * where an operand depends on the pc: encoding them afresh would change the length of some. */
#pragma once

#include "server/translate/emit.h"

/* Emits an instruction that is not a branch. Returns the position just after its copy. */
uint16_t rewrite_plain(struct emitter *emitter, const struct operation *operation);
/* Spills rcx, for an indirect branch or a return. */
void rewrite_spill_for_branch(struct emitter *emitter, const struct operation *operation);
/* Loads the target of an indirect branch or a return into rax or rcx, which is spilled. */
void rewrite_load_target(struct emitter *emitter, const struct operation *operation, unsigned reg);
/* Emits what a jump, call or return does to the stack, in one instruction at most. */
void rewrite_finish_branch(struct emitter *emitter, const struct operation *operation);
