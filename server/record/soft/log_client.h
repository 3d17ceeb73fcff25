/* The translator's client that makes block logs (decoder/flow/block_log.h). Its code appends the
 * words of the log to the thread's ring, and they are copied from there to the thread's own log.
 * Each function is the hook of the same name in struct translator_client. */
#pragma once

#include "decoder/flow/block_log_record.h"
#include "server/record/space_paths.h"
#include "server/translate/client.h"

/* Whether translated code stamps calls and returns, and not only system calls. Only then does it
 * time its waits for the stub, which views leave out of the calls that they fall in. */
static inline bool log_times_calls(const struct cache *cache)
{
	return cache->options.wait_word;
}

/* log_emit.c */
size_t log_limit_path(const struct cache *cache, const struct plan *plan);
uint32_t log_tag_paths(struct cache *cache, const struct path_table *added, address_t base);
uint32_t log_tag_path(struct cache *cache, const struct path *path);
void log_emit_entry(struct emitter *emitter);
void log_emit_instruction(struct emitter *emitter, const struct operation *operation);
void log_emit_exit(struct emitter *emitter, struct way_out *way);

/* log_collect.c */
void log_cache_started(struct cache *cache, const struct cache *parent);
void log_left(struct cache *cache, struct thread_slot *slot, struct native_stop *stop);
/* The `left` hook where only a trail is left: the log gets a gap for what ran in the cache. */
void log_left_trail(struct cache *cache, struct thread_slot *slot, struct native_stop *stop);
void log_take_output(struct cache *cache, struct thread *thread, struct ring_span span);
