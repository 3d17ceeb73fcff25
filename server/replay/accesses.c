#include "server/replay/accesses.h"

#include "server/translate/native.h"

#define DIRECTION_FLAG 0x400

static bool touches_nothing(const ZydisDecodedInstruction *decoded)
{
	ZydisInstructionCategory category = decoded->meta.category;
	return category == ZYDIS_CATEGORY_WIDENOP || category == ZYDIS_CATEGORY_NOP ||
	       category == ZYDIS_CATEGORY_PREFETCH || category == ZYDIS_CATEGORY_PREFETCHWT1;
}

static bool is_in_xstate(ZydisRegister name)
{
	ZydisRegisterClass class = ZydisRegisterGetClass(name);
	return class != ZYDIS_REGCLASS_FLAGS && class != ZYDIS_REGCLASS_IP &&
	       (class < ZYDIS_REGCLASS_GPR8 || class > ZYDIS_REGCLASS_GPR64);
}

void accesses_decode(struct accesses *accesses, const struct insn *insn, const uint8_t *code)
{
	ZydisDecoder decoder;
	ZydisDecodedInstruction decoded;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	*accesses = (struct accesses){.next_pc = insn_end(insn)};
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(
		    ZydisDecoderDecodeFull(&decoder, code, insn->length, &decoded, operands)) ||
	    touches_nothing(&decoded))
		return;
	accesses->address_32 = decoded.address_width == 32;
	accesses->repeats = decoded.attributes &
			    (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE);
	/* These load state that no operand names. */
	accesses->changes_xstate = decoded.meta.category == ZYDIS_CATEGORY_XSAVE ||
				   decoded.meta.isa_ext == ZYDIS_ISA_EXT_X87 ||
				   decoded.meta.isa_ext == ZYDIS_ISA_EXT_SSE;
	for (int i = 0; i < decoded.operand_count; i++) {
		const ZydisDecodedOperand *operand = &operands[i];
		bool writes = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
		if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER)
			accesses->changes_xstate |= writes && is_in_xstate(operand->reg.value);
		if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY ||
		    operand->mem.type == ZYDIS_MEMOP_TYPE_AGEN ||
		    operand->mem.type == ZYDIS_MEMOP_TYPE_MIB || accesses->count == MOST_ACCESSES)
			continue;
		struct access *access = &accesses->items[accesses->count++];
		*access =
			(struct access){operand->mem, MAX(operand->size / 8, 1),
					operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ, writes};
		if (operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB)
			access->index_bytes = decoded.opcode & 1 ? 8 : 4;
		if (operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN && writes &&
		    operand->mem.base == ZYDIS_REGISTER_RSP)
			access->place.disp.value -= access->size; /* a push */
		if (decoded.mnemonic == ZYDIS_MNEMONIC_XLAT)
			access->place.index = ZYDIS_REGISTER_AL, access->place.scale = 1;
		if (decoded.meta.category == ZYDIS_CATEGORY_BITBYTE && i == 0 &&
		    decoded.operand_count_visible == 2 &&
		    operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER)
			access->bit_offset = operands[1].reg.value;
	}
}

unsigned access_register_number(ZydisRegister name)
{
	return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name) -
	       ZYDIS_REGISTER_RAX;
}

/* Returns a register's value, moved up to the top of the word, and stores how far. */
static uint64_t raised_value(struct user_regs_struct registers, ZydisRegister name, int *shift)
{
	*shift = 64 - ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, name);
	return *native_register(&registers, access_register_number(name)) << *shift;
}

static uint64_t value_of(const struct accesses *accesses, const struct user_regs_struct *registers,
			 ZydisRegister name)
{
	int shift;
	if (name == ZYDIS_REGISTER_RIP || name == ZYDIS_REGISTER_EIP)
		return accesses->next_pc;
	if (name == ZYDIS_REGISTER_NONE)
		return 0;
	uint64_t raised = raised_value(*registers, name, &shift);
	return raised >> shift;
}

struct range access_range(const struct accesses *accesses, const struct access *access,
			  const struct user_regs_struct *registers, uint64_t rounds)
{
	const ZydisDecodedOperandMem *place = &access->place;
	if (access->index_bytes || !rounds)
		return (struct range){0};
	address_t address = value_of(accesses, registers, place->base) +
			    value_of(accesses, registers, place->index) * place->scale +
			    place->disp.value;
	if (access->bit_offset) {
		int shift;
		int64_t raised = (int64_t)raised_value(*registers, access->bit_offset, &shift);
		address += align_down(raised >> shift >> 3, access->size);
	}
	if (accesses->address_32 && place->base != ZYDIS_REGISTER_RSP)
		address = (uint32_t)address;
	address += place->segment == ZYDIS_REGISTER_FS   ? registers->fs_base
		   : place->segment == ZYDIS_REGISTER_GS ? registers->gs_base
							 : 0;
	if (registers->eflags & DIRECTION_FLAG)
		address -= (rounds - 1) * access->size;
	return range_sized(address, rounds * access->size);
}
