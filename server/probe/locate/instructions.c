/* Decodes a function's machine code, to tell where its instructions start and its branches lead. */
#include "decoder/symbols/functions.h"
#include "server/probe/locate/where.h"

#define MAX_HELPER_DEPTH 2
#define STACK_CHECK_INSTRUCTIONS 6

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

function_starts instructions_returns(const struct binary *binary, uint64_t function)
{
	const struct binary_symbol *symbol = binary_function_at(binary, function);
	function_starts returns = {0};
	struct insn insn;
	for (uint64_t at = function; symbol && at < symbol->range.end; at = insn_end(&insn)) {
		if (!module_decode(&binary->module, at, &insn) ||
		    (jumps(&insn) && !range_contains(symbol->range, insn.target))) {
			vector_deinit(&returns);
			break;
		}
		if (insn.class == INSN_RETURN)
			vector_push(&returns, at);
	}
	return returns;
}

bool instructions_reach(const struct binary *binary, uint64_t from, uint64_t to, bool always)
{
	struct insn insn;
	for (; from < to && module_decode(&binary->module, from, &insn); from = insn_end(&insn))
		if (always && ((jumps(&insn) && insn.target > to) || insn.class == INSN_RETURN))
			return false;
	return from == to;
}

/* Returns the address that an instruction loads into a register as a constant, or 0. */
static uint64_t loaded_address(struct binary *binary, const struct insn *insn, uint64_t at)
{
	const uint8_t *code = module_bytes(&binary->module, at).data;
	int32_t number;
	if (insn->length < 5)
		return 0;
	memcpy(&number, code + insn->length - sizeof(number), sizeof(number));
	size_t prefix = (code[0] & 0xf0) == 0x40; /* REX */
	uint8_t opcode = code[prefix];
	if (opcode == 0xc7 || ((opcode & 0xf8) == 0xb8 && insn->length == prefix + 5)) /* mov N */
		return module_segment(&binary->module, PT_LOAD)->p_vaddr ? (uint32_t)number : 0;
	if (insn->length < 7 || (code[insn->length - 5] & 0xc7) != 0x05) /* [rip+N] */
		return 0;
	if (opcode == 0x8d) /* lea */
		return insn_end(insn) + number;
	const struct function *import = functions_import(&binary->module, insn_end(insn) + number);
	const struct binary_symbol *symbol =
		import ? binary_symbol_named(binary, import->symbol) : NULL;
	return symbol ? symbol->range.begin : 0;
}

/* Returns false if the code calls through a pointer, as it does to look in the vDSO. */
static bool add_choices(struct binary *binary, uint64_t at, unsigned depth,
			function_starts *choices)
{
	const struct function *code = functions_find(&binary->module, at);
	struct insn insn;
	for (; code && at < code->range.end && module_decode(&binary->module, at, &insn);
	     at = insn_end(&insn)) {
		uint64_t address = loaded_address(binary, &insn, at);
		const struct function *choice =
			address ? functions_find(&binary->module, address) : NULL;
		if (choice && choice->range.begin == address && !choice->parent)
			vector_push(choices, address);
		bool leaves = (insn.class == INSN_CALL || jumps(&insn)) &&
			      !range_contains(code->range, insn.target);
		if (insn.class == INSN_INDIRECT_CALL ||
		    (leaves && depth < MAX_HELPER_DEPTH &&
		     !add_choices(binary, insn.target, depth + 1, choices)))
			return false;
	}
	return true;
}

function_starts instructions_choices(struct binary *binary, uint64_t resolver)
{
	function_starts choices = {0};
	if (!add_choices(binary, resolver, 0, &choices))
		vector_deinit(&choices);
	return choices;
}

/* Whether the first branch from an address is a call to Go's runtime for a larger stack. */
static bool grows_stack(const struct binary *binary, uint64_t at)
{
	struct insn insn = {0};
	while (module_decode(&binary->module, at, &insn) && insn.class == INSN_PLAIN)
		at = insn_end(&insn);
	const struct binary_symbol *callee =
		insn.class == INSN_CALL ? binary_function_at(binary, insn.target) : NULL;
	return callee && !strncmp(callee->name, "runtime.morestack", strlen("runtime.morestack"));
}

uint64_t instructions_after_stack_check(const struct binary *binary, uint64_t function)
{
	uint64_t at = function, after = function;
	struct insn insn;
	for (int i = 0; binary->module.is_go && i < STACK_CHECK_INSTRUCTIONS &&
			module_decode(&binary->module, at, &insn);
	     i++) {
		at = insn_end(&insn);
		if (insn.class == INSN_CONDITIONAL && grows_stack(binary, insn.target))
			after = at;
		else if (insn.class != INSN_PLAIN)
			break;
	}
	return after;
}
