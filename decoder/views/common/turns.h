/* The turns that threads had on the CPUs, in a trace of the whole machine. */
#pragma once

#include "decoder/views/common/view.h"

struct turn {
	struct range times; /* in ticks */
	unsigned cpu;
	const struct trace_thread *thread;
};

typedef VECTOR(struct turn) turn_list;

bool trace_has_turns(const struct trace *trace);
/* Returns the turns of some threads in order of time, cut to the view's range. The caller frees the
 * list. */
turn_list turns_read(const struct view *view, const struct trace_thread *const *threads,
		     size_t count);
/* Returns one more than the highest number of a CPU in the list. */
size_t turns_cpu_count(const turn_list *turns);
