/* A slot's ring, to which clients' code appends 32-bit words at r11.
 *
 * A thread starts at the ring's second word each time that it enters the cache. The first word is
 * zero until the ring wraps, which is the only sign that it has, so no client may append a zero.
 * Every function here needs the space's lock. */
#pragma once

#include "server/translate/cache.h"

/* Some words in a ring. `from` and `to` count bytes from its start, and may lie on different laps.
 */
struct ring_span {
	cache_address ring;
	pid_t tid;
	uint64_t from;
	uint64_t to;
	const uint8_t *view; /* as in struct thread_slot */
	bool wrapped;        /* the words before `from` have been overwritten */
	bool damaged;        /* the ring pointer made no sense, and the span is empty */
	/* A copy of the ring's start, so that a short run between two stops takes one read. */
	uint32_t head[64];
	size_t head_bytes;
};

/* Reads from the thread's ring or workspace. It fails only if the process has just been killed. */
bool ring_read_bytes(const struct cache *cache, pid_t tid, cache_address address, void *bytes,
		     size_t size);
/* Reads words of a span, starting `from` bytes into the ring; at most RING_OVERRUN bytes of them.
 */
bool ring_read(const struct cache *cache, const struct ring_span *span, uint64_t from,
	       uint32_t *words, size_t count);

/* Readies a ring that has wrapped, or that another thread has used. */
void ring_reset(const struct cache *cache, struct thread_slot *slot);
/* Returns the ring pointer for a thread that enters the cache. */
cache_address ring_rewind(struct thread_slot *slot);

/* Takes the words that a running thread is known to have appended since they were last taken. That
 * is all of them if it waits for the stub or in a system call. The ring must be one that is
 * drained. */
struct ring_span ring_take(const struct cache *cache, struct thread_slot *slot);
/* Takes the words of a thread that has stopped, with this ring pointer. */
struct ring_span ring_take_rest(const struct cache *cache, struct thread_slot *slot,
				cache_address pointer);

/* Reads some recent words of a running thread. Returns how many, or 0 if they are as last time. */
size_t ring_sample(const struct cache *cache, struct thread_slot *slot, uint32_t *words,
		   size_t count);
