/* Turning a planned path into a fragment. */
#pragma once

#include "server/translate/plan.h"

/* Working memory, too large for a stack, and what has been learnt of the program. */
struct translator;

struct translator *translator_create(struct cache *cache);
void translator_destroy(struct translator *translator);
struct profile *translator_profile(struct translator *translator);

/* Adds a fragment to the cache, and returns it. Returns 0 if the cache has no room, or the first
 * instruction must run natively. Needs the atlas's lock. */
uint32_t translate(struct translator *translator, address_t pc, bool landing, enum plan_kind kind);
/* The fragment that is there, or a new one, or 0. */
uint32_t translate_needed(struct translator *translator, address_t pc, bool landing);
