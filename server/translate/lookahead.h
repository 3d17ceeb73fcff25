/* Guessing which fragments a thread will ask for next.
 *
 * When no core is free, the two wake-ups of a miss cost more than the translation does. So the
 * translator then also makes the fragments that most likely follow a new one: where its path ends,
 * and where a call at its end returns to. In a large program, it also makes the targets of
 * conditional branches. */
#pragma once

#include "server/translate/plan.h"

#define LOOKAHEAD_MOST 64
/* A program with fewer fragments tends to be short, and would pay at each start for wrong guesses.
 */
#define LOOKAHEAD_LARGE_PROGRAM 16384

struct likely_target {
	address_t pc;
	bool indirect;
	float chance; /* that the thread gets there */
};

struct lookahead {
	bool large; /* the cache has more fragments than LOOKAHEAD_LARGE_PROGRAM */
	struct likely_target targets[LOOKAHEAD_MOST];
	size_t count;
	size_t taken;
};

/* Adds what follows a path, which the thread enters with this chance. */
void lookahead_add(struct lookahead *ahead, const struct plan *plan, float chance);
/* Takes the next target that has no fragment, and lies in a file's code that is already known. */
bool lookahead_take(struct lookahead *ahead, struct cache *cache, struct likely_target *target);
