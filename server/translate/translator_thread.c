#include "server/translate/translator_thread.h"

#include <linux/futex.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/shortage.h"
#include "base/worker.h"
#include "server/translate/cache_image.h"
#include "server/translate/client.h"
#include "server/translate/prologue.h"
#include "server/translate/rseq.h"
#include "server/translate/spin_policy.h"
#include "server/translate/syscalls.h"

#define MILLISECOND UINT64_C(1000000)

#define STACK_BYTES (512 << 10)
/* The translator spins this long after a request. Misses come in bursts, and waking a thread costs
 * ten times what answering does. */
#define SPIN_TIME MILLISECOND
#define SPIN_BEFORE_YIELD (MILLISECOND / 100)
#define THREAD_SPINS 4000
#define POLL_INTERVAL MILLISECOND

#define SAMPLE_WORDS 4096
#define SLOTS_PER_SAMPLE 4
#define FIRST_SAMPLE (20 * MILLISECOND) /* a shorter process would not repay a trace */
/* A large program that starts with its code from the store has the traces for its start already. */
#define LARGE_IMAGES 10000 /* fragments */
#define FIRST_SAMPLE_OF_LARGE (60 * MILLISECOND)
#define SAMPLE_SOONEST MILLISECOND
#define SAMPLE_LATEST (1000 * MILLISECOND)

struct translator_thread {
	pthread_mutex_t *lock;
	struct cache *cache;
	struct fragment_builder *builder;
	struct control_block *control;
	pthread_t thread;
	struct robust_list_head held; /* what the kernel marks when the thread dies */
	struct robust_list owner;
	sem_t holding;
	bool is_holding;            /* for the tracer's thread */
	_Atomic address_t first_pc; /* of a fragment that is to be made, or 0 */
	_Atomic bool stopping;
	_Atomic bool polling;
	struct spin_policy policy;
	bool core_wanted;      /* another thread of ours has work, so this one must not spin */
	struct ring_span full; /* words to give the clients once their thread has been answered */

	uint64_t next_round; /* of the code watch */
	uint64_t began;
	uint64_t next_sample;
	uint64_t sample_interval;
	size_t next_slot;
};

static void futex(void *word, int operation, uint32_t value, uint64_t nanoseconds)
{
	struct timespec timeout = {(time_t)(nanoseconds / NANOSECONDS_PER_SECOND),
				   (long)(nanoseconds % NANOSECONDS_PER_SECOND)};
	syscall(SYS_futex, word, operation, value, &timeout);
}

/* Returns where a thread enters the fragment for an address, or 0 if there can be none. */
static cache_offset way_into(struct translator_thread *worker, address_t pc, bool indirect)
{
	uint32_t index = cache_find(worker->cache, pc, indirect);
	if (!index)
		index = worker->policy.spinning
				? translate(worker->builder, pc, indirect, PLAN_NEEDED)
				: translate_and_look_ahead(worker->builder, pc, indirect);
	const struct fragment *fragment = cache_fragment(worker->cache, index);
	return index ? fragment->code + fragment->folding_entry : 0;
}

static void hand_over_output(struct translator_thread *worker, struct thread *thread)
{
	if (worker->full.from < worker->full.to)
		clients_each(i, client, worker->cache->clients, take_output)
			client->take_output(worker->cache, thread, worker->full);
	worker->full = (struct ring_span){0};
}

/* With a spare ring, the thread can go on while the clients take the full one. */
static void renew_ring(struct translator_thread *worker, struct thread_slot *slot)
{
	worker->full = ring_take(worker->cache, slot);
	if (slot->spare_ring.value) {
		slot->ring = slot->spare_ring;
		slot->spare_ring = worker->full.ring;
		slot->ring_view = slot->spare_view;
		slot->spare_view = worker->full.view;
		worker->core_wanted = true;
	} else {
		hand_over_output(worker, slot->thread);
	}
	slot_context(&worker->cache->region, slot)->ring_pointer = ring_rewind(slot);
}

/* Returns where a thread that waits at an exit is to go on, or 0 if it must be stopped. */
static cache_offset answer_exit(struct translator_thread *worker, struct thread_slot *slot,
				struct fragment_exit exit, const struct syscall *call)
{
	struct cache *cache = worker->cache;
	const struct fragment *fragment = cache_fragment(cache, exit.fragment);
	switch (exit.kind) {
	case EXIT_BRANCH:
	case EXIT_TELL:
		return way_into(worker, exit.target, false);
	case EXIT_SYSCALL:
		if (!fragment->live || syscall_needs_step(cache, call))
			return 0;
		slot_context(&cache->region, slot)->reports_return =
			cache->options.watches_syscalls || syscall_result_matters(cache, call);
		syscall_expect(cache, slot - cache->region.slots.items, call);
		return fragment->code + fragment->cleared;
	case EXIT_STEP:
	case EXIT_UNSAFE:
		return 0;
	case EXIT_CLIENT:
		worker->core_wanted = true;
		break;
	case EXIT_COMPARE: {
		cache_offset same = fragment->live ? prologue_compare(cache, &exit) : 0;
		if (same)
			return same;
		cache_drop(cache, exit.fragment);
		break;
	}
	case EXIT_ON_STACK:
	case EXIT_STALE:
		cache->program.code_on_stack |= exit.kind == EXIT_ON_STACK;
		cache_drop(cache, exit.fragment);
		break;
	case EXIT_FULL:
		renew_ring(worker, slot);
		break;
	}
	return way_into(worker, exit.target, fragment->indirect);
}

static bool clients_allow_return(struct cache *cache, struct thread_slot *slot)
{
	clients_each(i, client, cache->clients, returned)
		if (!client->returned(cache, slot))
			return false;
	return true;
}

/* Returns where a waiting thread is to go on, or 0 if it must be stopped. */
static cache_offset answer(struct translator_thread *worker, struct thread_slot *slot)
{
	struct cache *cache = worker->cache;
	struct thread_context *context = slot_context(&cache->region, slot);
	uint32_t request = context->request;
	struct syscall call = {
		request == REQUEST_RETURN ? context->call_number : (uint32_t)context->rax,
		{context->rdi, context->rsi, context->rdx, context->r10, context->r8, context->r9}};
	bool at_exit = request && request < cache->exits.count;
	struct fragment_exit exit = *cache_exit(cache, at_exit ? request : 0);
	syscall_expect(cache, slot - cache->region.slots.items, NULL);
	context->reports_return = false;
	cache->program.tid = slot->tid;
	code_watch_wake(cache);
	rseq_discover_in_use(cache, context);

	bool client_asked = exit.kind == EXIT_CLIENT || exit.kind == EXIT_TELL;
	cache_offset place = 0;
	if (at_exit)
		place = answer_exit(worker, slot, exit, &call);
	else if (request == REQUEST_LOOKUP)
		place = way_into(worker, context->target, true);
	else if (request == REQUEST_RETURN && !slot->evicted &&
		 syscall_returned(cache, slot, &call) && clients_allow_return(cache, slot))
		place = context->call_back.value - cache->region.base.value;
	clients_each(i, client, cache->clients, serve)
		if (!client->serve(cache, slot, place && client_asked && exit.client == i,
				   place && exit.kind == EXIT_SYSCALL ? &call : NULL))
			place = 0;
	return place && context->request != request ? way_into(worker, context->target, true)
						    : place;
}

static void serve_slot(struct translator_thread *worker, size_t number)
{
	struct shared_region *region = &worker->cache->region;
	if (number >= region->slots.count || !region->slots.items[number].thread)
		return;
	struct thread_slot *slot = &region->slots.items[number];
	struct thread_context *context = region_context(region, number);
	uint32_t state = atomic_load(&context->state);
	if (state != MAILBOX_POSTED && state != MAILBOX_SLEEPING)
		return;
	spin_policy_note(&worker->policy, slot->tid, state == MAILBOX_SLEEPING,
			 clock_nanoseconds());
	uint32_t spins = worker->policy.spinning ? THREAD_SPINS : 0;
	if (worker->control->spins != spins)
		worker->control->spins = spins;
	worker->core_wanted = false;
	cache_offset place = answer(worker, slot);
	worker->core_wanted |= !place;
	context->answer = region_address(region, place);
	if (!place)
		tracer_interrupt_later(worker->cache->tracer, slot->tid);
	else if (atomic_exchange(&context->state, MAILBOX_ANSWERED) == MAILBOX_SLEEPING)
		futex(&context->state, FUTEX_WAKE, 1, 0);
	hand_over_output(worker, slot->thread);
	clients_each(i, client, worker->cache->clients, answered)
		client->answered(worker->cache);
}

static void serve_posted(struct translator_thread *worker)
{
	WITH_LOCKED(worker->lock);
	for (size_t word = 0; 64 * word < worker->cache->region.slots.count; word++) {
		if (!atomic_load(&worker->control->posted[word]))
			continue;
		uint64_t bits = atomic_exchange(&worker->control->posted[word], 0);
		for (; bits; bits &= bits - 1)
			serve_slot(worker, 64 * word + __builtin_ctzll(bits));
	}
}

static void sample_rings(struct translator_thread *worker, uint64_t now)
{
	struct cache *cache = worker->cache;
	if (now < worker->began + FIRST_SAMPLE_OF_LARGE &&
	    cache_fragments_in_images(cache) > LARGE_IMAGES) {
		worker->next_sample = worker->began + FIRST_SAMPLE_OF_LARGE;
		return;
	}
	size_t seen = 0, improvable = 0;
	for (size_t i = 0; i < MIN(cache->region.slots.count, SLOTS_PER_SAMPLE); i++) {
		struct thread_slot *slot =
			&cache->region.slots.items[worker->next_slot++ % cache->region.slots.count];
		uint32_t words[SAMPLE_WORDS];
		size_t count = slot->thread ? ring_sample(cache, slot, words, SAMPLE_WORDS) : 0;
		seen += count;
		improvable += profile_sample(builder_profile(worker->builder), cache, words, count);
	}
	/* The samples come less and less often while there is little left to gain. */
	if (improvable > seen / 16)
		worker->sample_interval = MAX(worker->sample_interval / 4, SAMPLE_SOONEST);
	else
		worker->sample_interval = MIN(worker->sample_interval * 3 / 2, SAMPLE_LATEST);
	worker->next_sample = now + worker->sample_interval;
}

static bool build_trace(struct translator_thread *worker)
{
	struct branch_profile *profile = builder_profile(worker->builder);
	if (!profile->hot.count)
		return false;
	struct fragment *fragment =
		cache_fragment(worker->cache, profile->hot.items[--profile->hot.count]);
	if (fragment->live)
		translate(worker->builder, fragment->start, fragment->indirect, PLAN_TRACE);
	return true;
}

/* Does one short piece of work that no thread waits for. Returns false if there is none. */
static bool work_unasked(struct translator_thread *worker, uint64_t now)
{
	WITH_LOCKED(worker->lock);
	worker->next_round = code_watch_deadline(&worker->cache->watch);
	if (now >= worker->next_round) {
		code_watch_round(worker->cache);
		return true;
	}
	if (now >= worker->next_sample) {
		sample_rings(worker, now);
		return true;
	}
	return build_trace(worker);
}

static void wait_for_bell(struct translator_thread *worker, uint32_t bell, uint64_t last_request)
{
	struct control_block *control = worker->control;
	uint64_t now = clock_nanoseconds();
	bool spin = worker->policy.spinning && !worker->core_wanted;
	for (; spin && now < last_request + SPIN_TIME; now = clock_nanoseconds()) {
		for (int i = 0; i < 64; i++) {
			if (atomic_load_explicit(&control->bell, memory_order_relaxed) != bell)
				return;
			__builtin_ia32_pause();
		}
		/* The kernel may have queued the very thread that we wait for behind us. */
		if (now > last_request + SPIN_BEFORE_YIELD)
			sched_yield();
	}
	uint64_t deadline = MIN(worker->next_sample, worker->next_round);
	uint64_t timeout = deadline > now ? deadline - now : 0;
	atomic_store(&control->asleep, 1);
	futex(&control->bell, FUTEX_WAIT, bell,
	      worker->polling ? MIN(timeout, POLL_INTERVAL) : timeout);
	atomic_store(&control->asleep, 0);
}

/* Makes the control block's `owner` a robust futex of this thread's. However the thread ends, the
 * kernel then sets FUTEX_OWNER_DIED in the word, which runtime.S looks at. A robust pthread mutex
 * would keep pointers of ours where the program can write. */
static void hold_owner_word(struct translator_thread *worker)
{
	_Atomic uint32_t *word = &worker->control->owner;
	*word = gettid();
	worker->owner.next = &worker->held.list;
	worker->held = (struct robust_list_head){
		.list.next = &worker->owner,
		.futex_offset = (long)((uintptr_t)word - (uintptr_t)&worker->owner),
	};
	syscall(SYS_set_robust_list, &worker->held, sizeof(worker->held));
	sem_post(&worker->holding);
}

static void make_first(struct translator_thread *worker)
{
	WITH_LOCKED(worker->lock);
	code_watch_wake(worker->cache);
	way_into(worker, worker->first_pc, false);
	worker->first_pc = 0;
	tracer_wake(worker->cache->tracer);
}

static void *serve(void *argument)
{
	struct translator_thread *worker = argument;
	hold_owner_word(worker);
	const uint64_t first_sample = worker->next_sample;
	uint32_t heard = 0;
	uint64_t last_request = 0;
	for (;;) {
		uint32_t bell = atomic_load(&worker->control->bell);
		if (worker->stopping)
			return NULL;
		if (worker->first_pc)
			make_first(worker);
		if (bell != heard) {
			heard = bell;
			serve_posted(worker);
			last_request = clock_nanoseconds();
			/* New code may be about to turn hot. */
			worker->sample_interval = MIN(worker->sample_interval, 8 * SAMPLE_SOONEST);
			worker->next_sample =
				MAX(first_sample, MIN(worker->next_sample,
						      last_request + worker->sample_interval));
		} else if (!work_unasked(worker, clock_nanoseconds())) {
			wait_for_bell(worker, bell, last_request);
		}
	}
}

void translator_thread_wake(struct translator_thread *worker)
{
	atomic_fetch_add(&worker->control->bell, 1);
	futex(&worker->control->bell, FUTEX_WAKE, 1, 0);
}

struct error *translator_thread_start(struct fragment_builder *builder, struct cache *cache,
				      pthread_mutex_t *lock, struct translator_thread **result)
{
	struct translator_thread *worker = xmalloc(sizeof(*worker));
	*worker = (struct translator_thread){
		.lock = lock,
		.cache = cache,
		.builder = builder,
		.control = region_control(&cache->region),
		.began = clock_nanoseconds(),
		.sample_interval = SAMPLE_SOONEST,
		.next_sample = clock_nanoseconds() + FIRST_SAMPLE,
	};
	spin_policy_init(&worker->policy);
	sem_init(&worker->holding, false, 0);

	int cause = worker_start(&worker->thread, STACK_BYTES, serve, worker);
	if (cause) {
		shortage_foresee(); /* There may have been no memory for the stack. */
		spin_policy_deinit(&worker->policy);
		free(worker);
		return error_errno(cause, "cannot start the translator's thread");
	}
	*result = worker;
	return NULL;
}

void translator_thread_await_start(struct translator_thread *worker)
{
	while (!worker->is_holding)
		worker->is_holding = sem_wait(&worker->holding) == 0;
}

void translator_thread_make_first(struct translator_thread *worker, address_t pc)
{
	worker->first_pc = pc;
	translator_thread_wake(worker);
}

bool translator_thread_is_making_first(const struct translator_thread *worker)
{
	return worker->first_pc;
}

void translator_thread_stop(struct translator_thread *worker)
{
	worker->stopping = true;
	translator_thread_wake(worker);
	pthread_join(worker->thread, NULL);
	spin_policy_deinit(&worker->policy);
	free(worker);
}

void translator_thread_abandon(struct translator_thread *worker)
{
	worker->stopping = true;
	worker->control->owner = FUTEX_OWNER_DIED;
	for (uint32_t i = 0; i < worker->cache->region.slots.count; i++) {
		_Atomic uint32_t *state = &region_context(&worker->cache->region, i)->state;
		if (atomic_compare_exchange_strong(state, &(uint32_t){MAILBOX_SLEEPING},
						   MAILBOX_IDLE))
			futex(state, FUTEX_WAKE, 1, 0);
	}
}

void translator_thread_poll_from_now(struct translator_thread *worker)
{
	if (!atomic_exchange(&worker->polling, true))
		translator_thread_wake(worker);
}
