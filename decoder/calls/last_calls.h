/* The last calls of a thread, folded so that they fit on a screen.
 *
 * Among the calls that one function made, those with the same site and the same calls inside are
 * one entry with a count, placed where the last of them ran. That folds any loop, and keeps an
 * iteration that differs from the others. A function that calls itself is one entry. Of the open
 * calls, only the first and last turns of a recursion are kept. A finished call that is still too
 * large loses its deepest levels. */
#pragma once

#include "decoder/calls/call_reader.h"

enum last_call_kind {
	LAST_CALL,
	LAST_GAP,
	LAST_EARLIER,   /* Finished calls are left out here. */
	LAST_RECURSION, /* `count` open calls are left out here. */
};

struct last_call {
	enum last_call_kind kind;
	struct call call;
	enum flow_gap gap;
	uint32_t depth;
	uint64_t count;
	uint32_t recursion; /* how many levels of the same function were inside the call */
	bool open;
	enum call_end end;
	bool pruned;   /* Calls inside this one are left out. */
	uint64_t time; /* of the next stamp after the call began, or of the end */
};

struct last_calls {
	VECTOR(struct last_call) lines;
	VECTOR(struct call) stack; /* every open call, outermost first, libraries included */
	address_t pc;
	struct place place; /* of the pc */
	uint64_t instructions;
};

/* Reads the end of a thread's history, or all of it if the rules choose among calls, and keeps the
 * open calls and about `limit` lines of finished ones. Unless `real` is NULL, the stack goes on
 * with the callers on the real one: a core's, or else those in `real`. The caller ends `calls` with
 * last_calls_deinit. */
void last_calls_read(struct last_calls *calls, struct symbols *symbols,
		     const struct trace_thread *thread, const struct call_rules *rules,
		     size_t limit, const core_frames *real);
void last_calls_deinit(struct last_calls *calls);
