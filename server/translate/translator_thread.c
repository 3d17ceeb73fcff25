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
#define SEATS_PER_SAMPLE 4
#define SAMPLE_SOONEST MILLISECOND
#define SAMPLE_LATEST (1000 * MILLISECOND)

struct guess {
	address_t pc;
	bool landing;
	unsigned depth;
};

struct mailbox {
	struct tracer *tracer;
	struct cache *cache;
	struct translator *translator;
	struct control *control;
	pthread_t thread;
	struct robust_list_head held; /* what the kernel marks when that thread dies */
	struct robust_list owner;
	sem_t holding;
	_Atomic bool stopping;
	_Atomic bool polling;
	struct pace pace;
	bool core_wanted; /* by the tracer's thread, for a stop, or by the sink's */
	struct seat full; /* a ring to drain once its thread has been answered */
	address_t full_to;

	/* A stack that forgets its oldest. */
	struct guess ahead[AHEAD_SLOTS];
	unsigned ahead_top;
	unsigned ahead_count;

	uint64_t next_sample;
	uint64_t sample_interval;
	size_t next_seat;
};

static void futex(void *word, int operation, uint32_t value, uint64_t nanoseconds)
{
	struct timespec timeout = {(time_t)(nanoseconds / NANOSECONDS_PER_SECOND),
				   (long)(nanoseconds % NANOSECONDS_PER_SECOND)};
	syscall(SYS_futex, word, operation, value, &timeout);
}

static void push_guess(struct mailbox *mailbox, struct guess guess)
{
	mailbox->ahead[mailbox->ahead_top++ % AHEAD_SLOTS] = guess;
	mailbox->ahead_count = MIN(mailbox->ahead_count + 1, AHEAD_SLOTS);
}

/* What was pushed last is translated first. */
static void guess_successors(struct mailbox *mailbox, uint32_t index, unsigned depth)
{
	const struct cache *cache = mailbox->cache;
	const struct fragment *fragment = cache_fragment(cache, index);
	if (!mailbox->pace.spinning || depth >= AHEAD_DEPTH)
		return;
	if (fragment->call_end)
		push_guess(mailbox,
			   (struct guess){fragment->start + fragment->call_end, true, depth});
	for (uint32_t i = fragment->exit_count; i-- > 0;) {
		const struct exit *exit = cache_exit(cache, fragment->first_exit + i);
		if (exit->kind == EXIT_BRANCH)
			push_guess(mailbox, (struct guess){exit->target, false, depth + 1});
	}
}

static address_t answer_target(struct mailbox *mailbox, address_t pc, bool landing)
{
	uint32_t index = cache_find(mailbox->cache, pc, landing);
	if (!index) {
		index = translate(mailbox->translator, pc, landing, PLAN_NEEDED);
		if (index)
			guess_successors(mailbox, index, 0);
	}
	return index ? cache_way_in(mailbox->cache, index) : 0;
}

/* Where the thread is to go on, or 0 if it must be stopped. */
static address_t answer(struct mailbox *mailbox, struct seat *seat, struct context *context)
{
	struct cache *cache = mailbox->cache;
	uint32_t request = context->request, number = seat - cache->region.seats.items;
	syscall_expect(cache, number, NULL);
	if (request == REQUEST_LOOKUP)
		return answer_target(mailbox, context->target, true);
	if (!request || request >= cache->exits.count)
		return 0;

	struct exit exit = *cache_exit(cache, request);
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
		if (!probe_make_room(cache, seat))
			return 0;
		mailbox->core_wanted = true;
		break;
	case EXIT_STALE:
		cache_drop(cache, exit.fragment);
		break;
	case EXIT_FULL:
		mailbox->full_to = context->log;
		context->log = ring_renew(cache, seat, context->log, &mailbox->full);
		break;
	default:
		return answer_target(mailbox, exit.target, false);
	}
	return answer_target(mailbox, exit.target, fragment->landing);
}

static void serve_seat(struct mailbox *mailbox, size_t number)
{
	struct region *region = &mailbox->cache->region;
	if (number >= region->seats.count || !region->seats.items[number].thread)
		return;
	struct seat *seat = &region->seats.items[number];
	struct context *context = region_context(region, number);
	uint32_t state = atomic_load(&context->state);
	if (state != MAILBOX_POSTED && state != MAILBOX_SLEEPING)
		return;
	pace_note(&mailbox->pace, seat->tid, state == MAILBOX_SLEEPING, clock_nanoseconds());
	uint32_t spins = mailbox->pace.spinning ? THREAD_SPINS : 0;
	if (mailbox->control->spins != spins)
		mailbox->control->spins = spins;
	mailbox->core_wanted = false;
	context->answer = answer(mailbox, seat, context);
	mailbox->core_wanted |= !context->answer || mailbox->full.thread;
	probe_serving(seat);
	if (!context->answer)
		tracer_interrupt_later(mailbox->tracer, seat->tid);
	else if (atomic_exchange(&context->state, MAILBOX_ANSWERED) == MAILBOX_SLEEPING)
		futex(&context->state, FUTEX_WAKE, 1, 0);
	if (mailbox->full.thread)
		ring_drain(mailbox->cache, &mailbox->full, mailbox->full_to);
	mailbox->full.thread = NULL;
}

static void serve_posted(struct mailbox *mailbox)
{
	WITH_ATLAS_LOCKED(mailbox->cache->atlas);
	for (size_t word = 0; 64 * word < mailbox->cache->region.seats.count; word++) {
		if (!atomic_load(&mailbox->control->posted[word]))
			continue;
		uint64_t bits = atomic_exchange(&mailbox->control->posted[word], 0);
		for (; bits; bits &= bits - 1)
			serve_seat(mailbox, 64 * word + __builtin_ctzll(bits));
	}
}

static void sample_rings(struct mailbox *mailbox, uint64_t now)
{
	struct cache *cache = mailbox->cache;
	size_t seen = 0, improvable = 0;
	for (size_t i = 0; i < MIN(cache->region.seats.count, SEATS_PER_SAMPLE); i++) {
		struct seat *seat =
			&cache->region.seats
				 .items[mailbox->next_seat++ % cache->region.seats.count];
		uint32_t words[SAMPLE_WORDS];
		size_t count = seat->thread ? ring_sample(cache, seat, words, SAMPLE_WORDS) : 0;
		seen += count;
		improvable += profile_sample(translator_profile(mailbox->translator), cache, words,
					     count);
	}
	/* Look less and less often while there is little left to gain. */
	if (improvable > seen / 16)
		mailbox->sample_interval = MAX(mailbox->sample_interval / 4, SAMPLE_SOONEST);
	else
		mailbox->sample_interval = MIN(mailbox->sample_interval * 3 / 2, SAMPLE_LATEST);
	mailbox->next_sample = now + mailbox->sample_interval;
}

static bool build_trace(struct mailbox *mailbox)
{
	struct profile *profile = translator_profile(mailbox->translator);
	if (!profile->hot.count)
		return false;
	struct fragment *fragment =
		cache_fragment(mailbox->cache, profile->hot.items[--profile->hot.count]);
	if (fragment->live)
		translate(mailbox->translator, fragment->start, fragment->landing, PLAN_TRACE);
	return true;
}

static bool translate_ahead(struct mailbox *mailbox)
{
	while (mailbox->ahead_count) {
		mailbox->ahead_count--;
		struct guess guess = mailbox->ahead[--mailbox->ahead_top % AHEAD_SLOTS];
		if (cache_find(mailbox->cache, guess.pc, guess.landing))
			continue;
		uint32_t index =
			translate(mailbox->translator, guess.pc, guess.landing, PLAN_AHEAD);
		if (index)
			guess_successors(mailbox, index, guess.depth);
		return true;
	}
	return false;
}

/* Does one short piece of work that no thread waits for. Returns false if there is none. */
static bool work_unasked(struct mailbox *mailbox, uint64_t now)
{
	WITH_ATLAS_LOCKED(mailbox->cache->atlas);
	if (now >= mailbox->next_sample) {
		sample_rings(mailbox, now);
		return true;
	}
	return build_trace(mailbox) || translate_ahead(mailbox);
}

static void wait_for_bell(struct mailbox *mailbox, uint32_t bell, uint64_t last_request)
{
	struct control *control = mailbox->control;
	uint64_t now = clock_nanoseconds();
	bool spin = mailbox->pace.spinning && !mailbox->core_wanted;
	for (; spin && now < last_request + PATIENCE; now = clock_nanoseconds()) {
		for (int i = 0; i < 64; i++) {
			if (atomic_load_explicit(&control->bell, memory_order_relaxed) != bell)
				return;
			__builtin_ia32_pause();
		}
	}
	uint64_t timeout = mailbox->next_sample > now ? mailbox->next_sample - now : 0;
	atomic_store(&control->asleep, 1);
	futex(&control->bell, FUTEX_WAIT, bell,
	      mailbox->polling ? MIN(timeout, POLL_INTERVAL) : timeout);
	atomic_store(&control->asleep, 0);
}

/* However this thread ends, the kernel then sets FUTEX_OWNER_DIED in the word, which runtime.S
 * looks at. A robust pthread mutex would keep pointers of ours where the program can write. */
static void hold_owner_word(struct mailbox *mailbox)
{
	_Atomic uint32_t *word = &mailbox->control->owner;
	*word = gettid();
	mailbox->owner.next = &mailbox->held.list;
	mailbox->held = (struct robust_list_head){
		.list.next = &mailbox->owner,
		.futex_offset = (long)((uintptr_t)word - (uintptr_t)&mailbox->owner),
	};
	syscall(SYS_set_robust_list, &mailbox->held, sizeof(mailbox->held));
	sem_post(&mailbox->holding);
}

static void *serve(void *argument)
{
	struct mailbox *mailbox = argument;
	hold_owner_word(mailbox);
	uint32_t heard = 0;
	uint64_t last_request = clock_nanoseconds();
	for (;;) {
		uint32_t bell = atomic_load(&mailbox->control->bell);
		if (mailbox->stopping)
			return NULL;
		if (bell != heard) {
			heard = bell;
			serve_posted(mailbox);
			last_request = clock_nanoseconds();
			/* New code may be about to turn hot. */
			mailbox->sample_interval =
				MIN(mailbox->sample_interval, 8 * SAMPLE_SOONEST);
			mailbox->next_sample =
				MIN(mailbox->next_sample, last_request + mailbox->sample_interval);
		} else if (!work_unasked(mailbox, clock_nanoseconds())) {
			wait_for_bell(mailbox, bell, last_request);
		}
	}
}

static void ring_bell(struct mailbox *mailbox)
{
	atomic_fetch_add(&mailbox->control->bell, 1);
	futex(&mailbox->control->bell, FUTEX_WAKE, 1, 0);
}

struct error *mailbox_start(struct tracer *tracer, struct cache *cache,
			    struct translator *translator, struct mailbox **result)
{
	struct mailbox *mailbox = xmalloc(sizeof(*mailbox));
	*mailbox = (struct mailbox){
		.tracer = tracer,
		.cache = cache,
		.translator = translator,
		.control = region_control(&cache->region),
		.sample_interval = SAMPLE_SOONEST,
		.next_sample = clock_nanoseconds() + 10 * SAMPLE_SOONEST,
	};
	pace_init(&mailbox->pace);
	sem_init(&mailbox->holding, false, 0);

	sigset_t all;
	sigfillset(&all);
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	pthread_attr_setsigmask_np(&attributes, &all);
	int cause = pthread_create(&mailbox->thread, &attributes, serve, mailbox);
	pthread_attr_destroy(&attributes);
	if (cause) {
		pace_deinit(&mailbox->pace);
		free(mailbox);
		return error_errno(cause, "cannot start the translator's thread");
	}
	while (sem_wait(&mailbox->holding) < 0)
		;
	*result = mailbox;
	return NULL;
}

void mailbox_stop(struct mailbox *mailbox)
{
	mailbox->stopping = true;
	ring_bell(mailbox);
	pthread_join(mailbox->thread, NULL);
	pace_deinit(&mailbox->pace);
	free(mailbox);
}

void mailbox_forget(struct mailbox *mailbox)
{
	mailbox->ahead_count = 0;
	profile_deinit(translator_profile(mailbox->translator));
}

void mailbox_poll_from_now(struct mailbox *mailbox)
{
	if (!atomic_exchange(&mailbox->polling, true))
		ring_bell(mailbox);
}
