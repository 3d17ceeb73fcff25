#include "server/translate/enter_leave.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "server/translate/client.h"
#include "server/translate/rseq.h"
#include "server/translate/thread_modes.h"
#include "server/translate/translated_space.h"
#include "server/translate/x87_pointer.h"

#define FLAG_ALIGNMENT_CHECK 0x40000

/* Brings the cache's table of system calls up to date with those that the tracer's client catches.
 */
static void publish_caught_syscalls(struct translated_space *translated, struct thread *thread)
{
	struct tracer_policy policy = *tracer_policy(process_tracer(thread_process(thread)));
	translated->calls_in_place |= seccomp_reads_pc(translated_thread_of(thread)->filters);
	policy.all_syscalls |= translated->calls_in_place;
	if (policy.all_syscalls == translated->published.all_syscalls &&
	    memcmp(policy.syscalls, translated->published.syscalls, sizeof(policy.syscalls)) == 0)
		return;
	translated->published = policy;
	syscalls_publish(&translated->cache, &policy);
}

/* A thread that would outlive us waits for answers with a timeout, so that it notices our death.
 * The exception is a thread whose own sleep has been set aside: a timed wait would replace what the
 * kernel keeps in order to restart that sleep. */
static bool waits_with_timeout(const struct thread *thread)
{
	return process_was_attached(thread_process(thread)) && !thread_has_sleep_aside(thread);
}

static bool may_use_futex(const struct seccomp_filters *filters, bool with_timeout)
{
	const uint64_t some_timeout = with_timeout ? REGION_CODE : 0;
	return seccomp_allows(filters, SYS_futex,
			      (const uint64_t[6]){0, FUTEX_WAIT, MAILBOX_SLEEPING, some_timeout}) &&
	       seccomp_allows(filters, SYS_futex, (const uint64_t[6]){0, FUTEX_WAKE, 1}) &&
	       (!with_timeout ||
		seccomp_allows(filters, SYS_restart_syscall, (const uint64_t[6]){0}));
}

void cache_heed_filters(struct thread *thread)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	struct translated_thread *state = translated_thread_of(thread);
	struct thread_context *context = region_context(&translated->cache.region, state->slot);
	context->no_futex = !may_use_futex(state->filters, context->waits_with_timeout);
	if (context->no_futex)
		translator_thread_poll_from_now(translated->worker);
}

static enum entry go_in(struct translated_space *translated, struct thread *thread)
{
	struct cache *cache = &translated->cache;
	struct translated_thread *state = translated_thread_of(thread);
	WITH_LOCKED(&translated->lock);
	publish_caught_syscalls(translated, thread);
	cache->program.tid = thread_tid(thread);
	if (code_watch_wake(cache))
		translator_thread_wake(translated->worker);
	struct thread_slot *slot = &cache->region.slots.items[state->slot];
	assert(!state->inside && slot->thread == thread);
	struct syscall call = syscall_of(thread_registers(thread));
	address_t pc = thread_registers(thread)->rip;
	uint32_t index = cache_find(cache, pc, false);
	if (!index)
		index = translate(translated->builder, pc, false, PLAN_NEEDED);
	/* The translator's thread has used the room up meanwhile. A single step would do, but the
	 * program would die of its trap if we were killed before it. */
	if (!index && !cache_has_room(cache))
		return ENTRY_RETRY;
	const struct fragment *fragment = cache_fragment(cache, index);
	if (!index || (fragment->cleared && syscall_needs_step(cache, &call)))
		return ENTRY_STEP;
	uint16_t way_in = fragment->folding_entry;
	clients_each(i, client, cache->clients, entering)
		if (!client->entering(cache, slot, fragment, &way_in))
			return ENTRY_STEP;
	struct thread_context *context = region_context(&cache->region, state->slot);
	context->calls_are_watched = cache->options.watches_syscalls;
	const struct process *process = thread_process(thread);
	context->has_company =
		process_next_thread(process, process_next_thread(process, NULL)) != NULL;
	context->asks_before_calls = true;
	clients_each(i, client, cache->clients, entered)
		client->entered(cache, slot);

	struct user_regs_struct *registers = thread_edit_registers(thread);
	context->waits_with_timeout = waits_with_timeout(thread);
	context->steps_sigreturn = state->may_deny_our_key;
	cache_heed_filters(thread);
	if (!state->rseq_is_known || !context->rseq)
		rseq_find_area(cache, context, thread_tid(thread));
	rseq_enter(cache, context, registers->rip);
	context->r11 = registers->r11;
	context->ring_pointer = ring_rewind(slot);
	registers->r11 = context->ring_pointer.value;
	translator_thread_await_start(translated->worker);
	state->inside = true;
	slot->evicted = false;
	context->gs = state->gs_base = registers->gs_base;
	registers->gs_base = region_address(&cache->region, context_offset(state->slot)).value;
	registers->rip = region_address(&cache->region, fragment->code + way_in).value;
	return ENTRY_RUN;
}

enum entry cache_enter(struct thread *thread)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	struct translated_thread *state = translated_thread_of(thread);
	const char *obstacle =
		thread_is_64_bit(thread) ? translated->obstacle : "it runs 32-bit code";
	if (obstacle) {
		translated_space_give_up(translated, thread, error_new("%s", obstacle));
		return ENTRY_RETRY;
	}
	if (!state->modes_are_known) {
		thread_modes_discover(thread);
		return ENTRY_RETRY;
	}
	if (state->step_next || thread_modes_need_steps(thread)) {
		state->step_next = false;
		return ENTRY_STEP;
	}
	if (translated_space_is_prepared(translated, thread))
		return go_in(translated, thread);

	struct error *error = translated_space_prepare(translated, thread);
	if (error && thread_can_inject(thread))
		translated_space_give_up(translated, thread, error);
	else
		error_free(error); /* The thread has been killed. */
	if (translated_space_is_starting(translated))
		thread_yield(thread);
	return ENTRY_RETRY;
}

/* Returns false for a fault or trap that the program would not have had, or not at that place. The
 * program's instruction then runs natively, and raises whatever it should. */
static bool judge_signal(siginfo_t *info, const struct native_stop *stop, cache_address cache_pc)
{
	const struct user_regs_struct *registers = stop->registers;
	if (!info || !signal_is_from_instruction(info))
		return true;
	if (stop->in_own_code ||
	    (stop->left_handler && info->si_signo == SIGSEGV && info->si_code == SEGV_PKUERR) ||
	    (info->si_signo == SIGBUS && registers->eflags & FLAG_ALIGNMENT_CHECK) ||
	    (info->si_signo == SIGTRAP && (stop->midway || info->si_code == TRAP_TRACE)))
		return false;
	if ((uintptr_t)info->si_addr == cache_pc.value) /* si_call_addr is the same field. */
		info->si_addr = (void *)(uintptr_t)registers->rip;
	return true;
}

/* Tells the tracer when an interrupted system call began, from the TSC at that moment. */
static void note_call_start(const struct translated_space *translated, struct thread *thread,
			    uint64_t stamp)
{
	uint64_t ticks = __rdtsc(), now = clock_nanoseconds();
	if (!translated->cache.options.has_tsc || stamp < translated->opened_ticks || stamp > ticks)
		return;
	double share = (double)(ticks - stamp) / (double)(ticks - translated->opened_ticks + 1);
	thread_set_call_start(
		thread, now - (uint64_t)(share * (double)(now - translated->opened_nanoseconds)));
}

/* The thread stands just after a system call that it made from the cache. */
static void note_return(const struct translated_space *translated, struct thread *thread,
			const struct thread_context *context)
{
	struct translated_thread *state = translated_thread_of(thread);
	const struct user_regs_struct *registers = thread_registers(thread);
	note_call_start(translated, thread, context->stamp);
	if ((int64_t)registers->orig_rax < 0)
		thread_note_unseen_return(thread, context->call_number);
	state->call = syscall_of(registers);
	state->call.number = context->call_number;
	state->returned_to = registers->rip;
	state->had_tsc = false;
}

/* Finishes what runtime.S does around rt_sigreturn. */
static void finish_sigreturn(const struct cache *cache, struct thread *thread,
			     struct thread_context *context, const struct native_stop *stop)
{
	if (stop->left_handler) {
		context->x87_pc = 0;
		thread_note_left_handler(thread);
	}
	if (pwrite(cache->program.memory_fd, &context->target, sizeof(address_t),
		   (off_t)(stop->changed_frame + FRAME_RIP)) < 0)
		return; /* The process has just been killed. */
}

static void tell_clients(struct cache *cache, struct thread_slot *slot, struct native_stop *stop)
{
	struct thread_context *context = slot_context(&cache->region, slot);
	if (!slot->evicted) /* The ring of an evicted thread has been emptied. */
		stop->output = ring_take_rest(cache, slot, stop->ring_pointer);
	stop->waited_since = context->asked_at;
	context->asked_at = 0;
	for (size_t i = 0; i < cache->clients->count; i++)
		if (cache->clients->items[i]->left)
			cache->clients->items[i]->left(cache, slot, stop);
	if (stop->output.wrapped || slot->evicted)
		ring_reset(cache, slot);
}

bool cache_leave(struct thread *thread, siginfo_t *info)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	struct translated_thread *state = translated_thread_of(thread);
	struct cache *cache = &translated->cache;
	struct user_regs_struct *registers = thread_edit_registers(thread);
	WITH_LOCKED(&translated->lock);
	struct thread_context *context = region_context(&cache->region, state->slot);
	assert(state->inside);
	atomic_store(&context->state, MAILBOX_IDLE);
	atomic_store(&context->call_state, CALL_NONE);
	context->reports_return = false;
	state->inside = false;
	syscall_expect(cache, state->slot, NULL);

	cache_address cache_pc = {registers->rip};
	bool faulted = info && signal_is_from_instruction(info) && info->si_signo != SIGTRAP;
	struct native_stop stop;
	bool found = native_state(cache, state->slot, registers, faulted, &stop);
	registers->gs_base = state->gs_base;
	if (!found) {
		notice("thread %d left the recorder's code, at 0x%" PRIx64
		       "; has the program written over it?",
		       thread_tid(thread), cache_pc.value);
		clients_each(i, client, cache->clients, lost)
			client->lost(thread);
		return true;
	}
	if (stop.in_own_code &&
	    (registers->orig_rax == SYS_futex || registers->orig_rax == SYS_restart_syscall))
		registers->orig_rax = -1; /* The wait for the stub is not to be restarted. */
	if (stop.changed_frame)
		finish_sigreturn(cache, thread, context, &stop);
	if (stop.in_syscall)
		note_return(translated, thread, context);

	tell_clients(cache, &cache->region.slots.items[state->slot], &stop);
	x87_pointer_leave(cache, &cache->region.slots.items[state->slot]);
	state->rseq_is_known = context->call_number != SYS_rseq;
	rseq_leave(cache, context, registers->rip);
	bool real = judge_signal(info, &stop, cache_pc);
	state->step_next = stop.step_next || !real;
	/* xrstor can change the rights too. */
	state->may_deny_our_key |=
		faulted && info->si_signo == SIGSEGV && info->si_code == SEGV_PKUERR;
	return real;
}
