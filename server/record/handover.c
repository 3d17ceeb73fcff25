/* To lose nothing, a process has to be stopped before the system call that lets it write code, and
 * the only harmless way to see that call is to stop at every one. Programs mostly make it early on.
 * So a process is watched until it makes too many calls for that to be cheap. From then on the
 * kernel's records of mappings tell, a moment late, and what ran in new code by then is a gap. */
#include "server/record/handover.h"

#include <errno.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "decoder/flow/gdb_trace.h"
#include "server/record/history_range.h"
#include "server/record/logger.h"

/* A watched process may make one call in this many nanoseconds, and may be this many calls ahead.
 */
#define CALL_PERIOD 1000000
#define CALLS_AHEAD UINT64_C(2000)
/* The records of mappings wake nobody, so they are looked at after this many nanoseconds. */
#define LOOKING_PERIOD 20000000

static size_t read_program(void *process, address_t address, void *bytes, size_t size)
{
	return process_read(process, address, bytes, size);
}

/* A library that has been unloaded is left out, since the sink never heard that it was there. */
static struct error *copy_history(void *thread, struct history *history)
{
	CLEANUP(flow_close)
	struct flow *flow =
		flow_against_memory(history->flow, read_program, thread_process(thread));
	history->flow = NULL;
	logger_take_flow(thread, flow);
	return NULL;
}

/* Stops a paused thread's recorder. A whole run's history so far goes to the sink as it is, and a
 * tail becomes the start of a block log. */
static void end_first_recorder(struct thread *thread, const struct recorder *successor)
{
	const struct recorder *first = recorder_of(thread);
	struct thread_recording *recorded = thread_recording_of(thread);
	if (recorded->size == first->default_size)
		recorded->size = successor->default_size;
	if (recording_is_whole(thread)) {
		recording_flush(thread);
	} else {
		bool wrapped = history_range_oldest(thread);
		logger_start(thread, recorded->size);
		if (wrapped)
			block_log_forget(logger_log(thread));
		error_report(first->read(thread, NULL, copy_history, thread));
	}
	first->stop(thread);
	recorded->granted = 0;
	thread_recording_watch(thread, WATCH_CODE, false);
}

/* The marks of a held history mean nothing to another recorder, so a hold puts the handover off. */
static bool any_thread_holds(const struct space *space)
{
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		if (recorder_of(thread)->holds && recorder_of(thread)->holds(thread))
			return true;
	return false;
}

/* Hands over every process that has the thread's address space. */
static void hand_over(struct thread *cause)
{
	struct space *space = process_space(thread_process(cause));
	const struct recorder *successor =
		recorder_successor(process_tracer(thread_process(cause)));
	if (any_thread_holds(space))
		return;
	space_pause(space);
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		if (recording_size(thread))
			end_first_recorder(thread, successor);
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		process_stats_of(thread_process(thread))->handed_over = true;
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		if (recording_size(thread))
			error_report(successor->start(thread, recording_size(thread)));
}

static bool is_due(struct thread *thread, const struct syscall *call)
{
	const struct recorder *recorder = recorder_of(thread);
	return recorder->must_hand_over && recorder->must_hand_over(thread, call);
}

static void on_going_on(struct thread *thread, const struct syscall *call)
{
	if (!thread_is_live(thread) || !recording_size(thread))
		return;
	if (is_due(thread, call)) {
		hand_over(thread);
	} else if (call) {
		uint64_t now = clock_nanoseconds();
		uint64_t *paid_until = &process_stats_of(thread_process(thread))->watch_paid_until;
		*paid_until = MAX(*paid_until, now) + CALL_PERIOD;
		if (*paid_until - now > CALLS_AHEAD * CALL_PERIOD)
			thread_recording_watch(thread, WATCH_CODE, false);
	}
}

static void on_poll(struct tracer *tracer)
{
	uint64_t expirations;
	if (read(recorder_timer(tracer), &expirations, sizeof(expirations)) < 0)
		return;
	for (struct thread *thread = NULL; (thread = tracer_next_thread(tracer, thread));)
		if (recording_size(thread) && is_due(thread, NULL))
			hand_over(thread);
}

void handover_watch(struct thread *thread)
{
	thread_recording_watch(thread, WATCH_CODE, recorder_of(thread)->must_hand_over);
}

static void on_executed(struct thread *thread)
{
	process_stats_of(thread_process(thread))->watch_paid_until = 0;
	if (recording_size(thread))
		handover_watch(thread);
}

struct error *handover_begin(struct tracer *tracer, int *timer_fd)
{
	static const struct observer observer = {
		.executed = on_executed, .poll = on_poll, .going_on = on_going_on};
	const struct timespec period = {.tv_nsec = LOOKING_PERIOD};
	*timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	if (*timer_fd < 0 ||
	    timerfd_settime(*timer_fd, 0, &(struct itimerspec){period, period}, NULL) < 0)
		return error_errno(errno, "cannot make a timer");
	tracer_observe(tracer, &observer);
	return tracer_watch(tracer, *timer_fd);
}
