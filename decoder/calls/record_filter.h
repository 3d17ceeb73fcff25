/* Filters a run while it is recorded. History goes in, in batches, and only the calls that pass
 * come out, in the form of stored_calls.h. They are the calls that the same rules would show of the
 * whole trace. */
#pragma once

#include "decoder/calls/call_filter.h"
#include "decoder/format/trace_writer.h"

struct record_filter_rules {
	struct call_rules calls;
	uint64_t least_nanoseconds; /* in place of calls.least.ticks */
	const char *sysroot;        /* where to look for programs first, or NULL */
};

struct record_filter;

/* The filter borrows `out` and `rules`. */
struct record_filter *record_filter_create(struct trace_writer *out,
					   const struct record_filter_rules *rules);
/* Ends every thread's calls, and frees the filter. */
void record_filter_finish(struct record_filter *filter);

/* Takes each chunk other than history, and writes it out. The order is that of any trace, except
 * that a mapping must precede the batch that first runs in it. */
void record_filter_describe(struct record_filter *filter, const struct chunk *chunk);
/* Returns the CHUNK_RECORDING that record_filter_describe has been given. */
const struct chunk_recording *record_filter_recording(const struct record_filter *filter);
/* `batch` is a whole trace that holds the next history of any threads, with no exec in it. */
void record_filter_take(struct record_filter *filter, struct bytes batch);
