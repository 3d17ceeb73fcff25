#include "decoder/views/disassembly.h"

#include "decoder/flow/insn.h"

void disassembler_init(struct disassembler *disassembler, bool intel)
{
	ZydisFormatter *formatter = &disassembler->formatter;
	ZydisDecoderInit(&disassembler->decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	ZydisFormatterInit(formatter,
			   intel ? ZYDIS_FORMATTER_STYLE_INTEL : ZYDIS_FORMATTER_STYLE_ATT);
	ZydisFormatterSetProperty(formatter, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
	const ZyanUPointer none = ZYDIS_PADDING_DISABLED;
	ZydisFormatterSetProperty(formatter, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, none);
	ZydisFormatterSetProperty(formatter, ZYDIS_FORMATTER_PROP_DISP_PADDING, none);
	ZydisFormatterSetProperty(formatter, ZYDIS_FORMATTER_PROP_IMM_PADDING, none);
}

size_t disassembler_append(const struct disassembler *disassembler, struct buffer *text,
			   address_t address, struct bytes code)
{
	ZydisDecodedInstruction insn;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	char line[256];
	if (ZYAN_FAILED(ZydisDecoderDecodeFull(&disassembler->decoder, code.data, code.size, &insn,
					       operands)) ||
	    ZYAN_FAILED(ZydisFormatterFormatInstruction(&disassembler->formatter, &insn, operands,
							insn.operand_count_visible, line,
							sizeof(line), address, NULL))) {
		struct insn newer;
		bool has_length = insn_decode(&newer, address, code.data, code.size);
		buffer_append_text(text, has_length ? "(unknown)" : "(bad)");
		return has_length ? newer.length : 1;
	}
	buffer_append_text(text, line);
	return insn.length;
}
