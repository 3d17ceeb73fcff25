/* Finding the next wait status in the kernel.
 *
 * Waiting for one thread alone can deadlock: a leader is not reported dead, nor does an exec
 * finish, until the other threads have been reaped. So the usual wait is for any thread. That does
 * not serve in two cases:
 *
 * - The kernel walks all of our threads for it, so with thousands each stop would be slow.
 * - A stop that is kept (see take) would be all that it ever reported.
 *
 * We then ask for likely threads by their ids, and sleep on SIGCHLD. That signal names one thread
 * and merges with later ones, so a search of all threads must still follow it. Searches are spaced
 * out to take a small share of the time. */
#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "server/process/internal.h"

#define MANY_THREADS 128
/* The pause after a search is this many times as long as the search, up to a limit. */
#define SEARCH_SPACING 16
#define LONGEST_PAUSE (NANOSECONDS_PER_SECOND / 50)
/* After this many finds in a row, many threads have probably stopped at once. */
#define FINDS_BEFORE_SWEEP 8

enum found {
	FOUND_NO_CHILD,
	FOUND_NOTHING,
	FOUND_KEPT, /* a kept stop, which has been reported before */
	FOUND_STATUS,
};

/* Whether the stop is for a signal that the program must get even if we die. A fault comes again
 * when its instruction is retried, and a trap is ours. */
static bool is_worth_keeping(const struct thread *thread, const siginfo_t *ready)
{
	int signal = ready->si_status;
	siginfo_t info;
	if (!thread || !thread->process->attached || ready->si_code != CLD_TRAPPED ||
	    signal >= NSIG)
		return false;
	return signal == SIGSYS || !(INSTRUCTION_SIGNALS & SIGNAL_BIT(signal)) ||
	       (ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &info) == 0 &&
		!signal_is_from_instruction(&info));
}

void status_forget_kept(struct thread *thread)
{
	thread->process->tracer->waiter.kept_stops -= thread->stop_kept;
	thread->stop_kept = false;
	thread->kernel_siginfo.si_signo = 0;
}

static enum found reap(struct tracer *tracer, pid_t which, int options, struct wait_result *result)
{
	do
		result->tid = waitpid(which, &result->status, __WALL | options);
	while (result->tid < 0 && errno == EINTR);
	if (result->tid <= 0)
		return result->tid ? FOUND_NO_CHILD : FOUND_NOTHING;
	tracer->waiter.latest = *result;
	struct thread *thread = tracer_find_any_thread(tracer, result->tid);
	if (thread)
		status_forget_kept(thread);
	return FOUND_STATUS;
}

/* Takes the status of one thread, or with -1 of any.
 *
 * Waiting for a signal's stop takes the signal out of the kernel, and it would be lost if we were
 * killed before passing it on. So in a process that would outlive us such a stop is only looked at,
 * and is "kept" in the kernel until the thread is resumed. */
static enum found take(struct tracer *tracer, pid_t which, int options, struct wait_result *result)
{
	if (!tracer->has_attached)
		return reap(tracer, which, options, result);
	for (;;) {
		siginfo_t ready = {0};
		if (waitid(which < 0 ? P_ALL : P_PID, which, &ready,
			   WEXITED | WNOWAIT | __WALL | options) < 0) {
			if (errno != EINTR)
				return FOUND_NO_CHILD;
			continue;
		}
		if (!ready.si_pid)
			return FOUND_NOTHING;
		struct thread *thread = tracer_find_any_thread(tracer, ready.si_pid);
		if (!is_worth_keeping(thread, &ready)) {
			if (reap(tracer, ready.si_pid, WNOHANG, result) == FOUND_STATUS)
				return FOUND_STATUS;
			continue;
		}
		if (thread->stop_kept)
			return FOUND_KEPT;
		thread->stop_kept = true;
		tracer->waiter.kept_stops++;
		*result = (struct wait_result){thread->tid, W_STOPCODE(ready.si_status)};
		return FOUND_STATUS;
	}
}

static bool take_if_ready(struct tracer *tracer, pid_t tid, struct wait_result *result)
{
	return tid > 0 && take(tracer, tid, WNOHANG, result) == FOUND_STATUS;
}

static void add_to_backlog(struct tracer *tracer, const struct map *tids)
{
	struct wait_result result;
	for (size_t i = 0; i < tids->capacity; i++)
		if (tids->slots[i].value &&
		    take_if_ready(tracer, (pid_t)tids->slots[i].key, &result))
			vector_push(&tracer->waiter.backlog, result);
}

/* Asks for each thread that we know by its id, and adds what is ready to the backlog. Returns
 * whether there was any. */
static bool sweep(struct tracer *tracer)
{
	size_t before = tracer->waiter.backlog.count;
	add_to_backlog(tracer, &tracer->threads);
	add_to_backlog(tracer, &tracer->let_go);
	return tracer->waiter.backlog.count > before;
}

static enum found search(struct tracer *tracer)
{
	struct waiter *waiter = &tracer->waiter;
	struct wait_result result;
	uint64_t began = clock_nanoseconds();
	enum found found = take(tracer, -1, WNOHANG, &result);
	if (found == FOUND_STATUS)
		vector_push(&waiter->backlog, result);
	waiter->finds = found == FOUND_STATUS ? waiter->finds + 1 : 0;
	if (found == FOUND_KEPT || waiter->finds == FINDS_BEFORE_SWEEP) {
		waiter->finds = 0;
		found = sweep(tracer) ? FOUND_STATUS : found;
	}
	if (found == FOUND_STATUS)
		return found;
	uint64_t now = clock_nanoseconds();
	bool crowded = tracer->threads.count >= MANY_THREADS;
	waiter->unsure = false;
	waiter->next_search =
		crowded ? now + MIN((now - began) * SEARCH_SPACING, LONGEST_PAUSE) : 0;
	return found;
}

static bool take_likely(struct tracer *tracer, pid_t wanted)
{
	struct waiter *waiter = &tracer->waiter;
	struct wait_result result;
	pid_t signalled = waiter->signalled;
	bool found = take_if_ready(tracer, wanted, &result);
	if (!found) {
		waiter->signalled = 0;
		found = signalled != wanted && take_if_ready(tracer, signalled, &result);
	}
	for (size_t i = 0; i < RECENT_MOVERS && !found && waiter->unsure; i++) {
		const struct thread *thread = tracer_find_any_thread(tracer, waiter->movers[i]);
		found = thread && thread->motion != MOTION_NONE && thread->tid != wanted &&
			thread->tid != signalled && take_if_ready(tracer, thread->tid, &result);
	}
	if (found)
		vector_push(&waiter->backlog, result);
	return found;
}

void status_expect(struct thread *thread)
{
	struct waiter *waiter = &thread->process->tracer->waiter;
	for (size_t i = 0; i < RECENT_MOVERS; i++)
		if (waiter->movers[i] == thread->tid)
			return;
	waiter->movers[waiter->next_mover++ % RECENT_MOVERS] = thread->tid;
}

void status_read_signal(struct tracer *tracer)
{
	struct signalfd_siginfo info;
	if (read(tracer->signal_fd, &info, sizeof(info)) < 0)
		return;
	tracer->waiter.signalled = (pid_t)info.ssi_pid == tracer->pid ? 0 : (pid_t)info.ssi_pid;
	tracer->waiter.unsure = true;
}

/* Makes tracer_fd readable when the next search is due, or with `on` false, ends that. Returns
 * false if there is no timer. */
static bool set_timer(struct tracer *tracer, bool on)
{
	struct waiter *waiter = &tracer->waiter;
	if (waiter->timer_set == on)
		return true;
	if (!tracer_set_timer(tracer, &waiter->timer_fd, on ? waiter->next_search : 0))
		return false;
	waiter->timer_set = on;
	return true;
}

/* Sleeps until SIGCHLD comes or a search is due. */
static void await_signal(struct tracer *tracer)
{
	struct waiter *waiter = &tracer->waiter;
	uint64_t now = clock_nanoseconds();
	uint64_t pause = waiter->unsure ? waiter->next_search - MIN(now, waiter->next_search)
					: LONGEST_PAUSE;
	if (ppoll(&(struct pollfd){tracer->signal_fd, POLLIN}, 1,
		  &(struct timespec){0, (long)pause}, NULL) > 0)
		status_read_signal(tracer);
	waiter->unsure = true;
}

bool status_needs_signals(const struct tracer *tracer)
{
	return tracer->threads.count >= MANY_THREADS || tracer->waiter.kept_stops;
}

bool status_collect(struct tracer *tracer, pid_t wanted, bool block)
{
	struct waiter *waiter = &tracer->waiter;
	if (!status_needs_signals(tracer)) {
		struct wait_result result;
		set_timer(tracer, false);
		if (take(tracer, -1, block ? 0 : WNOHANG, &result) != FOUND_STATUS)
			return false;
		waiter->unsure = true;
		vector_push(&waiter->backlog, result);
		return true;
	}
	for (;; await_signal(tracer)) {
		if (take_likely(tracer, wanted))
			return true;
		if (waiter->unsure && (clock_nanoseconds() >= waiter->next_search ||
				       (!block && !set_timer(tracer, true)))) {
			set_timer(tracer, false);
			enum found found = search(tracer);
			if (found == FOUND_STATUS || found == FOUND_NO_CHILD)
				return found == FOUND_STATUS;
		}
		if (!block)
			return false;
	}
}

bool status_collect_now(struct tracer *tracer)
{
	return search(tracer) == FOUND_STATUS;
}
