#include "server/replay/play/register_watch.h"

#include <assert.h>
#include <sys/syscall.h>

#include "server/replay/play/operands.h"
#include "server/replay/play/timeline.h"
#include "server/translate/insn_info.h"

/* Most writes are near, so the search tries this many ticks first, and then more and more. */
#define FIRST_SPAN 1024
#define SPAN_GROWTH 8
#define LAST_SPAN (UINT64_C(1) << 28)

/* The player is the translator's only client here, so the note borrows the words of the last two.
 */
#define NOTED_TICKS (MAX_CLIENTS - 2)
#define NOTED_PC (MAX_CLIENTS - 1)

static bool writes(const struct register_watch *watch, const uint8_t *code, size_t size)
{
	struct operands operands;
	operands_decode(&operands, code, size);
	return storage_size(operands_written(&operands, watch->storage));
}

static bool may_count(const struct register_watch *watch, const struct insn *insn,
		      const uint8_t *code)
{
	return watch->wants_call ? insn->class == INSN_CALL || insn->class == INSN_INDIRECT_CALL
				 : writes(watch, code, insn->length);
}

static void note(struct player *player, struct position position, bool by_event)
{
	player->watch->last = position;
	player->watch->by_event = by_event;
}

static bool watches_current(const struct player *player)
{
	return player->watch && player->watch->tid == player->now.current;
}

uint64_t register_watch_code_version(const struct player *player)
{
	const struct register_watch *watch = player->watch;
	if (!watch)
		return 0;
	uint64_t words[] = {watch->storage.kind,
			    watch->storage.number,
			    watch->storage.range.begin,
			    watch->storage.range.end,
			    watch->floor,
			    watch->wants_call,
			    watch->value};
	return map_hash_bytes(words, sizeof(words));
}

/*	mov rcx, -FLOOR ; lea rcx, [rsp+rcx] ; bswap rcx ; movzx ecx, cl      with a floor
 *	jrcxz 1f ; jmp 2f
 * 1:	mov rcx, -VALUE ; lea rcx, [rcx+REGISTER] ; jrcxz 2f                  for a call
 *	mov rcx, gs:[TICKS] ; mov gs:[NOTED_TICKS], rcx ; mov rcx, PC ; mov gs:[NOTED_PC], rcx
 * 2:
 * A thread that is halted in the middle of this runs all of it again when it goes on. */
void register_watch_emit(const struct player *player, struct emitter *emitter,
			 const struct operation *operation)
{
	const struct register_watch *watch = player->watch;
	if (!watch || operation->insn.class == INSN_SYSCALL ||
	    !may_count(watch, &operation->insn, operation->code))
		return;
	assert(emitter->cache->clients->count <= NOTED_TICKS);
	emit_before_operation(emitter, operation);
	emit_spill(emitter, REGISTER_RCX);
	uint8_t *too_deep = NULL, *has_value = NULL;
	if (watch->floor) {
		emit_constant(emitter, REGISTER_RCX, -watch->floor);
		EMIT(emitter, 0x48, 0x8d, 0x0c, 0x0c, 0x48, 0x0f, 0xc9, 0x0f, 0xb6, 0xc9, JRCXZ, 2);
		too_deep = emit_short_jump(emitter, JMP_SHORT);
	}
	if (watch->wants_call) {
		unsigned number = watch->storage.number;
		emit_constant(emitter, REGISTER_RCX, -watch->value);
		EMIT(emitter, 0x48 | (number >> 3) << 1, 0x8d, 0x0c,
		     (number & 7) << 3 | REGISTER_RCX);
		has_value = emit_short_jump(emitter, JRCXZ);
	}
	ticks_emit_read(emitter, operation);
	emit_context_move(emitter, STORE, REGISTER_RCX, CONTEXT_CLIENT_WORD(NOTED_TICKS));
	emit_constant(emitter, REGISTER_RCX, operation->insn.address);
	emit_context_move(emitter, STORE, REGISTER_RCX, CONTEXT_CLIENT_WORD(NOTED_PC));
	if (too_deep)
		emit_point_short_here(emitter, too_deep);
	if (has_value)
		emit_point_short_here(emitter, has_value);
	emit_restore(emitter);
}

void register_watch_take(struct player *player, const struct cache *cache,
			 const struct thread_slot *slot)
{
	if (!player->watch)
		return;
	uint64_t *words = slot_context(&cache->region, slot)->client_words;
	if (words[NOTED_PC] && watches_current(player))
		note(player,
		     (struct position){player->tick_limit - words[NOTED_TICKS], words[NOTED_PC]},
		     false);
	words[NOTED_PC] = 0;
}

void register_watch_stepped(struct player *player, const struct step *step)
{
	const struct register_watch *watch = player->watch;
	if (!watches_current(player) || !may_count(watch, &step->insn, step->code))
		return;
	struct user_regs_struct after = *thread_registers(machine_thread(player->now.process));
	if (watch->wants_call
		    ? after.rsp + sizeof(address_t) >= watch->floor &&
			      *native_register(&after, watch->storage.number) != watch->value
		    : after.rsp >= watch->floor)
		note(player, (struct position){player->now.ticks, step->insn.address}, false);
}

void register_watch_called(struct player *player, struct position position)
{
	static const uint8_t syscall_code[] = {0x0f, 0x05};
	if (watches_current(player) && writes(player->watch, syscall_code, sizeof(syscall_code)))
		note(player, position, true);
}

/* Whether an event that has taken a thread on from this instruction wrote the register, even if its
 * value is the same. A return from a signal handler writes them all. */
static bool stood_for_write(const struct register_watch *watch, const struct operands *operands,
			    const struct played_thread *after)
{
	const struct user_regs_struct *before = &operands->registers;
	if (operands->decoded.mnemonic == ZYDIS_MNEMONIC_SYSCALL && before->rax == SYS_rt_sigreturn)
		return after->shown.registers.rsp != before->rsp && before->rsp >= watch->floor;
	return after->shown.registers.rip == before->rip + operands->decoded.length &&
	       storage_size(operands_written(operands, watch->storage));
}

struct error *register_watch_apply(struct player *player, struct play_outcome *outcome)
{
	const struct register_watch *watch = player->watch;
	struct playback *now = &player->now;
	if (!watch || watch->wants_call)
		return player_apply(player, outcome);
	struct position position = playback_position(now);
	uint8_t old[VECTOR_REGISTER_BYTES], new[VECTOR_REGISTER_BYTES];
	struct operands operands;
	bool existed = playback_thread(now, watch->tid);
	if (watches_current(player))
		TRY(playback_save_thread(now));
	if (existed)
		operands_of_thread(&operands, now, watch->tid);
	storage_read(now, watch->tid, watch->storage, old);
	TRY(player_apply(player, outcome));
	storage_read(now, watch->tid, watch->storage, new);
	const struct played_thread *after = playback_thread(now, watch->tid);
	bool changed = memcmp(old, new, storage_size(watch->storage)) != 0;
	if (after && (!existed || (changed && operands.registers.rsp >= watch->floor) ||
		      stood_for_write(watch, &operands, after)))
		note(player, position, true);
	return NULL;
}

static void set_watch(struct player *player, struct register_watch *watch)
{
	WITH_LOCKED(translator_lock(process_space(player->now.process)));
	player->watch = watch;
}

struct error *register_watch_search(struct register_watch *watch, struct timeline *timeline,
				    bool *cancelled)
{
	struct player *player = &timeline->player;
	struct position limit = playback_position(&player->now);
	watch->last.ticks = 0;
	for (uint64_t span = FIRST_SPAN; !watch->last.ticks && !*cancelled;
	     span = MIN(span * SPAN_GROWTH, LAST_SPAN)) {
		TRY(timeline_seek(timeline, (struct position){limit.ticks - MIN(span, limit.ticks)},
				  cancelled));
		struct position start = playback_position(&player->now);
		if (!position_before(start, limit))
			return NULL;
		struct play_outcome outcome;
		set_watch(player, watch);
		struct error *error = player_move(player, (struct play_move){limit}, &outcome);
		if (error) { /* The process may be gone. */
			player->watch = NULL;
			return error;
		}
		set_watch(player, NULL);
		*cancelled |= outcome.stop.reason == PAST_CANCELLED;
		limit = start;
	}
	return *cancelled ? NULL : timeline_seek(timeline, watch->last, cancelled);
}
