/* Which of a thread's pieces a reader with a range must read in full. Of the others it needs only
 * the calls that they leave open (stack_spans.h). */
#pragma once

#include "decoder/calls/call_filter.h"

/* Returns the indexes of those pieces: all of them, if the rules have no range. */
struct range range_pieces(struct symbols *symbols, const struct trace_thread *thread, size_t first,
			  const struct call_rules *rules);
