/* Sums up the calls in one piece of a block log, with no knowledge of what came before it. So the
 * pieces of one thread can be summed up in parallel.
 *
 * The result is a series of spans. Within a span, every branch has an effect (call_effects.h), and
 * nothing returns from a call that was open at its start. What lies between spans, such as those
 * returns, system calls and signals, is left to the thread's own call_stack.
 *
 * Moments here count from the start of their span. */
#pragma once

#include "decoder/calls/call_effects.h"
#include "decoder/format/span_flow.h"

/* A shorter span would cost more to use than to read. */
#define SPAN_MIN_WORDS 16
/* These bound the memory and the time that one piece takes. */
#define SPAN_MAX_ACTIVATIONS 1024
#define SPAN_MAX_WORDS (UINT32_C(1) << 19) /* whose instructions fit 32 bits */
#define SPAN_MAX_FRAMES_KEPT (UINT32_C(1) << 16)
#define SPAN_MAX_NOT_OPEN 256

/* A span's calls are merged into a tree, by the path that led to them. */
struct span_node {
	uint32_t parent;
	uint32_t callee;
	uint32_t depth; /* 0 in the root, which stands for the frame that the span starts in */
	uint32_t calls; /* those that have returned */
	struct cost total;
};

/* Sinks keep the first call of a kind that they meet, so they must meet the nodes in order. */
struct first_event {
	uint32_t node;
	bool enters; /* The node's first call begins here; or else it is the first to end. */
};

struct open_call {
	struct call call;
	struct moment start;
};

/* A slice is a part of one of the vectors in struct call_spans. */
struct span_slice {
	uint32_t begin, end;
};

struct call_span {
	/* Unless `stamp` is 0, the span holds only if it directly follows a stamp with that time,
	 * which left the clock with this debt. */
	uint64_t stamp;
	uint64_t first_debt;
	struct span_slice not_open; /* as in struct call_effect, for the frames below the span */

	uint64_t blocks;
	struct moment end;
	address_t end_pc;
	bool stamped; /* The span has stamps. The next three fields are as in struct call_clock. */
	uint64_t stamp_instructions;
	uint64_t stalled;
	uint64_t debt;

	struct span_slice firsts;
	struct cost longest;  /* No call that has returned cost more. */
	struct moment latest; /* of the last event that is not waiting; valid if there are firsts */
	/* These say what is unfinished at the end: the new frames on the stack, the calls that the
	 * clock has passed on, and the events that wait for a stamp. */
	struct span_slice frames, open, waiting;
};

/* A zeroed call_spans is empty, and can be filled again and again. */
struct call_spans {
	struct spanned_blocks piece;
	bool stack_only;                /* see stack_spans.h */
	VECTOR(struct call_span) spans; /* one for each of piece.spans */
	VECTOR(struct span_node) nodes;
	VECTOR(struct call) node_calls; /* the first call of each node */
	VECTOR(struct first_event) firsts;
	VECTOR(const struct function *) not_open;
	call_frames frames;
	VECTOR(struct open_call) open;
	VECTOR(struct waiting_event) waiting;
};

struct span_settings {
	bool interpolates; /* These two are as in the thread's call_clock. */
	uint64_t stamp_cost;
	bool detailed; /* Otherwise `longest`, `latest` and the times of open calls are left 0. */
};

/* Drops the spans, and keeps the loaded piece. */
void call_spans_clear(struct call_spans *spans);
/* Finds the spans of spans->piece.blocks, which the caller has loaded. */
void call_spans_find(struct call_spans *spans, struct call_effects *effects,
		     struct span_settings settings);
void call_spans_deinit(struct call_spans *spans);
