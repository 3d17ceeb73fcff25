/* Letting go of a process: killing it, or detaching so that it runs on as if never traced. */
#include "server/process/internal.h"
#include "server/process/proc.h"

static void kill_now(struct process *process)
{
	process->silent = true;
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));) {
		struct process *child = thread_unannounced_child(thread);
		if (child)
			kill_now(child);
	}
	if (process->dead)
		return;
	kill(process->pid, SIGKILL);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (thread->stopped_at == STOPPED_AT_EXIT)
			lifecycle_let_exit(thread);
	while (!process->dead && wait_and_dispatch(process->tracer, true))
		;
	if (!process->dead)
		process_mark_gone(process);
}

void process_kill(struct process *process)
{
	struct tracer *tracer = process->tracer;
	kill_now(process);
	tracer_free_gone(tracer);
}

/* A thread that waits in vfork cannot be stopped, and so cannot be detached, until its child has
 * called exec or exited. */
static void finish_vfork(struct thread *thread)
{
	struct process *process = thread->process;
	for (struct process *other = NULL; (other = tracer_next_process(process->tracer, other));)
		if (other->parent_tid == thread->tid && other->space == process->space)
			process_release(other);
	while (thread->stage == THREAD_ALIVE && thread->motion == MOTION_VFORK &&
	       wait_and_dispatch(process->tracer, true))
		;
}

static void detach_thread(struct thread *thread)
{
	if (thread->pending.kind == EVENT_SIGNAL && !thread->job_stopped)
		thread_queue_signal(thread, thread->pending.signal);
	if (thread->waiting_trap.si_signo)
		thread_resend(thread, &thread->waiting_trap);
	futex_wait_end(thread);
	int signal = thread_take_signal(thread);
	restart_let_go(thread);
	thread_flush_registers(thread);
	debug_registers_apply(thread);
	/* Detaching fails only if the thread has just been killed, and the thread must then be
	 * reaped. */
	if (trace(PTRACE_DETACH, thread->tid, 0, signal) == 0)
		thread_mark_gone(thread);
}

static bool has_thread_to_reap(const struct process *process)
{
	const struct thread *thread;
	TAILQ_FOREACH(thread, &process->threads, link)
	if (thread->stage == THREAD_ALIVE ||
	    (thread->stage == THREAD_EXITED && thread->tid != process->pid))
		return true;
	return false;
}

/* Takes the breakpoints out of the space, so any process that shares it loses them too. Only the
 * parent of a vfork gets them back, since nothing else tells us when the released process has left
 * the space. */
static void clear_space(struct process *process)
{
	if (!process_next_thread(process, NULL))
		return;
	struct thread *parent = tracer_find_thread(process->tracer, process->parent_tid);
	if (process_borrows_memory(process))
		parent->has_untraced_vfork_child = true;
	else /* A thread of the space may be in the middle of a fork. */
		space_pause(process->space);
	if (!process->dead)
		space_add_untraced_user(process->space);
}

void process_release(struct process *process)
{
	struct tracer *tracer = process->tracer;
	process->silent = true;
	process_pause(process);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		thread_enter_handler_now(thread);
	clear_space(process);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));) {
		struct process *child = thread_unannounced_child(thread);
		if (child)
			process_release(child);
		if (thread->motion == MOTION_VFORK)
			finish_vfork(thread);
	}
	if (process->dead)
		return;

	process_clear_debug_slots(process);
	NOTIFY(tracer, releasing, process);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		detach_thread(thread);
	while (!process->dead && has_thread_to_reap(process) && wait_and_dispatch(tracer, true))
		;
	if (!process->dead)
		process_mark_gone(process);
}

void process_let_go(struct process *process)
{
	if (process->space && process->space->users > 1 && process->space->breakpoints.count &&
	    !process_borrows_memory(process))
		notice("whatever shares the memory of process %d loses its triggers", process->pid);
	if (proc_status_number(process->pid, "PPid", 10) == getpid())
		map_put(&process->tracer->let_go, process->pid, true);
	process_release(process);
}

void process_detach(struct process *process)
{
	struct tracer *tracer = process->tracer;
	process_release(process);
	tracer_free_gone(tracer);
}
