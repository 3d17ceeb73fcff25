/* Joins the parts of calls, for a reader that wants one CALL_LEAVE with the whole cost of each.
 *
 * A part is dropped if the start of its call is not among the events, as when it was in another
 * thread. */
#pragma once

#include "decoder/calls/call.h"

struct held_call {
	struct call_event leave;
	struct call call;
};

/* A zeroed call_parts holds nothing. */
struct call_parts {
	struct map suspended; /* a thread and a call's serial, to a struct held_call */
	/* An inlined call may go on until the real call around it ends. */
	VECTOR(struct held_call) inlined;
};

/* Takes a CALL_LEAVE, and gives the sink each call that is now known to be whole. */
void call_parts_take(struct call_parts *parts, struct call_event *leave, struct call_sink sink);
/* Gives the sink the calls that are still held, and frees all memory. */
void call_parts_finish(struct call_parts *parts, struct call_sink sink);
