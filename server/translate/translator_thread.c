#include "server/translate/translator_thread.h"

#include <linux/futex.h>
#include <semaphore.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "server/probe/points/inline.h"
#include "server/translate/ring.h"
#include "server/translate/rseq.h"
#include "server/translate/spin_policy.h"
#include "server/translate/syscalls.h"

#define MILLISECOND UINT64_C(1000000)

#define STACK_BYTES (512 << 10)
/* Misses come in bursts, and waking a thread costs ten times what answering does. */
#define PATIENCE MILLISECOND
#define THREAD_SPINS 4000
#define POLL_INTERVAL MILLISECOND

#define AHEAD_SLOTS 64
#define AHEAD_DEPTH 2

#define SAMPLE_WORDS 4096
#define SLOTS_PER_SAMPLE 4
#define SAMPLE_SOONEST MILLISECOND
#define SAMPLE_LATEST (1000 * MILLISECOND)

struct likely_target {
	address_t pc;
	bool indirect;
	unsigned depth;
};

struct translator_thread {
	struct tracer *tracer;
	struct cache *cache;
	struct fragment_builder *builder;
	struct control_block *control;
	pthread_t thread;
	struct robust_list_head held; /* what the kernel marks when that thread dies */
	struct robust_list owner;
	sem_t holding;
	_Atomic bool stopping;
	_Atomic bool polling;
	struct spin_policy policy;
	bool core_wanted;        /* by the tracer's thread, for a stop, or by the sink's */
	struct thread_slot full; /* a ring to drain once its thread has been answered */
	address_t full_to;

	/* A stack that forgets its oldest. */
	struct likely_target ahead[AHEAD_SLOTS];
	unsigned ahead_top;
	unsigned ahead_count;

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

static void push_guess(struct translator_thread *worker, struct likely_target guess)
{
	worker->ahead[worker->ahead_top++ % AHEAD_SLOTS] = guess;
	worker->ahead_count = MIN(worker->ahead_count + 1, AHEAD_SLOTS);
}

/* What was pushed last is translated first. */
static void guess_successors(struct translator_thread *worker, uint32_t index, unsigned depth)
{
	const struct cache *cache = worker->cache;
	const struct fragment *fragment = cache_fragment(cache, index);
	if (!worker->policy.spinning || depth >= AHEAD_DEPTH)
		return;
	if (fragment->call_end)
		push_guess(worker, (struct likely_target){fragment->start + fragment->call_end,
							  true, depth});
	for (uint32_t i = fragment->exit_count; i-- > 0;) {
		const struct fragment_exit *exit = cache_exit(cache, fragment->first_exit + i);
		if (exit->kind == EXIT_BRANCH)
			push_guess(worker, (struct likely_target){exit->target, false, depth + 1});
	}
}

static address_t answer_target(struct translator_thread *worker, address_t pc, bool indirect)
{
	uint32_t index = cache_find(worker->cache, pc, indirect);
	if (!index) {
		index = translate(worker->builder, pc, indirect, PLAN_NEEDED);
		if (index)
			guess_successors(worker, index, 0);
	}
	return index ? cache_way_in(worker->cache, index) : 0;
}

/* Where the thread is to go on, or 0 if it must be stopped. */
static address_t answer(struct translator_thread *worker, struct thread_slot *slot,
			struct thread_context *context)
{
	struct cache *cache = worker->cache;
	uint32_t request = context->request, number = slot - cache->region.slots.items;
	syscall_expect(cache, number, NULL);
	if (request == REQUEST_LOOKUP)
		return answer_target(worker, context->target, true);
	if (!request || request >= cache->exits.count)
		return 0;

	struct fragment_exit exit = *cache_exit(cache, request);
	const struct fragment *fragment = cache_fragment(cache, exit.fragment);
	struct syscall call = {(uint32_t)context->rax,
			       {context->rdi, context->rsi, context->rdx, context->r10}};
	switch (exit.kind) {
	case EXIT_SYSCALL:
		if (!fragment->live || syscall_needs_step(cache, &call))
			return 0;
		if (call.number == SYS_rseq)
			rseq_note_call(cache, context, context->rdi, (int)context->rdx);
		syscall_expect(cache, number, &call);
		probe_will_call(cache, &call);
		return cache->region.base + fragment->code + fragment->cleared;
	case EXIT_EINTR:
		return 0;
	case EXIT_PROBE:
		if (!probe_make_room(cache, slot))
			return 0;
		worker->core_wanted = true;
		break;
	case EXIT_STALE:
		cache_drop(cache, exit.fragment);
		break;
	case EXIT_FULL:
		worker->full_to = context->log;
		context->log = ring_renew(cache, slot, context->log, &worker->full);
		break;
	default:
		return answer_target(worker, exit.target, false);
	}
	return answer_target(worker, exit.target, fragment->indirect);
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
	context->answer = answer(worker, slot, context);
	worker->core_wanted |= !context->answer || worker->full.thread;
	probe_serving(slot);
	if (!context->answer)
		tracer_interrupt_later(worker->tracer, slot->tid);
	else if (atomic_exchange(&context->state, MAILBOX_ANSWERED) == MAILBOX_SLEEPING)
		futex(&context->state, FUTEX_WAKE, 1, 0);
	if (worker->full.thread)
		ring_drain(worker->cache, &worker->full, worker->full_to);
	worker->full.thread = NULL;
}

static void serve_posted(struct translator_thread *worker)
{
	WITH_PATHS_LOCKED(worker->cache->space_paths);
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
	size_t seen = 0, improvable = 0;
	for (size_t i = 0; i < MIN(cache->region.slots.count, SLOTS_PER_SAMPLE); i++) {
		struct thread_slot *slot =
			&cache->region.slots.items[worker->next_slot++ % cache->region.slots.count];
		uint32_t words[SAMPLE_WORDS];
		size_t count = slot->thread ? ring_sample(cache, slot, words, SAMPLE_WORDS) : 0;
		seen += count;
		improvable += profile_sample(builder_profile(worker->builder), cache, words, count);
	}
	/* Look less and less often while there is little left to gain. */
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

static bool translate_ahead(struct translator_thread *worker)
{
	while (worker->ahead_count) {
		worker->ahead_count--;
		struct likely_target guess = worker->ahead[--worker->ahead_top % AHEAD_SLOTS];
		if (cache_find(worker->cache, guess.pc, guess.indirect))
			continue;
		uint32_t index = translate(worker->builder, guess.pc, guess.indirect, PLAN_AHEAD);
		if (index)
			guess_successors(worker, index, guess.depth);
		return true;
	}
	return false;
}

/* Does one short piece of work that no thread waits for. Returns false if there is none. */
static bool work_unasked(struct translator_thread *worker, uint64_t now)
{
	WITH_PATHS_LOCKED(worker->cache->space_paths);
	if (now >= worker->next_sample) {
		sample_rings(worker, now);
		return true;
	}
	return build_trace(worker) || translate_ahead(worker);
}

static void wait_for_bell(struct translator_thread *worker, uint32_t bell, uint64_t last_request)
{
	struct control_block *control = worker->control;
	uint64_t now = clock_nanoseconds();
	bool spin = worker->policy.spinning && !worker->core_wanted;
	for (; spin && now < last_request + PATIENCE; now = clock_nanoseconds()) {
		for (int i = 0; i < 64; i++) {
			if (atomic_load_explicit(&control->bell, memory_order_relaxed) != bell)
				return;
			__builtin_ia32_pause();
		}
	}
	uint64_t timeout = worker->next_sample > now ? worker->next_sample - now : 0;
	atomic_store(&control->asleep, 1);
	futex(&control->bell, FUTEX_WAIT, bell,
	      worker->polling ? MIN(timeout, POLL_INTERVAL) : timeout);
	atomic_store(&control->asleep, 0);
}

/* However this thread ends, the kernel then sets FUTEX_OWNER_DIED in the word, which runtime.S
 * looks at. A robust pthread mutex would keep pointers of ours where the program can write. */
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

static void *serve(void *argument)
{
	struct translator_thread *worker = argument;
	hold_owner_word(worker);
	uint32_t heard = 0;
	uint64_t last_request = clock_nanoseconds();
	for (;;) {
		uint32_t bell = atomic_load(&worker->control->bell);
		if (worker->stopping)
			return NULL;
		if (bell != heard) {
			heard = bell;
			serve_posted(worker);
			last_request = clock_nanoseconds();
			/* New code may be about to turn hot. */
			worker->sample_interval = MIN(worker->sample_interval, 8 * SAMPLE_SOONEST);
			worker->next_sample =
				MIN(worker->next_sample, last_request + worker->sample_interval);
		} else if (!work_unasked(worker, clock_nanoseconds())) {
			wait_for_bell(worker, bell, last_request);
		}
	}
}

static void ring_bell(struct translator_thread *worker)
{
	atomic_fetch_add(&worker->control->bell, 1);
	futex(&worker->control->bell, FUTEX_WAKE, 1, 0);
}

struct error *translator_thread_start(struct tracer *tracer, struct cache *cache,
				      struct fragment_builder *builder,
				      struct translator_thread **result)
{
	struct translator_thread *worker = xmalloc(sizeof(*worker));
	*worker = (struct translator_thread){
		.tracer = tracer,
		.cache = cache,
		.builder = builder,
		.control = region_control(&cache->region),
		.sample_interval = SAMPLE_SOONEST,
		.next_sample = clock_nanoseconds() + 10 * SAMPLE_SOONEST,
	};
	spin_policy_init(&worker->policy);
	sem_init(&worker->holding, false, 0);

	sigset_t all;
	sigfillset(&all);
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	pthread_attr_setsigmask_np(&attributes, &all);
	int cause = pthread_create(&worker->thread, &attributes, serve, worker);
	pthread_attr_destroy(&attributes);
	if (cause) {
		spin_policy_deinit(&worker->policy);
		free(worker);
		return error_errno(cause, "cannot start the translator's thread");
	}
	while (sem_wait(&worker->holding) < 0)
		;
	*result = worker;
	return NULL;
}

void translator_thread_stop(struct translator_thread *worker)
{
	worker->stopping = true;
	ring_bell(worker);
	pthread_join(worker->thread, NULL);
	spin_policy_deinit(&worker->policy);
	free(worker);
}

void translator_thread_forget(struct translator_thread *worker)
{
	worker->ahead_count = 0;
	profile_deinit(builder_profile(worker->builder));
}

void translator_thread_poll_from_now(struct translator_thread *worker)
{
	if (!atomic_exchange(&worker->polling, true))
		ring_bell(worker);
}
