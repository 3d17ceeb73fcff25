/* The instructions of one thread around the moment that the debugger is at, for its history
 * commands.
 *
 * A window is kept for as long as the thread stands inside it and the log does not grow, so that an
 * instruction keeps its number while the user moves about. */
#pragma once

#include "server/replay/play/timeline.h"

struct past_window {
	struct listing listing; /* ends with an instruction that the thread has not run */
	uint64_t serial;        /* counts the windows that have been made */
	uint64_t log_bytes;     /* the size of the log, if the window reaches its end; or 0 */
};

/* Makes the window one around the thread's latest arrival, and stores the index of that. The
 * timeline is left where it was. */
struct error *window_around(struct past_window *window, struct timeline *timeline, pid_t tid,
			    size_t *index) MUST_CHECK;
