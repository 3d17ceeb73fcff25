/* The clock is the stage that gives each call event its moment.
 *
 * A call or a return has a time stamp, unless another stamp comes a few quick instructions later.
 * Tail calls and signals have none. An event with no stamp waits for the next stamp, and gets a
 * time between the two in proportion to the instructions that ran. The time that the recorder took
 * is left out of what the thread has spent. */
#pragma once

#include "decoder/calls/call.h"
#include "decoder/calls/syscall_waits.h"
#include "decoder/flow/block_log.h"

/* Beside a wait, an instruction is taken to have needed no more than this many ticks. */
#define CALL_CLOCK_SLOW_TICKS 16
/* CALL_CLOCK_QUICK_TICKS is the most that a quick instruction takes, and CALL_CLOCK_GRAIN the most
 * that the counter of any CPU moves in one step. */
#define CALL_CLOCK_QUICK_TICKS 2
#define CALL_CLOCK_GRAIN 48
/* When this many events wait, they are passed on with the latest time. */
#define CALL_CLOCK_MAX_WAITING 4096

struct waiting_event {
	enum call_event_kind kind;
	enum call_end end;
	struct call call;
	uint64_t instructions;
};

/* The user sets the fields up to `end_time`, and the starting time in `now`. All times are in
 * ticks. */
struct call_clock {
	struct call_sink sink;
	/* If `interpolates` is false, an event with no stamp takes the latest time and does not
	 * wait. */
	bool interpolates;
	bool dates_early; /* An event with no stamp gets the stamp before, as its hits do. */
	uint64_t stamp_cost;
	const uint64_t *stalled; /* the flow's count of ticks in the recorder */
	/* Unless `wait_limit` is 0, an interval in which the thread may have waited counts for no
	 * more than that, plus an allowance for its instructions. The first interval is one, and so
	 * is a system call that the thread never leaves. With `guesses_waits`, so is any other that
	 * syscall_may_wait names. */
	uint64_t wait_limit;
	bool guesses_waits;
	uint64_t end_time; /* of the thread */

	struct moment now;
	uint64_t stamp_time; /* of the latest stamp that is before every event still to be given */
	uint64_t stamp_instructions;
	uint64_t stamp_stalled;
	uint64_t debt;  /* the recorder's time that the last interval was too short to cover */
	bool starting;  /* The time up to the first stamp went on setting the recorder up. */
	bool in_kernel; /* The latest stamp was at a system call. */
	bool working;   /* The present interval is known to hold no wait. */
	VECTOR(struct waiting_event) waiting;
};

void call_clock_deinit(struct call_clock *clock);
/* Moves the clock on to a time stamp, and passes on the events that waited for it. */
void call_clock_stamp(struct call_clock *clock, uint64_t time, bool in_kernel);
/* Passes on an event other than CALL_ENTER and CALL_LEAVE, at the present moment. */
void call_clock_give(struct call_clock *clock, struct call_event *event);
/* Passes on a CALL_ENTER or a CALL_LEAVE, now or at the next stamp. */
void call_clock_give_call(struct call_clock *clock, enum call_event_kind kind,
			  const struct call *call, enum call_end end);

/* Counts the instructions of a block, and takes its time stamp if it has one. */
static inline void call_clock_run(struct call_clock *clock, const struct flow_item *block)
{
	clock->now.spent.instructions += block->count;
	if (!block->time)
		return;
	call_clock_stamp(clock, block->time, block->class == INSN_SYSCALL);
	clock->working = !clock->guesses_waits || !clock->in_kernel || !syscall_may_wait(block);
}

/* The functions below are the clock's arithmetic, which call_spans.c uses too. */

/* Returns how many of the ticks between two stamps were the thread's own, and updates the debt. */
static inline uint64_t call_clock_own_ticks(uint64_t stamp_cost, uint64_t *debt, uint64_t stalled,
					    uint64_t elapsed)
{
	uint64_t overhead = stamp_cost + *debt + stalled;
	uint64_t covered = MIN(overhead, elapsed);
	*debt = MIN(overhead - covered, stamp_cost);
	return elapsed - covered;
}

/* Whether an event is a real call or return, which goes without a stamp only if one comes soon. */
static inline bool call_clock_shares_stamp(enum call_event_kind kind, const struct call *call,
					   enum call_end end)
{
	return !call->inlined &&
	       (kind == CALL_ENTER ? call->start == CALL_CALLED : end == CALL_RETURNED);
}

/* Returns the share of the `ticks` between two stamps that had passed at an event. Of the `span`
 * instructions between the stamps, `after` followed the event. */
static inline double call_clock_share(uint64_t span, uint64_t after, uint64_t ticks,
				      bool shares_stamp)
{
	double share = (double)(span - after) / (double)span;
	uint64_t most = CALL_CLOCK_QUICK_TICKS * after + CALL_CLOCK_GRAIN;
	if (most >= ticks || !shares_stamp || after > BLOCK_LOG_UNTIMED_REACH)
		return share;
	/* Only quick instructions followed, so a page fault or a cache miss came before. */
	return MAX(share, 1 - (double)most / (double)ticks);
}

static inline uint64_t call_clock_part(uint64_t whole, double share)
{
	uint64_t part = (uint64_t)((double)whole * share);
	return MIN(whole, part);
}
