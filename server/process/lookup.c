/* Finding processes and threads, and reading their plain facts. */
#include "server/process/internal.h"
#include "server/process/stand_in.h"

struct process *tracer_next_process(const struct tracer *tracer, const struct process *previous)
{
	struct process *process =
		previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&tracer->processes);
	while (process && process->dead)
		process = TAILQ_NEXT(process, link);
	return process;
}

struct thread *process_next_thread(const struct process *process, const struct thread *previous)
{
	struct thread *thread =
		previous ? TAILQ_NEXT(previous, link) : TAILQ_FIRST(&process->threads);
	while (thread && thread->stage != THREAD_ALIVE)
		thread = TAILQ_NEXT(thread, link);
	return thread;
}

struct thread *tracer_next_thread(const struct tracer *tracer, const struct thread *previous)
{
	struct process *process = previous ? previous->process : tracer_next_process(tracer, NULL);
	for (; process; process = tracer_next_process(tracer, process), previous = NULL) {
		struct thread *thread = process_next_thread(process, previous);
		if (thread)
			return thread;
	}
	return NULL;
}

struct thread *space_next_thread(const struct space *space, const struct thread *previous)
{
	struct thread *thread = tracer_next_thread(space->tracer, previous);
	while (thread && thread->process->space != space)
		thread = tracer_next_thread(space->tracer, thread);
	return thread;
}

struct process *tracer_find_process(const struct tracer *tracer, pid_t pid)
{
	struct process *process = tracer_next_process(tracer, NULL);
	while (process && process->pid != pid)
		process = tracer_next_process(tracer, process);
	return process;
}

struct thread *tracer_find_any_thread(const struct tracer *tracer, pid_t tid)
{
	return (struct thread *)(uintptr_t)map_get(&tracer->threads, tid);
}

struct thread *tracer_find_thread(const struct tracer *tracer, pid_t tid)
{
	struct thread *thread = tracer_find_any_thread(tracer, tid);
	return thread && thread->stage == THREAD_ALIVE ? thread : NULL;
}

struct process *thread_unannounced_child(const struct thread *thread)
{
	if (thread->pending.kind != EVENT_FORK && thread->pending.kind != EVENT_VFORK)
		return NULL;
	return tracer_find_process(thread->process->tracer, thread->pending.child);
}

bool process_borrows_memory(const struct process *process)
{
	const struct thread *parent = tracer_find_thread(process->tracer, process->parent_tid);
	return parent && parent->process->space == process->space &&
	       (parent->stopped_at == STOPPED_AT_VFORK || parent->motion == MOTION_VFORK);
}

bool process_is_unannounced(const struct process *process)
{
	const struct thread *parent = tracer_find_thread(process->tracer, process->parent_tid);
	return parent && thread_unannounced_child(parent) == process;
}

bool thread_is_unannounced(const struct thread *thread)
{
	const struct thread *parent =
		thread->cloned_by ? tracer_find_thread(thread->process->tracer, thread->cloned_by)
				  : NULL;
	return parent && parent->pending.kind == EVENT_CLONE &&
	       parent->pending.child == thread->tid;
}

pid_t process_pid(const struct process *process)
{
	return process->pid;
}

pid_t process_host(const struct process *process)
{
	return process->host ? process->host : process->pid;
}

bool process_was_attached(const struct process *process)
{
	return process->attached ||
	       (process_stand_in(process) && process_stand_in(process)->is_midway);
}

struct tracer *process_tracer(const struct process *process)
{
	return process->tracer;
}

struct space *process_space(const struct process *process)
{
	return process->space;
}

pid_t thread_tid(const struct thread *thread)
{
	return thread->tid;
}

struct process *thread_process(const struct thread *thread)
{
	return thread->process;
}

bool thread_is_live(const struct thread *thread)
{
	return thread->stage == THREAD_ALIVE;
}

/* Only a call that sets the pc makes the kernel replace its number with -1. */
bool thread_returned_elsewhere(struct thread *thread)
{
	return thread->syscall != -1 && (int64_t)thread_registers(thread)->orig_rax == -1;
}

bool thread_is_resumed(const struct thread *thread)
{
	return thread->resumed;
}

const struct event *thread_last_event(const struct thread *thread)
{
	return &thread->last;
}

struct tracer_layers *tracer_layers(const struct tracer *tracer)
{
	return (struct tracer_layers *)&tracer->layers;
}

struct process_layers *process_layers(const struct process *process)
{
	return (struct process_layers *)&process->layers;
}

struct space_layers *space_layers(const struct space *space)
{
	return (struct space_layers *)&space->layers;
}

struct thread_layers *thread_layers(const struct thread *thread)
{
	return (struct thread_layers *)&thread->layers;
}

bool process_maps_ours(struct process *process, struct range range)
{
	const struct driver *driver = process->tracer->driver;
	return process->space && driver && driver->owns && driver->owns(process->space, range);
}
