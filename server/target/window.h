/* A part of a whole run, chosen as trview's -r chooses one. */
#pragma once

#include "decoder/symbols/symbols.h"

/* In ticks as chunks have them, or else in instructions of each thread. */
struct trace_window {
	struct range range; /* empty for no window */
	bool counts_instructions;
};

/* Takes FROM~TO, either of which may be left out. */
struct error *window_parse(const char *text, const struct trace *trace, struct trace_window *window)
	MUST_CHECK;

/* Where a thread stands at the end of the window. */
struct window_end {
	bool ran; /* inside the window */
	address_t pc;
	const struct trace_image *image;
	uint32_t epoch;
};

struct window_end window_find_end(struct trace_window window, struct symbols *symbols,
				  const struct trace_thread *thread);
/* The blocks that the thread ran inside the window. */
struct flow *window_open(struct trace_window window, struct symbols *symbols,
			 const struct trace_thread *thread);
