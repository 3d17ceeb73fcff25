/* Letting every process go with no memory to do it in, from wherever the tracer was.
 *
 * No observer is told, and no lock is taken. Each thread is detached as it stands, even in the
 * driver's code, which it leaves by itself as it does when we are killed. */
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "server/process/internal.h"

/* The breakpoints stay in the map, by which late traps are known for ours. */
static void take_out_breakpoints(struct space *space)
{
	for (size_t i = 0; i < space->breakpoints.capacity; i++) {
		const struct map_slot *slot = &space->breakpoints.slots[i];
		uint8_t byte, original = (uint8_t)slot->value;
		if (slot->value && pread(space->memory_fd, &byte, 1, (off_t)slot->key) == 1 &&
		    byte == INT3 && pwrite(space->memory_fd, &original, 1, (off_t)slot->key) != 1)
			notice("cannot take a breakpoint out of the program");
	}
}

/* Returns what to deliver of the signal that a thread is stopped with. A fault comes again. */
static int signal_to_deliver(struct thread *thread, const siginfo_t *info)
{
	if (info->si_signo == SIGTRAP && info->si_code == SI_KERNEL &&
	    space_has_int3(thread->process->space, thread_registers(thread)->rip - 1))
		thread_edit_registers(thread)->rip--;
	return signal_is_from_instruction(info) && info->si_signo != SIGSYS ? 0 : info->si_signo;
}

/* Does the part of stop_dispatch that undoes our changes to a system call. */
static void note_stop(struct thread *thread, bool at_syscall)
{
	thread->motion = MOTION_NONE;
	thread->registers_valid = thread->registers_dirty = false;
	if (at_syscall && thread_is_in_syscall(thread)) {
		thread->stopped_at = STOPPED_AT_RETURN;
		restart_at_return(thread, true);
	} else if (!at_syscall && !thread_is_in_syscall(thread)) {
		restart_after_interruption(thread);
	}
}

static void undo_injection(struct thread *thread)
{
	thread_set_signal_mask(thread, thread->injection->mask);
	*thread_edit_registers(thread) = thread->injection->registers;
	restart_apply(&thread->registers);
	thread->registers.orig_rax = -1;
	thread->injection = NULL;
}

/* We may have been about to note a stop, or a child, so the kernel is asked how the thread stands.
 * Returns false if the thread is not stopped. */
static bool detach_if_stopped(struct thread *thread)
{
	siginfo_t info;
	unsigned long child = 0;
	if (ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &info) < 0)
		return false;
	bool at_syscall = info.si_code == SYSCALL_STOP;
	int event =
		(info.si_code & 0xff) == info.si_signo && info.si_code > 0 ? info.si_code >> 8 : 0;
	if (event == PTRACE_EVENT_STOP && (thread->motion != MOTION_NONE || thread->injection) &&
	    stop_hides_instruction_signal(thread))
		return trace(PTRACE_CONT, thread->tid, 0, 0) == 0;
	if (event >= PTRACE_EVENT_FORK && event <= PTRACE_EVENT_CLONE)
		ptrace(PTRACE_GETEVENTMSG, thread->tid, NULL, &child);
	if (child && !tracer_find_thread(thread->process->tracer, (pid_t)child))
		trace(PTRACE_DETACH, (pid_t)child, 0, 0);
	if (thread->motion != MOTION_NONE)
		note_stop(thread, at_syscall);
	int signal = at_syscall || event ? 0 : signal_to_deliver(thread, &info);
	if (thread->injection)
		undo_injection(thread);
	thread_set_signal_mask(thread, thread_signal_mask(thread) & ~thread->held_signals);
	restart_let_go(thread);
	thread_flush_registers(thread);
	/* A thread that has just been killed is reported once more. */
	if (trace(PTRACE_DETACH, thread->tid, 0, signal) == 0)
		thread->stage = THREAD_GONE;
	return true;
}

static void take_status(struct tracer *tracer, struct wait_result result, struct abandoned *end)
{
	struct thread *thread = tracer_find_thread(tracer, result.tid);
	int event = result.status >> 16, signal = WSTOPSIG(result.status);
	if (!WIFSTOPPED(result.status)) {
		if (result.tid == end->pid)
			*end = (struct abandoned){end->pid, true, result.status};
		if (thread)
			thread->stage = THREAD_GONE;
	} else if (thread && event != PTRACE_EVENT_EXEC) {
		detach_if_stopped(thread);
	} else {
		trace(PTRACE_DETACH, result.tid, 0, event || signal == SYSCALL_STOP ? 0 : signal);
		/* An exec has ended the other threads, and has changed the id of its own. */
		struct process *process =
			event == PTRACE_EVENT_EXEC ? tracer_find_process(tracer, result.tid) : NULL;
		for (thread = NULL; process && (thread = process_next_thread(process, thread));)
			thread->stage = THREAD_GONE;
	}
}

int tracer_abandon(struct tracer *tracer, struct abandoned *end)
{
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));) {
		if (tracer->driver && tracer->driver->abandon)
			tracer->driver->abandon(process->space);
		take_out_breakpoints(process->space);
	}
	vector_each(event, &tracer->queued_events)
		if (event->kind == EVENT_EXITED)
			take_status(tracer, (struct wait_result){event->pid, event->status}, end);
	vector_each(result, &tracer->waiter.early_stops)
		take_status(tracer, *result, end);
	vector_each(result, &tracer->waiter.backlog)
		take_status(tracer, *result, end);
	if (tracer->waiter.latest.tid && (!WIFSTOPPED(tracer->waiter.latest.status) ||
					  !tracer_find_thread(tracer, tracer->waiter.latest.tid)))
		take_status(tracer, tracer->waiter.latest, end);
	for (struct thread *thread = NULL; (thread = tracer_next_thread(tracer, thread));)
		if (!detach_if_stopped(thread) && trace(PTRACE_INTERRUPT, thread->tid, 0, 0) < 0)
			thread->stage = THREAD_GONE;
	return tracer->signal_fd;
}

bool tracer_abandon_more(struct tracer *tracer, struct abandoned *end)
{
	status_read_signal(tracer);
	struct wait_result result;
	while ((result.tid = waitpid(-1, &result.status, __WALL | WNOHANG)) > 0)
		take_status(tracer, result, end);
	return result.tid == 0 && (!end->ended || tracer_next_thread(tracer, NULL));
}
