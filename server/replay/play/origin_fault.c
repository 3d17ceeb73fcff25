/* Finding the value that makes an instruction fault. The kernel gives no address for a pointer that
 * is not canonical, so this looks only at the instruction, the registers and the mappings. */
#include "server/process/modules.h"
#include "server/replay/play/operands.h"
#include "server/replay/play/origin.h"

#define LEAST_ALIGNED_BYTES 16
#define FAULT_SIGNALS                                                                              \
	((UINT64_C(1) << SIGSEGV | UINT64_C(1) << SIGBUS | UINT64_C(1) << SIGFPE) >> 1)

enum use {
	USE_READ,
	USE_WRITE,
	USE_RUN,
};

struct fault_scene {
	const struct playback *now;
	pid_t tid;
	struct mapping_list maps;
	struct operands operands;
};

static bool allows(const struct fault_scene *fault, address_t address, enum use use)
{
	if (range_set_overlaps(&fault->now->unknown, range_sized(address, 1)))
		return true;
	vector_each(mapping, &fault->maps.all)
		if (range_contains(mapping->range, address))
			return !process_maps_ours(fault->now->process, range_sized(address, 1)) &&
			       (use == USE_RUN     ? mapping->executable
				: use == USE_WRITE ? mapping->writable
						   : mapping->readable);
	return false;
}

static uint64_t value_of(const struct fault_scene *fault, struct storage storage)
{
	uint64_t value = 0;
	if (storage.kind)
		storage_read(fault->now, fault->tid,
			     storage_part(storage, 0, MIN(storage_size(storage), sizeof(value))),
			     (uint8_t *)&value);
	return value;
}

/* If the base points into memory that exists, the index is what has led out of it. Compilers put a
 * pointer in either place when there is no scale, and an offset is then the smaller. */
static struct storage blamed_register(const struct fault_scene *fault, const struct access *access)
{
	struct storage base = storage_of_register(access->place.base);
	struct storage index = storage_of_register(access->place.index);
	if (!base.kind || index.kind != STORAGE_GENERAL)
		return base.kind ? base : index;
	return allows(fault, value_of(fault, base), USE_READ) ? index : base;
}

static struct storage bad_pointer(const struct fault_scene *fault)
{
	const struct operands *operands = &fault->operands;
	const struct accesses *accesses = &operands->accesses;
	bool must_align = operands_name_has(operands, "mova") ||
			  operands_name_has(operands, "dqa") ||
			  operands_name_has(operands, "movnt") ||
			  (operands->decoded.encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY &&
			   !operands_name_has(operands, "mov"));
	for (size_t i = 0; i < accesses->count; i++) {
		const struct access *access = &accesses->items[i];
		struct range range = access_range(accesses, access, &operands->registers, 1);
		enum use use = access->writes ? USE_WRITE : USE_READ;
		if (!allows(fault, range.begin, use) || !allows(fault, range.end - 1, use) ||
		    (must_align && access->size >= LEAST_ALIGNED_BYTES &&
		     range.begin % MIN(access->size, VECTOR_REGISTER_BYTES)))
			return blamed_register(fault, access);
	}
	return (struct storage){STORAGE_NONE};
}

/* Returns where an indirect branch finds its target, if nothing can run there. */
static struct storage bad_target(const struct fault_scene *fault)
{
	const struct operands *operands = &fault->operands;
	ZydisMnemonic mnemonic = operands->decoded.mnemonic;
	struct storage target = {STORAGE_NONE};
	if (mnemonic == ZYDIS_MNEMONIC_RET)
		target = (struct storage){STORAGE_MEMORY, 0,
					  range_sized(operands->registers.rsp, sizeof(address_t))};
	else if (mnemonic == ZYDIS_MNEMONIC_CALL || mnemonic == ZYDIS_MNEMONIC_JMP)
		target = operands_storage(operands, 0);
	return allows(fault, value_of(fault, target), USE_RUN) ? (struct storage){STORAGE_NONE}
							       : target;
}

static void blame(const struct fault_scene *fault, struct hop *hop, enum hop_kind kind,
		  struct storage storage)
{
	if (hop->kind || !storage.kind)
		return;
	hop->kind = kind;
	hop->from = hop->to = storage;
	hop->value = value_of(fault, storage);
}

/* Sets `is_lost` if the thread stands where nothing can run. */
static struct error *examine(struct playback *now, pid_t tid, struct hop *hop, bool *is_lost)
{
	struct fault_scene fault = {now, tid};
	TRY(playback_save_thread(now));
	TRY(mapping_list_read(&fault.maps, space_maps_fd(process_space(now->process))));
	operands_of_thread(&fault.operands, now, tid);
	ZydisMnemonic mnemonic = fault.operands.decoded.mnemonic;
	*is_lost = !allows(&fault, fault.operands.registers.rip, USE_RUN);
	if (!*is_lost) {
		blame(&fault, hop, HOP_BAD_POINTER, bad_pointer(&fault));
		blame(&fault, hop, HOP_BAD_TARGET, bad_target(&fault));
		if (mnemonic == ZYDIS_MNEMONIC_DIV || mnemonic == ZYDIS_MNEMONIC_IDIV)
			blame(&fault, hop, HOP_BAD_DIVISOR, operands_storage(&fault.operands, 0));
	}
	mapping_list_deinit(&fault.maps);
	return NULL;
}

struct error *origin_of_fault(struct timeline *timeline, pid_t tid, struct hop *hop,
			      bool *cancelled)
{
	struct playback *now = &timeline->player.now;
	struct past_stop stop;
	bool is_lost = false;
	*hop = (struct hop){HOP_NONE, tid, .syscall = UINT64_MAX};
	if (playback_thread(now, tid))
		TRY(examine(now, tid, hop, &is_lost));
	if (!is_lost)
		return NULL;
	TRY(timeline_step_back(timeline, tid, &stop));
	*cancelled |= stop.reason == PAST_CANCELLED;
	return stop.reason == PAST_STEPPED ? examine(now, tid, hop, &is_lost) : NULL;
}

struct error *origin_of_caught_fault(struct timeline *timeline, pid_t tid, address_t pc,
				     struct hop *hop, bool *cancelled)
{
	struct player *player = &timeline->player;
	struct past_stops kept = player->stops;
	struct past_stop stop;
	struct error *error;
	player->stops = (struct past_stops){.passed_signals = ~FAULT_SIGNALS};
	do
		error = timeline_continue_back(timeline, &stop)
				?: playback_save_thread(&player->now);
	while (!error && stop.reason == PAST_SIGNAL &&
	       (stop.tid != tid || playback_thread(&player->now, tid)->shown.registers.rip != pc));
	player->stops = kept;
	TRY(error);
	*cancelled |= stop.reason == PAST_CANCELLED;
	*hop = (struct hop){HOP_NONE, tid, .syscall = UINT64_MAX};
	return stop.reason == PAST_SIGNAL ? origin_of_fault(timeline, tid, hop, cancelled) : NULL;
}
