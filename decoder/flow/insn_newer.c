/* The CPU's makers add instructions to opcode maps whose layout is fixed. So a new instruction has
 * the length and the operand fields of a known one that differs only in its opcode. */
#include "decoder/flow/insn_newer.h"

#include <string.h>

#define PREFIX_VEX 0xc4
#define PREFIX_EVEX 0x62
#define ESCAPE 0x0f
#define ESCAPE_38 0x38
#define ESCAPE_3A 0x3a
#define MAP_38 2
#define MAP_3A 3
#define MAP_HALF_FLOATS 5 /* and 6; only EVEX has them */

/* Prefixes that do not choose among instructions. */
static bool is_address_prefix(uint8_t byte)
{
	return byte == 0x26 || byte == 0x2e || byte == 0x36 || byte == 0x3e || byte == 0x64 ||
	       byte == 0x65 || byte == 0x67;
}

static bool is_selecting_prefix(uint8_t byte)
{
	return byte == 0x66 || byte == 0xf2 || byte == 0xf3;
}

static bool is_rex(uint8_t byte)
{
	return (byte & 0xf0) == 0x40;
}

/* Each of these turns the instruction that starts at `code` into pshufb, or into palignr if it has
 * an immediate. Both take any registers and any address. They return where the opcode is, or NULL.
 */
static uint8_t *disguise_vex(uint8_t *code, bool *immediate)
{
	unsigned map = code[1] & 0x1f;
	*immediate = map == MAP_3A;
	code[2] = (code[2] & 0xfc) | 1; /* the 66 prefix */
	return map == MAP_38 || map == MAP_3A ? code + 3 : NULL;
}

/* APX gives a meaning to two bits that are fixed here, and so is not recognised. */
static uint8_t *disguise_evex(uint8_t *code, bool *immediate)
{
	unsigned map = code[1] & 0x0f;
	*immediate = map == MAP_3A;
	code[1] = (code[1] & 0xf0) | (*immediate ? MAP_3A : MAP_38);
	code[2] = (code[2] & 0xfc) | 1;
	code[3] &= 0x08; /* no mask, no broadcast, and the shortest vectors */
	bool known = map == MAP_38 || map == MAP_3A || map == MAP_HALF_FLOATS ||
		     map == MAP_HALF_FLOATS + 1;
	return known ? code + 4 : NULL;
}

static uint8_t *disguise_legacy(uint8_t *code, bool *immediate)
{
	for (size_t i = 0;
	     i < INSN_MAX_BYTES && (is_selecting_prefix(*code) || is_address_prefix(*code));
	     i++, code++)
		*code = is_selecting_prefix(*code) ? 0x66 : *code;
	code += is_rex(*code);
	*immediate = code[1] == ESCAPE_3A;
	return code[0] == ESCAPE && (code[1] == ESCAPE_38 || *immediate) ? code + 2 : NULL;
}

bool insn_decode_newer(ZydisDecodedInstruction *decoded, const uint8_t *code, size_t size)
{
	uint8_t copy[3 * INSN_MAX_BYTES] = {0}, *start = copy;
	size = MIN(size, INSN_MAX_BYTES);
	if (!size)
		return false;
	memcpy(copy, code, size);
	while (is_address_prefix(*start))
		start++;
	bool immediate;
	uint8_t *opcode = *start == PREFIX_VEX    ? disguise_vex(start, &immediate)
			  : *start == PREFIX_EVEX ? disguise_evex(start, &immediate)
						  : disguise_legacy(start, &immediate);
	if (!opcode)
		return false;
	uint8_t real = *opcode;
	*opcode = immediate ? 0x0f : 0x00;

	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, copy, size, decoded)))
		return false;
	decoded->opcode = real;
	decoded->mnemonic = ZYDIS_MNEMONIC_INVALID;
	decoded->meta.category = ZYDIS_CATEGORY_INVALID;
	return true;
}
