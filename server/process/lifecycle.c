/* Threads and processes as they come and go: clone, fork, exec and exit. */
#include <linux/sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

struct process *process_create(struct tracer *tracer, pid_t pid, struct space *space)
{
	struct process *process = xcalloc(1, sizeof(*process));
	TAILQ_INIT(&process->threads);
	process->tracer = tracer;
	process->pid = pid;
	process->space = space;
	space->users++;
	TAILQ_INSERT_TAIL(&tracer->processes, process, link);
	return process;
}

struct thread *thread_create(struct process *process, pid_t tid)
{
	struct thread *thread = xcalloc(1, sizeof(*thread));
	thread->process = process;
	thread->tid = tid;
	thread->serial = process->tracer->threads_created++;
	thread->injected_descriptor = -1;
	TAILQ_INSERT_TAIL(&process->threads, thread, link);
	map_put(&process->tracer->threads, tid, (uintptr_t)thread);
	return thread;
}

static void mark_exited(struct thread *thread)
{
	if (thread->stage != THREAD_ALIVE)
		return;
	thread->stage = THREAD_EXITED;
	NOTIFY(thread->process->tracer, thread_gone, thread);
	thread->driven = false;
}

void thread_mark_gone(struct thread *thread)
{
	if (thread->stage == THREAD_GONE)
		return;
	mark_exited(thread);
	signal_throttle_release(thread, 0);
	status_forget_kept(thread);
	trampoline_remove(thread);
	thread->stage = THREAD_GONE;
	map_remove(&thread->process->tracer->threads, thread->tid);
	vector_push(&thread->process->tracer->gone_threads, thread);
}

/* A parent that is killed inside fork never reports its child, so the child is detached. */
static void detach_orphans(struct tracer *tracer)
{
	for (size_t i = tracer->waiter.early_stops.count; i-- > 0;) {
		pid_t tid = tracer->waiter.early_stops.items[i].tid;
		if (proc_status_number(tid, "Tgid", 10) == tid &&
		    !tracer_find_process(tracer, (pid_t)proc_status_number(tid, "PPid", 10))) {
			trace(PTRACE_DETACH, tid, 0, 0);
			vector_remove(&tracer->waiter.early_stops, i);
		}
	}
}

void process_mark_gone(struct process *process)
{
	struct thread *thread;
	TAILQ_FOREACH(thread, &process->threads, link)
	thread_mark_gone(thread);
	NOTIFY(process->tracer, process_gone, process);
	process->dead = process->tracer->has_dead_process = true;
	guard_remove(process->tracer->guard, process->guarded_debug);
	space_unuse(process->space);
	process->space = NULL;
	detach_orphans(process->tracer);
}

static unsigned long event_message(pid_t tid)
{
	unsigned long message = 0;
	ptrace(PTRACE_GETEVENTMSG, tid, NULL, &message);
	return message;
}

static bool shares_memory(struct thread *parent)
{
	const struct user_regs_struct *registers = thread_registers(parent);
	uint64_t flags = parent->stopped_at == STOPPED_AT_VFORK ? CLONE_VM : 0;
	if (registers->orig_rax == SYS_clone)
		flags = registers->rdi;
	else if (registers->orig_rax == SYS_clone3)
		process_read(parent->process, registers->rdi, &flags, sizeof(flags));
	return flags & CLONE_VM;
}

static struct process *create_child_process(struct thread *parent, pid_t pid)
{
	struct process *original = parent->process;
	struct space *space = original->space;
	if (!shares_memory(parent)) {
		space = space_create(original->tracer, pid);
		space->breakpoints = map_copy(&original->space->breakpoints);
		space->syscall_site = original->space->syscall_site;
		space->vdso = original->space->vdso;
		if (original->attached)
			space_guard(space, pid);
	}
	struct process *child = process_create(original->tracer, pid, space);
	child->parent_tid = parent->tid;
	child->attached = original->attached;
	child->dies_with_tracer = original->dies_with_tracer;
	return child;
}

static void announce_process(struct thread *parent, struct thread *child)
{
	const struct tracer_policy *policy = &parent->process->tracer->policy;
	bool vfork = parent->stopped_at == STOPPED_AT_VFORK;
	if (vfork ? policy->vfork_events : policy->fork_events)
		thread_post(parent, (struct event){.kind = vfork ? EVENT_VFORK : EVENT_FORK,
						   .child = child->tid});
	else if (policy->follow_children)
		child->resumed = true;
	else
		process_release(child->process);
}

void lifecycle_spawned(struct thread *parent, uint64_t held)
{
	struct tracer *tracer = parent->process->tracer;
	pid_t tid = (pid_t)event_message(parent->tid);
	int status;
	/* A child that was killed at once may have been reaped already. */
	if (tid <= 0 || (syscall(SYS_tkill, tid, 0) < 0) ||
	    !wait_for_thread(tracer, tid, &status) || !WIFSTOPPED(status))
		return;

	bool is_thread = syscall(SYS_tgkill, parent->process->pid, tid, 0) == 0;
	struct process *process = is_thread ? parent->process : create_child_process(parent, tid);
	struct thread *child = thread_create(process, tid);
	signal_throttle_release(child, held);
	stop_dispatch(child, status);
	if (thread_can_inject(child))
		undumpable_open_child(parent, child);
	if (child->stage != THREAD_ALIVE)
		return;
	NOTIFY(tracer, thread_created, parent, child);
	if (!is_thread && process->space == parent->process->space &&
	    parent->stopped_at != STOPPED_AT_VFORK && !tracer->policy.follow_children) {
		process->host = process_host(parent->process);
	} else if (!is_thread) {
		announce_process(parent, child);
		return;
	}
	if (parent->resume.clone_event) {
		child->cloned_by = parent->tid;
		thread_post(parent, (struct event){.kind = EVENT_CLONE, .child = tid});
		return;
	}
	child->resumed = parent->resumed;
	if (tracer->policy.thread_events && child->pending.kind == EVENT_NONE)
		thread_post(child, (struct event){.kind = EVENT_THREAD_CREATED});
}

/* By this stop the kernel has ended every other thread, and has given the leader's id to the thread
 * that called exec. */
void lifecycle_executed(struct tracer *tracer, pid_t pid)
{
	struct process *process = tracer_find_process(tracer, pid);
	pid_t former = (pid_t)event_message(pid);
	struct thread *thread = tracer_find_thread(tracer, former ? former : pid);
	if (!process || !thread) {
		trace(PTRACE_DETACH, pid, 0, 0);
		return;
	}
	struct thread *other;
	TAILQ_FOREACH(other, &process->threads, link)
	if (other != thread)
		thread_mark_gone(other);
	map_remove(&tracer->threads, thread->tid);
	map_put(&tracer->threads, pid, (uintptr_t)thread);
	thread->tid = pid;
	thread->motion = MOTION_NONE;
	thread_attend(thread);
	thread->stopped_at = STOPPED_AT_EVENT;
	thread->syscall = SYS_execve;
	thread->registers_valid = thread->has_siginfo = thread->interrupted = false;
	thread->debug_version = process->debug_version = 0;
	memset(process->debug, 0, sizeof(process->debug));
	process->dying = process->exec_entered = false;

	struct space *old = process->space;
	process->space = space_create(tracer, pid);
	process->space->users++;
	if (process->attached)
		space_guard(process->space, pid);
	NOTIFY(tracer, executed, thread);
	space_unuse(old);
	if (tracer->policy.exec_events)
		thread_post(thread, (struct event){.kind = EVENT_EXEC});
}

void lifecycle_let_exit(struct thread *thread)
{
	mark_exited(thread);
	thread->motion = MOTION_ENDING;
	status_expect(thread);
	trace(PTRACE_CONT, thread->tid, 0, 0);
}

/* An exec waits for the other threads to end, so keeping one of them at its exit stop could block
 * the exec for ever. */
static bool is_ended_by_exec(const struct thread *thread)
{
	for (struct thread *other = NULL; thread->process->exec_entered &&
					  (other = process_next_thread(thread->process, other));)
		if (other->motion == MOTION_SYSCALL &&
		    syscall_info(other->syscall)->flags & SYSCALL_EXECS)
			return true;
	return false;
}

void lifecycle_exiting(struct thread *thread)
{
	struct process *process = thread->process;
	if (thread_registers(thread)->orig_rax != SYS_exit)
		process->dying = true;
	if (process->tracer->policy.exiting_events && !process->silent && !is_ended_by_exec(thread))
		thread_post(thread, (struct event){.kind = EVENT_EXITING,
						   .status = (int)event_message(thread->tid)});
	else
		lifecycle_let_exit(thread);
}

static bool has_unreaped_thread(const struct process *process)
{
	const struct thread *thread;
	TAILQ_FOREACH(thread, &process->threads, link)
	if (thread->stage != THREAD_GONE)
		return true;
	return false;
}

void lifecycle_reaped(struct thread *thread, int status)
{
	struct process *process = thread->process;
	struct tracer *tracer = process->tracer;
	struct event event = {
		.pid = process->pid, .tid = thread->tid, .status = status, .host = process->host};
	thread_mark_gone(thread);
	/* The leader is reaped last, unless it had exited before we attached. */
	if (event.tid == process->pid || !has_unreaped_thread(process)) {
		event.kind = EVENT_EXITED;
		process_mark_gone(process);
	} else if (tracer->policy.thread_events && !process->dying) {
		event.kind = EVENT_THREAD_EXITED;
	}
	if (event.kind != EVENT_NONE && !process->silent)
		vector_push(&tracer->queued_events, event);
}
