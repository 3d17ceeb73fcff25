/* A view is what every trview command and exporter works on: its file, the filters, the chosen
 * threads and its output. */
#pragma once

#include <stdio.h>

#include "base/command.h"
#include "decoder/calls/call_reader.h"
#include "decoder/views/common/results.h"
#include "decoder/views/output/terminal.h"

#define VIEW_DEFAULT_FILE "trstub.trace"
/* A view reads this many items of flow between calls of view_goes_on. */
#define VIEW_BATCH 65536

/* A view_options must be the first member of each command's settings. */
struct view_options {
	const char *sysroot;
	const char *demangle;
	const char *color;
	bool no_pager;
	word_list tids;
	bool json;   /* for the commands that list VIEW_JSON_OPTION */
	bool on_cpu; /* for those that list VIEW_ON_CPU_OPTION */

	word_list only;
	word_list never;
	word_list callers;
	word_list hidden;
	uint64_t depth;
	const char *least;
	const char *range;
	bool no_libcall;
	bool nest_libcall;
	bool inlines;
	bool srcline;
};

extern const struct option_spec view_file_specs[];
extern const struct option_spec view_filter_specs[];

#define VIEW_FILE_GROUP                                                                            \
	{                                                                                          \
		"Reading", view_file_specs, 0                                                      \
	}
#define VIEW_FILTER_GROUP                                                                          \
	{                                                                                          \
		"Filters", view_filter_specs, 0                                                    \
	}

/* VIEW_GROUPS lists the groups of a command that has options of its own and takes the filters. */
#define VIEW_GROUPS(specs)                                                                         \
	((const struct option_group[]){{"Options", specs}, VIEW_FILTER_GROUP, VIEW_FILE_GROUP, {0}})
#define VIEW_JSON_OPTION                                                                           \
	{                                                                                          \
		"json", 0, NULL, option_set, offsetof(struct view_options, json), "write JSON"     \
	}

#define VIEW_ON_CPU_OPTION                                                                         \
	{                                                                                          \
		"on-cpu", 0, NULL, option_set, offsetof(struct view_options, on_cpu),              \
			"leave out the time spent waiting"                                         \
	}

/* A view_file is an open trace or core. The shell keeps one from command to command, as the
 * invocation's context. */
struct view_file {
	struct trace *trace;
	struct symbols *symbols;
	const char *sysroot;   /* borrowed, or NULL */
	kept_results *results; /* borrowed; NULL if none are kept */
};

struct error *view_file_open(struct view_file *file, const char *path, const char *sysroot)
	MUST_CHECK;
void view_file_close(struct view_file *file);

struct view {
	const struct view_options *options;
	const struct trace *trace;
	struct symbols *symbols;
	kept_results *results; /* or NULL */
	struct call_rules rules;
	VECTOR(const struct trace_thread *) threads; /* those chosen, the signalled one first */
	uint64_t words;                              /* in the block logs of those threads */
	bool timed;                                  /* Costs are times, and not instructions. */
	bool values;         /* Calls are read with their arguments and results. */
	uint64_t spacing;    /* for READ_COARSE, in ticks */
	const char *operand; /* the operand after the file, or NULL */
	pattern_list named;  /* the operand as a pattern; empty if there is none */
	struct terminal *terminal;
	FILE *out;
};

/* A command gives view_run a set of these flags. */
enum view_needs {
	VIEW_HISTORY = 1 << 0, /* A plain core will not do. */
	VIEW_OPERAND = 1 << 1, /* The command takes a function after the file. */
	VIEW_NEEDS_OPERAND = 3 << 1,
	VIEW_NO_PAGER = 1 << 3,
	VIEW_BLOCKS = 1 << 4,     /* The command needs instructions; see view_need_blocks. */
	VIEW_SOME_CALLS = 1 << 5, /* The command may not meet every function that ran. */
	VIEW_ANY_FILE = 1 << 6,   /* A file that holds only values will do. */
};

/* A view_fn writes a command's output. `settings` are the command's own. */
typedef struct error *view_fn(struct view *view, const void *settings);

/* Opens the file, applies the options, and calls `show`. */
struct error *view_run(struct invocation *invocation, unsigned needs, view_fn *show) MUST_CHECK;
/* Defines a command's `run` function, for a command that has nothing to do before view_run. */
#define VIEW_DEFINE_RUN(name, needs, show)                                                         \
	static struct error *name(struct invocation *invocation)                                   \
	{                                                                                          \
		return view_run(invocation, needs, show);                                          \
	}
/* Starts a view of another file, with the options and the output of `view`. Call view_deinit after
 * a failure too. */
struct error *view_init_like(struct view *other, const struct view *view,
			     const struct view_file *file) MUST_CHECK;
void view_deinit(struct view *view);

/* Returns false once the output is closed or the user has cancelled. */
static inline bool view_goes_on(const struct view *view)
{
	return terminal_goes_on(view->terminal);
}

/* Writes the text and empties it. */
void view_flush(const struct view *view, struct buffer *text);

/* Returns the measure of a cost: ticks, or instructions in a trace whose calls have no times. */
static inline uint64_t view_measure(const struct view *view, struct cost cost)
{
	return view->timed ? cost.ticks : cost.instructions;
}

/* Converts a measure to an amount, which is in nanoseconds or instructions. */
uint64_t view_amount(const struct view *view, uint64_t measure);
void view_append_amount(const struct view *view, struct buffer *text, uint64_t amount);
void view_append_cost(const struct view *view, struct buffer *text, struct cost cost);
/* Converts a time stamp to nanoseconds since the start of the trace. */
uint64_t view_elapsed(const struct view *view, uint64_t time);

/* A set of these flags says how calls are read. They are as in struct call_source. */
enum view_reading {
	READ_BLOCKS = 1 << 0,
	READ_SKIPS = 1 << 1,
	READ_SUMS = 1 << 2 | READ_SKIPS,
	READ_COARSE = 1 << 3 | READ_BLOCKS | READ_SKIPS,
};

/* Gives the sink the calls of each chosen thread in turn. */
void view_read_calls(const struct view *view, struct call_sink sink, unsigned reading);
/* Shares the threads out among `count` workers. The context of each worker's sink lies `stride`
 * bytes after that of the one before. */
void view_read_calls_parallel(const struct view *view, struct call_sink sink, size_t stride,
			      size_t count, unsigned reading);
/* Returns the source from which the view reads a thread's calls. */
struct call_source view_call_source(const struct view *view, const struct trace_thread *thread,
				    unsigned reading);
/* Returns how many workers are worth having. */
size_t view_worker_count(const struct view *view);

/* Fails for a trace that was filtered while it was recorded, and so holds calls alone. */
struct error *view_need_blocks(const struct view *view) MUST_CHECK;
/* Fails if a filter or the operand has reached a limit of matching. */
struct error *view_check_patterns(const struct view *view) MUST_CHECK;
/* Returns the error for a function that the user named and that never ran. */
struct error *view_no_calls(const struct view *view, const char *name)
	__attribute__((returns_nonnull));
/* Returns the name of the first program, printable. The caller frees it. */
char *view_program_name(const struct view *view);
