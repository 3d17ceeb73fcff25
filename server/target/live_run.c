/* The live target's capability to run threads, which it takes from the tracer. */
#include "server/target/live_internal.h"

struct process *live_find_guest(struct live *live, pid_t host)
{
	struct process *process = NULL;
	while ((process = tracer_next_process(live->tracer, process)) &&
	       (process_host(process) != host || process_pid(process) == host))
		;
	return process;
}

static struct tracer_policy *policy(struct target *target)
{
	return tracer_policy(live_of(target)->tracer);
}

static int event_fd(struct target *target)
{
	return tracer_fd(live_of(target)->tracer);
}

/* Rewrites an event of a guest (see live_find_guest) as an event of a thread of its host. A guest
 * is detached once it no longer shares the host's memory, which is when either of them exits or
 * calls exec. */
static void show_as_thread(struct live *live, struct event *event)
{
	pid_t host = event->host;
	bool left = event->kind == EVENT_EXITED || event->kind == EVENT_EXEC;
	struct process *process;
	if (!host) {
		while (left && (process = live_find_guest(live, event->pid)))
			process_detach(process);
		return;
	}
	if (left && (process = tracer_find_process(live->tracer, event->pid)))
		process_detach(process);
	if (left)
		event->kind = EVENT_THREAD_EXITED;
	event->pid = host;
}

static bool next_event(struct target *target, struct event *event)
{
	struct live *live = live_of(target);
	if (live->deferred.count) {
		*event = live->deferred.items[0];
		vector_remove(&live->deferred, 0);
	} else if (!thread_choice_next_event(live->choice, event)) {
		return false;
	}
	event->thread = NULL;
	show_as_thread(live, event);
	if (event->kind == EVENT_EXITED)
		live_reclaim_terminal(live, event->pid);
	return true;
}

static bool any_resumed(struct target *target)
{
	return live_of(target)->deferred.count || tracer_any_resumed(live_of(target)->tracer);
}

static void resume(struct target *target, pid_t tid, const struct resume *how)
{
	struct thread *thread = live_thread(target, tid);
	live_lend_terminal(live_of(target));
	if (thread)
		thread_resume(thread, how);
}

static void pass_breakpoint(struct target *target, pid_t tid)
{
	struct thread *thread = live_thread(target, tid);
	if (thread)
		thread_pass_breakpoint(thread);
}

static void request_halt(struct target *target, pid_t tid)
{
	struct thread *thread = live_thread(target, tid);
	if (thread)
		thread_request_halt(thread);
}

static void halt_all(struct target *target)
{
	tracer_halt_all(live_of(target)->tracer);
}

/* Any breakpoint succeeds in a process that was killed from outside. GDB resumes only once all its
 * breakpoints are in, and only a resume tells it of the death. */
static struct error *set_breakpoint(struct target *target, pid_t pid, unsigned owner,
				    enum breakpoint_kind kind, struct range range, bool inserted)
{
	struct process *process = live_process(target, pid);
	if (!process || !process_next_thread(process, NULL))
		return NULL;
	return (inserted ? process_insert_breakpoint : process_remove_breakpoint)(
		process, owner, kind, range.begin, range.end - range.begin);
}

static void clear_breakpoints(struct target *target, pid_t pid, unsigned owner)
{
	struct process *process = live_process(target, pid);
	if (process && process_next_thread(process, NULL))
		process_clear_breakpoints(process, owner);
}

static unsigned breakpoint_owners(struct target *target, pid_t pid, address_t address)
{
	struct process *process = live_process(target, pid);
	return process ? process_breakpoint_owners(process, address) : 0;
}

const struct target_run live_run_ops = {
	.policy = policy,
	.event_fd = event_fd,
	.next_event = next_event,
	.any_resumed = any_resumed,
	.resume = resume,
	.pass_breakpoint = pass_breakpoint,
	.request_halt = request_halt,
	.halt_all = halt_all,
	.set_breakpoint = set_breakpoint,
	.clear_breakpoints = clear_breakpoints,
	.breakpoint_owners = breakpoint_owners,
};
