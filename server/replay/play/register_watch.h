/* Finding the last write to a register, at nearly the speed of a replay.
 *
 * While a register is watched, translated code notes its position before each instruction that
 * writes there, and does not stop. Whatever note is left at the end of a stretch is the answer. */
#pragma once

#include "server/replay/play/storage.h"
#include "server/replay/ticks.h"
#include "server/replay/value_log.h"

struct player;
struct play_outcome;
struct timeline;

struct register_watch {
	pid_t tid;
	struct storage storage;
	/* Instructions that run with the stack pointer below this address do not count. */
	address_t floor;
	/* Look instead for the last call that was made while all of a callee-saved register did not
	 * hold `value`. */
	bool wants_call;
	uint64_t value;

	struct position last; /* of the write; its ticks are 0 if there is none */
	bool by_event;        /* the event at that position made it, and not an instruction */
};

/* Sets `last` and `by_event` from the past of the timeline's moment, and leaves the timeline just
 * before that write, or else at its beginning. */
struct error *register_watch_search(struct register_watch *watch, struct timeline *timeline,
				    bool *cancelled) MUST_CHECK;

/* The player calls the rest. Each does nothing special unless the player has a `watch`. */

/* Stands for the code that register_watch_emit makes. */
uint64_t register_watch_code_version(const struct player *player);
void register_watch_emit(const struct player *player, struct emitter *emitter,
			 const struct operation *operation);
/* Takes the note of a thread that has stopped or waits, before the player's tick limit changes. */
void register_watch_take(struct player *player, const struct cache *cache,
			 const struct thread_slot *slot);
/* The current thread has stepped this instruction, or had it answered from the log. */
void register_watch_stepped(struct player *player, const struct step *step);
void register_watch_called(struct player *player, struct position position);
/* Takes the place of player_apply. */
struct error *register_watch_apply(struct player *player, struct play_outcome *outcome) MUST_CHECK;
