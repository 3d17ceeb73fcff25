/* Decodes a function's machine code, to tell where its instructions start and its branches lead. */
#include "server/probe/locate/where.h"

static bool jumps(const struct insn *insn)
{
	return insn->class == INSN_JUMP || insn->class == INSN_CONDITIONAL;
}

bool instructions_loop_to(const struct binary *binary, uint64_t function, uint64_t address)
{
	const struct binary_symbol *symbol = binary_function_at(binary, function);
	struct insn insn;
	for (uint64_t at = address;
	     symbol && at < symbol->range.end && module_decode(&binary->module, at, &insn);
	     at = insn_end(&insn))
		if (jumps(&insn) && insn.target == address)
			return true;
	return false;
}

bool instructions_reach(const struct binary *binary, uint64_t from, uint64_t to, bool always)
{
	struct insn insn;
	for (; from < to && module_decode(&binary->module, from, &insn); from = insn_end(&insn))
		if (always && ((jumps(&insn) && insn.target > to) || insn.class == INSN_RETURN))
			return false;
	return from == to;
}
