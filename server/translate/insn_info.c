#include "server/translate/insn_info.h"

#define PREFIX_FS 0x64
#define PREFIX_GS 0x65
#define PREFIX_OPERAND_16 0x66
#define PREFIX_ADDRESS_32 0x67
#define SEGMENT_GS 5
#define MOD_REGISTER 3

/* The bits that extend register numbers, whichever prefix holds them. */
struct extensions {
	unsigned r, x, b;
	int vvvv; /* -1 if there is no such field */
};

#define INVERTED(raw) ((struct extensions){!(raw).R, !(raw).X, !(raw).B, 15 - (raw).vvvv})

static struct extensions extensions_of(const ZydisDecodedInstruction *decoded)
{
	switch (decoded->encoding) {
	case ZYDIS_INSTRUCTION_ENCODING_VEX:
		return INVERTED(decoded->raw.vex);
	case ZYDIS_INSTRUCTION_ENCODING_XOP:
		return INVERTED(decoded->raw.xop);
	case ZYDIS_INSTRUCTION_ENCODING_EVEX:
		return INVERTED(decoded->raw.evex);
	default:
		return (struct extensions){decoded->raw.rex.R, decoded->raw.rex.X,
					   decoded->raw.rex.B, -1};
	}
}

/* Whether any field holds the number 11, which may also mean xmm11 or nothing at all. */
static bool may_name_r11(const ZydisDecodedInstruction *decoded, struct extensions bits)
{
	const unsigned low = REGISTER_R11 & 7;
	if (bits.vvvv == REGISTER_R11)
		return true;
	if (!(decoded->attributes & ZYDIS_ATTRIB_HAS_MODRM))
		return bits.b && (decoded->opcode & 7) == low;
	if (bits.r && decoded->raw.modrm.reg == low)
		return true;
	if (!(decoded->attributes & ZYDIS_ATTRIB_HAS_SIB))
		return bits.b && decoded->raw.modrm.rm == low;
	return (bits.b && decoded->raw.sib.base == low) ||
	       (bits.x && decoded->raw.sib.index == low);
}

static ZydisRegister whole_register(ZydisRegister name)
{
	return ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, name);
}

static bool is_r11(ZydisRegister name)
{
	return whole_register(name) == ZYDIS_REGISTER_R11;
}

/* Zydis says that some destinations are written although they may keep their value, as bsf's may.
 * Only these instructions are known to replace theirs. */
static bool replaces_destination(ZydisMnemonic mnemonic)
{
	return mnemonic == ZYDIS_MNEMONIC_MOV || mnemonic == ZYDIS_MNEMONIC_LEA ||
	       mnemonic == ZYDIS_MNEMONIC_MOVZX || mnemonic == ZYDIS_MNEMONIC_MOVSX ||
	       mnemonic == ZYDIS_MNEMONIC_MOVSXD || mnemonic == ZYDIS_MNEMONIC_POP;
}

static bool is_near_rsp(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *operand)
{
	return operand->mem.base == ZYDIS_REGISTER_RSP &&
	       operand->mem.index == ZYDIS_REGISTER_NONE &&
	       operand->mem.segment == ZYDIS_REGISTER_SS && decoded->raw.disp.size <= 8 &&
	       operand->size <= 512 && decoded->encoding != ZYDIS_INSTRUCTION_ENCODING_EVEX &&
	       decoded->meta.category != ZYDIS_CATEGORY_BITBYTE;
}

static bool moves_rsp_a_little(const ZydisDecodedInstruction *decoded,
			       const ZydisDecodedOperand *rsp)
{
	if (decoded->mnemonic == ZYDIS_MNEMONIC_ADD || decoded->mnemonic == ZYDIS_MNEMONIC_SUB)
		return decoded->raw.imm[0].size == 8 && rsp->size == 64;
	return rsp->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN &&
	       (decoded->mnemonic == ZYDIS_MNEMONIC_PUSH ||
		decoded->mnemonic == ZYDIS_MNEMONIC_POP);
}

static void study_operand(struct insn_info *info, const ZydisDecodedInstruction *decoded,
			  const ZydisDecodedOperand *operand, bool changing)
{
	bool written = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
	if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
		bool stores = changing && written;
		info->reads_r11 |= is_r11(operand->mem.base) || is_r11(operand->mem.index);
		info->stores_near_rsp |= stores && is_near_rsp(decoded, operand);
		info->ends_path |= stores && !is_near_rsp(decoded, operand);
	} else if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER && is_r11(operand->reg.value)) {
		info->writes_r11 |= written;
		info->reads_r11 |=
			!written || operand->size < 32 || !replaces_destination(decoded->mnemonic);
	} else if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
		   whole_register(operand->reg.value) == ZYDIS_REGISTER_RSP) {
		info->moves_rsp_far |= changing && written && !moves_rsp_a_little(decoded, operand);
	}
}

/* Decoding the operands doubles the cost, so it is done only where the raw fields leave doubt. */
static void study_operands(struct insn_info *info, const uint8_t *code, bool changing)
{
	ZydisDecoder decoder;
	ZydisDecodedInstruction decoded;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(
		    ZydisDecoderDecodeFull(&decoder, code, info->length, &decoded, operands))) {
		info->native = true;
		return;
	}
	for (int i = 0; i < decoded.operand_count; i++)
		study_operand(info, &decoded, &operands[i], changing);
}

/* Chooses a register that the instruction does not use. No instruction with a ModRM byte uses rsi,
 * rdi or rbp without naming it. */
static uint8_t spare_register(const ZydisDecodedInstruction *decoded, struct extensions bits)
{
	uint8_t spare = REGISTER_RDI;
	while (spare == decoded->raw.modrm.reg || (bits.vvvv >= 0 && spare == (bits.vvvv & 7)))
		spare--;
	return spare | bits.b << 3;
}

static void study_modrm(struct insn_info *info, const ZydisDecodedInstruction *decoded,
			struct extensions bits)
{
	info->modrm_at = decoded->raw.modrm.offset;
	info->rex = bits.x << 1 | bits.b;
	if (decoded->raw.modrm.mod != 0 || decoded->raw.modrm.rm != REGISTER_RBP)
		return;
	info->rip_relative = true;
	info->loads_address = decoded->mnemonic == ZYDIS_MNEMONIC_LEA && decoded->raw.rex.W;
	info->spare = info->loads_address ? decoded->raw.modrm.reg | bits.r << 3
					  : spare_register(decoded, bits);
	info->native |= info->address_32;
}

static void study_prefixes(struct insn_info *info, const ZydisDecodedInstruction *decoded)
{
	for (int i = 0; i < decoded->raw.prefix_count; i++) {
		uint8_t prefix = decoded->raw.prefixes[i].value;
		info->fs |= prefix == PREFIX_FS;
		info->address_32 |= prefix == PREFIX_ADDRESS_32;
		info->uses_gs |= prefix == PREFIX_GS;
		/* Intel and AMD disagree on what a 16-bit branch does. */
		info->native |= prefix == PREFIX_OPERAND_16 && !decoded->raw.rex.W &&
				info->class != INSN_PLAIN;
	}
}

static void study_mnemonic(struct insn_info *info, const ZydisDecodedInstruction *decoded)
{
	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_RDGSBASE:
		info->uses_gs = true;
		break;
	case ZYDIS_MNEMONIC_WRGSBASE:
	case ZYDIS_MNEMONIC_LGS:
	case ZYDIS_MNEMONIC_XBEGIN:
	case ZYDIS_MNEMONIC_ENCLU:
		info->native = true;
		break;
	case ZYDIS_MNEMONIC_SYSCALL: /* with a prefix */
		info->native |= decoded->length != SYSCALL_INSN_BYTES;
		break;
	case ZYDIS_MNEMONIC_MOV: /* to gs */
		info->native |= decoded->opcode == 0x8e && decoded->raw.modrm.reg == SEGMENT_GS;
		break;
	case ZYDIS_MNEMONIC_POP: /* gs */
		info->native |= decoded->opcode == 0xa9;
		break;
	/* If popf sets the trap flag, the trap must come in code of ours. */
	case ZYDIS_MNEMONIC_POPF:
	case ZYDIS_MNEMONIC_POPFQ:
	/* Programs serialize before they run code that another thread has changed. */
	case ZYDIS_MNEMONIC_CPUID:
	case ZYDIS_MNEMONIC_SERIALIZE:
	/* What follows ud2 or hlt may not be code. */
	case ZYDIS_MNEMONIC_UD2:
	case ZYDIS_MNEMONIC_HLT:
		info->ends_path = true;
		break;
	default:
		info->native |= info->class == INSN_FAR;
	}
}

static enum insn_care care_for(const ZydisDecodedInstruction *decoded)
{
	switch (decoded->mnemonic) {
	case ZYDIS_MNEMONIC_POPFQ:
		return CARE_SETS_FLAGS;
	case ZYDIS_MNEMONIC_WRPKRU:
		return CARE_SETS_KEY_RIGHTS;
	case ZYDIS_MNEMONIC_FNSTENV:
	case ZYDIS_MNEMONIC_FNSAVE:
	case ZYDIS_MNEMONIC_FXSAVE:
	case ZYDIS_MNEMONIC_FXSAVE64:
	case ZYDIS_MNEMONIC_XSAVE:
	case ZYDIS_MNEMONIC_XSAVE64:
	case ZYDIS_MNEMONIC_XSAVEC:
	case ZYDIS_MNEMONIC_XSAVEC64:
	case ZYDIS_MNEMONIC_XSAVEOPT:
	case ZYDIS_MNEMONIC_XSAVEOPT64:
	case ZYDIS_MNEMONIC_FNINIT:
	case ZYDIS_MNEMONIC_FLDENV:
	case ZYDIS_MNEMONIC_FRSTOR:
	case ZYDIS_MNEMONIC_FXRSTOR:
	case ZYDIS_MNEMONIC_FXRSTOR64:
	case ZYDIS_MNEMONIC_XRSTOR:
	case ZYDIS_MNEMONIC_XRSTOR64:
		return CARE_USES_X87_POINTER;
	/* The other control instructions of the x87 leave the pointer alone. */
	case ZYDIS_MNEMONIC_FNCLEX:
	case ZYDIS_MNEMONIC_FLDCW:
	case ZYDIS_MNEMONIC_FNSTCW:
	case ZYDIS_MNEMONIC_FNSTSW:
	case ZYDIS_MNEMONIC_FENI8087_NOP:
	case ZYDIS_MNEMONIC_FDISI8087_NOP:
	case ZYDIS_MNEMONIC_FSETPM287_NOP:
		return CARE_NONE;
	default:
		return decoded->encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY &&
				       decoded->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT &&
				       (decoded->opcode & 0xf8) == 0xd8
			       ? CARE_SETS_X87_POINTER
			       : CARE_NONE;
	}
}

bool mnemonic_varies(ZydisMnemonic mnemonic)
{
	static const bool varies[ZYDIS_MNEMONIC_MAX_VALUE + 1] = {
		[ZYDIS_MNEMONIC_CPUID] = true,    [ZYDIS_MNEMONIC_RDTSC] = true,
		[ZYDIS_MNEMONIC_RDTSCP] = true,   [ZYDIS_MNEMONIC_RDRAND] = true,
		[ZYDIS_MNEMONIC_RDSEED] = true,   [ZYDIS_MNEMONIC_RDPID] = true,
		[ZYDIS_MNEMONIC_RDPMC] = true,    [ZYDIS_MNEMONIC_XGETBV] = true,
		[ZYDIS_MNEMONIC_LSL] = true,      [ZYDIS_MNEMONIC_LAR] = true,
		[ZYDIS_MNEMONIC_SGDT] = true,     [ZYDIS_MNEMONIC_SIDT] = true,
		[ZYDIS_MNEMONIC_SLDT] = true,     [ZYDIS_MNEMONIC_STR] = true,
		[ZYDIS_MNEMONIC_SMSW] = true,     [ZYDIS_MNEMONIC_UMWAIT] = true,
		[ZYDIS_MNEMONIC_TPAUSE] = true,   [ZYDIS_MNEMONIC_XBEGIN] = true,
		[ZYDIS_MNEMONIC_INT1] = true,     [ZYDIS_MNEMONIC_INT3] = true,
		[ZYDIS_MNEMONIC_FNSAVE] = true,   [ZYDIS_MNEMONIC_FNSTENV] = true,
		[ZYDIS_MNEMONIC_FXSAVE] = true,   [ZYDIS_MNEMONIC_FXSAVE64] = true,
		[ZYDIS_MNEMONIC_XSAVE] = true,    [ZYDIS_MNEMONIC_XSAVE64] = true,
		[ZYDIS_MNEMONIC_XSAVEC] = true,   [ZYDIS_MNEMONIC_XSAVEC64] = true,
		[ZYDIS_MNEMONIC_XSAVEOPT] = true, [ZYDIS_MNEMONIC_XSAVEOPT64] = true};
	return varies[mnemonic];
}

static bool is_simple(const ZydisDecodedInstruction *decoded)
{
	if (decoded->attributes & ZYDIS_ATTRIB_HAS_LOCK)
		return false;
	switch (decoded->meta.category) {
	case ZYDIS_CATEGORY_BINARY:
		return decoded->mnemonic != ZYDIS_MNEMONIC_DIV &&
		       decoded->mnemonic != ZYDIS_MNEMONIC_IDIV;
	case ZYDIS_CATEGORY_DATAXFER:
		return decoded->mnemonic != ZYDIS_MNEMONIC_XCHG;
	case ZYDIS_CATEGORY_CALL:
	case ZYDIS_CATEGORY_CMOV:
	case ZYDIS_CATEGORY_COND_BR:
	case ZYDIS_CATEGORY_CONVERT:
	case ZYDIS_CATEGORY_LOGICAL:
	case ZYDIS_CATEGORY_LOGICAL_FP:
	case ZYDIS_CATEGORY_NOP:
	case ZYDIS_CATEGORY_POP:
	case ZYDIS_CATEGORY_PUSH:
	case ZYDIS_CATEGORY_RET:
	case ZYDIS_CATEGORY_ROTATE:
	case ZYDIS_CATEGORY_SETCC:
	case ZYDIS_CATEGORY_SHIFT:
	case ZYDIS_CATEGORY_UNCOND_BR:
		return true;
	default:
		return decoded->mnemonic == ZYDIS_MNEMONIC_LEAVE;
	}
}

static void study_speed(struct insn_info *info, const ZydisDecodedInstruction *decoded,
			struct extensions bits)
{
	info->quick = is_simple(decoded);
	if (decoded->mnemonic == ZYDIS_MNEMONIC_LEA || decoded->mnemonic == ZYDIS_MNEMONIC_NOP ||
	    decoded->mnemonic == ZYDIS_MNEMONIC_ENDBR64) {
		info->quick = true;
		return;
	}
	if (!info->modrm_at || decoded->raw.modrm.mod == MOD_REGISTER || info->rip_relative)
		return;
	bool sib = decoded->attributes & ZYDIS_ATTRIB_HAS_SIB;
	bool indexed = sib && (decoded->raw.sib.index | bits.x << 3) != REGISTER_RSP;
	unsigned base = (sib ? decoded->raw.sib.base : decoded->raw.modrm.rm) | bits.b << 3;
	/* Without a displacement of its own, rbp's number means that there is no base. */
	info->through_rbp = base == REGISTER_RBP && decoded->raw.modrm.mod != 0;
	info->quick &= !indexed && (base == REGISTER_RSP || base == REGISTER_RBP);
}

static uint8_t head_of(const ZydisDecodedInstruction *decoded)
{
	if (decoded->raw.disp.size)
		return decoded->raw.disp.offset;
	return decoded->raw.imm[0].size ? decoded->raw.imm[0].offset : decoded->length;
}

bool insn_info_decode(struct insn_info *info, const uint8_t *code, size_t size, bool changing)
{
	struct insn insn;
	ZydisDecodedInstruction decoded;
	if (!insn_decode_raw(&insn, &decoded, 0, code, size))
		return false;
	*info = (struct insn_info){.opcode = decoded.opcode,
				   .length = decoded.length,
				   .head = head_of(&decoded),
				   .class = insn.class,
				   .care = care_for(&decoded),
				   .varies = mnemonic_varies(decoded.mnemonic)};
	struct extensions bits = extensions_of(&decoded);
	study_prefixes(info, &decoded);
	study_mnemonic(info, &decoded);
	if (decoded.attributes & ZYDIS_ATTRIB_HAS_MODRM)
		study_modrm(info, &decoded, bits);
	study_speed(info, &decoded, bits);
	if (decoded.mnemonic == ZYDIS_MNEMONIC_INVALID) {
		/* Nothing says what it does with its operands, so it may read and write them all.
		 */
		info->reads_r11 = info->writes_r11 = may_name_r11(&decoded, bits);
		info->ends_path = changing && decoded.raw.modrm.mod != MOD_REGISTER;
	} else if (insn.class != INSN_SYSCALL && (changing || may_name_r11(&decoded, bits))) {
		study_operands(info, code, changing);
	}
	/* While gs is the program's, the context is out of reach. */
	info->native |= info->uses_gs && (insn.class != INSN_PLAIN || info->rip_relative ||
					  info->reads_r11 || info->writes_r11);
	return true;
}
