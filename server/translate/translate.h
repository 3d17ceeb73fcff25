/* Turning a planned path into a fragment. */
#pragma once

#include "server/translate/plan.h"

/* Working memory, too large for a stack, and what has been learnt of the program. */
struct fragment_builder;

struct fragment_builder *builder_create(struct cache *cache);
void builder_destroy(struct fragment_builder *builder);
struct branch_profile *builder_profile(struct fragment_builder *builder);

/* Adds a fragment to the cache, and returns it. Returns 0 if the cache has no room, or the first
 * instruction must run natively. Needs the atlas's lock. */
uint32_t translate(struct fragment_builder *builder, address_t pc, bool indirect,
		   enum plan_kind kind);
/* The fragment that is there, or a new one, or 0. */
uint32_t translate_needed(struct fragment_builder *builder, address_t pc, bool indirect);
