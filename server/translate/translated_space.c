#include "server/translate/translated_space.h"

#include <asm/hwcap2.h>
#include <sys/auxv.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "base/shortage.h"
#include "server/record/logger.h"
#include "server/translate/ring.h"

#define SPARE_SEATS 64
#define SMALL_CACHE (512 << 10)
#define CODE_BUDGET (64 << 20)
#define SLOW_FILLING (UINT64_C(10) * NANOSECONDS_PER_SECOND)

struct engine *engine_of(struct space *space)
{
	struct atlas *atlas = atlas_of(space);
	if (!atlas->state) {
		struct engine *engine = xcalloc(1, sizeof(*engine));
		engine->space = space;
		engine->ring_bytes = RING_OVERRUN;
		atlas->state = engine;
	}
	return atlas->state;
}

struct runner *runner_of(struct thread *thread)
{
	struct track *track = track_of(thread);
	if (!track->state) {
		struct runner *runner = xcalloc(1, sizeof(*runner));
		runner->seat = NO_SEAT;
		track->state = runner;
	}
	return track->state;
}

void runner_destroy(struct thread *thread)
{
	struct runner *runner = runner_of(thread);
	sandbox_release(runner->sandbox);
	sandbox_release(runner->next_sandbox);
	free(runner);
	track_of(thread)->state = NULL;
}

static struct injector injector_of(struct thread *thread)
{
	return (struct injector){thread, runner_of(thread)->sandbox};
}

/* TRSTUB_NO_BMI2 lets the tests reach the code for CPUs without it. */
static bool cpu_has_bmi2(void)
{
	return __builtin_cpu_supports("bmi2") && !getenv("TRSTUB_NO_BMI2");
}

static struct dialect dialect_for(const struct engine *engine, const struct thread *thread)
{
	const struct sink *sink = sink_of(thread);
	return (struct dialect){
		.bmi2 = cpu_has_bmi2(),
		.gs_instructions = getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE,
		.stamps = !engine->no_tsc,
		.whole = sink && sink->whole,
		.timed_calls = sink && sink->timed_calls && !engine->no_tsc,
	};
}

static void discard_cache(struct engine *engine)
{
	if (engine->mailbox)
		mailbox_stop(engine->mailbox);
	if (engine->translator)
		translator_destroy(engine->translator);
	cache_deinit(&engine->cache);
	engine->cache = (struct cache){0};
	engine->mailbox = NULL;
	engine->translator = NULL;
}

static struct error *open_cache(struct engine *engine, struct thread *thread, struct cache *parent)
{
	if (shortage_reached())
		return error_new("out of %s", shortage_reached());
	struct cache *cache = &engine->cache;
	struct tracer *tracer = process_tracer(thread_process(thread));
	cache->dialect = dialect_for(engine, thread);
	uint64_t ring_bytes = cache->dialect.whole ? 2 * RING_OVERRUN : engine->ring_bytes;
	TRY(region_create(&cache->region, injector_of(thread), parent ? parent->region.base : 0,
			  parent ? parent->region.end : 0, ring_bytes, engine->avoid));
	cache->atlas = atlas_of(engine->space);
	cache->breaks = &engine->breaks;
	source_init(&cache->source, space_memory_fd(engine->space), space_maps_fd(engine->space));
	cache->source.all_changing = engine->code_written;
	if (parent) {
		WITH_ATLAS_LOCKED(parent->atlas);
		cache->atlas->paths = path_table_copy(&parent->atlas->paths);
		cache_init_as_copy(cache, parent);
	} else {
		cache_init(cache);
	}
	engine->published = *tracer_policy(tracer);
	syscalls_publish(cache, &engine->published);
	engine->opened_ticks = __rdtsc();
	engine->room_made = engine->opened_nanoseconds = clock_nanoseconds();

	engine->translator = translator_create(cache);
	struct error *error = mailbox_start(tracer, cache, engine->translator, &engine->mailbox);
	if (error) {
		region_unmap(&cache->region, injector_of(thread));
		discard_cache(engine);
	}
	return error;
}

static size_t code_bytes(struct engine *engine)
{
	WITH_ATLAS_LOCKED(atlas_of(engine->space));
	return engine->mailbox ? engine->cache.free - REGION_CODE : 0;
}

/* A copy takes some three times its code in memory, and a server may fork hundreds of workers that
 * each run little of it. */
static bool can_afford_copy(struct engine *parent, const struct tracer *tracer)
{
	size_t total = 0;
	if (code_bytes(parent) <= SMALL_CACHE)
		return true;
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));)
		total += code_bytes(engine_of(process_space(process)));
	return total <= CODE_BUDGET;
}

void engine_inherit(struct thread *child, struct engine *parent)
{
	struct engine *engine = engine_of_thread(child);
	engine->ring_bytes = parent->ring_bytes;
	engine->avoid = parent->avoid;
	engine->no_tsc = parent->no_tsc;
	if (parent->mailbox && can_afford_copy(parent, process_tracer(thread_process(child))))
		error_free(open_cache(engine, child, &parent->cache));
}

static struct error *add_seat(struct engine *engine, struct thread *thread)
{
	struct region *region = &engine->cache.region;
	struct seat seat = {0};
	TRY(region_map_ring(region, injector_of(thread), &seat.ring));
	address_t spare = 0;
	struct error *error = engine->cache.dialect.whole
				      ? region_map_ring(region, injector_of(thread), &spare)
				      : NULL;
	seat.spare_ring = error ? 0 : spare; /* without one, the thread waits for each drain */
	error_free(error);
	if (engine->cache.atlas->points)
		TRY(region_map_ring(region, injector_of(thread), &seat.workspace));
	WITH_ATLAS_LOCKED(engine->cache.atlas);
	vector_push(&region->seats, seat);
	return NULL;
}

static struct error *take_seat(struct engine *engine, struct thread *thread)
{
	struct region *region = &engine->cache.region;
	uint32_t number = 0;
	while (number < region->seats.count && region->seats.items[number].thread)
		number++;
	if (number == region->seats.count)
		TRY(add_seat(engine, thread));

	WITH_ATLAS_LOCKED(engine->cache.atlas);
	struct seat *seat = &region->seats.items[number];
	seat->thread = thread;
	seat->tid = thread_tid(thread);
	ring_reset(&engine->cache, seat);
	*region_context(region, number) = (struct context){
		.log = ring_rewind(seat),
		.control = region->base + REGION_CONTROL,
		.seat = number,
		.workspace = seat->workspace,
		.timed = engine->cache.dialect.timed_calls,
	};
	runner_of(thread)->seat = number;
	return NULL;
}

void engine_release_seat(struct engine *engine, struct thread *thread)
{
	struct runner *runner = runner_of(thread);
	if (runner->seat == NO_SEAT)
		return;
	WITH_ATLAS_LOCKED(engine->cache.atlas);
	engine->cache.region.seats.items[runner->seat].thread = NULL;
	syscall_expect(&engine->cache, runner->seat, NULL);
	runner->seat = NO_SEAT;
}

static struct error *grow(struct engine *engine, struct thread *thread, cache_offset end)
{
	struct region *region = &engine->cache.region;
	TRY(region_grow_program(region, injector_of(thread), end));
	WITH_ATLAS_LOCKED(engine->cache.atlas);
	return region_grow_view(region, end);
}

/* Once every thread is out, the logs hold all the paths that still matter. */
static void flush(struct engine *engine)
{
	space_pause(engine->space);
	WITH_ATLAS_LOCKED(engine->cache.atlas);
	cache_flush(&engine->cache);
	mailbox_forget(engine->mailbox);
	atlas_sweep(engine->space);
}

static bool needs_room(struct engine *engine)
{
	WITH_ATLAS_LOCKED(engine->cache.atlas);
	return !cache_has_room(&engine->cache) || atlas_wants_sweep(engine->cache.atlas);
}

/* A cache that is mostly dropped code, as a JIT leaves it, is better flushed than grown. So is one
 * that filled slowly: code that a JIT has abandoned in place looks live, and what is still in use
 * comes back at little cost. */
static bool worth_growing(struct engine *engine)
{
	const struct cache *cache = &engine->cache;
	WITH_ATLAS_LOCKED(cache->atlas);
	if (clock_nanoseconds() - engine->room_made > SLOW_FILLING)
		return false;
	size_t live = 0;
	vector_each(fragment, &cache->fragments)
		live += fragment->live;
	return cache->region.end < REGION_END && !atlas_wants_sweep(cache->atlas) &&
	       2 * live > cache->fragments.count;
}

static void make_room(struct engine *engine, struct thread *thread)
{
	bool growing = worth_growing(engine);
	engine->room_made = clock_nanoseconds();
	if (growing) {
		cache_offset end = engine->cache.region.end;
		struct error *error = grow(engine, thread, MIN(2 * end - REGION_CODE, REGION_END));
		if (!error)
			return;
		error_free(error);
	}
	flush(engine);
}

bool engine_is_prepared(struct engine *engine, struct thread *thread)
{
	return engine->mailbox && runner_of(thread)->seat != NO_SEAT && !needs_room(engine);
}

struct error *engine_prepare(struct engine *engine, struct thread *thread)
{
	if (!engine->mailbox) {
		/* No other thread may see the descriptor that this needs for a moment. */
		space_pause(engine->space);
		TRY(open_cache(engine, thread, NULL));
	}
	if (runner_of(thread)->seat == NO_SEAT)
		TRY(take_seat(engine, thread));
	if (needs_room(engine))
		make_room(engine, thread);
	return NULL;
}

void engine_stock_up(struct engine *engine, struct thread *thread, bool seats)
{
	struct error *error = engine_prepare(engine, thread);
	if (!error && engine->cache.region.end < REGION_END / 4)
		error = grow(engine, thread, REGION_END / 4);
	size_t spare = 0;
	vector_each(seat, &engine->cache.region.seats)
		spare += !seat->thread;
	for (; seats && !error && spare < SPARE_SEATS; spare++)
		error = add_seat(engine, thread);
	error_free(error);
}

static struct thread *find_helper(const struct space *space)
{
	struct thread *helper = NULL;
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		if (thread_can_inject(thread) && (!helper || runner_of(helper)->sandbox))
			helper = thread;
	return helper;
}

void engine_close(struct engine *engine)
{
	if (!engine->mailbox)
		return;
	space_pause(engine->space);
	for (struct thread *thread = NULL; (thread = space_next_thread(engine->space, thread));)
		engine_release_seat(engine, thread);
	/* The helper may be killed, while another process lives on in the same memory. */
	for (struct thread *helper; (helper = find_helper(engine->space));) {
		region_unmap(&engine->cache.region, injector_of(helper));
		if (thread_can_inject(helper))
			break;
	}
	discard_cache(engine);
}

void engine_give_up(struct engine *engine, struct thread *culprit, struct error *cause)
{
	error_report(error_wrap(cause, "process %d runs on unrecorded",
				process_pid(thread_process(culprit))));
	space_pause(engine->space);
	engine_close(engine);
	engine->given_up = true;
	for (struct thread *thread = NULL; (thread = space_next_thread(engine->space, thread));) {
		logger_lose_sight(thread);
		thread_steer(thread, false);
	}
}

void engine_destroy(struct space *space)
{
	struct engine *engine = engine_of(space);
	discard_cache(engine);
	map_deinit(&engine->breaks);
	free(engine);
	atlas_destroy(space);
}
