#include "server/translate/stepped_syscalls.h"

#include <fnmatch.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "server/translate/blocked_threads.h"
#include "server/translate/enter_leave.h"

#define ARCH_ENABLE_SHADOW_STACK 0x5001

/* Drops the range's fragments. Running threads are interrupted too, since one that was preempted
 * inside a fragment would run the rest of it, however much later. */
static void forget_range(struct translated_space *translated, struct range range)
{
	if (program_code_overlaps(&translated->cache.program, range))
		blocked_threads_interrupt_others(translated);
	cache_forget_mappings(&translated->cache, range);
}

/* Forgets the code that a system call may change. That is needed before the call, since another
 * thread may map and run new code there the moment that it is over, and again after it, since a
 * thread may have run the old code in between. */
static void forget_ranges(struct translated_space *translated,
			  const struct translated_thread *state, bool over)
{
	struct range ranges[SYSCALL_MAX_RANGES];
	size_t count = translated->worker ? syscall_ranges(&state->call, ranges) : 0;
	WITH_LOCKED(&translated->lock);
	if (count && state->slot != NO_SLOT)
		syscall_expect(&translated->cache, state->slot, over ? NULL : &state->call);
	for (size_t i = 0; i < count; i++)
		forget_range(translated, ranges[i]);
}

/* The traced process whose memory the descriptor can write to, or NULL. */
static struct process *process_written_through(struct thread *thread, int fd)
{
	char link[64], target[64] = "";
	struct stat status;
	snprintf(link, sizeof(link), "/proc/%d/fd/%d", thread_tid(thread), fd);
	if (readlink(link, target, sizeof(target) - 1) < 0 ||
	    fnmatch("/proc/*/mem", target, 0) != 0 || lstat(link, &status) < 0 ||
	    !(status.st_mode & S_IWUSR))
		return NULL;
	struct thread *owner =
		tracer_find_thread(process_tracer(thread_process(thread)),
				   (pid_t)strtol(target + strlen("/proc/"), NULL, 10));
	return thread_process(owner ? owner : thread);
}

/* A write to /proc/PID/mem changes even read-only code. Once that file is open for writing, every
 * fragment of the process checks its own bytes. */
static void after_open(struct thread *thread)
{
	struct process *process =
		process_written_through(thread, (int)thread_registers(thread)->rax);
	struct translated_space *translated =
		process ? translated_space_of(process_space(process)) : NULL;
	if (!translated || translated->code_written)
		return;
	translated->code_written = true;
	if (!translated->worker)
		return;
	WITH_LOCKED(&translated->lock);
	translated->cache.program.all_changing = true;
	forget_range(translated, (struct range){0, UINT64_MAX});
}

static void make_way(struct translated_space *translated, const struct syscall *call)
{
	struct range ranges[SYSCALL_MAX_RANGES];
	size_t count = call->number == SYS_shmat ? 0 : syscall_ranges(call, ranges);
	for (size_t i = 0; i < count; i++)
		translated_space_make_way(translated, ranges[i]);
}

/* Whether the call installs a filter, and if so where its program is: 0 for strict mode. */
static bool installs_filter(const struct syscall *call, address_t *program)
{
	const uint64_t *argument = call->arguments;
	bool by_prctl = call->number == SYS_prctl && (int)argument[0] == PR_SET_SECCOMP;
	if (!by_prctl && call->number != SYS_seccomp)
		return false;
	bool strict = by_prctl ? argument[1] == SECCOMP_MODE_STRICT
			       : (int)argument[0] == SECCOMP_SET_MODE_STRICT;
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

static void stop_using_tsc(struct translated_space *translated)
{
	if (!translated->no_tsc)
		translated_space_close(translated);
	translated->no_tsc = true;
}

static void before_filter(struct translated_space *translated, struct thread *thread,
			  address_t program)
{
	struct translated_thread *state = translated_thread_of(thread);
	state->next_filters = seccomp_extend(state->filters, thread_process(thread), program);
	if (!program) /* Strict mode also takes rdtsc away. */
		stop_using_tsc(translated);
	if (thread_is_live(thread) && !allows_growth(state->next_filters))
		translated_space_reserve(translated, thread, allows_threads(state->next_filters));
	/* A filter may be put on every thread at once, so none may be waiting for the stub. */
	if (thread_is_live(thread) && state->call.number == SYS_seccomp &&
	    state->call.arguments[1] & SECCOMP_FILTER_FLAG_TSYNC) {
		blocked_threads_evict(translated);
		if (!thread_is_live(thread))
			return;
		for (struct thread *other = NULL;
		     (other = process_next_thread(thread_process(thread), other));) {
			seccomp_release(translated_thread_of(other)->filters);
			translated_thread_of(other)->filters = seccomp_share(state->next_filters);
			if (translated_thread_of(other)->inside)
				cache_heed_filters(other);
		}
	}
}

/* Returns why no thread could run translated after this call, or NULL. */
static const char *breaks_translation(const struct syscall *call)
{
	int option = (int)call->arguments[0];
	if (call->number == SYS_arch_prctl && option == ARCH_ENABLE_SHADOW_STACK)
		return "it has a shadow stack";
	if (call->number == SYS_prctl && option == PR_SET_SYSCALL_USER_DISPATCH &&
	    call->arguments[1] != PR_SYS_DISPATCH_OFF)
		return "it intercepts its own system calls by their address";
	return NULL;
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
	seccomp_release(state->next_filters);
	state->next_filters = NULL;

	address_t program;
	if (installs_filter(&call, &program))
		before_filter(translated, thread, program);
	else if (call.number == SYS_prctl && (int)call.arguments[0] == PR_SET_TSC)
		stop_using_tsc(translated);
	else
		make_way(translated, &call);
	if (thread_is_live(thread))
		forget_ranges(translated, state, false);
	return thread_is_live(thread);
}

void stepped_syscall_returned(struct thread *thread)
{
	struct translated_thread *state = translated_thread_of(thread);
	if (!state->call_space)
		return;
	state->call_space = NULL;
	struct translated_space *translated = translated_space_of_thread(thread);
	forget_ranges(translated, state, true);
	if ((int64_t)thread_registers(thread)->rax < 0)
		return;
	if (syscall_is(&state->call, SYSCALL_OPENS))
		after_open(thread);
	if (state->next_filters) {
		seccomp_release(state->filters);
		state->filters = state->next_filters;
		state->next_filters = NULL;
	}
	if (breaks_translation(&state->call))
		translated->obstacle = breaks_translation(&state->call);
}
