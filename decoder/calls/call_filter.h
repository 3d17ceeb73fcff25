/* The filter is the stage that chooses the calls to show, and gives each its depth, total and self
 * cost.
 *
 * By default it shows the user's program: the loader and the code around main are hidden, and a
 * call into a system library is one leaf, under which only callbacks into the program appear. A
 * call that is known to qualify only when it ends has its CALL_ENTER held back until then. */
#pragma once

#include "decoder/calls/call.h"

/* The rules own their patterns. Zeroed rules give the default. */
struct call_rules {
	pattern_list only;    /* -F: only the matching functions and what they call */
	pattern_list never;   /* -N: neither the matching functions nor what they call */
	pattern_list callers; /* -C: only the matching functions and their callers */
	pattern_list hidden;  /* -H: not the matching functions, but what they call */
	uint64_t depth;       /* levels, counted afresh under each of `only`; 0 for all */
	struct cost least;
	struct range times;        /* time stamps; empty for all */
	struct range instructions; /* of the thread; empty for all */
	bool no_libcall;
	bool nest_libcall;
	bool one_thread; /* No other thread is read, so the calls that this one inherits count. */
	bool runtime_is_library; /* see call_in_runtime */
	bool inlines;
	bool kernel_alone; /* The thread has only kernel calls, which so need no call around them.
			    */
	bool on_cpu;       /* Leave out of all costs the time that the thread spent off its CPU. */
};

/* Whether the rules leave out calls by their names, their costs or their moments. */
bool call_rules_choose(const struct call_rules *rules);
/* Appends bytes that two sets of rules share only if they are the same. */
void call_rules_append_key(const struct call_rules *rules, struct buffer *key);
void call_rules_deinit(struct call_rules *rules);

/* Whether a call is to a language's own library or to a sanitizer, wherever that is linked. */
bool call_in_runtime(const struct call *call);

/* The filter has a frame for each open call, shown or not. */
struct filter_frame {
	struct call call;
	struct moment start;
	char *values;
	struct cost inner; /* of the calls shown inside it */
	uint32_t depth;    /* how many candidates there are, up to and with this frame */
	uint32_t depth_left;
	uint32_t outer; /* the index + 1 of the nearest candidate, which may be this frame */
	bool candidate; /* The call is shown, or will be if it qualifies. */
	bool shown;
	bool chosen;   /* The call is under one that `only` matches. */
	bool excluded; /* The call is under one that `never` matches. */
	bool wanted;   /* `callers` matches the call. */
	bool program;  /* The call is in the user's own code. */
	/* The call is, or is inside, a library's call that was inlined or that the source does not
	 * name. Such a call is shown only if it holds some of the user's code or is still open at
	 * the end, or if it was inlined and makes a real call. */
	bool folded;
};

struct call_filter {
	const struct call_rules *rules;
	const struct trace_thread *thread;
	struct call_sink sink;
	VECTOR(struct filter_frame) frames; /* the first stands for the thread */
	bool has_patterns;
	struct map matches; /* a call_name_key, to the lists of patterns that match it */
	struct map
		suspended; /* the serials of the suspended calls of which a part has been shown */
	enum {
		RANGE_BEFORE,
		RANGE_INSIDE,
		RANGE_AFTER
	} range;
	bool has_range;
	uint64_t off_cpu;       /* the ticks that `on_cpu` has left out so far */
	struct cost last_spent; /* at the latest event, before those were left out */
	struct moment latest;   /* of the latest event; past the range, the range's end */
};

/* The filter borrows `rules`. */
void call_filter_init(struct call_filter *filter, const struct call_rules *rules,
		      const struct trace_thread *thread, struct call_sink sink);
void call_filter_deinit(struct call_filter *filter);
/* call_filter_take is a sink, whose context is the filter. */
void call_filter_take(void *context, struct call_event *event);
/* Whether the range is over, and later calls can tell the patterns nothing new. */
bool call_filter_is_done(const struct call_filter *filter);

/* The functions below are for a reader that skips events (span_skip.h). They do not serve rules
 * with `inlines` or `runtime_is_library`. */

/* Whether the range starts or ends between the latest event and a moment. */
bool call_filter_meets_edge(const struct call_filter *filter, struct moment until);
/* Notes the moment of the last event that was skipped. */
void call_filter_pass(struct call_filter *filter, struct moment at);
/* Lets the patterns match a call that was skipped outside the range. */
void call_filter_hear_of(struct call_filter *filter, const struct call *call);
/* A trial enters and leaves calls, and shows nothing. Entering returns whether the call could be
 * shown if it were real. */
bool call_filter_enter_trial(struct call_filter *filter, const struct call *call);
void call_filter_leave_trial(struct call_filter *filter);
/* Whether the rules treat alike all the calls that one path leads to. If so, such calls can be
 * given as a sum: one CALL_ENTER, and one CALL_LEAVE with their count and their total. */
bool call_filter_takes_sums(const struct call_filter *filter);
void call_filter_enter_sum(struct call_filter *filter, const struct call *call);
void call_filter_leave_sum(struct call_filter *filter, uint32_t count, struct cost total);
