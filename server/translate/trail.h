/* The trail: the least that must be in the ring if nobody wants a history.
 *
 * The translator finds hot code, and learns which way its branches go, from samples of the ring. So
 * each fragment that may still become a trace appends a `struct trail_step`. The others append
 * nothing, and then need no fold either.
 *
 * A client that leaves a trail sets `leaves_trail`, and has each function here as the hook of the
 * same name. It must be the only client that appends. */
#pragma once

#include "server/translate/client.h"

/* A fragment's tag is its index in the cache. These two suit any client that keeps no paths. */
uint32_t trail_tag_path(struct cache *cache, const struct path *path);
uint32_t trail_tag_paths(struct cache *cache, const struct path_table *paths, address_t base);

void trail_emit_entry(struct emitter *emitter);
void trail_emit_instruction(struct emitter *emitter, const struct operation *operation);
void trail_emit_exit(struct emitter *emitter, struct way_out *way);
void trail_emit_lookup(struct emitter *emitter, const struct operation *operation);
void trail_left(struct cache *cache, struct thread_slot *slot, struct native_stop *stop);
