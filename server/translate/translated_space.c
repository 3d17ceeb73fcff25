#include "server/translate/translated_space.h"

#include <asm/hwcap2.h>
#include <assert.h>
#include <errno.h>
#include <sys/auxv.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "base/shortage.h"
#include "server/translate/blocked_threads.h"
#include "server/translate/client.h"
#include "server/translate/open_files.h"
#include "server/translate/reuse.h"

#define SPARE_SLOTS 64
/* A forked child always gets a copy of a cache this small, and of a larger one while all the caches
 * together are within the budget. */
#define SMALL_CACHE (512 << 10)
#define CODE_BUDGET (64 << 20)
#define FEW_CACHES 16
#define SLOW_FILLING (UINT64_C(10) * NANOSECONDS_PER_SECOND)

struct translated_space *translated_space_of(struct space *space)
{
	struct translated_space **translated = &space_layers(space)->translated;
	if (!*translated) {
		*translated = xcalloc(1, sizeof(**translated));
		(*translated)->space = space;
		(*translated)->ring_bytes = RING_OVERRUN;
		pthread_mutex_init(&(*translated)->lock, NULL);
	}
	return *translated;
}

struct translated_thread *translated_thread_of(struct thread *thread)
{
	struct translated_thread **state = &thread_layers(thread)->translated;
	if (!*state)
		*state = xmemdup(&(struct translated_thread){.slot = NO_SLOT}, sizeof(**state));
	return *state;
}

void translated_thread_reset(struct thread *thread)
{
	struct translated_thread *state = translated_thread_of(thread);
	assert(state->slot == NO_SLOT);
	seccomp_release(state->filters);
	seccomp_release(state->filters_before_sync);
	seccomp_release(state->next_filters);
	*state = (struct translated_thread){state->wanted_ring, NO_SLOT};
}

/* TRSTUB_NO_BMI2 lets the tests reach the code for CPUs without it. */
/* Intel's CPUs run `loop` from microcode. */
static bool cpu_has_quick_loop(void)
{
	const char *chosen = getenv("TRSTUB_QUICK_LOOP");
	return chosen ? *chosen == '1' : __builtin_cpu_is("amd");
}

static bool cpu_has_bmi2(void)
{
	return __builtin_cpu_supports("bmi2") && !getenv("TRSTUB_NO_BMI2");
}

static struct emit_options options_for(const struct translated_space *translated,
				       const struct client_list *clients)
{
	struct emit_options options = {
		.bmi2 = cpu_has_bmi2(),
		.quick_loop = cpu_has_quick_loop(),
		.gs_instructions = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE,
		.has_tsc = !translated->no_tsc,
	};
	for (size_t i = 0; i < clients->count; i++) {
		const struct translator_client *client = clients->items[i];
		assert(!options.needs_workspace || !client->needs_workspace);
		options.drains_ring |= client->drains_ring;
		options.leaves_trail |= client->leaves_trail;
		options.needs_workspace |= client->needs_workspace;
		options.watches_brk |= client->watches_brk;
		options.watches_syscalls |= client->watches_syscalls;
		options.wait_word |= options.has_tsc ? client->wait_word : 0;
	}
	return options;
}

static void announce_start(struct cache *cache, const struct cache *parent)
{
	clients_each(i, client, cache->clients, cache_started)
		client->cache_started(cache, parent);
}

static void discard_cache(struct translated_space *translated)
{
	if (translated->worker)
		translator_thread_stop(translated->worker);
	if (translated->builder)
		builder_destroy(translated->builder);
	translated->had_guards |= translated->cache.program.has_guards;
	if (translated->cache.tracer)
		tracer_layers(translated->cache.tracer)->translator->open_caches--;
	translated->files_are_known = false;
	cache_deinit(&translated->cache);
	translated->cache = (struct cache){0};
	translated->worker = NULL;
	translated->builder = NULL;
}

/* The addresses that the program last took from us may have been all that there are, and an
 * attached process may have called mlockall before it had anything to lock. */
static struct error *create_region(struct translated_space *translated, struct thread *thread,
				   const struct translated_space *parent, uint64_t ring_bytes)
{
	for (;;) {
		const struct region_options options = {ring_bytes, translated->avoid,
						       translated->locks_future,
						       &translator_of(thread)->pool};
		struct error *error = region_create(&translated->cache.region, injector_of(thread),
						    parent ? &parent->cache.region : NULL, options);
		if (error && error->number == EAGAIN && !translated->locks_future)
			translated->locks_future = true;
		else if (error && translated->avoid.end && !translated->making_way_for)
			translated->avoid = (struct range){0};
		else
			return error;
		error_free(error);
	}
}

static struct error *open_cache(struct translated_space *translated, struct thread *thread,
				struct translated_space *parent)
{
	if (shortage_reached())
		return error_new("out of %s", shortage_reached());
	struct cache *cache = &translated->cache;
	struct tracer *tracer = process_tracer(thread_process(thread));
	cache->options = options_for(translated, clients_of(thread));
	uint64_t ring_bytes =
		cache->options.drains_ring ? 2 * RING_OVERRUN : translated->ring_bytes;
	memory_limits_adjust(translated->space, REGION_END);
	TRY(create_region(translated, thread, parent, ring_bytes));
	cache->tracer = tracer;
	cache->space = translated->space;
	cache->clients = clients_of(thread);
	cache->starts_huge = ++tracer_layers(tracer)->translator->open_caches <= FEW_CACHES;
	cache->breaks = &translated->breaks;
	cache->may_run_little = translated->may_run_little;
	program_code_init(&cache->program, space_memory_fd(translated->space),
			  space_maps_fd(translated->space));
	cache->program.all_changing = translated->code_written;
	cache->program.has_guards = translated->had_guards;
	cache->program.tid = thread_tid(thread);
	/* Only a run of several programs gains from knowing versions of files. */
	if (translator_of(thread)->caches_opened++)
		cache->program.mapped_after = process_started_after(thread_process(thread));
	cache->program.written_files = translated->inherited_files;
	translated->inherited_files = (struct map){0};
	cache->addresses_are_limited = memory_limits_on_addresses(translated->space);
	if (parent) {
		WITH_LOCKED(&parent->lock);
		cache_init_as_copy(cache, &parent->cache);
		announce_start(cache, &parent->cache);
	} else {
		cache_init(cache);
		announce_start(cache, NULL);
	}
	translated->published = *tracer_policy(tracer);
	syscalls_publish(cache, &translated->published);
	translated->opened_ticks = __rdtsc();
	translated->room_made = translated->opened_nanoseconds = clock_nanoseconds();

	translated->builder =
		builder_create(cache, tracer_layers(tracer)->translator->store, translated->forked);
	struct error *error = translator_thread_start(translated->builder, cache, &translated->lock,
						      &translated->worker);
	if (error) {
		region_unmap(&cache->region, injector_of(thread));
		discard_cache(translated);
	}
	memory_limits_adjust(translated->space, 0);
	return error;
}

static size_t code_bytes(struct translated_space *translated)
{
	WITH_LOCKED(&translated->lock);
	return translated->worker ? translated->cache.free - REGION_RUNTIME : 0;
}

/* A copy takes some three times its code in memory, and a server may fork hundreds of workers that
 * each run little of it. */
static bool can_afford_copy(struct translated_space *parent, const struct tracer *tracer)
{
	size_t total = 0;
	if (code_bytes(parent) <= SMALL_CACHE)
		return true;
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));)
		total += code_bytes(translated_space_of(process_space(process)));
	return total <= CODE_BUDGET;
}

static void inherit_knowledge(struct translated_space *translated, struct translated_space *parent)
{
	WITH_LOCKED(&parent->lock);
	translated->had_guards = parent->had_guards || parent->cache.program.has_guards;
	/* A descriptor for some process's memory is looked at again, since it is not remembered. */
	translated->files_are_known = parent->files_are_known && !parent->code_written;
	translated->inherited_files = map_copy(&parent->cache.program.written_files);
}

void translated_space_inherit(struct thread *child, struct translated_space *parent)
{
	struct translated_space *translated = translated_space_of_thread(child);
	translated->ring_bytes = parent->ring_bytes;
	translated->avoid = parent->avoid;
	translated->no_tsc = parent->no_tsc;
	bool goes_on = !reuse_is_possible(clients_of(child));
	for (size_t i = 0; i < clients_of(child)->count; i++)
		goes_on |= clients_of(child)->items[i]->forks_go_on;
	translated->forked = !goes_on;
	translated->may_run_little = parent->worker || parent->may_run_little;
	inherit_knowledge(translated, parent);
	if (parent->worker && goes_on &&
	    can_afford_copy(parent, process_tracer(thread_process(child))))
		error_free(open_cache(translated, child, parent));
}

static struct error *map_rings(struct translated_space *translated, struct thread *thread,
			       struct thread_slot *slot)
{
	struct shared_region *region = &translated->cache.region;
	TRY(region_map_ring(region, injector_of(thread), &slot->ring));
	cache_address spare = {0};
	struct error *error = translated->cache.options.drains_ring
				      ? region_map_ring(region, injector_of(thread), &spare)
				      : NULL;
	if (!error) /* Without a spare ring, the thread waits for each drain. */
		slot->spare_ring = spare;
	error_free(error);
	return NULL;
}

static struct error *map_slot(struct translated_space *translated, struct thread *thread)
{
	struct shared_region *region = &translated->cache.region;
	struct thread_slot slot = {0};
	if (translated->cache.options.needs_workspace)
		TRY(region_map_ring(region, injector_of(thread), &slot.workspace));
	if (!translated->cache.options.drains_ring ||
	    !region_map_viewed_rings(region, injector_of(thread), &slot))
		TRY(map_rings(translated, thread, &slot));
	WITH_LOCKED(&translated->lock);
	vector_push(&region->slots, slot);
	return NULL;
}

/* A slot has at most three rings, and the start of one is counted once more as it is mapped. */
static struct error *add_slot(struct translated_space *translated, struct thread *thread)
{
	uint64_t ring = translated->cache.region.ring_bytes + RING_OVERRUN;
	memory_limits_adjust(translated->space, 3 * ring + RING_OVERRUN);
	struct error *error = map_slot(translated, thread);
	memory_limits_adjust(translated->space, 0);
	return error;
}

static struct error *take_slot(struct translated_space *translated, struct thread *thread)
{
	struct shared_region *region = &translated->cache.region;
	uint32_t number = region->first_free_slot;
	while (number < region->slots.count && region->slots.items[number].thread)
		number++;
	region->first_free_slot = number;
	if (number == region->slots.count)
		TRY(add_slot(translated, thread));

	WITH_LOCKED(&translated->lock);
	struct thread_slot *slot = &region->slots.items[number];
	slot->thread = thread;
	slot->tid = thread_tid(thread);
	ring_reset(&translated->cache, slot);
	*region_context(region, number) = (struct thread_context){
		.ring_pointer = ring_rewind(slot),
		.control = region_address(region, REGION_CONTROL),
		.slot = number,
		.workspace = slot->workspace,
		.wait_word = translated->cache.options.wait_word,
	};
	translated_thread_of(thread)->slot = number;
	translated_thread_of(thread)->slot_space = translated;
	return NULL;
}

void translated_space_release_slot(struct translated_space *translated, struct thread *thread)
{
	struct translated_thread *state = translated_thread_of(thread);
	if (state->slot == NO_SLOT)
		return;
	WITH_LOCKED(&translated->lock);
	struct shared_region *region = &translated->cache.region;
	region->slots.items[state->slot].thread = NULL;
	region->first_free_slot = MIN(region->first_free_slot, state->slot);
	syscall_expect(&translated->cache, state->slot, NULL);
	state->slot = NO_SLOT;
}

static struct error *grow(struct translated_space *translated, struct thread *thread,
			  cache_offset end)
{
	struct shared_region *region = &translated->cache.region;
	memory_limits_adjust(translated->space, end - region->code.end);
	struct error *error = region_grow_program(region, injector_of(thread), end);
	if (!error) {
		WITH_LOCKED(&translated->lock);
		error = code_memory_grow(&region->code, end);
	}
	memory_limits_adjust(translated->space, 0);
	return error;
}

static void flush(struct translated_space *translated)
{
	blocked_threads_evict(translated);
	WITH_LOCKED(&translated->lock);
	vector_each(slot, &translated->cache.region.slots)
		assert(!slot->thread || slot->evicted ||
		       !translated_thread_of(slot->thread)->inside);
	cache_flush(&translated->cache);
	profile_deinit(builder_profile(translated->builder));
	announce_start(&translated->cache, NULL);
}

static bool needs_room(struct translated_space *translated)
{
	WITH_LOCKED(&translated->lock);
	return !cache_has_room(&translated->cache) || translated->cache.wants_flush;
}

/* A cache that is mostly dropped code, as a JIT leaves it, is better flushed than grown. So is one
 * that filled slowly: code that a JIT has abandoned in place looks live, and what is still in use
 * comes back at little cost. */
static bool worth_growing(struct translated_space *translated)
{
	const struct cache *cache = &translated->cache;
	WITH_LOCKED(&translated->lock);
	if (clock_nanoseconds() - translated->room_made > SLOW_FILLING)
		return false;
	return cache->region.code.end < REGION_END && !cache->wants_flush &&
	       2 * cache->dropped < cache->fragments.count;
}

/* If this fails, the module that wanted the room does without its image. Returns whether
 * any did want room. */
static bool grow_as_wanted(struct translated_space *translated, struct thread *thread)
{
	pthread_mutex_lock(&translated->lock);
	cache_offset end = translated->cache.wanted_end;
	pthread_mutex_unlock(&translated->lock);
	if (!end)
		return false;
	error_free(grow(translated, thread, MAX(end, translated->cache.region.code.end)));
	WITH_LOCKED(&translated->lock);
	translated->cache.wanted_end = 0;
	return true;
}

static void make_room(struct translated_space *translated, struct thread *thread)
{
	bool growing = worth_growing(translated);
	translated->room_made = clock_nanoseconds();
	if (growing) {
		cache_offset end = translated->cache.region.code.end;
		struct error *error =
			grow(translated, thread, MIN(2 * end - REGION_CODE, REGION_END));
		if (!error)
			return;
		error_free(error);
	}
	flush(translated);
}

bool translated_space_is_prepared(struct translated_space *translated, struct thread *thread)
{
	return translated->worker && translated_thread_of(thread)->slot != NO_SLOT &&
	       !needs_room(translated);
}

struct error *translated_space_prepare(struct translated_space *translated, struct thread *thread)
{
	bool opens = !translated->worker;
	if (opens) {
		/* Opening makes a descriptor in the program for a moment, which no thread may see.
		 */
		space_pause(translated->space);
		TRY(open_cache(translated, thread, NULL));
	}
	if (!translated->files_are_known)
		open_files_heed_all(thread);
	translated->files_are_known = true;
	if (translated_thread_of(thread)->slot == NO_SLOT)
		TRY(take_slot(translated, thread));
	bool awaits_image = grow_as_wanted(translated, thread) || opens;
	if (needs_room(translated))
		make_room(translated, thread);
	/* Installing an image takes long, and other processes are waiting for us. */
	if (awaits_image && translator_of(thread)->open_caches > 1)
		translator_thread_make_first(translated->worker, thread_registers(thread)->rip);
	return NULL;
}

void translated_space_reserve(struct translated_space *translated, struct thread *thread,
			      bool slots)
{
	struct error *error = translated_space_prepare(translated, thread);
	if (!error && translated->cache.region.code.end < REGION_END / 4)
		error = grow(translated, thread, REGION_END / 4);
	size_t spare = 0;
	vector_each(slot, &translated->cache.region.slots)
		spare += !slot->thread;
	for (; slots && !error && spare < SPARE_SLOTS; spare++)
		error = add_slot(translated, thread);
	error_free(error);
}

/* Returns a thread that can make system calls for us, if possible one with no seccomp filter. */
static struct thread *find_helper(const struct space *space)
{
	struct thread *helper = NULL;
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		if (thread_can_inject(thread) && (!helper || translated_thread_of(helper)->filters))
			helper = thread;
	return helper;
}

void translated_space_close(struct translated_space *translated)
{
	if (!translated->worker)
		return;
	space_pause(translated->space);
	for (struct thread *thread = NULL; (thread = space_next_thread(translated->space, thread));)
		translated_space_release_slot(translated, thread);
	/* The helper may be killed, while another process lives on in the same memory. */
	for (struct thread *helper; (helper = find_helper(translated->space));) {
		region_unmap(&translated->cache.region, injector_of(helper));
		if (thread_can_inject(helper))
			break;
	}
	discard_cache(translated);
}

bool translated_space_make_way(struct translated_space *translated, struct range range)
{
	if (!translated->worker || !region_overlaps(&translated->cache.region, range))
		return false;
	translated->avoid = range;
	translated_space_close(translated);
	return true;
}

void translated_space_use_tsc(struct translated_space *translated, bool usable)
{
	if (translated->no_tsc == usable)
		translated_space_close(translated);
	translated->no_tsc = !usable;
}

/* Running threads are interrupted too, since one that was preempted inside a fragment would run the
 * rest of it, however much later. */
void translated_space_forget(struct translated_space *translated, struct range range)
{
	if (program_code_overlaps(&translated->cache.program, range))
		blocked_threads_interrupt_others(translated);
	cache_forget_mappings(&translated->cache, range);
}

void translated_space_give_up(struct translated_space *translated, struct thread *culprit,
			      struct error *cause)
{
	error_report(error_wrap(cause, "process %d runs on unrecorded",
				process_pid(thread_process(culprit))));
	space_pause(translated->space);
	translated_space_close(translated);
	memory_limits_restore_all(translated->space);
	translated->given_up = true;
	for (struct thread *thread = NULL;
	     (thread = space_next_thread(translated->space, thread));) {
		clients_each(i, client, clients_of(thread), lost)
			client->lost(thread);
		thread_set_driven(thread, false);
	}
}

void translated_space_destroy(struct space *space)
{
	struct translated_space *translated = translated_space_of(space);
	if (translated->worker) { /* The cache was not closed, so its process is gone. */
		translator_thread_stop(translated->worker);
		translated->worker = NULL;
		code_pool_give(&tracer_layers(translated->cache.tracer)->translator->pool,
			       &translated->cache.region.code);
	}
	discard_cache(translated);
	map_deinit(&translated->breaks);
	map_deinit(&translated->inherited_files);
	pthread_mutex_destroy(&translated->lock);
	free(translated);
	space_layers(space)->translated = NULL;
}
