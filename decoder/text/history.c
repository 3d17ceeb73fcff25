#include "decoder/text/history.h"

#include <inttypes.h>

#include "base/sorted.h"
#include "decoder/text/describe.h"

#define SOURCE_COLUMN 56
#define MAX_INDENT 40
#define REPORT_LINES 20
#define REPORT_THREADS 32
#define MAX_LIBRARY_NAMES 8

static void read_calls(struct last_calls *calls, struct symbols *symbols,
		       const struct trace_thread *thread, const struct history_options *options)
{
	struct call_rules rules = options->rules ? *options->rules : (struct call_rules){0};
	rules.inlines = !options->no_inlines;
	rules.runtime_is_library = true;
	size_t limit = options->lines ? options->lines : HISTORY_DEFAULT_LINES;
	last_calls_read(calls, symbols, thread, &rules, limit, NULL);
	if (calls->lines.count || rules.no_libcall || rules.nest_libcall || rules.only.count)
		return;
	/* None of the program's own code is in the history. */
	last_calls_deinit(calls);
	rules.nest_libcall = true;
	rules.inlines = false;
	last_calls_read(calls, symbols, thread, &rules, limit, NULL);
}

static void write_marks(struct buffer *text, const struct last_call *line)
{
	static const char *const starts[] = {
		[CALL_TAIL] = " [tail call]",
		[CALL_INLINED] = " [inlined]",
		[CALL_JUMPED_INTO] = " [jumped into]",
		[CALL_RETURNED_INTO] = " [returned to, in place of the caller]",
	};
	const struct call *call = &line->call;
	if (starts[call->start])
		buffer_append_text(text, starts[call->start]);
	if (call->start == CALL_HANDLER) {
		buffer_append_text(text, " [handler of ");
		describe_signal_name(text, call->signal);
		buffer_append_byte(text, ']');
	}
	if (line->recursion)
		buffer_printf(text, " [recursion, %" PRIu32 " deep]", line->recursion + 1);
	if (line->end == CALL_UNWOUND)
		buffer_append_text(text, " [unwound]");
	if (line->end == CALL_SUSPENDED)
		buffer_append_text(text, " [suspended]");
	if (line->pruned)
		buffer_append_text(text, " {...}");
	if (line->count > 1)
		buffer_printf(text, " x%" PRIu64, line->count);
}

/* The line of a library that calls the program says nothing, and is slow to find. */
static bool is_callback(const struct call *call)
{
	return call->site.module && call->site.module->system && !call->function->module->system;
}

static void write_line(struct buffer *text, const struct last_call *line)
{
	size_t start = text->size;
	buffer_printf(text, "%c %*s", line->open ? '>' : ' ', 2 * (int)MIN(line->depth, MAX_INDENT),
		      "");
	if (line->kind == LAST_EARLIER) {
		buffer_append_text(text, "...");
	} else if (line->kind == LAST_GAP) {
		buffer_printf(text, "[gap: %s]", describe_gap(line->gap));
	} else if (line->kind == LAST_RECURSION) {
		buffer_printf(text, "... %" PRIu64 " more levels, from %s on", line->count,
			      line->call.label->text);
	} else {
		buffer_append_text(text, line->call.label->text);
		write_marks(text, line);
		struct source_line source =
			is_callback(&line->call) ? (struct source_line){0} : call_line(&line->call);
		if (source.file)
			buffer_printf(text, "%*s from ",
				      (int)(SOURCE_COLUMN - MIN(SOURCE_COLUMN, text->size - start)),
				      "");
		source_line_append(text, source);
	}
	buffer_append_byte(text, '\n');
}

static bool is_program_code(const struct call *call)
{
	const struct function *function = call->function;
	return function->module->index && !function->module->system &&
	       !(function->roles & (FUNCTION_STARTUP | FUNCTION_STUB)) && !call_in_runtime(call);
}

/* Returns how many of the open calls there are, up to the innermost of the program's own. */
static size_t program_depth(const struct last_calls *calls)
{
	size_t depth = calls->stack.count;
	while (depth && !is_program_code(&calls->stack.items[depth - 1]))
		depth--;
	return depth;
}

/* Appends " at FILE:LINE" or " in MODULE" for the point that an open call has reached. */
static void write_position(struct buffer *text, const struct last_calls *calls, size_t index)
{
	const struct place *place = &calls->place;
	const struct module *module = calls->stack.items[index].function->module;
	struct source_line line = index + 1 < calls->stack.count
					  ? call_line(&calls->stack.items[index + 1])
					  : debug_info_line(place->module, calls->pc - place->bias);
	if (line.file)
		buffer_append_text(text, " at ");
	else if (module->index)
		buffer_printf(text, " in %s", module->name);
	source_line_append(text, line);
}

/* Appends the program's innermost function with its line, and at most `names` of the calls that are
 * open inside it. */
static void write_innermost(struct buffer *text, const struct last_calls *calls, size_t names)
{
	size_t depth = program_depth(calls);
	size_t count = calls->stack.count;
	if (depth) {
		buffer_append_text(text, calls->stack.items[depth - 1].label->text);
		write_position(text, calls, depth - 1);
	}
	const char *separator = depth ? ", inside " : "";
	const struct label *previous = NULL;
	for (size_t i = depth ? depth : count - MIN(count, names); i < count && names; i++) {
		const struct call *call = &calls->stack.items[i];
		if (call->label == previous || (previous && depth && !call->function->symbol))
			continue;
		buffer_printf(text, "%s%s", separator, call->label->text);
		separator = " > ";
		previous = call->label;
		names--;
	}
	const struct module *module = calls->stack.items[count - 1].function->module;
	if (depth < count && module->index)
		buffer_printf(text, " (%s)", module->name);
}

static void write_heading(struct buffer *text, const struct trace_thread *thread)
{
	describe_thread(text, thread);
	if (thread->signal.number) {
		buffer_append_text(text, " took ");
		describe_signal(text, thread);
	} else if (thread->ended) {
		buffer_append_text(text, ", which has ended");
	}
	buffer_append_byte(text, '\n');
}

static void write_stop(struct buffer *text, const struct last_calls *calls)
{
	if (!calls->pc && !calls->instructions)
		return;
	buffer_printf(text, "=> 0x%" PRIx64 " in ", calls->pc);
	write_innermost(text, calls, MAX_LIBRARY_NAMES);
	buffer_append_byte(text, '\n');
}

void history_write_thread(struct buffer *text, struct symbols *symbols,
			  const struct trace_thread *thread, const struct history_options *options)
{
	CLEANUP(last_calls_deinit) struct last_calls calls;
	read_calls(&calls, symbols, thread, options);
	write_heading(text, thread);
	if (!thread->pieces.count && !calls.lines.count)
		buffer_append_text(text, "  (no history was recorded)\n");
	else
		vector_each(line, &calls.lines)
			write_line(text, line);
	write_stop(text, &calls);
}

static void read_stack(struct last_calls *calls, struct symbols *symbols,
		       const struct trace_thread *thread, bool inlines, const core_frames *real)
{
	struct call_rules rules = {.inlines = inlines, .depth = 1};
	last_calls_read(calls, symbols, thread, &rules, 1, real);
}

void history_write_whereabouts(struct buffer *text, struct symbols *symbols,
			       const struct trace_thread *thread)
{
	CLEANUP(last_calls_deinit) struct last_calls calls;
	read_stack(&calls, symbols, thread, false, NULL);
	describe_thread(text, thread);
	if (calls.pc || calls.instructions) {
		buffer_append_text(text, thread->ended ? " ended in " : " is in ");
		write_innermost(text, &calls, 1);
	} else {
		buffer_append_text(text, " has no history");
	}
	buffer_append_byte(text, '\n');
}

void history_write_report(struct buffer *text, struct symbols *symbols)
{
	const struct trace *trace = symbols_trace(symbols);
	if (!trace->threads.count)
		return;
	const struct trace_thread *first = trace_signalled_thread(trace);
	first = first ? first : trace->threads.items[0];
	history_write_thread(text, symbols, first,
			     &(struct history_options){.lines = REPORT_LINES});
	size_t others = 0;
	vector_each(thread, &trace->threads)
		if (*thread != first && !(*thread)->ended && ++others <= REPORT_THREADS)
			history_write_whereabouts(text, symbols, *thread);
	if (others > REPORT_THREADS)
		buffer_printf(text, "and %zu more threads, which `trview history` shows\n",
			      others - REPORT_THREADS);
}

struct merged_line {
	uint64_t time;
	size_t order;
	pid_t tid;
	struct last_call line;
};

typedef VECTOR(struct merged_line) merged_lines;

static int compare_merged(const void *left, const void *right)
{
	const struct merged_line *a = left;
	const struct merged_line *b = right;
	int order = sorted_compare(left, right);
	return order ? order : (a->order > b->order) - (a->order < b->order);
}

static void merge_thread(merged_lines *merged, const struct last_calls *calls, pid_t tid)
{
	/* A line that is not a call goes with the call after it. */
	uint64_t time = UINT64_MAX;
	size_t first = merged->count;
	for (size_t i = calls->lines.count; i-- > 0;) {
		const struct last_call *line = &calls->lines.items[i];
		time = line->time ? MIN(time, line->time) : time;
		vector_push(merged, (struct merged_line){time, first + i, tid, *line});
	}
}

void history_write_merged(struct buffer *text, struct symbols *symbols,
			  const struct trace_thread *const *threads, size_t count,
			  const struct history_options *options)
{
	const struct trace *trace = symbols_trace(symbols);
	CLEANUP(buffer_deinit) struct buffer stops = {0};
	merged_lines merged = {0};
	uint64_t end = 0;
	/* Among calls that no stamp tells apart, the first thread's come last. */
	for (size_t i = count; i-- > 0;) {
		CLEANUP(last_calls_deinit) struct last_calls calls;
		read_calls(&calls, symbols, threads[i], options);
		merge_thread(&merged, &calls, threads[i]->tid);
		write_heading(&stops, threads[i]);
		write_stop(&stops, &calls);
	}
	SORT_VECTOR(&merged, compare_merged);
	vector_each(each, &merged)
		end = each->time == UINT64_MAX ? end : each->time;
	buffer_append_text(
		text, "The order is coarse: a call has the time of its thread's next system call, "
		      "or of the\nend, and may have begun at any time since the one before.\n"
		      "  BEFORE END      TID\n");
	vector_each(each, &merged) {
		CLEANUP(buffer_deinit) struct buffer age = {0};
		describe_duration(&age, trace_nanoseconds(trace, end - MIN(end, each->time)));
		buffer_printf(text, "%12s [%7d] ", buffer_text(&age), each->tid);
		write_line(text, &each->line);
	}
	buffer_append_text(text, buffer_text(&stops));
	vector_deinit(&merged);
}

void history_write_backtrace(struct buffer *text, struct symbols *symbols,
			     const struct trace_thread *thread, size_t limit,
			     const core_frames *real)
{
	CLEANUP(last_calls_deinit) struct last_calls calls;
	read_stack(&calls, symbols, thread, true, real);
	size_t count = calls.stack.count;
	if (!count)
		return;
	for (size_t number = 0; number < count; number++) {
		if (limit && count > limit && number == limit - limit / 4) {
			buffer_printf(text, "... %zu more frames\n", count - limit);
			number += count - limit - 1;
			continue;
		}
		const struct call *call = &calls.stack.items[count - 1 - number];
		buffer_printf(text, "#%-2zu %s", number, call->label->text);
		write_position(text, &calls, count - 1 - number);
		write_marks(text, &(struct last_call){.call = *call});
		buffer_append_byte(text, '\n');
	}
	const struct function *outermost = calls.stack.items[0].function;
	if (calls.stack.items[0].start == CALL_EARLIER &&
	    strcmp(calls.stack.items[0].label->text, "main") != 0 && !outermost->module->system &&
	    !(outermost->roles & FUNCTION_STARTUP))
		buffer_append_text(text,
				   "(any older frames were entered before the history begins)\n");
}
