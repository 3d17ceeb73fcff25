#include "decoder/calls/call_clock.h"

#include "decoder/flow/block_log.h"

#define MAX_WAITING 4096
/* QUICK_TICKS is the most that a quick instruction takes, and CLOCK_GRAIN the most that the counter
 * of any CPU moves in one step. */
#define QUICK_TICKS 2
#define CLOCK_GRAIN 48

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

static uint64_t part_of(uint64_t whole, double share)
{
	return MIN(whole, (uint64_t)((double)whole * share));
}

/* Returns the share of the time between two stamps that had passed when a waiting event came. */
static double share_before(const struct call_clock *clock, const struct waiting_event *waiting,
			   uint64_t ticks)
{
	uint64_t span = clock->now.spent.instructions - clock->stamp_instructions;
	uint64_t after = clock->now.spent.instructions - waiting->instructions;
	if (clock->in_kernel || !span) /* The time went on waiting in the system call. */
		return 1;
	double share = (double)(span - after) / (double)span;
	bool by_jump = waiting->kind == CALL_ENTER ? waiting->call.start != CALL_CALLED
						   : waiting->end != CALL_RETURNED;
	uint64_t most = QUICK_TICKS * after + CLOCK_GRAIN;
	if (!clock->stamp_cost || by_jump || waiting->call.inlined ||
	    after > BLOCK_LOG_UNTIMED_REACH || most >= ticks)
		return share;
	/* Only quick instructions followed, so a page fault or a cache miss came before. */
	return MAX(share, 1 - (double)most / (double)ticks);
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
			before.time + part_of(now->time - before.time, share),
			{before.spent.ticks + part_of(now->spent.ticks - before.spent.ticks, share),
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
	uint64_t overhead =
		clock->stamp_cost + clock->debt + (*clock->stalled - clock->stamp_stalled);
	uint64_t covered = clock->starting ? elapsed : MIN(overhead, elapsed);
	clock->debt = clock->starting ? 0 : MIN(overhead - covered, clock->stamp_cost);
	clock->starting = false;
	clock->stamp_stalled = *clock->stalled;
	clock->now.time = MAX(time, before.time);
	uint64_t ran = clock->now.spent.instructions - clock->stamp_instructions;
	clock->now.spent.ticks +=
		clock->wait_limit && !clock->working
			? MIN(elapsed - covered, clock->wait_limit + CALL_CLOCK_SLOW_TICKS * ran)
			: elapsed - covered;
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
	if (clock->waiting.count == MAX_WAITING)
		release(clock, clock->now);
}
