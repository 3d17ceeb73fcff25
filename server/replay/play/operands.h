/* An instruction's operands as storage: what it writes, and what it reads. */
#pragma once

#include "server/replay/accesses.h"
#include "server/replay/play/storage.h"

struct operands {
	ZydisDecodedInstruction decoded; /* zeroed if the bytes are no instruction */
	ZydisDecodedOperand items[ZYDIS_MAX_OPERAND_COUNT];
	/* Only operands_of_thread sets the rest. */
	struct accesses accesses;
	struct user_regs_struct registers; /* from before the instruction */
};

void operands_decode(struct operands *operands, const uint8_t *code, size_t size);
/* Decodes the instruction at which a thread stands, as playback_save_thread left it. */
void operands_of_thread(struct operands *operands, const struct playback *playback, pid_t tid);

bool operands_name_has(const struct operands *operands, const char *part);
/* Whether the instruction only moves bytes about, as a load, a shuffle or an exchange does. */
bool operands_are_moved(const struct operands *operands);
/* Returns the bytes of `storage` that the instruction may write, which may be none. For memory, the
 * operands must come from operands_of_thread. */
struct storage operands_written(const struct operands *operands, struct storage storage);
/* Returns where an operand is, or STORAGE_NONE for a constant or a register of another kind. Of
 * memory, that is what one round of a rep instruction touches. */
struct storage operands_storage(const struct operands *operands, size_t index);
