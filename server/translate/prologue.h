/* The translator's own code at the start of a fragment, which runs before any client's. */
#pragma once

#include "server/translate/emit.h"

struct prologue {
	uint8_t *full; /* the site of the jump for a full ring, or NULL */
};

/* Emits the fragment's entries, and the tests that decide whether a thread may run its path. */
struct prologue prologue_emit(struct emitter *emitter);
/* Emits the part that seldom runs, which goes after the path's code. */
void prologue_emit_cold(struct emitter *emitter, struct prologue prologue);
/* Answers an EXIT_COMPARE. Returns where the thread goes on, or 0 if the code has changed. */
cache_offset prologue_compare(const struct cache *cache, const struct fragment_exit *exit);
