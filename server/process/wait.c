/* Taking statuses from the kernel.
 *
 * Every wait is for any thread. Waiting for one alone can deadlock: a leader is not reported dead,
 * nor does an exec finish, until the other threads have been reaped. */
#include <errno.h>
#include <sys/wait.h>

#include "server/process/internal.h"
#include "server/process/proc.h"

#define POLL_MICROSECONDS 200

static bool wait_for_any(struct wait_result *result, bool block)
{
	do
		result->tid = waitpid(-1, &result->status, __WALL | (block ? 0 : WNOHANG));
	while (result->tid < 0 && errno == EINTR);
	return result->tid > 0;
}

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
static bool ends_unseen(pid_t tid)
{
	for (bool zombie = false;; zombie = proc_state(tid) == 'Z') {
		siginfo_t ready = {0};
		if (waitid(P_ALL, 0, &ready, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 ||
		    ready.si_pid)
			return false;
		if (zombie)
			return true;
		usleep(POLL_MICROSECONDS);
	}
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
	       (thread->process->dying || holds_exit_stop(&thread->process->tracer->backlog));
}

bool wait_on_behalf_of(struct thread *thread)
{
	struct tracer *tracer = thread->process->tracer;
	if (tracer->backlog.count || !may_end_unseen(thread) || !ends_unseen(thread->tid))
		return wait_and_dispatch(tracer, true);
	lifecycle_let_exit(thread);
	return true;
}

bool wait_for_thread(struct tracer *tracer, pid_t tid, int *status)
{
	if (take_from(&tracer->early_stops, tid, status) ||
	    take_from(&tracer->backlog, tid, status))
		return true;
	const struct thread *thread = tracer_find_thread(tracer, tid);
	for (struct wait_result result;
	     !(may_end_unseen(thread) && ends_unseen(tid)) && wait_for_any(&result, true);) {
		if (result.tid == tid) {
			*status = result.status;
			return true;
		}
		vector_push(&tracer->backlog, result);
	}
	return false;
}

/* A thread that we do not know is a child whose parent has yet to report it. If that parent is
 * killed first, no report comes, so a child that is exiting is let go on rather than hold up the
 * rest of its process. */
static void keep_early_stop(struct tracer *tracer, struct wait_result result)
{
	int earlier;
	take_from(&tracer->early_stops, result.tid, &earlier);
	if (WIFSTOPPED(result.status) && result.status >> 16 == PTRACE_EVENT_EXIT)
		trace(PTRACE_CONT, result.tid, 0, 0);
	else if (WIFSTOPPED(result.status))
		vector_push(&tracer->early_stops, result);
	else if (map_get(&tracer->let_go, result.tid))
		vector_push(&tracer->queued_events, (struct event){.kind = EVENT_EXITED,
								   .pid = result.tid,
								   .tid = result.tid,
								   .status = result.status});
}

bool wait_and_dispatch(struct tracer *tracer, bool block)
{
	struct wait_result result;
	if (tracer->backlog.count) {
		result = tracer->backlog.items[0];
		vector_remove(&tracer->backlog, 0);
	} else if (!wait_for_any(&result, block)) {
		return false;
	}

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
