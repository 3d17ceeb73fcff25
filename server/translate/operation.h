/* One instruction of the program, as part of a planned path. */
#pragma once

#include "server/translate/insn_info.h"

struct operation {
	struct insn insn;
	struct insn_info info;
	const uint8_t *code;
	address_t operand; /* the address of its rip-relative operand, if it has one */
	uint16_t offset;   /* in the path */
	bool followed;     /* it is a branch that the path takes, to `next` */
	address_t next;
};

/* The offset in the path just after the instruction. */
static inline uint16_t operation_end(const struct operation *operation)
{
	return operation->offset + operation->insn.length;
}

static inline bool operation_is_call_or_return(const struct operation *operation)
{
	enum insn_class class = operation->insn.class;
	return class == INSN_CALL || class == INSN_INDIRECT_CALL || class == INSN_RETURN;
}
