#include "decoder/views/replay_lines.h"

#include <inttypes.h>

#include "base/printable.h"
#include "decoder/text/describe.h"

#define FLUSH_BYTES 16384
/* Deeper calls are shown at this level, so that a runaway recursion does not fill the disk. */
#define MAX_INDENT 200
#define SLOW_NS 1000000

enum {
	DURATION,
	TID,
	ADDRESS,
	TIME,
	DELTA,
	ELAPSED,
	INSTRUCTIONS,
	MODULE,
	TASK,
	COLUMNS
};

static const struct column columns[] = {
	[DURATION] = {"duration", "DURATION", "INSNS"},
	[TID] = {"tid", "TID  "},
	[ADDRESS] = {"addr", "ADDRESS"},
	[TIME] = {"time", "TIMESTAMP"},
	[DELTA] = {"delta", "TIMEDELTA"},
	[ELAPSED] = {"elapsed", "ELAPSED"},
	[INSTRUCTIONS] = {"insns", "INSNS", .alias = "instructions"},
	[MODULE] = {"module", "MODULE NAME"},
	[TASK] = {"task", "TASK NAME"},
	{0},
};

static const int widths[COLUMNS] = {10, 9, 12, 18, 10, 10, 10, 16, 15};

struct error *replay_lines_init(struct replay_lines *lines, const struct view *view,
				const char *fields)
{
	*lines = (struct replay_lines){view, COLUMN_BIT(DURATION) | COLUMN_BIT(TID)};
	TRY(columns_choose(columns, fields, &lines->chosen));
	if (!lines->chosen)
		return NULL;
	for (unsigned column = 0; column < COLUMNS; column++)
		if (lines->chosen & COLUMN_BIT(column))
			buffer_printf(&lines->text, " %*s", widths[column] - (column == DURATION),
				      column_heading(&columns[column], view->timed));
	lines->text.data[0] = '#';
	buffer_append_text(&lines->text, "    FUNCTION\n");
	return NULL;
}

void replay_lines_deinit(struct replay_lines *lines)
{
	view_flush(lines->view, &lines->text);
	buffer_deinit(&lines->text);
	buffer_deinit(&lines->cell);
}

static void append_spaces(struct buffer *text, size_t count)
{
	memset(buffer_reserve(text, count + 1), ' ', count);
	text->size += count;
}

static uint64_t monotonic_time(const struct trace *trace, uint64_t time)
{
	const struct chunk_clock *clock = &trace->clock;
	return time < clock->time
		       ? clock->monotonic_ns - trace_nanoseconds(trace, clock->time - time)
		       : clock->monotonic_ns + trace_nanoseconds(trace, time - clock->time);
}

static void fill_cell(struct replay_lines *lines, unsigned column, const struct call_event *event,
		      const struct call_event *leave)
{
	const struct view *view = lines->view;
	const struct trace *trace = view->trace;
	struct buffer *cell = &lines->cell;
	uint64_t time = event->at.time;
	const struct function *function = event->kind <= CALL_LEAVE ? event->call->function : NULL;
	if (column == DURATION && leave) {
		view_append_cost(view, cell, leave->total);
	} else if (column == TID) {
		buffer_printf(cell, "[%7d]", event->thread->tid);
	} else if (column == ADDRESS && function) {
		buffer_printf(cell, "%" PRIx64, function->range.begin);
	} else if (column == TIME) {
		uint64_t nanoseconds = monotonic_time(trace, time);
		buffer_printf(cell, "%" PRIu64 ".%09" PRIu64, nanoseconds / 1000000000,
			      nanoseconds % 1000000000);
	} else if (column == DELTA && lines->last_time) {
		describe_duration(cell,
				  trace_nanoseconds(trace, time - MIN(time, lines->last_time)));
	} else if (column == ELAPSED) {
		describe_duration(cell, view_elapsed(view, time));
	} else if (column == INSTRUCTIONS && leave) {
		buffer_printf(cell, "%" PRIu64, leave->total.instructions);
	} else if (column == MODULE && function) {
		buffer_append_text(cell, function->module->name);
	} else if (column == TASK) {
		printable_append(cell, trace_thread_name(event->thread));
	}
}

static void add_cells(struct replay_lines *lines, const struct call_event *event,
		      const struct call_event *leave)
{
	const struct view *view = lines->view;
	struct buffer *text = &lines->text;
	for (uint32_t left = lines->chosen; left; left &= left - 1) {
		unsigned column = __builtin_ctz(left);
		lines->cell.size = 0;
		fill_cell(lines, column, event, leave);
		append_spaces(text,
			      1 + widths[column] - MIN((size_t)widths[column], lines->cell.size));
		bool slow = column == DURATION && leave && view->terminal->colored && view->timed &&
			    view_amount(view, leave->total.ticks) >= SLOW_NS;
		if (slow)
			terminal_color(view->terminal, text, COLOR_YELLOW);
		buffer_append_text(text, buffer_text(&lines->cell));
		if (slow)
			terminal_color(view->terminal, text, COLOR_NONE);
	}
	if (lines->chosen)
		buffer_append_text(text, " | ");
	lines->last_time = event->at.time;
}

static void open_comment(struct replay_lines *lines)
{
	terminal_color(lines->view->terminal, &lines->text, COLOR_DIM);
	buffer_append_text(&lines->text, "/* ");
}

static void close_comment(struct replay_lines *lines)
{
	buffer_append_text(&lines->text, " */");
	terminal_color(lines->view->terminal, &lines->text, COLOR_NONE);
}

static const char *remark_on_end(const struct call_event *leave)
{
	return leave->end == CALL_UNWOUND     ? ", unwound"
	       : leave->end == CALL_SUSPENDED ? ", suspended"
					      : "";
}

static void add_remarks(struct replay_lines *lines, const struct call *call,
			const struct call_event *leave)
{
	struct buffer *remarks = &lines->cell;
	remarks->size = 0;
	if (call->start == CALL_HANDLER) {
		buffer_append_text(remarks, ", on ");
		describe_signal_name(remarks, call->signal);
	}
	if (call->inlined)
		buffer_append_text(remarks, ", inlined");
	if (call->continued)
		buffer_append_text(remarks, ", continued");
	if (leave)
		buffer_append_text(remarks, remark_on_end(leave));
	struct source_line line =
		lines->view->options->srcline ? call_line(call) : (struct source_line){0};
	if (line.file)
		buffer_append_text(remarks, ", from ");
	source_line_append(remarks, line);
	if (!remarks->size)
		return;
	buffer_append_byte(&lines->text, ' ');
	open_comment(lines);
	buffer_append_text(&lines->text, buffer_text(remarks) + 2);
	close_comment(lines);
}

static void add_comment(struct replay_lines *lines, const struct call_event *event)
{
	struct buffer *text = &lines->text;
	open_comment(lines);
	if (event->kind <= CALL_LEAVE) {
		buffer_append_text(text, event->call->label->text);
		buffer_append_text(text, event->kind == CALL_LEAVE ? remark_on_end(event) : "");
	} else if (event->kind == CALL_HIT) {
		buffer_append_text(text, event->values);
	} else {
		describe_event(text, event);
	}
	close_comment(lines);
}

static void add_call(struct replay_lines *lines, const struct call_event *enter,
		     const struct call_event *leave)
{
	struct buffer *text = &lines->text;
	const char *name = enter->call->label->text;
	buffer_append_text(text, name);
	if (enter->call->continued)
		buffer_append_text(text, "...");
	else if (enter->values)
		buffer_printf(text, "(%s)", enter->values);
	else if (text->data[text->size - 1] != ')' || strstr(name, "operator()"))
		buffer_append_text(text, "()"); /* A full C++ name has its parameters already. */
	if (leave && leave->values)
		buffer_printf(text, " = %s", leave->values);
	buffer_append_text(text, leave ? ";" : " {");
	add_remarks(lines, enter->call, leave);
}

void replay_lines_add(struct replay_lines *lines, const struct call_event *event,
		      const struct call_event *leave)
{
	struct buffer *text = &lines->text;
	add_cells(lines, event, event->kind == CALL_LEAVE ? event : leave);
	append_spaces(text,
		      2 * MIN(event->depth - MIN(event->depth, lines->base_depth), MAX_INDENT));
	if (event->kind == CALL_ENTER && !(event->call->function->roles & FUNCTION_EVENT)) {
		add_call(lines, event, leave);
	} else {
		buffer_append_text(text, event->kind == CALL_LEAVE ? "} " : "");
		if (event->kind == CALL_LEAVE && event->values)
			buffer_printf(text, "= %s; ", event->values);
		add_comment(lines, event);
	}
	buffer_append_byte(text, '\n');
	if (text->size >= FLUSH_BYTES)
		view_flush(lines->view, text);
}
