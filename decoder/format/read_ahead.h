/* Checks, decompresses and decodes a long history on a thread of its own, ahead of its reader. */
#pragma once

#include "decoder/format/trace_flow.h"

/* Takes over a flow that has not been read, and returns one that gives the same items. Where
 * reading ahead would not pay, the result is `flow` itself. */
struct trace_flow *read_ahead(struct trace_flow *flow, const struct trace *trace,
			      const struct trace_thread *thread);
