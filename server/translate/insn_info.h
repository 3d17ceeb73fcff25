/* What the translator needs to know of an instruction, apart from its address and its constants. */
#pragma once

#include "decoder/flow/insn.h"

#define STACK_STEP 192

enum {
	REGISTER_RAX = 0,
	REGISTER_RCX = 1,
	REGISTER_RDX = 2,
	REGISTER_RBX = 3,
	REGISTER_RSP = 4,
	REGISTER_RBP = 5,
	REGISTER_RSI = 6,
	REGISTER_RDI = 7,
	REGISTER_R10 = 10,
	REGISTER_R11 = 11,
};

/* Instructions that need code of ours before them, because of some state that they touch. */
enum insn_care {
	CARE_NONE,
	CARE_SETS_X87_POINTER,
	CARE_USES_X87_POINTER, /* it saves the pointer, or may load it */
	CARE_SETS_FLAGS,       /* popf, which may turn alignment checks on */
	CARE_SETS_KEY_RIGHTS,  /* wrpkru, which may deny access to our memory */
};

struct insn_info {
	uint8_t opcode;
	uint8_t modrm_at; /* 0 if it has no ModRM byte */
	uint8_t length : 4;
	uint8_t head : 4;  /* the bytes before its displacement and immediates */
	uint8_t class : 4; /* enum insn_class */
	uint8_t spare : 4; /* for a rip-relative operand: a register that can be its base instead */
	uint8_t rex : 2;   /* the X and B bits */
	uint8_t care : 3;  /* enum insn_care */
	bool native : 1;   /* it cannot run from the cache */
	bool reads_r11 : 1;
	bool writes_r11 : 1;
	bool uses_gs : 1;
	bool fs : 1;         /* it has the fs prefix */
	bool address_32 : 1; /* it has the address-size prefix */
	bool rip_relative : 1;
	bool loads_address : 1; /* a 64-bit, rip-relative lea, into `spare` */
	bool ends_path : 1;
	/* These two are set only in changing code. */
	bool stores_near_rsp : 1; /* within STACK_STEP bytes of it */
	bool moves_rsp_far : 1;   /* by more than STACK_STEP bytes, for all that is known */
	bool varies : 1;          /* see mnemonic_varies */
	/* A quick instruction takes a cycle or so, and touches no memory but the stack or a fixed
	 * address. */
	bool quick : 1;
	bool through_rbp : 1; /* `quick` holds only if rbp points into the stack */
};

/* Whether what an instruction does can differ between two runs from the same registers and memory:
 * it asks the machine something, saves state that shows where it ran, or traps. */
bool mnemonic_varies(ZydisMnemonic mnemonic);

/* Returns false for bytes that are no instruction. In `changing` code, a store ends the path, since
 * it may change what comes next. A store near rsp is left for the planner to judge. */
bool insn_info_decode(struct insn_info *info, const uint8_t *code, size_t size, bool changing);
