#include "decoder/calls/call_clock.h"

void call_clock_deinit(struct call_clock *clock)
{
	vector_deinit(&clock->waiting);
}

static void deliver(struct call_clock *clock, enum call_event_kind kind, const struct call *call,
		    enum call_end end, const struct moment *at)
{
	/* Clearing the whole event would cost more than the rest of a call's work here. */
	struct call_event event;
	event.kind = kind;
	event.at = *at;
	event.values = NULL;
	event.call = call;
	event.end = end;
	clock->sink.take(clock->sink.context, &event);
}

/* Returns the share of the time between two stamps that had passed when a waiting event came. */
static double share_before(const struct call_clock *clock, const struct waiting_event *waiting,
			   uint64_t ticks)
{
	uint64_t span = clock->now.spent.instructions - clock->stamp_instructions;
	uint64_t after = clock->now.spent.instructions - waiting->instructions;
	if (clock->in_kernel || !span) /* The time went on waiting in the system call. */
		return 1;
	return call_clock_share(
		span, after, ticks,
		clock->stamp_cost &&
			call_clock_shares_stamp(waiting->kind, &waiting->call, waiting->end));
}

/* Passes on the waiting events. `before` has the times of the stamp before them. */
static void release(struct call_clock *clock, struct moment before)
{
	const struct moment *now = &clock->now;
	double share = 0;
	vector_each(waiting, &clock->waiting) {
		share = MAX(share,
			    share_before(clock, waiting, now->spent.ticks - before.spent.ticks));
		struct moment at = {
			before.time + call_clock_part(now->time - before.time, share),
			{before.spent.ticks +
				 call_clock_part(now->spent.ticks - before.spent.ticks, share),
			 waiting->instructions}};
		if (clock->dates_early && !clock->in_kernel)
			at.time = before.time;
		deliver(clock, waiting->kind, &waiting->call, waiting->end, &at);
	}
	clock->waiting.count = 0;
}

void call_clock_stamp(struct call_clock *clock, uint64_t time, bool in_kernel)
{
	struct moment before = clock->now;
	uint64_t elapsed = before.time && time > before.time ? time - before.time : 0;
	uint64_t own = call_clock_own_ticks(clock->stamp_cost, &clock->debt,
					    *clock->stalled - clock->stamp_stalled, elapsed);
	if (clock->starting)
		own = clock->debt = 0;
	clock->starting = false;
	clock->stamp_stalled = *clock->stalled;
	clock->now.time = MAX(time, before.time);
	uint64_t ran = clock->now.spent.instructions - clock->stamp_instructions;
	clock->now.spent.ticks +=
		clock->wait_limit && !clock->working
			? MIN(own, clock->wait_limit + CALL_CLOCK_SLOW_TICKS * ran)
			: own;
	if (clock->waiting.count)
		release(clock, before);
	clock->stamp_time = clock->now.time;
	clock->stamp_instructions = clock->now.spent.instructions;
	clock->in_kernel = in_kernel;
}

void call_clock_give(struct call_clock *clock, struct call_event *event)
{
	if (clock->waiting.count)
		release(clock, clock->now);
	event->at = clock->now;
	clock->sink.take(clock->sink.context, event);
}

void call_clock_give_call(struct call_clock *clock, enum call_event_kind kind,
			  const struct call *call, enum call_end end)
{
	uint64_t instructions = clock->now.spent.instructions;
	if (!clock->interpolates ||
	    (instructions == clock->stamp_instructions && !clock->in_kernel)) {
		deliver(clock, kind, call, end, &clock->now);
		return;
	}
	vector_push(&clock->waiting, (struct waiting_event){kind, end, *call, instructions});
	if (clock->waiting.count == CALL_CLOCK_MAX_WAITING)
		release(clock, clock->now);
}
