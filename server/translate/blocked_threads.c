#include "server/translate/blocked_threads.h"

#include "server/translate/client.h"

/* Returns true if the thread is in a system call, whose state then becomes `wanted` unless it is
 * CALL_RECALLED already. Otherwise the thread starts no call until it has been stopped. */
static bool is_blocked_or_hold(struct thread_context *context, uint32_t wanted)
{
	uint32_t state = atomic_load(&context->call_state), next;
	do
		next = state == CALL_MADE ? wanted : state == CALL_RECALLED ? state : CALL_HELD;
	while (!atomic_compare_exchange_weak(&context->call_state, &state, next));
	return next != CALL_HELD;
}

static bool is_inside(const struct thread_slot *slot)
{
	return slot->thread && translated_thread_of(slot->thread)->inside;
}

void blocked_threads_interrupt_others(struct translated_space *translated)
{
	struct shared_region *region = &translated->cache.region;
	vector_each(slot, &region->slots)
		if (is_inside(slot) && !is_blocked_or_hold(slot_context(region, slot), CALL_MADE))
			thread_interrupt(slot->thread);
}

static void evict(struct cache *cache, struct thread_slot *slot)
{
	struct ring_span span =
		ring_take_rest(cache, slot, slot_context(&cache->region, slot)->ring_pointer);
	clients_each(i, client, cache->clients, take_output)
		client->take_output(cache, slot->thread, span);
	slot->taken = UINT64_MAX;
	slot->evicted = true;
}

void blocked_threads_evict(struct translated_space *translated)
{
	struct cache *cache = &translated->cache;
	AUTO_VECTOR VECTOR(struct thread *) running = {0};
	pthread_mutex_lock(&translated->lock);
	vector_each(slot, &cache->region.slots) {
		if (!is_inside(slot))
			continue;
		if (!is_blocked_or_hold(slot_context(&cache->region, slot), CALL_RECALLED)) {
			thread_interrupt(slot->thread);
			vector_push(&running, slot->thread);
		} else if (!slot->evicted) {
			evict(cache, slot);
		}
	}
	pthread_mutex_unlock(&translated->lock);
	vector_each(thread, &running)
		thread_pause(*thread);
}

bool blocked_threads_recall(struct cache *cache)
{
	vector_each(slot, &cache->region.slots) {
		uint32_t state = CALL_MADE;
		if (is_inside(slot) &&
		    !atomic_compare_exchange_strong(&slot_context(&cache->region, slot)->call_state,
						    &state, CALL_RECALLED) &&
		    state != CALL_RECALLED)
			return false;
	}
	return true;
}
