/* What one x86-64 instruction does to control flow. The classes are those of a PT decoder. */
#pragma once

#include <Zydis/Zydis.h>

#include "base/address.h"
#include "base/util.h"

#define INSN_MAX_BYTES 15
#define SYSCALL_INSN_BYTES 2

enum insn_class {
	INSN_PLAIN,       /* falls through; xbegin and rep-prefixed instructions do too */
	INSN_CONDITIONAL, /* jcc, loop, jrcxz */
	INSN_JUMP,
	INSN_CALL,
	INSN_INDIRECT_JUMP,
	INSN_INDIRECT_CALL,
	INSN_RETURN,
	INSN_SYSCALL, /* the `syscall` instruction: the kernel chooses what comes next */
	INSN_FAR,     /* int, iret, sysenter, and far jumps, calls and returns */
};

struct insn {
	address_t address;
	address_t target; /* of a conditional branch, or a direct jump or call */
	uint8_t length;
	enum insn_class class;
};

/* Decodes the instruction at the start of `code`. Returns false for bytes that are not an
 * instruction, or that are cut short. */
bool insn_decode(struct insn *insn, address_t address, const uint8_t *code, size_t size);

/* Works like insn_decode, for a caller that needs the encoding too. `decoded` comes from Zydis's
 * minimal mode, which gives the mnemonic, the widths and the raw fields. An instruction that Zydis
 * does not know has ZYDIS_MNEMONIC_INVALID; see insn_newer.h. */
bool insn_decode_raw(struct insn *insn, ZydisDecodedInstruction *decoded, address_t address,
		     const uint8_t *code, size_t size);

static inline address_t insn_end(const struct insn *insn)
{
	return insn->address + insn->length;
}
