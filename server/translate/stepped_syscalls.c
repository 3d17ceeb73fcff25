#include "server/translate/stepped_syscalls.h"

#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "server/translate/blocked_threads.h"
#include "server/translate/enter_leave.h"
#include "server/translate/open_files.h"
#include "server/translate/thread_modes.h"

/* Forgets the code that a system call may change. That is needed before the call, since another
 * thread may map and run new code there the moment that it is over, and again after it, since a
 * thread may have run the old code in between. */
static void forget_ranges(struct translated_space *translated,
			  const struct translated_thread *state, bool over)
{
	if (!translated->worker)
		return;
	AUTO_VECTOR range_list ranges = {0};
	syscall_list_ranges(space_memory_fd(translated->space), &state->call, &ranges);
	WITH_LOCKED(&translated->lock);
	if (state->slot != NO_SLOT)
		syscall_expect(&translated->cache, state->slot, over ? NULL : &state->call);
	vector_each(range, &ranges)
		translated_space_forget(translated, *range);
}

static void make_way(struct translated_space *translated, struct thread *thread,
		     const struct syscall *call)
{
	AUTO_VECTOR range_list ranges = {0};
	if (call->number != SYS_shmat)
		syscall_list_ranges(space_memory_fd(translated->space), call, &ranges);
	vector_each(range, &ranges)
		if (translated_space_make_way(translated, *range))
			translated->making_way_for = thread;
}

/* Whether the call installs a filter, and if so where its program is: 0 for strict mode. */
static bool installs_filter(const struct syscall *call, address_t *program)
{
	const uint64_t *argument = call->arguments;
	bool by_prctl = call->number == SYS_prctl && (int)argument[0] == PR_SET_SECCOMP;
	if (!by_prctl && call->number != SYS_seccomp)
		return false;
	bool strict = by_prctl ? argument[1] == SECCOMP_MODE_STRICT
			       : (int)argument[0] == SECCOMP_SET_MODE_STRICT && !(int)argument[1] &&
					 !argument[2];
	bool filter = by_prctl ? argument[1] == SECCOMP_MODE_FILTER
			       : (int)argument[0] == SECCOMP_SET_MODE_FILTER;
	*program = strict ? 0 : argument[2];
	return strict || (filter && *program);
}

static bool allows_growth(const struct seccomp_filters *filters)
{
	const uint64_t ring[6] = {0, 0, PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE};
	return seccomp_allows(filters, SYS_mmap, ring) &&
	       seccomp_allows(filters, SYS_madvise, (const uint64_t[6]){0, 0, MADV_DONTFORK}) &&
	       seccomp_allows(filters, SYS_mremap, (const uint64_t[6]){0});
}

static bool allows_threads(const struct seccomp_filters *filters)
{
	const uint64_t flags[6] = {CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND |
				   CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS |
				   CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID};
	return seccomp_reads_pc(filters) || seccomp_allows(filters, SYS_clone, flags) ||
	       seccomp_allows(filters, SYS_clone3, flags);
}

static bool syncs_filters(const struct syscall *call)
{
	return call->number == SYS_seccomp && call->arguments[1] & SECCOMP_FILTER_FLAG_TSYNC;
}

static void before_filter(struct translated_space *translated, struct thread *thread,
			  address_t program)
{
	struct translated_thread *state = translated_thread_of(thread);
	state->next_filters = seccomp_extend(state->filters, thread_process(thread), program);
	if (!program) /* Strict mode also takes rdtsc away. */
		translated_space_use_tsc(translated, false);
	if (thread_is_live(thread) && !allows_growth(state->next_filters))
		translated_space_reserve(translated, thread, allows_threads(state->next_filters));
	/* A filter may be put on every thread at once, so none may be waiting for the stub. */
	if (thread_is_live(thread) && syncs_filters(&state->call)) {
		blocked_threads_evict(translated);
		if (!thread_is_live(thread))
			return;
		for (struct thread *other = NULL;
		     (other = process_next_thread(thread_process(thread), other));) {
			struct translated_thread *its = translated_thread_of(other);
			seccomp_release(its->filters_before_sync);
			its->filters_before_sync = its->filters;
			its->filters = seccomp_share(state->next_filters);
			if (translated_thread_of(other)->inside)
				cache_heed_filters(other);
		}
	}
}

bool stepped_syscall_will_step(struct thread *thread, const struct step *step)
{
	if (step->restart && !seccomp_allows(translated_thread_of(thread)->filters,
					     SYS_restart_syscall, (const uint64_t[6]){0}))
		thread_avoid_restart_syscall(thread);
	if (step->insn.class != INSN_SYSCALL || step->restart)
		return true;
	struct translated_space *translated = translated_space_of_thread(thread);
	struct translated_thread *state = translated_thread_of(thread);
	struct syscall call = state->call = syscall_of(thread_registers(thread));
	if (syscall_stops_us(&call)) {
		translated_space_give_up(translated, thread,
					 error_new("it stops trstub with SIGSTOP"));
		thread_yield(thread); /* Otherwise we would stop with the other threads paused. */
		return false;
	}
	state->call_space = translated;
	state->had_tsc = !translated->no_tsc;
	seccomp_release(state->next_filters);
	state->next_filters = NULL;

	address_t program;
	if (installs_filter(&call, &program))
		before_filter(translated, thread, program);
	else if (call.number == SYS_prctl && (int)call.arguments[0] == PR_SET_TSC &&
		 call.arguments[1] == PR_TSC_SIGSEGV)
		translated_space_use_tsc(translated, false);
	else
		make_way(translated, thread, &call);
	if (thread_is_live(thread))
		forget_ranges(translated, state, false);
	return thread_is_live(thread);
}

/* With SECCOMP_FILTER_FLAG_TSYNC, the result may be the id of a thread that stood in the way. */
static bool has_failed(const struct syscall *call, int64_t result)
{
	return result < 0 || (result && syncs_filters(call) &&
			      !(call->arguments[1] & SECCOMP_FILTER_FLAG_NEW_LISTENER));
}

static void undo_sync(struct thread *thread)
{
	for (struct thread *other = NULL;
	     (other = process_next_thread(thread_process(thread), other));) {
		struct translated_thread *its = translated_thread_of(other);
		if (its->filters != translated_thread_of(thread)->next_filters)
			continue;
		seccomp_release(its->filters);
		its->filters = its->filters_before_sync;
		its->filters_before_sync = NULL;
	}
}

void stepped_syscall_returned(struct thread *thread)
{
	struct translated_thread *state = translated_thread_of(thread);
	if (!state->call_space)
		return;
	state->call_space = NULL;
	struct translated_space *translated = translated_space_of_thread(thread);
	forget_ranges(translated, state, true);
	memory_limits_call_returned(thread, &state->call);
	state->returned_to = thread_registers(thread)->rip;
	bool failed = has_failed(&state->call, (int64_t)thread_registers(thread)->rax);
	if (failed && translated->making_way_for == thread)
		translated->avoid = (struct range){0};
	if (failed && state->next_filters && syncs_filters(&state->call))
		undo_sync(thread);
	if (!failed && state->next_filters) {
		seccomp_release(state->filters);
		state->filters = state->next_filters;
		state->next_filters = NULL;
	}
	if (!failed && thread_modes_changed_by(&state->call))
		translated->obstacle = thread_modes_changed_by(&state->call);
}

/* Does what could not be done as the call's stop was handled, when no thread may be paused. */
static void after_return(struct translated_space *translated, struct thread *thread)
{
	struct translated_thread *state = translated_thread_of(thread);
	int64_t result = (int64_t)thread_registers(thread)->rax;
	if (result >= 0 && syscall_is(&state->call, SYSCALL_OPENS))
		open_files_heed(thread, (int)result);
	else if (result < 0 && state->had_tsc && syscall_is(&state->call, SYSCALL_CONTROLS_THREAD))
		translated_space_use_tsc(translated, true);
	else
		memory_limits_after_call(thread, &state->call);
}

bool stepped_syscall_may_move(struct thread *thread)
{
	struct translated_space *translated = translated_space_of_thread(thread);
	struct translated_thread *state = translated_thread_of(thread);
	if (translated_space_is_starting(translated))
		return false;
	if (translated->making_way_for == thread)
		translated->making_way_for = NULL;
	if (translated->making_way_for && thread_is_resumed(translated->making_way_for))
		return false;
	/* A debugger may have moved the thread since. */
	bool returned = state->returned_to && state->returned_to == thread_registers(thread)->rip;
	state->returned_to = 0;
	if (returned)
		after_return(translated, thread);
	return thread_is_live(thread);
}
