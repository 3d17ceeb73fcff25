#include "decoder/flow/insn.h"

#include "decoder/flow/insn_newer.h"

/* Opcode 0xff selects its operation in the reg field of ModRM. */
static const enum insn_class group_five[8] = {
	[2] = INSN_INDIRECT_CALL, [3] = INSN_FAR, [4] = INSN_INDIRECT_JUMP, [5] = INSN_FAR};

static enum insn_class classify_one_byte(const ZydisDecodedInstruction *decoded)
{
	switch (decoded->opcode) {
	case 0x70 ... 0x7f: /* jcc */
	case 0xe0 ... 0xe3: /* loopne, loope, loop, jrcxz */
		return INSN_CONDITIONAL;
	case 0xe8:
		return INSN_CALL;
	case 0xe9:
	case 0xeb:
		return INSN_JUMP;
	case 0xc2:
	case 0xc3:
		return INSN_RETURN;
	case 0xca ... 0xcd: /* retf, int3, int */
	case 0xcf:          /* iret */
	case 0xf1:          /* int1 */
		return INSN_FAR;
	case 0xff:
		return group_five[decoded->raw.modrm.reg];
	default:
		return INSN_PLAIN;
	}
}

static enum insn_class classify(const ZydisDecodedInstruction *decoded)
{
	if (decoded->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
		return INSN_PLAIN;
	if (decoded->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT)
		return classify_one_byte(decoded);
	if (decoded->opcode_map != ZYDIS_OPCODE_MAP_0F)
		return INSN_PLAIN;
	switch (decoded->opcode) {
	case 0x80 ... 0x8f:
		return INSN_CONDITIONAL;
	case 0x05:
		return INSN_SYSCALL;
	case 0x07: /* sysret */
	case 0x34: /* sysenter */
	case 0x35: /* sysexit */
		return INSN_FAR;
	default:
		return INSN_PLAIN;
	}
}

bool insn_decode_raw(struct insn *insn, ZydisDecodedInstruction *decoded, address_t address,
		     const uint8_t *code, size_t size)
{
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	ZydisDecoderEnableMode(&decoder, ZYDIS_DECODER_MODE_MINIMAL, ZYAN_TRUE);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, NULL, code, size, decoded)) &&
	    !insn_decode_newer(decoded, code, size))
		return false;
	*insn = (struct insn){
		.address = address, .length = decoded->length, .class = classify(decoded)};
	if (insn->class == INSN_CONDITIONAL || insn->class == INSN_JUMP || insn->class == INSN_CALL)
		insn->target = insn_end(insn) + decoded->raw.imm[0].value.s;
	return true;
}

bool insn_decode(struct insn *insn, address_t address, const uint8_t *code, size_t size)
{
	ZydisDecodedInstruction decoded;
	return insn_decode_raw(insn, &decoded, address, code, size);
}
