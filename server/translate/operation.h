/* One instruction of the program, in a path. */
#pragma once

#include "server/translate/insn_info.h"

struct operation {
	struct insn insn;
	struct insn_info info;
	const uint8_t *code;
	address_t operand; /* a rip-relative one */
	uint16_t offset;   /* in the path */
	bool followed;     /* a branch that the path takes, to `next` */
	address_t next;
};

static inline bool operation_is_call_or_return(const struct operation *operation)
{
	enum insn_class class = operation->insn.class;
	return class == INSN_CALL || class == INSN_INDIRECT_CALL || class == INSN_RETURN;
}
