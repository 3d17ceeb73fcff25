/* Sums over calls, for each function, module or thread. Memory follows the number of those. */
#pragma once

#include "decoder/calls/call.h"

enum totals_key {
	TOTALS_BY_FUNCTION,
	TOTALS_BY_MODULE,
	TOTALS_BY_THREAD
};

/* How the calls' measures are spread. */
struct distribution {
	uint64_t sum;
	uint64_t least;
	uint64_t most;
	uint64_t *buckets; /* NULL unless quantiles were asked for */
};

struct total {
	uint64_t calls;
	uint32_t open;
	struct call call; /* one of them */
	const struct trace_thread *thread;
	struct cost total; /* without those inside another of the same row */
	struct cost self;
	struct distribution totals;
	struct distribution selves;
};

/* Set the first three fields of a zeroed one. */
struct totals {
	enum totals_key key;
	bool timed; /* spreads are of ticks, and not of instructions */
	bool quantiles;
	VECTOR(struct total) rows; /* by the key's index; those with no calls are unused */
};

/* A sink, whose context is the totals. */
void totals_take(void *context, struct call_event *event);
void totals_merge(struct totals *totals, const struct totals *more);
void totals_deinit(struct totals *totals);

/* The measure that `percent` of the calls do not exceed: exact below 128, and within 1% above. */
uint64_t distribution_quantile(const struct distribution *distribution, uint64_t calls,
			       unsigned percent);
