#include "server/replay/play/operands.h"

#include "server/replay/play/player.h"
#include "server/translate/insn_info.h"

#define XMM_BYTES 16

void operands_decode(struct operands *operands, const uint8_t *code, size_t size)
{
	ZydisDecoder decoder;
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, size, &operands->decoded,
						 operands->items)))
		operands->decoded = (ZydisDecodedInstruction){0};
}

void operands_of_thread(struct operands *operands, const struct playback *playback, pid_t tid)
{
	uint8_t code[INSN_MAX_BYTES];
	operands->registers = playback_thread(playback, tid)->shown.registers;
	address_t pc = operands->registers.rip;
	operands_decode(operands, code, process_read(playback->process, pc, code, sizeof(code)));
	accesses_decode(&operands->accesses,
			&(struct insn){.address = pc, .length = operands->decoded.length}, code);
}

bool operands_name_has(const struct operands *operands, const char *part)
{
	return strstr(ZydisMnemonicGetString(operands->decoded.mnemonic), part);
}

/* A compiler makes a fence or a probe of the stack by adding nothing to a word there. */
static bool changes_nothing(const struct operands *operands)
{
	ZydisMnemonic mnemonic = operands->decoded.mnemonic;
	return (mnemonic == ZYDIS_MNEMONIC_OR || mnemonic == ZYDIS_MNEMONIC_ADD) &&
	       operands->items[1].type == ZYDIS_OPERAND_TYPE_IMMEDIATE &&
	       !operands->items[1].imm.value.u;
}

bool operands_are_moved(const struct operands *operands)
{
	static const char *const parts[] = {
		"mov",    "push",     "xchg",  "xadd",   "leave", "lddqu", "lods",  "shuf",
		"unpck",  "perm",     "insr",  "insert", "extr",  "align", "blend", "broadcast",
		"expand", "compress", "slldq", "srldq",  "cdqe",  "cwde",  "cbw",
	};
	if (operands->decoded.mnemonic == ZYDIS_MNEMONIC_POP || changes_nothing(operands))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		if (operands_name_has(operands, parts[i]))
			return !operands_name_has(operands, "movbe") &&
			       !operands_name_has(operands, "bextr");
	return false;
}

/* Writing 32 bits of a general register clears the rest, as AVX does for a vector register. */
static struct range written_bytes(const struct operands *operands,
				  const ZydisDecodedOperand *operand, struct storage whole)
{
	if (whole.kind == STORAGE_GENERAL)
		return storage_size(whole) < 4 ? whole.range : (struct range){0, 8};
	if (operands->decoded.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
		return (struct range){0, VECTOR_REGISTER_BYTES};
	return (struct range){0, operands_are_moved(operands) ? XMM_BYTES : operand->size / 8};
}

/* Some instructions write registers that none of their operands names. */
static struct range written_unnamed(const struct operands *operands, struct storage storage)
{
	ZydisMnemonic mnemonic = operands->decoded.mnemonic;
	if (storage.kind == STORAGE_GENERAL)
		return (struct range){0, mnemonic == ZYDIS_MNEMONIC_SYSCALL &&
							 storage.number == REGISTER_RAX
						 ? 8
						 : 0};
	if (storage.number < 16 && mnemonic == ZYDIS_MNEMONIC_VZEROUPPER)
		return (struct range){XMM_BYTES, VECTOR_REGISTER_BYTES};
	bool all = (storage.number < 16 && mnemonic == ZYDIS_MNEMONIC_VZEROALL) ||
		   operands_name_has(operands, "xrstor");
	return (struct range){0, all ? VECTOR_REGISTER_BYTES : 0};
}

static struct range written_memory(const struct operands *operands, struct range range)
{
	const struct accesses *accesses = &operands->accesses;
	uint64_t rounds = accesses->repeats ? operands->registers.rcx : 1;
	for (size_t i = 0; i < accesses->count; i++) {
		struct range touched =
			access_range(accesses, &accesses->items[i], &operands->registers, rounds);
		if (accesses->items[i].writes && range_overlaps(touched, range))
			return touched;
	}
	return (struct range){0};
}

struct storage operands_written(const struct operands *operands, struct storage storage)
{
	struct range written = storage.kind == STORAGE_MEMORY
				       ? written_memory(operands, storage.range)
				       : written_unnamed(operands, storage);
	for (size_t i = 0; i < operands->decoded.operand_count && !written.end; i++) {
		const ZydisDecodedOperand *operand = &operands->items[i];
		if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
		    !(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			continue;
		struct storage whole = storage_of_register(operand->reg.value);
		if (storage_same_home(whole, storage) &&
		    range_overlaps(written_bytes(operands, operand, whole), storage.range))
			written = written_bytes(operands, operand, whole);
	}
	storage.range = range_overlaps(written, storage.range)
				? range_intersection(written, storage.range)
				: (struct range){0};
	return storage;
}

struct storage operands_storage(const struct operands *operands, size_t index)
{
	const ZydisDecodedOperand *operand = &operands->items[index];
	if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER)
		return storage_of_register(operand->reg.value);
	size_t earlier = 0;
	for (size_t i = 0; i < index; i++)
		earlier += operands->items[i].type == ZYDIS_OPERAND_TYPE_MEMORY;
	if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY || earlier >= operands->accesses.count)
		return (struct storage){STORAGE_NONE};
	struct range range = access_range(&operands->accesses, &operands->accesses.items[earlier],
					  &operands->registers, 1);
	return (struct storage){range.begin < range.end ? STORAGE_MEMORY : STORAGE_NONE, 0, range};
}
