#include "server/translate/ring.h"

#include <assert.h>
#include <sys/uio.h>

#define WORD sizeof(uint32_t)

/* process_vm_readv is three times as fast, but is refused once the program has changed its user. */
bool ring_read_bytes(const struct cache *cache, pid_t tid, cache_address address, void *bytes,
		     size_t size)
{
	const struct iovec here = {bytes, size}, there = {(void *)(uintptr_t)address.value, size};
	return !size ||
	       (size > PAGE_BYTES &&
		process_vm_readv(tid, &here, 1, &there, 1, 0) == (ssize_t)size) ||
	       pread(cache->program.memory_fd, bytes, size, (off_t)address.value) == (ssize_t)size;
}

bool ring_read(const struct cache *cache, const struct ring_span *span, uint64_t from,
	       uint32_t *words, size_t count)
{
	assert(count * WORD <= RING_OVERRUN);
	if (span->view) {
		memcpy(words, span->view + from, count * WORD);
		return true;
	}
	if (from + count * WORD <= span->head_bytes) {
		memcpy(words, span->head + from / WORD, count * WORD);
		return true;
	}
	return ring_read_bytes(cache, span->tid,
			       cache_address_add(span->ring, from % cache->region.ring_bytes),
			       words, count * WORD);
}

void ring_reset(const struct cache *cache, struct thread_slot *slot)
{
	const uint32_t zero = 0;
	if (pwrite(cache->program.memory_fd, &zero, WORD, (off_t)slot->ring.value) < 0)
		return; /* The process has just been killed. */
}

cache_address ring_rewind(struct thread_slot *slot)
{
	slot->taken = WORD;
	return cache_address_add(slot->ring, WORD);
}

static struct ring_span span_up_to(const struct cache *cache, const struct thread_slot *slot,
				   cache_address pointer)
{
	uint64_t to = pointer.value - slot->ring.value;
	bool damaged = to % WORD || to > cache->region.ring_bytes + RING_OVERRUN - SPILL_REACH;
	return (struct ring_span){slot->ring,      slot->tid,
				  slot->taken,     damaged ? slot->taken : to,
				  slot->ring_view, .damaged = damaged};
}

struct ring_span ring_take(const struct cache *cache, struct thread_slot *slot)
{
	assert(cache->options.drains_ring);
	struct ring_span span =
		span_up_to(cache, slot, slot_context(&cache->region, slot)->ring_pointer);
	slot->taken = span.to = MAX(span.from, span.to);
	return span;
}

/* Near the ring's end, a spill may have put zero in the first word. */
static bool has_wrapped(const struct cache *cache, const struct ring_span *span)
{
	uint32_t first = 0;
	return !cache->options.drains_ring &&
	       (span->to + SPILL_REACH > cache->region.ring_bytes ||
		!ring_read(cache, span, 0, &first, 1) || first || span->to < WORD);
}

struct ring_span ring_take_rest(const struct cache *cache, struct thread_slot *slot,
				cache_address pointer)
{
	struct ring_span span = span_up_to(cache, slot, pointer);
	if (!span.view && span.to <= sizeof(span.head) &&
	    ring_read_bytes(cache, slot->tid, slot->ring, span.head, span.to))
		span.head_bytes = span.to;
	span.wrapped = !span.damaged && has_wrapped(cache, &span);
	if (span.wrapped) { /* Spills have overwritten the oldest words of the last lap. */
		span.from = span.to + SPILL_REACH;
		span.to += cache->region.ring_bytes;
	}
	span.from = MIN(span.from, span.to);
	return span;
}

size_t ring_sample(const struct cache *cache, struct thread_slot *slot, uint32_t *words,
		   size_t count)
{
	/* The start is the part that every run between two stops fills. */
	if (!ring_read_bytes(cache, slot->tid, cache_address_add(slot->ring, WORD), words,
			     count * WORD))
		return 0;
	uint64_t hash = 0;
	for (size_t i = 0; i < count; i += 7)
		hash = hash * 31 + words[i];
	bool moved = hash != slot->sampled;
	slot->sampled = hash;
	return moved ? count : 0;
}
