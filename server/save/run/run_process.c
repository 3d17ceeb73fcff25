#include "server/save/run/run_process.h"

#include <sys/syscall.h>
#include <sys/wait.h>

#include "server/process/fatal.h"

const code_maps *run_process_describe_code(struct run_process *entry, struct process *process)
{
	const code_maps *modules = process_modules(process);
	uint64_t known = entry->described;
	vector_each(map, modules) {
		if (map->serial > known)
			chunk_for_code(entry->chunks, entry->recording, entry->pid, map, process);
		entry->described = MAX(entry->described, map->serial);
	}
	return modules;
}

/* A history starts inside open calls if the thread was attached to, or is the child of a fork. The
 * child of a vfork is about to exec, and does not count. */
static bool has_open_calls(struct thread *thread, struct thread *parent)
{
	if (!parent)
		return process_was_attached(thread_process(thread));
	const struct user_regs_struct *at_fork = thread_registers(parent);
	return at_fork->orig_rax != SYS_vfork && at_fork->rsp == thread_registers(thread)->rsp;
}

void run_process_describe_stack(struct run_process *entry, struct thread *thread,
				struct thread *parent)
{
	if (!has_open_calls(thread, parent))
		return;
	CLEANUP(backtrace_deinit)
	struct backtrace stack = thread_unwind_at_start(thread, &entry->unwinder);
	chunk_for_stack(entry->chunks, thread_tid(thread), &stack);
}

/* Views put a thread that took a signal first. So for any process but the first, a signal that
 * dumps no core, such as SIGPIPE or SIGTERM, is left out. */
static void write_fatal_signal(const struct run_process *entry, int number)
{
	if (!entry->is_first && !signal_dumps_core(number))
		return;
	bool seen = entry->last_signal.si_signo == number;
	chunk_for_signal(entry->chunks, seen ? entry->signalled_tid : entry->pid,
			 seen ? &entry->last_signal : &(siginfo_t){.si_signo = number},
			 entry->last_seen);
}

void run_process_end(struct run_process *entry, const struct event *exited)
{
	if (exited && WIFSIGNALED(exited->status))
		write_fatal_signal(entry, WTERMSIG(exited->status));
	struct chunk_process_end end = {entry->pid, entry->last_seen, .detached = true};
	if (exited)
		end = (struct chunk_process_end){entry->pid, trace_now(), .status = exited->status};
	chunk_sink_take(entry->chunks, &(struct chunk){CHUNK_PROCESS_END, .process_end = end});
	unwinder_destroy(&entry->unwinder);
	free(entry);
}
