/* Chooses the calls to show, and gives each its depth, total and self cost.
 *
 * By default that is the user's program: the loader and the code around main are hidden, and a call
 * into a system library is one leaf, under which only callbacks into the program appear. A call
 * that is known to qualify only when it ends has its CALL_ENTER held back until then. */
#pragma once

#include "decoder/calls/call.h"
#include "decoder/calls/pattern.h"

/* A zeroed one is the default. */
struct call_rules {
	pattern_list only;    /* these and what they call */
	pattern_list never;   /* neither these nor what they call */
	pattern_list callers; /* only these and the calls that lead to them */
	pattern_list hidden;  /* not these, but what they call */
	uint64_t depth;       /* levels, counted afresh under each of `only`; 0 for all */
	struct cost least;
	struct range times;        /* as in chunks; empty for all */
	struct range instructions; /* of the thread; empty for all */
	bool no_libcall;
	bool nest_libcall;
	bool runtime_is_library; /* see FUNCTION_RUNTIME */
	bool inlines;
};

void call_rules_deinit(struct call_rules *rules);

struct filter_frame {
	struct call call;
	struct moment start;
	char *values;
	struct cost inner; /* of the calls shown inside it */
	uint32_t depth;    /* how many candidates there are, up to and with this frame */
	uint32_t depth_left;
	uint32_t outer; /* the index + 1 of the nearest candidate, which may be this frame */
	bool candidate; /* it is shown, or will be if it qualifies */
	bool shown;
	bool chosen;   /* it is under one of `only` */
	bool excluded; /* it is under one of `never` */
	bool program;  /* it is the user's code */
};

struct label_state {
	bool known;
	bool only;
	bool never;
	bool caller;
	bool hidden;
};

struct call_filter {
	const struct call_rules *rules;
	const struct trace_thread *thread;
	struct call_sink sink;
	VECTOR(struct filter_frame) frames; /* the first stands for the thread */
	VECTOR(struct label_state) labels;
	enum {
		RANGE_BEFORE,
		RANGE_INSIDE,
		RANGE_AFTER
	} range;
	bool has_range;
	struct moment latest; /* once after the range, its end */
};

void call_filter_init(struct call_filter *filter, const struct call_rules *rules,
		      const struct trace_thread *thread, struct call_sink sink);
void call_filter_deinit(struct call_filter *filter);
/* A sink, whose context is the filter. */
void call_filter_take(void *context, struct call_event *event);
