/* Watchpoints in the past. The debug registers serve while they can, since they cost nothing. Any
 * larger set goes into an access filter, and each instruction that it stops is looked at here. */
#include <cpuid.h>

#include "server/replay/accesses.h"
#include "server/replay/play/player.h"

#define XMM_AT 160 /* in the XSAVE area */
#define XMM_BYTES 16
enum {
	PART_YMM_HIGH = 2,
	PART_ZMM_HIGH = 6,
	PART_UPPER_ZMM = 7
};

static struct error *set_in_registers(struct player *player, size_t index, bool inserted)
{
	const struct past_watchpoint *watch = &player->stops.watchpoints.items[index];
	return (inserted ? process_insert_breakpoint : process_remove_breakpoint)(
		player->now.process, OWNER_DEBUGGER, watch->kind, watch->range.begin,
		watch->range.end - watch->range.begin);
}

void watchpoints_remove(struct player *player)
{
	for (; player->watches_in_registers; player->watches_in_registers--)
		error_free(set_in_registers(player, player->watches_in_registers - 1, false));
}

void watchpoints_insert(struct player *player, struct access_filter *filter)
{
	struct error *error = NULL;
	while (player->watches_in_registers < player->stops.watchpoints.count &&
	       !(error = set_in_registers(player, player->watches_in_registers, true)))
		player->watches_in_registers++;
	if (!error)
		return;
	error_free(error);
	watchpoints_remove(player);
	vector_each(watch, &player->stops.watchpoints) {
		range_set_add(&filter->ranges, watch->range);
		filter->kind = MAX(filter->kind, watch->kind == BREAKPOINT_WRITE
							 ? FILTER_WRITES
							 : FILTER_READS_AND_WRITES);
	}
}

const struct past_watchpoint *player_watching(const struct player *player, struct range range,
					      bool written)
{
	for (size_t i = 0; player->heeds_stops && i < player->stops.watchpoints.count; i++) {
		const struct past_watchpoint *watch = &player->stops.watchpoints.items[i];
		if (range_overlaps(watch->range, range) &&
		    (written || watch->kind != BREAKPOINT_WRITE))
			return watch;
	}
	return NULL;
}

static size_t xsave_offset(unsigned part)
{
	unsigned a, b = 0, c, d;
	__get_cpuid_count(0xd, part, &a, &b, &c, &d);
	return b;
}

/* Where a byte of a vector register lies in the XSAVE area. */
static size_t vector_byte_at(size_t number, size_t byte)
{
	if (number >= 16)
		return xsave_offset(PART_UPPER_ZMM) + (number - 16) * 4 * XMM_BYTES + byte;
	if (byte >= 2 * XMM_BYTES)
		return xsave_offset(PART_ZMM_HIGH) + (number - 1) * 2 * XMM_BYTES + byte;
	return (byte < XMM_BYTES ? XMM_AT : xsave_offset(PART_YMM_HIGH)) + number * XMM_BYTES +
	       byte % XMM_BYTES;
}

/* Every lane of a gather or a scatter counts, even one that its mask leaves out. */
static const struct past_watchpoint *watched_lane(const struct player *player,
						  const struct accesses *accesses,
						  const struct access *access,
						  const struct user_regs_struct *registers)
{
	CLEANUP(buffer_deinit) struct buffer xstate = {0};
	error_free(thread_read_xstate(machine_thread(player->now.process), &xstate));
	ZydisRegister vector = access->place.index;
	size_t bytes = ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, vector) / 8;
	const struct past_watchpoint *watch = NULL;
	for (size_t byte = 0; !watch && byte < bytes; byte += access->index_bytes) {
		size_t at = vector_byte_at(ZydisRegisterGetId(vector), byte);
		int64_t index = 0;
		if (at + access->index_bytes <= xstate.size)
			memcpy(&index, xstate.data + at, access->index_bytes);
		struct access lane = {access->place, access->size};
		lane.place.index = ZYDIS_REGISTER_NONE;
		lane.place.disp.value +=
			(access->index_bytes == 4 ? (int32_t)index : index) * lane.place.scale;
		watch = player_watching(player, access_range(accesses, &lane, registers, 1),
					access->writes);
	}
	return watch;
}

const struct past_watchpoint *watchpoints_touched(const struct player *player,
						  const struct step *step,
						  const struct user_regs_struct *registers,
						  uint64_t rounds)
{
	struct accesses accesses = {0};
	if (player->filter.kind)
		accesses_decode(&accesses, &step->insn, step->code);
	const struct past_watchpoint *watch = NULL;
	for (const struct access *access = accesses.items;
	     !watch && access < accesses.items + accesses.count; access++)
		watch = access->index_bytes ? watched_lane(player, &accesses, access, registers)
					    : player_watching(player,
							      access_range(&accesses, access,
									   registers, rounds),
							      access->writes);
	return watch;
}

bool watchpoint_is_next(const struct player *player, const struct past_watchpoint *watch)
{
	struct thread *thread = machine_thread(player->now.process);
	const struct user_regs_struct *registers = thread_registers(thread);
	struct step step;
	struct accesses accesses;
	thread_read_step(thread, &step);
	accesses_decode(&accesses, &step.insn, step.code);
	for (const struct access *access = accesses.items; access < accesses.items + accesses.count;
	     access++)
		if ((access->writes || watch->kind != BREAKPOINT_WRITE) &&
		    (access->index_bytes ||
		     range_overlaps(watch->range,
				    access_range(&accesses, access, registers,
						 accesses.repeats ? registers->rcx : 1))))
			return true;
	return false;
}
