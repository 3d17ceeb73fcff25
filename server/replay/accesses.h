/* The memory that one instruction reads and writes. */
#pragma once

#include <sys/user.h>

#include "server/process/observer.h"

#define MOST_ACCESSES 3

/* A memory operand, named or implied. */
struct access {
	ZydisDecodedOperandMem place; /* of its first byte, before the instruction has run */
	uint32_t size;
	bool reads, writes;
	ZydisRegister bit_offset; /* of bt and its kin, which moves the place; or none */
	uint8_t index_bytes;      /* if the index is a vector, the size of its elements; or 0 */
};

struct accesses {
	struct access items[MOST_ACCESSES];
	size_t count;
	address_t next_pc;
	bool address_32;
	bool repeats;        /* it is a string instruction with a rep prefix */
	bool changes_xstate; /* it may write a register that is not in struct user_regs_struct */
};

/* Bytes that are no instruction have no accesses. */
void accesses_decode(struct accesses *accesses, const struct insn *insn, const uint8_t *code);
/* Returns the bytes that an access covers, given the registers from before the instruction and how
 * many rounds it makes, which is 1 unless it repeats. It is empty if the index is a vector. */
struct range access_range(const struct accesses *accesses, const struct access *access,
			  const struct user_regs_struct *registers, uint64_t rounds);
/* The number in machine code of the general register of which this is a part. */
unsigned access_register_number(ZydisRegister name);
