/* Writes instructions as text, through Zydis. */
#pragma once

#include "decoder/calls/call.h"

struct disassembler {
	ZydisDecoder decoder;
	ZydisFormatter formatter;
};

void disassembler_init(struct disassembler *disassembler, bool intel);
/* Appends the instruction at the start of `code`, and returns its length, or 1 if the bytes are no
 * instruction. */
size_t disassembler_append(const struct disassembler *disassembler, struct buffer *text,
			   address_t address, struct bytes code);
