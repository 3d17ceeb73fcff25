/* Reads the calls of one thread of a trace, through the stages that call.h describes. Readers of
 * different threads may run in parallel, unless they follow inlined functions or the trace is a
 * core. */
#pragma once

#include "decoder/calls/call_filter.h"
#include "decoder/calls/call_kernel.h"
#include "decoder/calls/call_stack.h"
#include "decoder/format/trace_flow.h"
#include "decoder/symbols/core_stack.h"

struct call_source {
	struct symbols *symbols;
	const struct trace_thread *thread;
	const struct call_rules *rules; /* borrowed */
	size_t first_piece;
	bool blocks; /* Give CALL_BLOCK events, and estimate no times between stamps. */
	bool values; /* Give calls their arguments and results. This excludes `blocks`. */
	/* With `coarse` and `blocks`, the sink needs no calls, and no more of blocks than coarse
	 * flow has (format/coarse_reader.h), with a stamp at least every `spacing` ticks. The
	 * reader may then give only CALL_BLOCK and CALL_STOP, with no place, and with no ticks
	 * spent. */
	bool coarse;
	uint64_t spacing;
	bool reads_ahead; /* A reader that does not skip may decode on a second CPU. */
	/* With `skips`, the reader may go past history in which the filter shows nothing. It then
	 * meets functions in another order, and their labels get other ids. */
	bool skips;
	/* With `sums` too, the sink only adds up counts and costs. It may get many calls as one
	 * pair of events, whose moments mean nothing. Such a `count` may be 0, and `self` may be
	 * below 0, modulo 2^64, if later events make up for it. */
	bool sums;
	size_t helpers; /* how many more CPUs a reader that skips may use */
};

/* Whether a reader can find anything in the thread. */
static inline bool thread_has_calls(const struct trace_thread *thread)
{
	return thread->pieces.count || thread->has_stack || thread_is_bystander(thread);
}

struct call_reader;

struct call_reader *call_reader_open(const struct call_source *source, struct call_sink sink);
void call_reader_close(struct call_reader **reader);
/* Reads about `items` more of the flow, and gives the sink their events. Returns false at the
 * end. */
bool call_reader_advance(struct call_reader *reader, size_t items);
/* Returns every open call at the CALL_STOP. `real` holds the callers on the thread's real stack,
 * which supplies the calls that are older than the history. The caller frees the result. */
call_frames call_reader_open_calls(const struct call_reader *reader, const core_frames *real);
const struct trace_flow *call_reader_flow(const struct call_reader *reader);
