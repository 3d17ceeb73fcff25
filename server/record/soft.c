/* The `soft` recorder: the program runs from a cache of translated code that logs its own path.
 * docs/architecture.md describes the design. This file follows threads as they come and go. */
#include <cpuid.h>

#include "server/probe/points/inline.h"
#include "server/record/logger.h"
#include "server/translate/enter_leave.h"
#include "server/translate/ring.h"
#include "server/translate/stepped_syscalls.h"
#include "server/translate/translated_space.h"

static struct error *check(void)
{
	unsigned a, b, c, d;
	if (!__get_cpuid(0x80000001, &a, &b, &c, &d) || !(c & bit_LAHF_LM))
		return error_new("this CPU lacks lahf and sahf in 64-bit mode");
	return NULL;
}

static bool records_any(const struct space *space, const struct process *except)
{
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		if (logger_log(thread) && thread_process(thread) != except)
			return true;
	return false;
}

static void steer_all(struct engine *engine, bool steered)
{
	space_pause(engine->space);
	engine->steering = steered;
	for (struct thread *thread = NULL; (thread = space_next_thread(engine->space, thread));) {
		thread_steer(thread, steered);
		runner_destroy(thread);
		if (steered)
			runner_of(thread)->sandbox = sandbox_discover(thread);
	}
}

static struct error *start(struct thread *thread, uint64_t size)
{
	struct engine *engine = engine_of_thread(thread);
	logger_start(thread, size);
	if (engine->given_up) {
		logger_lose_sight(thread);
		return NULL;
	}
	if (size > engine->ring_bytes) { /* translated code has the size built in */
		engine->ring_bytes = size;
		engine_close(engine);
	}
	if (!engine->steering && thread_is_live(thread))
		steer_all(engine, true);
	return NULL;
}

static void stop(struct thread *thread)
{
	struct engine *engine = engine_of_thread(thread);
	logger_stop(thread);
	/* When a process ends there is nothing to tidy in it. */
	if (thread_is_live(thread) && !records_any(engine->space, NULL)) {
		engine_close(engine);
		steer_all(engine, false);
		engine->given_up = false;
	}
}

static void drain(struct thread *thread)
{
	struct cache *cache = &engine_of_thread(thread)->cache;
	uint32_t seat = thread_is_live(thread) ? runner_of(thread)->seat : NO_SEAT;
	if (seat == NO_SEAT || !cache->dialect.whole || !runner_of(thread)->inside)
		return;
	WITH_ATLAS_LOCKED(cache->atlas);
	ring_drain(cache, &cache->region.seats.items[seat],
		   region_context(&cache->region, seat)->log);
}

static bool owns(struct space *space, struct range range)
{
	const struct engine *engine = engine_of(space);
	return engine->mailbox && region_overlaps(&engine->cache.region, range);
}

static void thread_created(struct driver *driver, struct thread *parent, struct thread *child)
{
	(void)driver;
	struct engine *elder = engine_of_thread(parent), *engine = engine_of_thread(child);
	if (!elder->steering || elder->given_up || (engine != elder && !recording_size(parent)))
		return;
	runner_of(child)->sandbox = sandbox_share(runner_of(parent)->sandbox);
	thread_steer(child, true);
	engine->steering = true;
	if (engine != elder)
		engine_inherit(child, elder);
}

/* The old space outlives the call if the thread is a vfork's child. */
static void executed(struct driver *driver, struct thread *thread)
{
	struct runner *runner = runner_of(thread);
	struct engine *engine = engine_of_thread(thread);
	bool watched = runner->call_engine;
	if (watched) {
		engine->no_tsc = runner->call_engine->no_tsc;
		engine_release_seat(runner->call_engine, thread);
	}
	runner->call_engine = NULL;
	logger_executed(driver, thread);
	engine->steering = recording_size(thread);
	engine->ring_bytes = MAX(engine->ring_bytes, recording_size(thread));
	thread_steer(thread, engine->steering);
	if (engine->steering && !watched) {
		sandbox_release(runner->sandbox);
		runner->sandbox = sandbox_discover(thread);
	}
}

static void thread_gone(struct driver *driver, struct thread *thread)
{
	(void)driver;
	engine_release_seat(engine_of_thread(thread), thread);
	runner_destroy(thread);
}

/* A process that shares the memory may end before it could tidy up, so only the child of a vfork
 * leaves that to another. Whoever stays recorded opens a new cache. */
static void releasing(struct driver *driver, struct process *process)
{
	(void)driver;
	if (!process_borrows_memory(process) || !records_any(process_space(process), process))
		engine_close(engine_of(process_space(process)));
}

static void space_gone(struct driver *driver, struct space *space)
{
	(void)driver;
	engine_destroy(space);
}

static void memory_written(struct driver *driver, struct space *space, struct range range)
{
	(void)driver;
	struct engine *engine = engine_of(space);
	WITH_ATLAS_LOCKED(atlas_of(space));
	if (engine->mailbox)
		cache_invalidate(&engine->cache, range);
}

/* No fragment covers a breakpoint, so GDB taking them all out at each stop and putting them back
 * drops nothing. */
static void breakpoint_changed(struct driver *driver, struct space *space, address_t address)
{
	struct engine *engine = engine_of(space);
	{
		WITH_ATLAS_LOCKED(atlas_of(space));
		if (space_breaks_at(space, address))
			map_put(&engine->breaks, address, true);
		else
			map_remove(&engine->breaks, address);
	}
	memory_written(driver, space, range_sized(address, 1));
}

const struct recorder soft_recorder = {
	.name = "soft",
	.default_size = 2 << 20, /* half a million instructions even at one for each word */
	.check = check,
	.start = start,
	.stop = stop,
	.read = logger_read,
	.drain = drain,
	.drain_hits = probe_drain,
	.owns = owns,
	.driver =
		{
			.moving = logger_moving,
			.enter = crossing_enter,
			.leave = crossing_leave,
			.will_step = effects_will_step,
			.stepped = probe_stepped,
			.returned = effects_returned,
			.entered_handler = probe_entered_handler,
			.thread_created = thread_created,
			.executed = executed,
			.thread_gone = thread_gone,
			.releasing = releasing,
			.space_gone = space_gone,
			.memory_written = memory_written,
			.breakpoint_changed = breakpoint_changed,
		},
};
