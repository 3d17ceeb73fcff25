/* Puts a thread's hits among its calls, as a stage before the filter.
 *
 * Arguments and results become the `values` of their calls. Hits and calls are matched by order,
 * which works without times too, or by time, if calls were left out while recording. Time off the
 * CPU becomes a call of its own, and any other hit a CALL_HIT before the first event that is
 * later. */
#pragma once

#include "decoder/calls/call_clock.h"
#include "decoder/hits/hit_reader.h"

struct call_hits;

/* Returns NULL if the trace has no hits. `clock` is the stage before. */
struct call_hits *call_hits_open(struct symbols *symbols, const struct trace_thread *thread,
				 const struct call_clock *clock, bool values,
				 struct call_sink sink);
void call_hits_close(struct call_hits *hits);
/* call_hits_take is a sink, whose context is the struct call_hits. */
void call_hits_take(void *context, struct call_event *event);

/* Whether a hit is there for `trview leaks`, and is too common to show among calls. */
static inline bool hit_is_bookkeeping(const struct hit *hit)
{
	return hit->site->about.kind == SITE_ALLOCATE || hit->site->about.kind == SITE_RELEASE;
}
