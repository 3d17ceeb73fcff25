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

static void publish_caught_syscalls(struct engine *engine, struct thread *thread)
{
	struct tracer_policy policy = *tracer_policy(process_tracer(thread_process(thread)));
	engine->calls_in_place |= sandbox_reads_pc(runner_of(thread)->sandbox);
	policy.all_syscalls |= engine->calls_in_place;
	bool points = engine->cache.atlas->points; /* a forked child gets them after its cache */
	if (points == engine->published_points &&
	    policy.all_syscalls == engine->published.all_syscalls &&
	    memcmp(policy.syscalls, engine->published.syscalls, sizeof(policy.syscalls)) == 0)
		return;
	engine->published = policy;
	engine->published_points = points;
	syscalls_publish(&engine->cache, &policy);
}

/* A thread that would outlive us waits with a timeout. But that would replace what the kernel keeps
 * in order to restart the thread's own sleep. */
static bool is_wary(const struct thread *thread)
{
	return process_was_attached(thread_process(thread)) && !thread_has_sleep_aside(thread);
}

static bool may_use_futex(const struct sandbox *sandbox, bool with_timeout)
{
	const uint64_t some_timeout = with_timeout ? REGION_CODE : 0;
	return sandbox_allows(sandbox, SYS_futex,
			      (const uint64_t[6]){0, FUTEX_WAIT, MAILBOX_SLEEPING, some_timeout}) &&
	       sandbox_allows(sandbox, SYS_futex, (const uint64_t[6]){0, FUTEX_WAKE, 1}) &&
	       (!with_timeout ||
		sandbox_allows(sandbox, SYS_restart_syscall, (const uint64_t[6]){0}));
}

static enum entry go_in(struct engine *engine, struct thread *thread)
{
	struct cache *cache = &engine->cache;
	struct runner *runner = runner_of(thread);
	WITH_ATLAS_LOCKED(cache->atlas);
	publish_caught_syscalls(engine, thread);
	struct syscall call = syscall_of(thread_registers(thread));
	uint32_t index = translate_needed(engine->translator, thread_registers(thread)->rip, false);
	if (!index || (cache_fragment(cache, index)->cleared && syscall_needs_step(cache, &call)))
		return ENTRY_STEP;
	address_t way_in = probe_enter(cache, &cache->region.seats.items[runner->seat], index);
	if (!way_in)
		return ENTRY_STEP;

	struct user_regs_struct *registers = thread_edit_registers(thread);
	struct context *context = region_context(&cache->region, runner->seat);
	context->wary = is_wary(thread);
	context->no_futex = !may_use_futex(runner->sandbox, context->wary);
	if (context->no_futex)
		mailbox_poll_from_now(engine->mailbox);
	rseq_enter(cache, context, thread_tid(thread), registers->rip);
	context->r11 = registers->r11;
	context->log = registers->r11 = ring_rewind(&cache->region.seats.items[runner->seat]);
	runner->inside = true;
	context->gs = runner->gs_base = registers->gs_base;
	registers->gs_base = cache->region.base + context_offset(runner->seat);
	registers->rip = way_in;
	return ENTRY_RUN;
}

enum entry crossing_enter(struct driver *driver, struct thread *thread)
{
	(void)driver;
	struct engine *engine = engine_of_thread(thread);
	struct runner *runner = runner_of(thread);
	const char *obstacle = thread_is_64_bit(thread) ? engine->obstacle : "it runs 32-bit code";
	if (obstacle) {
		engine_give_up(engine, thread, error_new("%s", obstacle));
		return ENTRY_RETRY;
	}
	/* With either flag set, our own instructions would trap. */
	if (runner->step_next ||
	    thread_registers(thread)->eflags & (FLAG_TRAP | FLAG_ALIGNMENT_CHECK)) {
		runner->step_next = false;
		return ENTRY_STEP;
	}
	if (engine_is_prepared(engine, thread))
		return go_in(engine, thread);

	struct error *error = engine_prepare(engine, thread);
	if (error && thread_can_inject(thread))
		engine_give_up(engine, thread, error);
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

static void note_call_start(const struct engine *engine, struct thread *thread, uint64_t stamp)
{
	uint64_t ticks = __rdtsc(), now = clock_nanoseconds();
	if (!engine->cache.dialect.stamps || stamp < engine->opened_ticks || stamp > ticks)
		return;
	double share = (double)(ticks - stamp) / (double)(ticks - engine->opened_ticks + 1);
	thread_set_call_start(thread,
			      now - (uint64_t)(share * (double)(now - engine->opened_nanoseconds)));
}

/* The thread was stopped while it waited for an answer. */
static void log_stall(struct thread *thread, struct context *context)
{
	struct block_log *log = logger_log(thread);
	uint32_t word = STALL_HEAD | MIN((__rdtsc() - context->asked) >> STALL_SHIFT, STALL_MOST);
	if (log && context->asked)
		block_log_append(log, &word, 1, log->pc);
	context->asked = 0;
}

bool crossing_leave(struct driver *driver, struct thread *thread, siginfo_t *info)
{
	(void)driver;
	struct engine *engine = engine_of_thread(thread);
	struct runner *runner = runner_of(thread);
	struct cache *cache = &engine->cache;
	struct user_regs_struct *registers = thread_edit_registers(thread);
	WITH_ATLAS_LOCKED(cache->atlas);
	struct context *context = region_context(&cache->region, runner->seat);
	atomic_store(&context->state, MAILBOX_IDLE);
	runner->inside = false;
	syscall_expect(cache, runner->seat, NULL);
	tally_of(thread_process(thread))->blocks += cache->translated;
	cache->translated = 0;

	address_t cache_pc = registers->rip;
	bool faulted = info && signal_is_from_instruction(info) && info->si_signo != SIGTRAP;
	struct native_stop stop;
	bool found = native_state(cache, runner->seat, registers, faulted, &stop);
	registers->gs_base = runner->gs_base;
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
		note_call_start(engine, thread, context->stamp);
	if (stop.in_syscall && (int64_t)registers->rax == -EINTR)
		registers->orig_rax = (uint32_t)context->target;

	bool undone =
		ring_collect(cache, &cache->region.seats.items[runner->seat], &stop, registers);
	log_stall(thread, context);
	rseq_leave(cache, context, registers->rip);
	bool real = judge_signal(info, &stop, cache_pc, registers);
	bool asks = probe_leave(cache, &cache->region.seats.items[runner->seat], cache_pc,
				!stop.offset, undone);
	runner->step_next = undone || !real || asks;
	return real;
}
