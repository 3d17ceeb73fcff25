/* A window is the part of a whole run that is served to GDB. The user chooses it as with trview's
 * -r. */
#pragma once

#include "decoder/symbols/symbols.h"

/* The range is in the ticks of the trace's clock, or, if `counts_instructions`, in instructions
 * from the start of each thread. */
struct trace_window {
	struct range range; /* empty for no window */
	bool counts_instructions;
};

/* Parses FROM~TO, in which either end may be left out. Numbers without units count instructions. */
struct error *window_parse(const char *text, const struct trace *trace, struct trace_window *window)
	MUST_CHECK;

/* Where a thread stands at the end of the window. */
struct window_end {
	bool ran; /* whether the thread ran inside the window */
	address_t pc;
	const struct trace_image *image;
	uint32_t epoch;
};

struct window_end window_find_end(struct trace_window window, struct symbols *symbols,
				  const struct trace_thread *thread);
/* Opens a flow of the blocks that the thread ran inside the window. The caller closes it. */
struct flow *window_open(struct trace_window window, struct symbols *symbols,
			 const struct trace_thread *thread);
