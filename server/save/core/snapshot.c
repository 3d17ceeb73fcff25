#include "server/save/core/snapshot.h"

#include "server/record/history_range.h"
#include "server/replay/capture/capture.h"

struct thread_past thread_past_hold(struct thread *thread)
{
	struct thread_past past = {thread_tid(thread), *thread_registers(thread),
				   .mark = history_range_hold(thread), .time = trace_now(),
				   .values_mark = capture_mark(thread)};
	error_free(thread_read_xstate(thread, &past.xstate));
	return past;
}

void thread_past_deinit(struct thread_past *past)
{
	buffer_deinit(&past->xstate);
	buffer_deinit(&past->stack);
	buffer_deinit(&past->history);
}

const struct thread_past *snapshot_past_of(const struct snapshot *snapshot,
					   const struct thread *thread)
{
	if (thread == snapshot->thread && snapshot->past)
		return snapshot->past;
	vector_each(past, &snapshot->others)
		if ((*past)->tid == thread_tid(thread))
			return *past;
	return NULL;
}
