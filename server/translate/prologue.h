/* The translator's own code at the start of a fragment, which runs before any client's. */
#pragma once

#include "server/translate/emit.h"

/* Emits the fragment's entries, and the tests that decide whether a thread may run its path. */
void prologue_emit(struct emitter *emitter);
/* Answers an EXIT_COMPARE. Returns where the thread goes on, or 0 if the code has changed. */
cache_offset prologue_compare(const struct cache *cache, const struct fragment_exit *exit);
