/* Turning a planned path into a draft, and the draft into a fragment of the cache. */
#pragma once

#include "server/translate/plan.h"

/* Working memory that is too large for a stack, and what has been learnt of the program's branches.
 */
struct fragment_builder;

struct fragment_store;

/* The builder takes fragments from the store and adds to it, if the cache's clients allow.
 * `forked` is as for reuse_create. */
struct fragment_builder *builder_create(struct cache *cache, struct fragment_store *store,
					bool forked);
void builder_destroy(struct fragment_builder *builder);
struct branch_profile *builder_profile(struct fragment_builder *builder);

/* Adds a fragment to the cache, and returns its index. Returns 0 if the cache has no room, or if
 * the first instruction must run natively. This needs the space's lock. */
uint32_t translate(struct fragment_builder *builder, address_t pc, bool indirect,
		   enum plan_kind kind);
/* As translate with PLAN_NEEDED, and also makes the fragments that lookahead.h expects next. */
uint32_t translate_and_look_ahead(struct fragment_builder *builder, address_t pc, bool indirect);
