/* One thread's saved history as flow, whichever recorder made it. A piece that cannot be read is
 * reported on stderr, and is a gap. Each flow may be read on a thread of its own. */
#pragma once

#include "decoder/flow/flow.h"
#include "decoder/format/coarse_reader.h"

/* A trace_memory reads a saved program's memory, as symbols_read does. PT and BTS cannot be decoded
 * without one. */
struct trace_memory {
	size_t (*read)(void *context, const struct trace_image *image, uint32_t epoch,
		       address_t address, void *bytes, size_t size);
	/* `missing` is called when the history ran at an address where the trace names no
	 * mapping. */
	void (*missing)(void *context, address_t address);
	void *context;
	/* If `image` is set, its mappings are used in place of those of each piece's own image. */
	const struct trace_image *image;
};

/* The fields after `flow` describe the latest item; for a FLOW_EXEC, the program that it starts. */
struct trace_flow {
	struct flow flow;
	const struct trace_image *image;
	uint32_t epoch;
	size_t next_piece; /* how far the flow has got */
	uint64_t stalled;  /* ticks spent in the recorder, up to the latest time */
	bool quiet;        /* The user may set this, to have no damage reported. */
};

/* Opens a flow that starts at the piece with index `first`, which is 0 for the whole history.
 * History from before an exec is left out if the trace does not describe the old program. Close it
 * through flow_close. */
struct trace_flow *trace_flow_open(const struct trace *trace, const struct trace_thread *thread,
				   size_t first);

/* Gives the flow its memory, which must happen before the first item is read. symbols_open_flow
 * does this. */
void trace_flow_use_memory(struct trace_flow *flow, struct trace_memory memory);

struct span_user {
	/* `open` returns a piece with its spans, which must last until the next call; or NULL, for
	 * the piece to be read in the ordinary way. Pieces are asked for in order. */
	struct spanned_blocks *(*open)(void *context, size_t piece);
	span_skip_fn *skip;
	void *context;
};

/* Lets the flow go past spans that the user deals with. Call this before the first item is read. */
void trace_flow_use_spans(struct trace_flow *flow, struct span_user user);

/* Makes the flow a coarse one (coarse_reader.h), which does not count `stalled`. Call this before
 * the first item is read. */
void trace_flow_make_coarse(struct trace_flow *flow, struct coarse_user user);

/* Returns the index of the last piece from which at least `bytes` of history follow, counted in the
 * recorder's own form; 0 if there is less than that. */
size_t trace_tail_piece(const struct trace_thread *thread, uint64_t bytes);
