#include "server/replay/play/origin.h"

#include <sys/syscall.h>
#include <sys/ucontext.h>

#include "server/replay/play/register_watch.h"
#include "server/replay/play/transfer.h"

#define XMM_AT 160 /* in an XSAVE area of either form */
#define XMM_BYTES 16
/* After this many functions have saved and restored a register, a loop is likely to be calling
 * them.
 */
#define SAVES_BEFORE_SKIPPING 2
#define CALLEE_SAVED 0xf028 /* rbx, rbp, and r12 to r15 */
#define FIRST_SPAN 64

struct search {
	struct timeline *timeline;
	struct playback *now;
	bool *cancelled;
};

/* Some bytes that are being followed, and what they hold. */
struct sought {
	pid_t tid;
	struct storage storage;
	const uint8_t *value;
};

static struct sought part_of(struct sought whole, struct storage part)
{
	return (struct sought){whole.tid, part,
			       whole.value + (part.range.begin - whole.storage.range.begin)};
}

static struct error *seek(const struct search *search, struct position position)
{
	TRY(timeline_seek(search->timeline, position, search->cancelled));
	return playback_save_thread(search->now);
}

static bool holds(const struct search *search, struct sought sought)
{
	AUTO_FREE uint8_t *bytes = xmalloc(storage_size(sought.storage));
	storage_read(search->now, sought.tid, sought.storage, bytes);
	return !memcmp(bytes, sought.value, storage_size(sought.storage));
}

static struct error *explain_instruction(const struct search *search, struct storage storage,
					 struct hop *hop)
{
	struct operands operands;
	struct data_transfer transfer;
	operands_of_thread(&operands, search->now, search->now->current);
	TRY(transfer_find(&search->timeline->player, &operands, storage, &transfer));
	*hop = (struct hop){transfer.from.kind ? HOP_COPIED : HOP_COMPUTED, search->now->current,
			    transfer.to, transfer.from, .syscall = UINT64_MAX};
	return NULL;
}

/* An event may come in the middle of a rep instruction, and then has the same position. */
static bool instruction_comes_next(const struct search *search, struct storage storage)
{
	struct value_event event;
	struct operands operands;
	operands_of_thread(&operands, search->now, search->now->current);
	if (!player_peek(&search->timeline->player, &event) ||
	    position_before(playback_position(search->now), event.position))
		return true;
	operands.registers.rcx -= event.rcx;
	return operands.accesses.repeats && !event.at_call &&
	       storage_size(operands_written(&operands, storage));
}

/* The result borrows the watchpoint. */
static struct past_stops stops_at_writes(struct past_watchpoint *watchpoint)
{
	return (struct past_stops){.watchpoints = {watchpoint, 1},
				   .passed_signals = UINT64_MAX,
				   .watches_mappings = true};
}

/* The hop is HOP_NONE if the log only carried the bytes, and nothing wrote them. */
static struct error *memory_write(const struct search *search, struct storage storage,
				  bool restored, struct hop *hop)
{
	struct player *player = &search->timeline->player;
	struct past_watchpoint watchpoint = {storage.range, BREAKPOINT_WRITE};
	struct past_stops kept = player->stops;
	struct past_stop stop;
	player->stops = stops_at_writes(&watchpoint);
	struct error *error = timeline_continue_back(search->timeline, &stop);
	player->stops = kept;
	TRY(error);
	TRY(playback_save_thread(search->now));
	*search->cancelled |= stop.reason == PAST_CANCELLED;
	*hop = (struct hop){HOP_PAST_BEGINS, search->now->current, storage, .syscall = UINT64_MAX};
	if (stop.reason != PAST_WATCHPOINT)
		return NULL;
	origin_explain_event(player, 0, storage, restored, hop);
	if (hop->kind || !instruction_comes_next(search, storage))
		return NULL;
	return explain_instruction(search, storage, hop);
}

static struct error *register_write(const struct search *search, struct register_watch *watch,
				    struct hop *hop)
{
	TRY(register_watch_search(watch, search->timeline, search->cancelled));
	TRY(playback_save_thread(search->now));
	*hop = (struct hop){HOP_PAST_BEGINS, watch->tid, watch->storage, .syscall = UINT64_MAX};
	if (!watch->last.ticks || *search->cancelled)
		return NULL;
	if (!watch->by_event)
		return explain_instruction(search, watch->storage, hop);
	origin_explain_event(&search->timeline->player, watch->tid, watch->storage, false, hop);
	return NULL;
}

static bool changes_nothing(const struct hop *hop)
{
	return !hop->kind || (hop->kind == HOP_COPIED && storage_same_home(hop->to, hop->from) &&
			      hop->to.range.begin == hop->from.range.begin);
}

/* Goes to the last write that brought the bytes from somewhere else. */
static struct error *last_write(const struct search *search, pid_t tid, struct storage storage,
				bool restored, struct hop *hop)
{
	do {
		TRY(storage.kind == STORAGE_MEMORY
			    ? memory_write(search, storage, restored, hop)
			    : register_write(search, &(struct register_watch){tid, storage}, hop));
		storage = hop->kind ? hop->to : storage;
	} while (changes_nothing(hop) && !*search->cancelled);
	return NULL;
}

static bool is_callee_saved(struct storage storage)
{
	return storage.kind == STORAGE_GENERAL && CALLEE_SAVED >> storage.number & 1;
}

/* Runs to the return of the call at which a thread stands, or else to `limit`. */
static struct error *finish_call(const struct search *search, pid_t tid, struct position limit)
{
	struct player *player = &search->timeline->player;
	struct operands call;
	struct play_outcome outcome;
	struct past_stops kept = player->stops;
	struct error *error;
	operands_of_thread(&call, search->now, tid);
	player->stops = (struct past_stops){.passed_signals = UINT64_MAX};
	map_put(&player->stops.breakpoints, call.accesses.next_pc, true);
	do
		error = player_move(player, (struct play_move){limit, true}, &outcome);
	while (!error && outcome.stop.reason == PAST_BREAKPOINT &&
	       (search->now->current != tid ||
		thread_registers(machine_thread(search->now->process))->rsp < call.registers.rsp));
	map_deinit(&player->stops.breakpoints);
	player->stops = kept;
	return error;
}

/* Goes back to the end of the call that did not leave the register as it found it. That is the last
 * one to have been made with another value there. */
static struct error *seek_careless_call(const struct search *search, struct register_watch watch,
					struct position from)
{
	TRY(seek(search, from));
	watch.wants_call = true;
	watch.value = *native_register(&playback_thread(search->now, watch.tid)->shown.registers,
				       watch.storage.number);
	TRY(register_watch_search(&watch, search->timeline, search->cancelled));
	TRY(playback_save_thread(search->now));
	return watch.last.ticks && !*search->cancelled ? finish_call(search, watch.tid, from)
						       : seek(search, from);
}

/* Goes back over all the calls that the thread has made from above `floor`, since a callee leaves
 * the register as it found it. A callee whose stack was overwritten does not, so this checks the
 * value, and if that is another, goes back only as far as that callee and sets `failed`. */
static struct error *skip_calls(const struct search *search, struct sought sought, address_t floor,
				bool *failed)
{
	struct position from = playback_position(search->now);
	struct register_watch watch = {sought.tid, sought.storage, floor};
	struct play_outcome outcome;
	TRY(register_watch_search(&watch, search->timeline, search->cancelled));
	if (watch.last.ticks)
		TRY(player_move(&search->timeline->player,
				(struct play_move){from, .stepping = sought.tid}, &outcome));
	TRY(playback_save_thread(search->now));
	*failed = !holds(search, sought);
	return *failed && !*search->cancelled ? seek_careless_call(search, watch, from) : NULL;
}

static struct storage slot_in_context(const struct search *search, address_t context,
				      struct storage storage)
{
	static const int slots[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
				    REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
				    REG_R12, REG_R13, REG_R14, REG_R15};
	if (storage.kind == STORAGE_VECTOR) {
		address_t area = 0;
		process_read(search->now->process,
			     context + offsetof(ucontext_t, uc_mcontext.fpregs), &area,
			     sizeof(area));
		return (struct storage){STORAGE_MEMORY, 0, range_sized(area + XMM_AT, XMM_BYTES)};
	}
	address_t slot = context + offsetof(ucontext_t, uc_mcontext.gregs) +
			 slots[storage.number] * sizeof(greg_t);
	return (struct storage){STORAGE_MEMORY, 0,
				range_sized(slot + storage.range.begin, storage_size(storage))};
}

/* If the hop restores a register, returns memory that was written when that was saved. `whole` says
 * that all the registers were saved at once. */
static struct storage saved_in(const struct search *search, const struct hop *hop, bool *whole)
{
	struct operands operands;
	if (hop->to.kind == STORAGE_MEMORY || hop->kind >= HOP_SIGNAL)
		return (struct storage){STORAGE_NONE};
	operands_of_thread(&operands, search->now, hop->tid);
	*whole = hop->kind != HOP_COPIED;
	if (hop->syscall == SYS_rt_sigreturn)
		return slot_in_context(search, operands.registers.rsp, hop->to);
	if (operands_name_has(&operands, "xrstor"))
		return storage_part(operands_storage(&operands, 0), XMM_AT, XMM_BYTES);
	ZydisMnemonic mnemonic = operands.decoded.mnemonic;
	return mnemonic == ZYDIS_MNEMONIC_POP || mnemonic == ZYDIS_MNEMONIC_LEAVE
		       ? hop->from
		       : (struct storage){STORAGE_NONE};
}

static bool is_save(const struct search *search, const struct hop *save, struct sought restored,
		    bool whole)
{
	if (save->tid != restored.tid)
		return false;
	if (whole)
		return (save->kind == HOP_SIGNAL || save->kind == HOP_COMPUTED) &&
		       holds(search, restored);
	return save->kind == HOP_COPIED && storage_same_home(save->from, restored.storage) &&
	       !memcmp(&save->from.range, &restored.storage.range, sizeof(struct range));
}

static struct error *next_hop(const struct search *search, struct sought sought, struct hop *hop)
{
	bool skipping_failed = false;
	for (unsigned saves = 1; !*search->cancelled; saves++) {
		TRY(last_write(search, sought.tid, sought.storage, false, hop));
		if (*search->cancelled)
			break;
		sought = part_of(sought, hop->to);
		hop->value = 0;
		memcpy(&hop->value, sought.value, MIN(storage_size(hop->to), sizeof(hop->value)));
		bool whole = false;
		struct storage slot = saved_in(search, hop, &whole);
		if (!slot.kind)
			break;
		struct position restore = playback_position(search->now);
		struct hop save;
		TRY(last_write(search, sought.tid, slot, whole, &save));
		if (!is_save(search, &save, sought, whole)) {
			/* A handler has changed the context that it returns to. */
			if (hop->syscall == SYS_rt_sigreturn && hop->to.kind == STORAGE_GENERAL)
				hop->kind = HOP_COPIED, hop->from = slot;
			return seek(search, restore);
		}
		if (!whole && is_callee_saved(sought.storage) && saves >= SAVES_BEFORE_SKIPPING &&
		    !skipping_failed)
			TRY(skip_calls(search, sought, slot.range.begin + 1, &skipping_failed));
	}
	return NULL;
}

/* Goes to a moment before `same`, and after the ticks `other`, at which the memory has just come to
 * hold its value. With no `other`, it first looks ever earlier for one. */
static struct error *bisect(const struct search *search, struct sought sought, uint64_t other,
			    struct position same)
{
	for (uint64_t span = FIRST_SPAN; same.ticks > other + 1 && !*search->cancelled; span *= 2) {
		uint64_t ticks = other || span >= same.ticks ? other + (same.ticks - other) / 2
							     : same.ticks - span;
		TRY(seek(search, (struct position){ticks}));
		if (search->now->ticks == ticks && holds(search, sought))
			same = playback_position(search->now);
		else
			other = ticks;
	}
	return seek(search, same);
}

/* Goes back to the first rounds of a loop that keeps storing one value. The memory may have held
 * that value by chance before, as it often does a zero, so this ends by going on to the next write.
 */
static struct error *seek_change(const struct search *search, struct sought sought)
{
	struct player *player = &search->timeline->player;
	struct position limit = playback_position(search->now);
	struct past_watchpoint watchpoint = {sought.storage.range, BREAKPOINT_WRITE};
	struct play_outcome outcome;
	uint64_t other = 0;
	do {
		TRY(bisect(search, sought, other, limit));
		struct past_stops kept = player->stops;
		player->stops = stops_at_writes(&watchpoint);
		struct error *error =
			player_move(player, (struct play_move){limit, true}, &outcome);
		player->stops = kept;
		TRY(error);
		*search->cancelled |= outcome.stop.reason == PAST_CANCELLED;
		other = MAX(search->now->ticks, other + 1);
	} while (!holds(search, sought) && !*search->cancelled);
	return NULL;
}

struct error *origin_find(struct timeline *timeline, struct origin_request request, struct hop *hop,
			  bool *cancelled)
{
	struct search search = {timeline, &timeline->player.now, cancelled};
	if (request.question == ORIGIN_OF_FAULT)
		return origin_of_fault(timeline, request.tid, hop, cancelled);
	if (request.question == ORIGIN_OF_CAUGHT_FAULT)
		return origin_of_caught_fault(timeline, request.tid, request.storage.range.begin,
					      hop, cancelled);
	AUTO_FREE uint8_t *value = xmalloc(storage_size(request.storage));
	struct sought sought = {request.tid, request.storage, value};
	TRY(playback_save_thread(search.now));
	storage_read(search.now, request.tid, request.storage, value);
	if (request.question == ORIGIN_OF_CHANGE)
		TRY(seek_change(&search, sought));
	return next_hop(&search, sought, hop);
}
