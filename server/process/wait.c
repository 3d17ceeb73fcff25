/* Waiting for threads, and handing each status to the code that acts on it. */
#include <sys/wait.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

#define POLL_MICROSECONDS 200

static bool take_from(wait_results *results, pid_t tid, int *status)
{
	for (size_t i = 0; i < results->count; i++) {
		if (results->items[i].tid == tid) {
			*status = results->items[i].status;
			vector_remove(results, i);
			return true;
		}
	}
	return false;
}

/* A stopped thread that is killed moves on to its exit stop, and a resume that was meant for the
 * earlier stop then lets it end unseen. If it is a leader, nothing is reported while we keep the
 * other threads stopped. So once threads are ending, we wait only until a status is ready or the
 * leader is a zombie. Returns true in the second case. */
static bool ends_unseen(struct tracer *tracer, pid_t tid)
{
	for (char state = 'R'; !status_collect_now(tracer); state = proc_state(tid)) {
		if (state == 'Z' || !state)
			return true;
		usleep(POLL_MICROSECONDS);
	}
	return false;
}

static bool holds_exit_stop(const wait_results *results)
{
	vector_each(result, results)
		if (result->status >> 16 == PTRACE_EVENT_EXIT)
			return true;
	return false;
}

static bool may_end_unseen(const struct thread *thread)
{
	return thread && thread->tid == thread->process->pid &&
	       (thread->process->dying ||
		holds_exit_stop(&thread->process->tracer->waiter.backlog));
}

/* Adds at least one status to the backlog. Returns false if none can come, or if the thread has
 * ended unseen. */
static bool collect_for(struct tracer *tracer, pid_t tid)
{
	if (may_end_unseen(tracer_find_thread(tracer, tid)))
		return !ends_unseen(tracer, tid);
	return status_collect(tracer, tid, true);
}

bool wait_on_behalf_of(struct thread *thread)
{
	struct tracer *tracer = thread->process->tracer;
	if (tracer->waiter.backlog.count || collect_for(tracer, thread->tid))
		return wait_and_dispatch(tracer, true);
	if (!may_end_unseen(thread))
		return false;
	lifecycle_let_exit(thread);
	return true;
}

bool wait_for_thread(struct tracer *tracer, pid_t tid, int *status)
{
	if (take_from(&tracer->waiter.early_stops, tid, status))
		return true;
	while (!take_from(&tracer->waiter.backlog, tid, status))
		if (!collect_for(tracer, tid))
			return false;
	return true;
}

/* A thread that we do not know is a child whose parent has yet to report it. If that parent is
 * killed first, no report comes, so a child that is exiting is let go on rather than hold up the
 * rest of its process. */
static void keep_early_stop(struct tracer *tracer, struct wait_result result)
{
	int earlier;
	take_from(&tracer->waiter.early_stops, result.tid, &earlier);
	if (WIFSTOPPED(result.status) && result.status >> 16 == PTRACE_EVENT_EXIT)
		trace(PTRACE_CONT, result.tid, 0, 0);
	else if (WIFSTOPPED(result.status))
		vector_push(&tracer->waiter.early_stops, result);
	else if (map_get(&tracer->let_go, result.tid))
		vector_push(&tracer->queued_events, (struct event){.kind = EVENT_EXITED,
								   .pid = result.tid,
								   .tid = result.tid,
								   .status = result.status});
}

bool wait_and_dispatch(struct tracer *tracer, bool block)
{
	if (!tracer->waiter.backlog.count && !status_collect(tracer, 0, block))
		return false;
	struct wait_result result = tracer->waiter.backlog.items[0];
	vector_remove(&tracer->waiter.backlog, 0);

	struct thread *thread = tracer_find_any_thread(tracer, result.tid);
	tracer->dispatching++;
	if (WIFSTOPPED(result.status) && result.status >> 16 == PTRACE_EVENT_EXEC)
		lifecycle_executed(tracer, result.tid);
	else if (!thread)
		keep_early_stop(tracer, result);
	else if (WIFSTOPPED(result.status))
		stop_dispatch(thread, result.status);
	else
		lifecycle_reaped(thread, result.status);
	tracer->dispatching--;
	return true;
}
