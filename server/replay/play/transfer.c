#include "server/replay/play/transfer.h"

#include "server/translate/insn_info.h"

#define DIRECTION_FLAG 0x400
/* An input byte is changed by this, which leaves its sign, and so any extension of it, alone. */
#define FLIPPED_BITS 0x55

/* The instruction copies `from` to the start of `to`, and extends it if it is shorter. */
static struct data_transfer copy(struct storage to, struct storage from, struct storage written)
{
	size_t offset = written.range.begin - to.range.begin;
	size_t copied = MIN(storage_size(to), storage_size(from));
	if (offset >= copied)
		return (struct data_transfer){written};
	size_t size = MIN(storage_size(written), copied - offset);
	return (struct data_transfer){storage_part(written, 0, size),
				      storage_part(from, offset, size)};
}

/* Returns false if the instruction is none of the common moves. */
static bool known_by_form(const struct operands *operands, struct storage written,
			  struct data_transfer *transfer)
{
	size_t to = 0, from = 1;
	switch (operands->decoded.mnemonic) {
	case ZYDIS_MNEMONIC_MOV:
	case ZYDIS_MNEMONIC_MOVZX:
	case ZYDIS_MNEMONIC_MOVSX:
	case ZYDIS_MNEMONIC_MOVSXD:
	case ZYDIS_MNEMONIC_MOVNTI:
	case ZYDIS_MNEMONIC_MOVAPS:
	case ZYDIS_MNEMONIC_MOVAPD:
	case ZYDIS_MNEMONIC_MOVUPS:
	case ZYDIS_MNEMONIC_MOVDQA:
	case ZYDIS_MNEMONIC_MOVDQU:
		break;
	case ZYDIS_MNEMONIC_XCHG:
		to = !storage_same_home(operands_storage(operands, 0), written);
		from = !to;
		break;
	case ZYDIS_MNEMONIC_PUSH: /* Its operands are the value, rsp and the stack. */
		to = 2, from = 0;
		break;
	case ZYDIS_MNEMONIC_POP:
		from = 2;
		break;
	case ZYDIS_MNEMONIC_LEAVE: /* Its operands are the stack, rbp and rsp. */
		to = 1, from = 0;
		break;
	default:
		return false;
	}
	struct storage target = operands_storage(operands, to);
	*transfer = storage_same_home(target, written)
			    ? copy(target, operands_storage(operands, from), written)
			    : (struct data_transfer){written};
	return true;
}

/* A string instruction that copies forwards onto its own source repeats the bytes between the two.
 */
static struct data_transfer string_store(const struct operands *operands, struct storage written)
{
	const struct user_regs_struct *registers = &operands->registers;
	size_t unit = operands->accesses.items[0].size, size = storage_size(written);
	uint64_t offset = written.range.begin - registers->rdi;
	uint64_t period = registers->rdi - registers->rsi;
	struct storage from = {STORAGE_MEMORY};
	if (operands_name_has(operands, "stos")) {
		from = (struct storage){STORAGE_GENERAL, REGISTER_RAX};
		period = unit;
	} else {
		from.range.begin = registers->rsi;
	}
	bool repeats = from.kind == STORAGE_GENERAL ||
		       (!(registers->eflags & DIRECTION_FLAG) && period >= unit);
	if (repeats) {
		offset %= period;
		size = MIN(size, period - offset);
	}
	return (struct data_transfer){storage_part(written, 0, size),
				      storage_part(from, offset, size)};
}

/* One instruction, in a copy of the replay that can run it again and again. */
struct experiment {
	struct player *player;
	struct storage written;
	uint8_t result[VECTOR_REGISTER_BYTES]; /* what it really writes there */
	struct input {
		struct storage storage;
		uint8_t bytes[VECTOR_REGISTER_BYTES];
	} inputs[ZYDIS_MAX_OPERAND_COUNT + 1];
	size_t input_count;
	const struct played_thread *before;
};

static void add_input(struct experiment *experiment, struct storage storage)
{
	const struct playback *now = &experiment->player->now;
	if (!storage.kind || storage_size(storage) > VECTOR_REGISTER_BYTES)
		return;
	struct input *input = &experiment->inputs[experiment->input_count++];
	input->storage = storage;
	storage_read(now, now->current, storage, input->bytes);
}

/* Runs the instruction with `flipped` holding other bytes, unless it is STORAGE_NONE. An
 * instruction that faults leaves `result` alone. Memory that cannot be written is memory that a
 * mask hides. */
static struct error *run(struct experiment *experiment, struct storage flipped,
			 const uint8_t *bytes, uint8_t *result)
{
	struct playback *now = &experiment->player->now;
	struct played_thread *thread = playback_thread(now, now->current);
	struct thread *real = machine_thread(now->process);
	thread->shown.registers = experiment->before->shown.registers;
	thread->xstate.size = 0;
	buffer_append(&thread->xstate, experiment->before->xstate.data,
		      experiment->before->xstate.size);
	for (size_t i = 0; i < experiment->input_count; i++)
		if (experiment->inputs[i].storage.kind == STORAGE_MEMORY)
			error_free(storage_write(now, now->current, experiment->inputs[i].storage,
						 experiment->inputs[i].bytes));
	if (flipped.kind)
		error_free(storage_write(now, now->current, flipped, bytes));
	TRY(thread_write_xstate(real, &thread->xstate));
	TRY(thread_set_registers(real, &thread->shown.registers));
	struct event event;
	TRY(player_resume(experiment->player, true, UINT64_MAX, &event));
	TRY(playback_save_thread(now));
	if (event.kind != EVENT_SIGNAL)
		storage_read(now, now->current, experiment->written, result);
	return NULL;
}

static size_t common_length(const uint8_t *a, const uint8_t *b, size_t most)
{
	size_t length = 0;
	while (length < most && a[length] == b[length])
		length++;
	return length;
}

/* Stores the source of as many of the written bytes as have one in a row, from `first` on. */
static struct error *find_source(struct experiment *experiment, size_t first, struct storage *from)
{
	size_t left = storage_size(experiment->written) - first;
	*from = (struct storage){STORAGE_NONE};
	for (size_t i = 0; i < experiment->input_count; i++) {
		const struct input *input = &experiment->inputs[i];
		for (size_t at = 0; at < storage_size(input->storage); at++) {
			uint8_t flipped[VECTOR_REGISTER_BYTES], result[VECTOR_REGISTER_BYTES];
			size_t size = common_length(input->bytes + at, experiment->result + first,
						    MIN(left, storage_size(input->storage) - at));
			if (!size)
				continue;
			for (size_t k = 0; k < size; k++)
				flipped[k] = input->bytes[at + k] ^ (FLIPPED_BITS + k % 32);
			memcpy(result, experiment->result, sizeof(result));
			TRY(run(experiment, storage_part(input->storage, at, size), flipped,
				result));
			size = common_length(flipped, result + first, size);
			if (size) {
				*from = storage_part(input->storage, at, size);
				return NULL;
			}
		}
	}
	return NULL;
}

/* Bytes that stay as they were are passed over for any that the instruction has brought. */
static struct error *find_by_experiment(struct experiment *experiment,
					struct data_transfer *transfer)
{
	struct storage written = experiment->written, from;
	TRY(run(experiment, (struct storage){STORAGE_NONE}, NULL, experiment->result));
	size_t kept = 0;
	for (; kept < storage_size(written); kept += storage_size(from)) {
		TRY(find_source(experiment, kept, &from));
		if (!from.kind)
			break;
		if (!storage_same_home(from, written) ||
		    from.range.begin != written.range.begin + kept) {
			*transfer = (struct data_transfer){
				storage_part(written, kept, storage_size(from)), from};
			return NULL;
		}
	}
	*transfer = kept ? (struct data_transfer){storage_part(written, 0, kept),
						  storage_part(written, 0, kept)}
			 : (struct data_transfer){written};
	return NULL;
}

static struct error *ask_the_cpu(struct player *player, const struct operands *operands,
				 struct storage written, struct data_transfer *transfer)
{
	struct playback real = player->now;
	struct experiment experiment = {player, written,
					.before = playback_thread(&real, real.current)};
	for (size_t i = 0; i < operands->decoded.operand_count; i++)
		if (operands->items[i].actions & ZYDIS_OPERAND_ACTION_MASK_READ ||
		    operands->items[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
			add_input(&experiment, operands_storage(operands, i));
	add_input(&experiment, written);
	TRY(playback_copy(player, &real, &player->now));
	struct error *error = find_by_experiment(&experiment, transfer);
	playback_deinit(&player->now);
	player->now = real;
	return error;
}

struct error *transfer_find(struct player *player, const struct operands *operands,
			    struct storage sought, struct data_transfer *transfer)
{
	struct storage written = operands_written(operands, sought);
	*transfer = (struct data_transfer){storage_size(written) ? written : sought};
	bool is_string = operands->decoded.meta.category == ZYDIS_CATEGORY_STRINGOP;
	if (!storage_size(written) || known_by_form(operands, written, transfer))
		return NULL;
	if (is_string && written.kind == STORAGE_MEMORY)
		*transfer = string_store(operands, written);
	else if (operands_are_moved(operands) && !operands->accesses.repeats &&
		 storage_size(written) <= VECTOR_REGISTER_BYTES)
		return ask_the_cpu(player, operands, written, transfer);
	return NULL;
}
