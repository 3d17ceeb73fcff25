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

static void drive_all(struct translated_space *translated, bool driven)
{
	space_pause(translated->space);
	translated->driving = driven;
	for (struct thread *thread = NULL;
	     (thread = space_next_thread(translated->space, thread));) {
		thread_set_driven(thread, driven);
		translated_thread_destroy(thread);
		if (driven)
			translated_thread_of(thread)->filters = seccomp_discover(thread);
	}
}

static struct error *start(struct thread *thread, uint64_t size)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	logger_start(thread, size);
	if (translated->given_up) {
		logger_lose_sight(thread);
		return NULL;
	}
	if (size > translated->ring_bytes) { /* translated code has the size built in */
		translated->ring_bytes = size;
		translated_space_close(translated);
	}
	if (!translated->driving && thread_is_live(thread))
		drive_all(translated, true);
	return NULL;
}

static void stop(struct thread *thread)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	logger_stop(thread);
	/* When a process ends there is nothing to tidy in it. */
	if (thread_is_live(thread) && !records_any(translated->space, NULL)) {
		translated_space_close(translated);
		drive_all(translated, false);
		translated->given_up = false;
	}
}

static void drain(struct thread *thread)
{
	struct cache *cache = &translated_space_of_thread(thread)->cache;
	uint32_t slot = thread_is_live(thread) ? translated_thread_of(thread)->slot : NO_SLOT;
	if (slot == NO_SLOT || !cache->options.whole || !translated_thread_of(thread)->inside)
		return;
	WITH_PATHS_LOCKED(cache->space_paths);
	ring_drain(cache, &cache->region.slots.items[slot],
		   region_context(&cache->region, slot)->log);
}

static bool owns(struct space *space, struct range range)
{
	const struct translated_space *translated = translated_space_of(space);
	return translated->worker && region_overlaps(&translated->cache.region, range);
}

static void thread_created(struct thread *parent, struct thread *child)
{
	struct translated_space *elder = translated_space_of_thread(parent),
				*translated = translated_space_of_thread(child);
	if (!elder->driving || elder->given_up || (translated != elder && !recording_size(parent)))
		return;
	translated_thread_of(child)->filters = seccomp_share(translated_thread_of(parent)->filters);
	thread_set_driven(child, true);
	translated->driving = true;
	if (translated != elder)
		translated_space_inherit(child, elder);
}

/* The old space outlives the call if the thread is a vfork's child. */
static void executed(struct thread *thread)
{
	struct translated_thread *state = translated_thread_of(thread);
	struct translated_space *translated = translated_space_of_thread(thread);
	bool watched = state->call_space;
	if (watched) {
		translated->no_tsc = state->call_space->no_tsc;
		translated_space_release_slot(state->call_space, thread);
	}
	state->call_space = NULL;
	logger_executed(thread);
	translated->driving = recording_size(thread);
	translated->ring_bytes = MAX(translated->ring_bytes, recording_size(thread));
	thread_set_driven(thread, translated->driving);
	if (translated->driving && !watched) {
		seccomp_release(state->filters);
		state->filters = seccomp_discover(thread);
	}
}

static void thread_gone(struct thread *thread)
{
	translated_space_release_slot(translated_space_of_thread(thread), thread);
	translated_thread_destroy(thread);
}

/* A process that shares the memory may end before it could tidy up, so only the child of a vfork
 * leaves that to another. Whoever stays recorded opens a new cache. */
static void releasing(struct process *process)
{
	if (!process_borrows_memory(process) || !records_any(process_space(process), process))
		translated_space_close(translated_space_of(process_space(process)));
}

static void space_gone(struct space *space)
{
	translated_space_destroy(space);
}

static void memory_written(struct space *space, struct range range)
{
	struct translated_space *translated = translated_space_of(space);
	WITH_PATHS_LOCKED(space_paths_of(space));
	if (translated->worker)
		cache_invalidate(&translated->cache, range);
}

/* No fragment covers a breakpoint, so GDB taking them all out at each stop and putting them back
 * drops nothing. */
static void breakpoint_changed(struct space *space, address_t address)
{
	struct translated_space *translated = translated_space_of(space);
	{
		WITH_PATHS_LOCKED(space_paths_of(space));
		if (space_breaks_at(space, address))
			map_put(&translated->breaks, address, true);
		else
			map_remove(&translated->breaks, address);
	}
	memory_written(space, range_sized(address, 1));
}

static void open_soft(struct tracer *tracer)
{
	static const struct observer first = {.thread_created = thread_created,
					      .thread_gone = thread_gone};
	tracer_observe(tracer, &first);
}

const struct recorder soft_recorder = {
	.name = "soft",
	.capabilities = RECORDER_TRANSLATES | RECORDER_HAS_CLOCK | RECORDER_KEEPS_CODE,
	.open = open_soft,
	.default_size = 2 << 20, /* half a million instructions even at one for each word */
	.check = check,
	.start = start,
	.stop = stop,
	.read = logger_read,
	.drain = drain,
	.drain_hits = probe_drain,
	.driver = &(const struct driver){cache_enter, cache_leave, stepped_syscall_will_step, owns},
	.observer =
		{
			.moving = logger_moving,
			.stepped = probe_stepped,
			.returned = stepped_syscall_returned,
			.entered_handler = probe_entered_handler,
			.executed = executed,
			.releasing = releasing,
			.space_gone = space_gone,
			.memory_written = memory_written,
			.breakpoint_changed = breakpoint_changed,
		},
};
