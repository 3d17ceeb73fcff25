/* Making the turns of a process's threads uneven, so that its races show.
 *
 * Three things are random: how long a turn is, which thread is next, and when a thread is *held*,
 * which keeps it from running even if no other can. A timer seldom lands in a window of a few
 * instructions that runs only once. So some of the instructions that touch memory are made
 * *preemption points*: translated code stops before them, and the thread is held there.
 *
 * Times are in nanoseconds of CLOCK_MONOTONIC. The capture's lock guards this state. */
#pragma once

#include "base/map.h"
#include "server/translate/plan.h"

/* The kinds of code that get preemption points at different rates. */
enum chaos_code {
	CHAOS_PROGRAM,
	CHAOS_LIBRARIES,
	CHAOS_CODE_KINDS
};

struct chaos {
	unsigned short random[3];
	/* Each of these is the N of a chance of one in N. They differ from process to process,
	 * since no one setting finds every race. */
	uint32_t point_odds[CHAOS_CODE_KINDS];
	uint32_t starving_odds;
	bool has_points[CHAOS_CODE_KINDS];
	struct map sites;          /* each instruction that could be a point, and whether it is */
	VECTOR(address_t) resting; /* those that are not */
	int64_t credit;            /* how long threads may yet be held */
	uint64_t credited;         /* when that was last topped up */
};

struct chaos_thread {
	bool at_point;  /* its last stop was at a preemption point */
	uint64_t moved; /* when it was last allowed to move, which the caller sets */
};

struct chaos *chaos_create(void);
void chaos_destroy(struct chaos *chaos);

/* Says whom the process could race with. Returns true if its code must be translated afresh. */
bool chaos_note_company(struct chaos *chaos, bool threads, bool processes);
/* Whether the code at an address may get preemption points. */
bool chaos_covers(const struct chaos *chaos, address_t address);
/* Whether translated code is to stop before an instruction. */
bool chaos_stops_before(struct chaos *chaos, const struct operation *operation);

uint64_t chaos_turn_length(struct chaos *chaos);
/* How much later than it really did a thread seems to have begun to wait for its turn. */
uint64_t chaos_handicap(struct chaos *chaos);
/* Returns how long to hold a thread that has stopped at `pc`, or 0. `between_turns` says that it
 * needs a new turn to go on. `changed` gets an instruction to translate afresh, or is left alone.
 */
uint64_t chaos_hold(struct chaos *chaos, struct chaos_thread *thread, address_t pc,
		    bool between_turns, uint64_t now, address_t *changed);
