#include "decoder/calls/context_role.h"

/* A function that switches contexts saves and loads registers, and does little else. */
#define MAX_SWITCH_BYTES 512
#define RSP 4
#define RBP 5
#define OPCODE_STORE 0x89
#define OPCODE_LOAD 0x8b
#define OPCODE_LEA 0x8d

static const struct {
	const char *name; /* without the suffix that Go gives to functions in assembly */
	enum context_role role;
} names[] = {
	{"swapcontext", CONTEXT_SWITCHES},
	{"__swapcontext", CONTEXT_SWITCHES},
	{"setcontext", CONTEXT_SWITCHES},
	{"__setcontext", CONTEXT_SWITCHES},
	{"runtime.mcall", CONTEXT_GO_LEAVES},
	{"runtime.morestack", CONTEXT_GO_LEAVES},
	{"runtime.schedule", CONTEXT_GO_SCHEDULES},
	{"runtime.gogo", CONTEXT_GO_ENTERS},
	{"gogo", CONTEXT_GO_ENTERS},
	{"runtime.newstack", CONTEXT_GO_STAYS},
	{"runtime.recovery", CONTEXT_GO_STAYS},
	{"runtime.asyncPreempt", CONTEXT_GO_INJECTED},
	{"runtime.sigpanic0", CONTEXT_GO_INJECTED},
};

/* A stack_pointer_use gathers what the instructions so far have done with rsp. */
struct stack_pointer_use {
	unsigned copies; /* a bit for each register that has held rsp's value */
	bool saved;
	bool replaced;
};

/* Returns false if the instruction sets up a frame of variable size, or undoes one. */
static bool note_move(struct stack_pointer_use *use, const ZydisDecodedInstruction *insn)
{
	bool in_memory = insn->raw.modrm.mod != 3;
	unsigned named = insn->raw.modrm.reg | insn->raw.rex.R << 3;
	unsigned other =
		(in_memory && insn->raw.modrm.rm == RSP ? insn->raw.sib.base : insn->raw.modrm.rm) |
		insn->raw.rex.B << 3;
	bool stores = insn->opcode == OPCODE_STORE;
	unsigned from = stores ? named : other;
	unsigned to = stores ? other : named;
	if (stores && in_memory) {
		use->saved |= from == RSP;
	} else if (to == RSP && from != RSP) {
		use->replaced = use->saved && insn->opcode != OPCODE_LEA;
		return from != RBP && !(use->copies >> from & 1);
	} else if (to != RSP && from == RSP && (!in_memory || insn->opcode == OPCODE_LEA)) {
		use->saved = true;
		use->copies |= 1U << to;
		return to != RBP;
	} else if (to != RSP) {
		use->copies &= ~(1U << to);
	}
	return true;
}

/* Whether a function calls nothing, saves rsp, and then loads it with some other value. */
static bool replaces_stack(const struct function *function)
{
	struct bytes code = module_bytes(function->module, function->range.begin);
	size_t size = function->range.end - function->range.begin;
	if (size > MIN(code.size, MAX_SWITCH_BYTES))
		return false;
	struct stack_pointer_use use = {0};
	struct insn insn;
	ZydisDecodedInstruction raw;
	for (size_t at = 0; at < size && insn_decode_raw(&insn, &raw, 0, code.data + at, size - at);
	     at += insn.length) {
		bool moves = raw.opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && raw.raw.rex.W &&
			     (raw.opcode == OPCODE_STORE || raw.opcode == OPCODE_LOAD ||
			      raw.opcode == OPCODE_LEA);
		bool aligns = raw.mnemonic == ZYDIS_MNEMONIC_AND && raw.raw.modrm.mod == 3 &&
			      raw.raw.modrm.rm == RSP && !raw.raw.rex.B;
		if (insn.class == INSN_CALL || insn.class == INSN_INDIRECT_CALL || aligns ||
		    (moves && !note_move(&use, &raw)))
			return false;
	}
	return use.replaced;
}

enum context_role context_role_of(const struct function *function)
{
	if (function->roles & (FUNCTION_STUB | FUNCTION_UNWINDS | FUNCTION_WITHHELD))
		return CONTEXT_NONE;
	for (size_t i = 0; function->symbol && i < ARRAY_SIZE(names); i++) {
		size_t length = strlen(names[i].name);
		if (!strncmp(function->symbol, names[i].name, length) &&
		    (!function->symbol[length] || !strcmp(function->symbol + length, ".abi0")))
			return names[i].role;
	}
	return replaces_stack(function) ? CONTEXT_SWITCHES : CONTEXT_NONE;
}
