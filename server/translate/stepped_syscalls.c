#include "server/translate/stepped_syscalls.h"

#include <fnmatch.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "server/probe/points/inline.h"
#include "server/record/logger.h"
#include "server/translate/translated_space.h"

#define ARCH_ENABLE_SHADOW_STACK 0x5001

/* A thread that was preempted in a fragment would run the rest of it, however much later. */
static void forget_range(struct engine *engine, struct range range)
{
	if (source_overlaps(&engine->cache.source, range))
		space_interrupt(engine->space);
	cache_forget_mappings(&engine->cache, range);
}

/* This is done before the call, since another thread may map and run new code there the moment that
 * it is over, and again after, since one may have run the old code in between. */
static void forget_ranges(struct engine *engine, const struct runner *runner, bool over)
{
	struct range ranges[SYSCALL_MAX_RANGES];
	size_t count = engine->mailbox ? syscall_ranges(&runner->call, ranges) : 0;
	WITH_ATLAS_LOCKED(atlas_of(engine->space));
	if (count && runner->seat != NO_SEAT)
		syscall_expect(&engine->cache, runner->seat, over ? NULL : &runner->call);
	for (size_t i = 0; i < count; i++)
		forget_range(engine, ranges[i]);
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

/* Such a write changes even read-only code, so from now on all of it checks its own bytes. */
static void after_open(struct thread *thread)
{
	struct process *process =
		process_written_through(thread, (int)thread_registers(thread)->rax);
	struct engine *engine = process ? engine_of(process_space(process)) : NULL;
	if (!engine || engine->code_written)
		return;
	engine->code_written = true;
	if (!engine->mailbox)
		return;
	WITH_ATLAS_LOCKED(engine->cache.atlas);
	engine->cache.source.all_changing = true;
	forget_range(engine, (struct range){0, UINT64_MAX});
}

/* The program wants the addresses that we are using, so move out. */
static void make_way(struct engine *engine, const struct syscall *call)
{
	struct range ranges[SYSCALL_MAX_RANGES];
	size_t count = call->number == SYS_shmat ? 0 : syscall_ranges(call, ranges);
	for (size_t i = 0; i < count; i++) {
		if (engine->mailbox && region_overlaps(&engine->cache.region, ranges[i])) {
			engine->avoid = ranges[i];
			engine_close(engine);
		}
	}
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

static bool allows_growth(const struct sandbox *sandbox)
{
	const uint64_t ring[6] = {0, 0, PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE};
	return sandbox_allows(sandbox, SYS_mmap, ring) &&
	       sandbox_allows(sandbox, SYS_madvise, (const uint64_t[6]){0, 0, MADV_DONTFORK}) &&
	       sandbox_allows(sandbox, SYS_mremap, (const uint64_t[6]){0});
}

static bool allows_threads(const struct sandbox *sandbox)
{
	const uint64_t flags[6] = {CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND |
				   CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS |
				   CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID};
	return sandbox_reads_pc(sandbox) || sandbox_allows(sandbox, SYS_clone, flags) ||
	       sandbox_allows(sandbox, SYS_clone3, flags);
}

static void stop_using_tsc(struct engine *engine)
{
	if (!engine->no_tsc)
		engine_close(engine);
	engine->no_tsc = true;
}

static void before_filter(struct engine *engine, struct thread *thread, address_t program)
{
	struct runner *runner = runner_of(thread);
	runner->next_sandbox = sandbox_extend(runner->sandbox, thread_process(thread), program);
	if (!program) /* strict mode also takes rdtsc away */
		stop_using_tsc(engine);
	if (thread_is_live(thread) && !allows_growth(runner->next_sandbox))
		engine_stock_up(engine, thread, allows_threads(runner->next_sandbox));
	/* A filter may be put on every thread at once, so none may be using the mailbox. */
	if (thread_is_live(thread) && runner->call.number == SYS_seccomp &&
	    runner->call.arguments[1] & SECCOMP_FILTER_FLAG_TSYNC) {
		space_pause(engine->space);
		if (!thread_is_live(thread))
			return;
		for (struct thread *other = NULL;
		     (other = process_next_thread(thread_process(thread), other));) {
			sandbox_release(runner_of(other)->sandbox);
			runner_of(other)->sandbox = sandbox_share(runner->next_sandbox);
		}
	}
}

/* NULL, or why no thread could run translated after this call. */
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

bool effects_will_step(struct driver *driver, struct thread *thread, const struct step *step)
{
	if (probe_intercepts(thread, step) || !logger_will_step(driver, thread, step))
		return false;
	if (step->restart && !sandbox_allows(runner_of(thread)->sandbox, SYS_restart_syscall,
					     (const uint64_t[6]){0}))
		thread_avoid_restart_syscall(thread);
	if (step->insn.class != INSN_SYSCALL || step->restart)
		return true;
	struct engine *engine = engine_of_thread(thread);
	struct runner *runner = runner_of(thread);
	struct syscall call = runner->call = syscall_of(thread_registers(thread));
	if (syscall_stops_us(&call)) {
		engine_give_up(engine, thread, error_new("it stops trstub with SIGSTOP"));
		thread_yield(thread); /* or we are stopped with the other threads still paused */
		return false;
	}
	runner->call_engine = engine;
	sandbox_release(runner->next_sandbox);
	runner->next_sandbox = NULL;

	address_t program;
	if (installs_filter(&call, &program))
		before_filter(engine, thread, program);
	else if (call.number == SYS_prctl && (int)call.arguments[0] == PR_SET_TSC)
		stop_using_tsc(engine);
	else
		make_way(engine, &call);
	if (thread_is_live(thread))
		forget_ranges(engine, runner, false);
	return thread_is_live(thread);
}

void effects_returned(struct driver *driver, struct thread *thread)
{
	logger_returned(driver, thread);
	probe_returned(thread);
	struct runner *runner = runner_of(thread);
	if (!runner->call_engine)
		return;
	runner->call_engine = NULL;
	struct engine *engine = engine_of_thread(thread);
	forget_ranges(engine, runner, true);
	if ((int64_t)thread_registers(thread)->rax < 0)
		return;
	if (syscall_opens(&runner->call))
		after_open(thread);
	if (runner->next_sandbox) {
		sandbox_release(runner->sandbox);
		runner->sandbox = runner->next_sandbox;
		runner->next_sandbox = NULL;
	}
	if (breaks_translation(&runner->call))
		engine->obstacle = breaks_translation(&runner->call);
}
