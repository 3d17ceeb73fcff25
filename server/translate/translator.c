/* The translator as the tracer's driver and observer: it follows threads and address spaces as they
 * come and go, and decides which of them run translated. */
#include "server/translate/translator.h"

#include <assert.h>
#include <cpuid.h>
#include <malloc.h>
#include <sys/syscall.h>

#include "server/translate/blocked_threads.h"
#include "server/translate/enter_leave.h"
#include "server/translate/fragment_store.h"
#include "server/translate/stepped_syscalls.h"
#include "server/translate/thread_modes.h"
#include "server/translate/translated_space.h"

#define HUGE_HEAP_BYTES (8 << 20) /* enough for the tables of a small program */

struct error *translator_check(void)
{
	unsigned a, b, c, d;
	if (!__get_cpuid(0x80000001, &a, &b, &c, &d) || !(c & bit_LAHF_LM))
		return error_new("this CPU lacks lahf and sahf in 64-bit mode");
	return NULL;
}

static bool any_thread_wanted(const struct space *space, const struct process *except)
{
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		if (translated_thread_of(thread)->wanted_ring && thread_process(thread) != except)
			return true;
	return false;
}

static void drive_all(struct translated_space *translated, bool driven)
{
	space_pause(translated->space);
	translated->driving = driven;
	translated->making_way_for = NULL;
	translated->obstacle = NULL;
	translated->files_are_known = false;
	for (struct thread *thread = NULL;
	     (thread = space_next_thread(translated->space, thread));) {
		thread_set_driven(thread, driven);
		translated_thread_reset(thread);
		if (driven)
			translated_thread_of(thread)->filters = seccomp_discover(thread);
		if (driven && !translated->obstacle)
			translated->obstacle = thread_modes_obstacle(thread);
	}
}

bool translator_start(struct thread *thread, uint64_t ring_bytes)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	/* This waits until the program has been forked, which would make the pages copy-on-write.
	 */
	if (!translator_of(thread)->heap_filler)
		translator_of(thread)->heap_filler = heap_make_huge(HUGE_HEAP_BYTES);
	translated_thread_of(thread)->wanted_ring = ring_bytes;
	if (translated->given_up)
		return false;
	if (ring_bytes > translated->ring_bytes) { /* Translated code has the size built in. */
		translated->ring_bytes = ring_bytes;
		translated_space_close(translated);
	}
	if (!translated->driving && thread_is_live(thread))
		drive_all(translated, true);
	return true;
}

void translator_assume_plain(struct thread *thread)
{
	translated_thread_of(thread)->modes_are_known = true;
}

void translator_stop(struct thread *thread)
{
	if (!thread_is_live(thread)) /* When a process ends, there is nothing to tidy in it. */
		return;
	struct translated_space *translated = translated_space_of_thread(thread);
	translated_thread_of(thread)->wanted_ring = 0;
	if (any_thread_wanted(translated->space, NULL))
		return;
	translated_space_close(translated);
	space_pause(translated->space);
	memory_limits_restore_all(translated->space);
	drive_all(translated, false);
	translated->given_up = false;
}

pthread_mutex_t *translator_lock(struct space *space)
{
	return &translated_space_of(space)->lock;
}

struct cache *translator_cache(struct space *space)
{
	struct translated_space *translated = translated_space_of(space);
	return translated->worker ? &translated->cache : NULL;
}

struct thread_slot *translator_running_slot(struct thread *thread)
{
	if (!thread_is_live(thread) || !translated_thread_of(thread)->inside)
		return NULL;
	return &translated_space_of_thread(thread)
			->cache.region.slots.items[translated_thread_of(thread)->slot];
}

void translator_invalidate(struct space *space, struct range range)
{
	struct translated_space *translated = translated_space_of(space);
	WITH_LOCKED(&translated->lock);
	if (translated->worker)
		cache_invalidate(&translated->cache, range);
}

void translator_interrupt_running(struct space *space)
{
	blocked_threads_interrupt_others(translated_space_of(space));
}

void translator_forget_mappings(struct space *space, struct range range)
{
	struct translated_space *translated = translated_space_of(space);
	translated_space_make_way(translated, range);
	WITH_LOCKED(&translated->lock);
	if (translated->worker)
		cache_forget_mappings(&translated->cache, range);
}

static bool owns(struct space *space, struct range range)
{
	const struct translated_space *translated = translated_space_of(space);
	return translated->worker && region_overlaps(&translated->cache.region, range);
}

static bool permits(struct thread *thread, long number, const uint64_t arguments[6])
{
	return seccomp_allows(translated_thread_of(thread)->filters, (int)number, arguments);
}

static void holds(struct thread *thread, uint64_t signals)
{
	const struct translated_thread *state = translated_thread_of(thread);
	if (state->inside &&
	    seccomp_allows(state->filters, SYS_rt_sigprocmask,
			   (const uint64_t[6]){SIG_UNBLOCK, REGION_CONTEXTS, 0, 8}))
		region_context(&state->slot_space->cache.region, state->slot)->held_signals =
			signals;
}

static void abandon(struct space *space)
{
	struct translated_space *translated = space_layers(space)->translated;
	if (translated && translated->worker)
		translator_thread_abandon(translated->worker);
}

static void thread_created(struct thread *parent, struct thread *child)
{
	struct translated_space *elder = translated_space_of_thread(parent);
	struct translated_space *translated = translated_space_of_thread(child);
	const struct translated_thread *inherited = translated_thread_of(parent);
	if (thread_process(child) != thread_process(parent))
		memory_limits_inherit(thread_process(child), thread_process(parent));
	if (!elder->driving || elder->given_up || (translated != elder && !inherited->wanted_ring))
		return;
	translated_thread_of(child)->wanted_ring = inherited->wanted_ring;
	translated_thread_of(child)->filters = seccomp_share(inherited->filters);
	translated_thread_of(child)->modes_are_known = inherited->modes_are_known;
	translated_thread_of(child)->may_deny_our_key = inherited->may_deny_our_key;
	thread_set_driven(child, true);
	translated->driving = true;
	if (translated != elder)
		translated_space_inherit(child, elder);
}

/* The old space outlives the exec if the thread is the child of a vfork. An exec is not watched if
 * it was made by int 0x80, or restarted by the kernel. */
static void executed(struct thread *thread)
{
	struct translated_thread *state = translated_thread_of(thread);
	struct translated_space *translated = translated_space_of_thread(thread);
	bool watched = state->call_space;
	struct translated_space *old =
		state->slot == NO_SLOT ? state->call_space : state->slot_space;
	if (old) {
		translated->no_tsc = old->no_tsc;
		translated_space_release_slot(old, thread);
	}
	state->call_space = NULL;
	translated->driving = state->wanted_ring;
	translated->ring_bytes = MAX(translated->ring_bytes, state->wanted_ring);
	thread_set_driven(thread, translated->driving);
	if (translated->driving && !watched) {
		seccomp_release(state->filters);
		state->filters = seccomp_discover(thread);
	}
}

static void thread_gone(struct thread *thread)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	if (translated->making_way_for == thread)
		translated->making_way_for = NULL;
	translated_space_release_slot(translated, thread);
	translated_thread_reset(thread);
	free(thread_layers(thread)->translated);
	thread_layers(thread)->translated = NULL;
}

/* Another process that shares the memory may end before it could tidy up, so only the child of a
 * vfork leaves the cache in place. Any thread that stays translated opens a new one. */
static void releasing(struct process *process)
{
	memory_limits_restore(process);
	if (!process_borrows_memory(process) || !any_thread_wanted(process_space(process), process))
		translated_space_close(translated_space_of(process_space(process)));
}

/* No fragment covers a breakpoint, so nothing is dropped when GDB takes all of its breakpoints out
 * at each stop and puts them back. */
static void breakpoint_changed(struct space *space, address_t address)
{
	struct translated_space *translated = translated_space_of(space);
	{
		WITH_LOCKED(&translated->lock);
		if (space_breaks_at(space, address))
			map_put(&translated->breaks, address, true);
		else
			map_remove(&translated->breaks, address);
	}
	translator_invalidate(space, range_sized(address, 1));
}

static bool will_step(struct thread *thread, const struct step *step)
{
	clients_each(i, client, clients_of(thread), will_step)
		if (!client->will_step(thread, step))
			return false;
	return stepped_syscall_will_step(thread, step);
}

/* The step may have run other bytes than those that were last read, and the kernel rewrites a
 * uprobe as it is hit. */
static void stepped(struct thread *thread, const struct step *step)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	thread_modes_stepped(thread, step);
	if (step->insn.class != INSN_PLAIN)
		translated_thread_of(thread)->rseq_is_known = false;
	if (step->insn.class == INSN_SYSCALL && !step->restart)
		memory_limits_entered_call(thread, &translated_thread_of(thread)->call);
	WITH_LOCKED(&translated->lock);
	if (translated->worker && step->insn.class != INSN_SYSCALL)
		program_code_drop_bytes(&translated->cache.program,
					range_sized(step->insn.address, INSN_MAX_BYTES));
}

struct translator *translator_create(struct tracer *tracer)
{
	static const struct driver driver = {cache_enter, cache_leave, will_step, owns,
					     permits,     abandon,     holds};
	static const struct observer observer = {
		.thread_created = thread_created,
		.executed = executed,
		.thread_gone = thread_gone,
		.releasing = releasing,
		.process_gone = memory_limits_forget,
		.space_gone = translated_space_destroy,
		.memory_written = translator_invalidate,
		.breakpoint_changed = breakpoint_changed,
		.may_move = stepped_syscall_may_move,
		.stepped = stepped,
		.returned = stepped_syscall_returned,
	};
	/* Each process gets megabytes of tables. Giving those back to the kernel, and
	 * getting fresh pages for the next process, would cost more than filling them. */
	mallopt(M_MMAP_THRESHOLD, 32 << 20);
	mallopt(M_TRIM_THRESHOLD, 64 << 20);
	mallopt(M_ARENA_MAX, 1);
	tracer_set_driver(tracer, &driver);
	tracer_observe(tracer, &observer);
	struct translator *translator = xcalloc(1, sizeof(*translator));
	translator->store = fragment_store_create();
	return tracer_layers(tracer)->translator = translator;
}

void translator_keep_between_runs(struct translator *translator, uint64_t bytes)
{
	fragment_store_use_folder(translator->store, bytes);
}

void translator_destroy(struct translator *translator)
{
	/* The pool goes first, so that the store's files can have its pages. In a virtual machine,
	 * pages that were just in use come ten times as fast as others. */
	code_pool_deinit(&translator->pool);
	fragment_store_destroy(translator->store);
	free(translator->heap_filler);
	free(translator);
}

void translator_add_client(struct tracer *tracer, const struct translator_client *client)
{
	struct client_list *clients = &tracer_layers(tracer)->translator->clients;
	for (size_t i = 0; i < clients->count; i++)
		if (clients->items[i] == client)
			return;
	assert(clients->count < MAX_CLIENTS);
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));)
		translated_space_close(translated_space_of(process_space(process)));
	clients->items[clients->count++] = client;
}
