/* Finds the spans of a thread's pieces (call_spans.h), a few pieces ahead of their reader and on
 * several CPUs. Memory follows the number of CPUs, and not the number of pieces. */
#pragma once

#include "decoder/calls/call_spans.h"

struct span_pool;

/* Starts at the piece with index `first`. `helpers` threads are started, and the caller's thread
 * works too. The pieces outside `in_full` get the spans of stack_spans.h. Returns NULL if the
 * history is too short. */
struct span_pool *span_pool_create(struct symbols *symbols, const struct trace_thread *thread,
				   size_t first, struct range in_full,
				   struct span_settings settings, size_t helpers);
void span_pool_destroy(struct span_pool *pool);
/* Returns the spans of a piece, which last until the next call; or NULL if the piece should be read
 * in the ordinary way. Each call must ask for a later piece than the one before. */
struct call_spans *span_pool_take(struct span_pool *pool, size_t piece);
