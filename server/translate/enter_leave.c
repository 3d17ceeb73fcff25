#include "server/translate/enter_leave.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <x86intrin.h>

#include "base/clock.h"
#include "server/probe/points/inline.h"
#include "server/record/logger.h"
#include "server/translate/ring.h"
#include "server/translate/rseq.h"
#include "server/translate/translated_space.h"

#define FLAG_TRAP 0x100
#define FLAG_ALIGNMENT_CHECK 0x40000

static void publish_caught_syscalls(struct translated_space *translated, struct thread *thread)
{
	struct tracer_policy policy = *tracer_policy(process_tracer(thread_process(thread)));
	translated->calls_in_place |= seccomp_reads_pc(translated_thread_of(thread)->filters);
	policy.all_syscalls |= translated->calls_in_place;
	bool points = translated->cache.space_paths
			      ->points; /* a forked child gets them after its cache */
	if (points == translated->published_points &&
	    policy.all_syscalls == translated->published.all_syscalls &&
	    memcmp(policy.syscalls, translated->published.syscalls, sizeof(policy.syscalls)) == 0)
		return;
	translated->published = policy;
	translated->published_points = points;
	syscalls_publish(&translated->cache, &policy);
}

/* A thread that would outlive us waits with a timeout. But that would replace what the kernel keeps
 * in order to restart the thread's own sleep. */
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

static enum entry go_in(struct translated_space *translated, struct thread *thread)
{
	struct cache *cache = &translated->cache;
	struct translated_thread *state = translated_thread_of(thread);
	WITH_PATHS_LOCKED(cache->space_paths);
	publish_caught_syscalls(translated, thread);
	struct syscall call = syscall_of(thread_registers(thread));
	uint32_t index =
		translate_needed(translated->builder, thread_registers(thread)->rip, false);
	if (!index || (cache_fragment(cache, index)->cleared && syscall_needs_step(cache, &call)))
		return ENTRY_STEP;
	address_t way_in = probe_enter(cache, &cache->region.slots.items[state->slot], index);
	if (!way_in)
		return ENTRY_STEP;

	struct user_regs_struct *registers = thread_edit_registers(thread);
	struct thread_context *context = region_context(&cache->region, state->slot);
	context->waits_with_timeout = waits_with_timeout(thread);
	context->no_futex = !may_use_futex(state->filters, context->waits_with_timeout);
	if (context->no_futex)
		translator_thread_poll_from_now(translated->worker);
	rseq_enter(cache, context, thread_tid(thread), registers->rip);
	context->r11 = registers->r11;
	context->log = registers->r11 = ring_rewind(&cache->region.slots.items[state->slot]);
	state->inside = true;
	context->gs = state->gs_base = registers->gs_base;
	registers->gs_base = cache->region.base + context_offset(state->slot);
	registers->rip = way_in;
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
	/* With either flag set, our own instructions would trap. */
	if (state->step_next ||
	    thread_registers(thread)->eflags & (FLAG_TRAP | FLAG_ALIGNMENT_CHECK)) {
		state->step_next = false;
		return ENTRY_STEP;
	}
	if (translated_space_is_prepared(translated, thread))
		return go_in(translated, thread);

	struct error *error = translated_space_prepare(translated, thread);
	if (error && thread_can_inject(thread))
		translated_space_give_up(translated, thread, error);
	else
		error_free(error); /* it has been killed */
	return ENTRY_RETRY;
}

/* Returns false for a fault or trap that the program would not have had, or not there. Its
 * instruction then runs natively, and raises whatever it should. */
static bool judge_signal(siginfo_t *info, const struct native_stop *stop, address_t cache_pc,
			 const struct user_regs_struct *registers)
{
	if (!info || !signal_is_from_instruction(info))
		return true;
	if (stop->in_own_code ||
	    (info->si_signo == SIGBUS && registers->eflags & FLAG_ALIGNMENT_CHECK) ||
	    (info->si_signo == SIGTRAP && (stop->midway || info->si_code == TRAP_TRACE)))
		return false;
	if ((uintptr_t)info->si_addr == cache_pc) /* si_call_addr is the same field */
		info->si_addr = (void *)(uintptr_t)registers->rip;
	return true;
}

static void note_call_start(const struct translated_space *translated, struct thread *thread,
			    uint64_t stamp)
{
	uint64_t ticks = __rdtsc(), now = clock_nanoseconds();
	if (!translated->cache.options.stamps || stamp < translated->opened_ticks || stamp > ticks)
		return;
	double share = (double)(ticks - stamp) / (double)(ticks - translated->opened_ticks + 1);
	thread_set_call_start(
		thread, now - (uint64_t)(share * (double)(now - translated->opened_nanoseconds)));
}

/* The thread was stopped while it waited for an answer. */
static void log_stall(struct thread *thread, struct thread_context *context)
{
	struct block_log *log = logger_log(thread);
	uint32_t word = STALL_HEAD | MIN((__rdtsc() - context->asked) >> STALL_SHIFT, STALL_MOST);
	if (log && context->asked)
		block_log_append(log, &word, 1, log->pc);
	context->asked = 0;
}

bool cache_leave(struct thread *thread, siginfo_t *info)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	struct translated_thread *state = translated_thread_of(thread);
	struct cache *cache = &translated->cache;
	struct user_regs_struct *registers = thread_edit_registers(thread);
	WITH_PATHS_LOCKED(cache->space_paths);
	struct thread_context *context = region_context(&cache->region, state->slot);
	atomic_store(&context->state, MAILBOX_IDLE);
	state->inside = false;
	syscall_expect(cache, state->slot, NULL);
	process_stats_of(thread_process(thread))->blocks += cache->translated;
	cache->translated = 0;

	address_t cache_pc = registers->rip;
	bool faulted = info && signal_is_from_instruction(info) && info->si_signo != SIGTRAP;
	struct native_stop stop;
	bool found = native_state(cache, state->slot, registers, faulted, &stop);
	registers->gs_base = state->gs_base;
	if (!found) {
		notice("thread %d left the recorder's code, at 0x%" PRIx64
		       "; has the program written over it?",
		       thread_tid(thread), cache_pc);
		logger_lose_sight(thread);
		return true;
	}
	if (stop.in_own_code &&
	    (registers->orig_rax == SYS_futex || registers->orig_rax == SYS_restart_syscall))
		registers->orig_rax = -1; /* the mailbox's wait is not to be restarted */
	if (stop.in_syscall)
		note_call_start(translated, thread, context->stamp);
	if (stop.in_syscall && (int64_t)registers->rax == -EINTR)
		registers->orig_rax = (uint32_t)context->target;

	bool undone =
		ring_collect(cache, &cache->region.slots.items[state->slot], &stop, registers);
	log_stall(thread, context);
	rseq_leave(cache, context, registers->rip);
	bool real = judge_signal(info, &stop, cache_pc, registers);
	bool asks = probe_leave(cache, &cache->region.slots.items[state->slot], cache_pc,
				!stop.offset, undone);
	state->step_next = undone || !real || asks;
	return real;
}
