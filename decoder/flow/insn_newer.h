/* Instructions that are newer than our Zydis. */
#pragma once

#include "decoder/flow/insn.h"

/* Fills in the length, the encoding and the raw fields of an instruction in one of the opcode maps
 * that have no branches, and in which every instruction has the same layout. Its mnemonic is
 * ZYDIS_MNEMONIC_INVALID, and it may be one that no CPU has. Returns false for any other bytes. */
bool insn_decode_newer(ZydisDecodedInstruction *decoded, const uint8_t *code, size_t size);
