/* Attaching to a running process, and explaining why that was refused. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

#define YAMA_SETTING "/proc/sys/kernel/yama/ptrace_scope"

static int yama_scope(void)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(buffer_read_file(&text, YAMA_SETTING));
	return (int)strtol(buffer_text(&text), NULL, 10);
}

static struct error *explain_denial(pid_t tid)
{
	int64_t other = proc_status_number(tid, "TracerPid", 10);
	if (other > 0)
		return error_new("process %d is traced already, by process %d; detach that first",
				 tid, (int)other);
	if (proc_state(tid) == 'Z')
		return error_new("process %d has exited and is a zombie", tid);

	bool capable = proc_status_number(getpid(), "CapEff", 16) >> CAP_SYS_PTRACE & 1;
	bool child = proc_status_number(tid, "PPid", 10) == getpid();
	int scope = yama_scope();
	if (scope >= 3)
		return error_new("ptrace is denied: Yama forbids it altogether "
				 "(kernel.yama.ptrace_scope is 3), and only a reboot lowers that");
	if (!capable && (scope == 2 || (scope == 1 && !child)))
		return error_new(
			"ptrace is denied by Yama (kernel.yama.ptrace_scope is %d); run as "
			"root, or run `sudo sysctl kernel.yama.ptrace_scope=0`",
			scope);
	if (!capable && proc_status_number(tid, "Uid", 10) != getuid())
		return error_new(
			"ptrace is denied: process %d belongs to another user; run as that "
			"user, or as root with the CAP_SYS_PTRACE capability",
			tid);
	return error_new("ptrace is denied, and not by Yama (kernel.yama.ptrace_scope). In a "
			 "container, add the CAP_SYS_PTRACE capability (docker run "
			 "--cap-add=SYS_PTRACE) and a seccomp profile that allows ptrace");
}

struct error *seize(pid_t tid, bool dies_with_tracer)
{
	uintptr_t options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
			    PTRACE_O_TRACEVFORK | PTRACE_O_TRACEVFORKDONE | PTRACE_O_TRACEEXEC |
			    PTRACE_O_TRACEEXIT | (dies_with_tracer ? PTRACE_O_EXITKILL : 0);
	if (trace(PTRACE_SEIZE, tid, 0, options) == 0)
		return NULL;
	int cause = errno;
	if (cause == ESRCH)
		return error_errno(cause, "process %d", tid);
	struct error *error = explain_denial(tid);
	error->number = cause;
	return error;
}

static void close_directory(DIR **directory)
{
	if (*directory)
		closedir(*directory);
}

/* A thread that is ending cannot be seized, and one that a seized thread made is ours already. */
static bool may_be_skipped(pid_t tid)
{
	char state = proc_state(tid);
	return state == 0 || state == 'Z' || state == 'X' ||
	       proc_status_number(tid, "TracerPid", 10) == gettid();
}

/* Seizes the threads that /proc now lists, and sets `*found` if any was new. `*process` is made
 * along with the first thread. */
static struct error *seize_listed(struct tracer *tracer, pid_t pid, struct process **process,
				  bool *found)
{
	int fd = proc_open(pid, "task", O_RDONLY | O_DIRECTORY);
	CLEANUP(close_directory) DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	for (struct dirent *entry; directory && (entry = readdir(directory));) {
		pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);
		if (tid <= 0 || tracer_find_any_thread(tracer, tid))
			continue;
		struct error *error = seize(tid, false);
		if (error && !may_be_skipped(tid))
			return error;
		if (error) {
			error_free(error);
			continue;
		}
		if (!*process) {
			*process = process_create(tracer, pid, space_create(tracer, tid));
			(*process)->attached = true;
			space_guard((*process)->space, pid);
		}
		thread_create(*process, tid)->motion = MOTION_FREE;
		*found = true;
	}
	return NULL;
}

/* A thread that is not yet seized may make others, so the list is read until it holds no new
 * one. */
static struct error *seize_all(struct tracer *tracer, pid_t pid, struct process **process)
{
	if (!tracer->guard)
		tracer->guard = guard_create();
	tracer->has_attached = true;
	for (bool found = true; found;) {
		found = false;
		TRY(seize_listed(tracer, pid, process, &found));
		if (*process)
			process_pause(*process);
		if (*process && (*process)->dead)
			return error_errno(ESRCH, "it has just ended");
	}
	if (!*process)
		return error_new("it has exited and is a zombie");
	struct thread *thread = process_next_thread(*process, NULL);
	if (thread && !thread_is_64_bit(thread))
		return error_new("it is a 32-bit process, and trstub handles x86-64 only; use "
				 "gdbserver for it");
	trampoline_spare_old(*process);
	return NULL;
}

struct error *tracer_attach(struct tracer *tracer, pid_t pid, struct process **result)
{
	pid_t leader = pid > 0 ? (pid_t)proc_status_number(pid, "Tgid", 10) : -1;
	struct process *process = NULL;
	struct error *error;
	if (leader <= 0)
		error = error_errno(ESRCH, "check the process id");
	else if (leader == getpid())
		error = error_new("that is trstub itself");
	else if (tracer_find_process(tracer, leader))
		error = error_new("it is traced already, by this trstub");
	else
		error = seize_all(tracer, leader, &process);
	if (error && process && !process->dead)
		process_detach(process);
	*result = error ? NULL : process;
	return error_wrap(error, "cannot attach to process %d", pid);
}
