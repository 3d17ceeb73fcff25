#include "server/record/untraceable.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/sched.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "server/process/program.h"
#include "server/process/syscall_table.h"
#include "server/record/recorder.h"

static void let_go(struct process *process, const char *reason)
{
	notice("process %d runs on unrecorded: %s", process_pid(process), reason);
	process_stats_of(process)->unrecorded++;
	process_let_go(process);
}

/* Returns whether an exec would start a program that the kernel gives other privileges. */
static bool executes_privileged(struct thread *thread, const struct syscall *call)
{
	const struct syscall_info *info = syscall_info(call->number);
	int directory = info->directory_argument
				? (int)syscall_argument(call, info->directory_argument)
				: AT_FDCWD;
	char name[PATH_MAX + 1] = {0};
	pid_t tid = thread_tid(thread);
	process_read(thread_process(thread), syscall_argument(call, info->path_argument), name,
		     PATH_MAX);
	AUTO_FREE char *path = NULL;
	if (name[0] == '/')
		path = xasprintf("/proc/%d/root%s", tid, name);
	else if (directory == AT_FDCWD)
		path = xasprintf("/proc/%d/cwd/%s", tid, name);
	else
		path = xasprintf("/proc/%d/fd/%d%s%s", tid, directory, name[0] ? "/" : "", name);
	return program_changes_privileges(path, tid);
}

static void before_ptrace(struct thread *thread, int request, pid_t tid)
{
	struct process *process = thread_process(thread);
	const struct thread *wanted = tracer_find_thread(process_tracer(process), tid);
	if (request == PTRACE_TRACEME)
		let_go(process, "it asks its parent to trace it");
	else if ((request == PTRACE_ATTACH || request == PTRACE_SEIZE) && wanted)
		let_go(thread_process(wanted), "another process attaches to it");
}

bool untraceable_call(struct thread *thread)
{
	struct process *process = thread_process(thread);
	if (!tracer_policy(process_tracer(process))->follow_children)
		return false;
	struct syscall call = syscall_of(thread_registers(thread));
	if (syscall_is(&call, SYSCALL_EXECS) && executes_privileged(thread, &call))
		let_go(process, "it starts a set-uid or otherwise privileged program");
	else if (call.number == SYS_ptrace)
		before_ptrace(thread, (int)call.arguments[0], (pid_t)call.arguments[1]);
	/* This is how LeakSanitizer, at exit, starts the helper that attaches to each thread. The
	 * program's own work is over by then, so there is nothing to announce. */
	else if (call.number == SYS_clone && call.arguments[0] & CLONE_UNTRACED)
		process_let_go(process);
	return !thread_is_live(thread);
}
