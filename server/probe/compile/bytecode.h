/* Writes the agent expressions of probes. Each function appends operations to `code`, and its
 * comment says what they do to the expression's stack. Registers have DWARF's numbers. */
#pragma once

#include "base/buffer.h"
#include "proto/agent_opcode.h"

enum probe_register {
	DWARF_RAX,
	DWARF_RDX,
	DWARF_RCX,
	DWARF_RBX,
	DWARF_RSI,
	DWARF_RDI,
	DWARF_RBP,
	DWARF_RSP,
	DWARF_R8,
	DWARF_R9,
	DWARF_R10,
	DWARF_R11,
	DWARF_RIP = 16,
	DWARF_XMM0, /* the low 64 bits */
	DWARF_XMM_END = DWARF_XMM0 + 16,
	DWARF_FS_BASE = 58,
	REGISTER_BIAS = 200, /* what to add to the file's own addresses */
	REGISTER_TIME,       /* the clock of hits */
	REGISTER_ST0_LOW,
	REGISTER_ST0_HIGH,
	REGISTER_XMM0_HIGH, /* the high 64 bits; the other 15 registers follow */
};

/* argument_registers lists the registers that hold a function's first integer arguments. */
#define ARGUMENT_REGISTERS 6
extern const uint8_t argument_registers[ARGUMENT_REGISTERS];

/* A span is a text with no terminating NUL, packed into one word: its address is in the low
 * SPAN_SHIFT bits, and its size is above them. */
#define SPAN_SHIFT 48
#define SPAN_MOST INT16_MAX

#define CODE(code, ...)                                                                            \
	buffer_append(code, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

/* Ends an expression, unless it is empty. */
void code_end(struct buffer *code);
void code_constant(struct buffer *code, uint64_t value);
void code_add(struct buffer *code, int64_t offset);
void code_register(struct buffer *code, unsigned number);
/* Pushes the address in the process of one of the file's own addresses. */
void code_file_address(struct buffer *code, uint64_t address);
/* Replaces an address with the 1 to 8 bytes there. */
void code_load(struct buffer *code, unsigned size);
void code_extend(struct buffer *code, unsigned bits, bool is_signed);
/* Appends OP_GOTO or OP_IF_GOTO. Passing the result to code_land makes the jump lead to what is
 * appended after that call. */
size_t code_jump(struct buffer *code, enum opcode opcode);
void code_land(struct buffer *code, size_t jump);
/* Replaces an address, and a size above it, with a span. */
void code_make_span(struct buffer *code);
/* Replaces the address of a string with whether it equals `text` or matches it as a glob. A string
 * that is `bounded` has no NUL at its end, and its size is above its address. */
void code_match(struct buffer *code, const char *text, bool is_glob, bool bounded);

/* Returns the size in bytes of an operation's operand, for the operations that probes use. */
size_t code_operand_size(enum opcode opcode);
