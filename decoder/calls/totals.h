/* Sums the costs of calls for each function, module or thread. Memory follows the number of
 * rows. */
#pragma once

#include "decoder/calls/call_parts.h"

enum totals_key {
	TOTALS_BY_FUNCTION,
	TOTALS_BY_MODULE,
	TOTALS_BY_THREAD
};

/* A distribution summarises the measures of a row's calls. */
struct distribution {
	uint64_t sum;
	uint64_t least;
	uint64_t most;
	uint64_t *buckets; /* NULL unless quantiles were asked for */
};

struct total {
	uint64_t calls;
	uint32_t open;
	struct call call;                  /* one of the row's calls */
	const struct trace_thread *thread; /* NULL in a row that is not used */
	struct cost total; /* without the calls that are inside another of the same row */
	struct cost self;
	struct distribution totals;
	struct distribution selves;
};

/* Set the first four fields, and zero the others. */
struct totals {
	enum totals_key key;
	bool timed; /* Distributions are of ticks, and not of instructions. */
	bool quantiles;
	bool extremes; /* The least and the most are wanted. Without either, calls may come as sums.
			*/
	VECTOR(struct total) rows; /* by the key's index */
	struct call_parts parts;
};

/* totals_take is a sink, whose context is the totals. */
void totals_take(void *context, struct call_event *event);
/* Call this after the last event, to complete the distributions. */
void totals_finish(struct totals *totals);
void totals_merge(struct totals *totals, const struct totals *more);
/* The totals must be finished. */
struct totals totals_copy(const struct totals *totals);
void totals_deinit(struct totals *totals);

/* Returns the measure that `percent` of the calls do not exceed. It is exact below 128, and within
 * 1% above. */
uint64_t distribution_quantile(const struct distribution *distribution, uint64_t calls,
			       unsigned percent);
