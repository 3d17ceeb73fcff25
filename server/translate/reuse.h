/* Filling one cache from the store of fragments, and adding to the store what it lacks.
 *
 * The store is only asked what might fit. A fragment is installed if the process has exactly the
 * bytes that it was made from, whatever the file's name, date or build id. Every function here that
 * takes a `reuse` needs the space's lock. */
#pragma once

#include "server/translate/fragment_store.h"
#include "server/translate/plan.h"

struct reuse;

/* Whether the code that these clients emit can be shared. */
bool reuse_is_possible(const struct client_list *clients);
/* Returns NULL if the cache's clients rule sharing out. `forked` says that the process has not
 * called exec since it was made. */
struct reuse *reuse_create(struct cache *cache, struct fragment_store *store, bool forked);
void reuse_destroy(struct reuse *reuse);

/* Installs the stored fragment for an address, and with it the image of its module, or else those
 * fragments that were needed next. Returns its index, or 0 if none fits. The cache must have room
 * for one fragment before the call, and may have none after it. */
uint32_t reuse_install(struct reuse *reuse, address_t pc, bool indirect);
/* Stores a new draft, if it would suit other processes. */
void reuse_offer(struct reuse *reuse, const struct draft *draft, const struct plan *plan);
