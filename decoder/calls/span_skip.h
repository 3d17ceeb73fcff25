/* Takes a thread's stack, clock and filter past a span (call_spans.h) in one step, and leaves them
 * as reading its blocks would have. */
#pragma once

#include "decoder/calls/call_filter.h"
#include "decoder/calls/call_spans.h"

/* The stack's clock must pass its events straight to the filter. If `sums` is false, only a span in
 * which the filter shows nothing is skipped. Returns false, with nothing changed, if the span has
 * to be read. */
bool span_skip(const struct call_spans *spans, size_t index, struct call_stack *stack,
	       struct call_filter *filter, bool sums);
