/* trview timeline for a trace of the whole machine: when each thread had a CPU, and which. */
#include <inttypes.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/hits/hit_reader.h"
#include "decoder/text/describe.h"
#include "decoder/views/common/turns.h"
#include "decoder/views/output/json.h"
#include "decoder/views/timeline.h"

/* A row is a thread, a CPU, or one thread's share of a CPU. */
struct machine_row {
	uint64_t busy; /* in ticks */
	const struct trace_thread *thread;
	struct range times;
	uint64_t turns;
	uint64_t *cells; /* the ticks in each column */
};

typedef VECTOR(struct machine_row) machine_rows;

struct machine_chart {
	const struct view *view;
	struct range span;
	size_t width;
	struct json json; /* json.text also holds the output when that is plain text. */
};

static uint64_t column_start(const struct machine_chart *self, size_t column)
{
	return self->span.begin +
	       (uint64_t)((unsigned __int128)(self->span.end - self->span.begin) * column /
			  self->width);
}

static size_t column_at(const struct machine_chart *self, uint64_t time)
{
	time = MIN(MAX(time, self->span.begin), self->span.end - 1);
	return (size_t)((unsigned __int128)(time - self->span.begin) * self->width /
			(self->span.end - self->span.begin));
}

static void add_turn(const struct machine_chart *self, struct machine_row *row, struct range times)
{
	if (!row->turns++) {
		row->cells = xcalloc(self->width, sizeof(*row->cells));
		row->times = times;
	}
	row->times.end = MAX(row->times.end, times.end);
	row->busy += times.end - times.begin;
	for (size_t i = column_at(self, times.begin); i <= column_at(self, times.end); i++) {
		uint64_t end = MIN(times.end, column_start(self, i + 1));
		row->cells[i] += end - MIN(end, MAX(times.begin, column_start(self, i)));
	}
}

static void rows_deinit(machine_rows *rows)
{
	vector_each(row, rows)
		free(row->cells);
	vector_deinit(rows);
}

/* Returns a row for each thread that had a turn on a CPU, or with -1 on any. */
static machine_rows rows_by_thread(const struct machine_chart *self, const turn_list *turns,
				   int cpu)
{
	machine_rows rows = {0};
	CLEANUP(map_deinit) struct map places = {0};
	vector_each(turn, turns) {
		if (cpu >= 0 && turn->cpu != (unsigned)cpu)
			continue;
		if (!rows.items || !map_get(&places, turn->thread->index)) {
			vector_push(&rows, (struct machine_row){.thread = turn->thread});
			map_put(&places, turn->thread->index, rows.count);
		}
		add_turn(self, &rows.items[map_get(&places, turn->thread->index) - 1], turn->times);
	}
	return rows;
}

static void append_duration(struct buffer *text, int width, uint64_t nanoseconds)
{
	CLEANUP(buffer_deinit) struct buffer shown = {0};
	describe_duration(&shown, nanoseconds);
	buffer_printf(text, "%*s", width, buffer_text(&shown));
}

/* A full bar means a CPU for the whole of the column. */
static void append_row(struct machine_chart *self, const struct machine_row *row)
{
	const struct view *view = self->view;
	struct buffer *text = &self->json.text;
	append_duration(text, 14, trace_nanoseconds(view->trace, row->busy));
	append_duration(text, 12, view_elapsed(view, row->times.begin));
	append_duration(text, 12, view_elapsed(view, row->times.end));
	buffer_append_text(text, " |");
	terminal_color(view->terminal, text, COLOR_GREEN);
	for (size_t i = 0; i < self->width; i++) {
		double share = (double)row->cells[i] /
			       (double)MAX(column_start(self, i + 1) - column_start(self, i), 1);
		size_t level =
			row->cells[i] ? 1 + (size_t)(MIN(share, 1) * (TIMELINE_LEVELS - 0.5)) : 0;
		bool alive = column_at(self, row->times.begin) <= i &&
			     i <= column_at(self, row->times.end);
		buffer_append_text(text, alive ? timeline_bar(level) : " ");
	}
	terminal_color(view->terminal, text, COLOR_NONE);
	buffer_append_byte(text, '|');
	for (size_t i = 0; row->thread && i < row->thread->names.count; i++) {
		buffer_append_text(text, i ? " > " : " ");
		printable_append(text, row->thread->names.items[i]);
	}
	buffer_append_byte(text, '\n');
}

/* Writes the fields that every row has. */
static void row_to_json(struct machine_chart *self, const struct machine_row *row)
{
	const struct trace *trace = self->view->trace;
	struct json *json = &self->json;
	if (row->thread) {
		json_number(json, "pid", row->thread->pid);
		json_number(json, "tid", row->thread->tid);
		json_number(json, "parent", timeline_parent_of(row->thread));
		json_open(json, "names", '[');
		vector_each(name, &row->thread->names)
			json_text(json, NULL, *name);
		json_close(json, ']');
	}
	json_number(json, "on_cpu_ns", trace_nanoseconds(trace, row->busy));
	json_number(json, "turns", row->turns);
	json_number(json, "first_ns", view_elapsed(self->view, row->times.begin));
	json_number(json, "last_ns", view_elapsed(self->view, row->times.end));
	json_open(json, "chart", '[');
	for (size_t i = 0; i < self->width; i++)
		json_number(json, NULL, trace_nanoseconds(trace, row->cells[i]));
	json_close(json, ']');
}

static void threads_to_json(struct machine_chart *self, const machine_rows *rows)
{
	json_open(&self->json, "threads", '[');
	vector_each(row, rows) {
		json_open(&self->json, NULL, '{');
		row_to_json(self, row);
		json_close(&self->json, '}');
	}
	json_close(&self->json, ']');
}

/* Appends a line under a thread's row, if the thread has hits. */
static void append_hits(struct machine_chart *self, const struct trace_thread *thread)
{
	CLEANUP(hit_reader_close)
	struct hit_reader *reader = hit_reader_open(self->view->trace, &thread, 1,
						    ALL_SITE_KINDS & ~(1U << SITE_OFF_CPU));
	AUTO_FREE char *marks = xasprintf("%*s", (int)self->width, "");
	uint64_t count = 0;
	for (const struct hit *hit; (hit = hit_reader_peek(reader)); hit_reader_skip(reader)) {
		if (hit->raw->time >= self->span.begin && hit->raw->time <= self->span.end) {
			marks[column_at(self, hit->raw->time)] = '^';
			count++;
		}
	}
	if (count)
		buffer_printf(&self->json.text, "%62s|%s| hits: %" PRIu64 "\n", "", marks, count);
}

static void append_heading(struct machine_chart *self, const char *first, const char *second,
			   const char *third)
{
	struct buffer *text = &self->json.text;
	buffer_printf(text, "%7s %7s %7s %13s %11s %11s |", first, second, third, "ON A CPU",
		      "FIRST", "LAST");
	append_duration(text, (int)self->width, view_elapsed(self->view, self->span.end));
	buffer_append_text(text, "| NAMES\n");
}

static int compare_by_process(const void *left, const void *right)
{
	return timeline_compare_threads(&((const struct machine_row *)left)->thread,
					&((const struct machine_row *)right)->thread);
}

static int compare_busiest_first(const void *left, const void *right)
{
	return sorted_compare(right, left) ?: compare_by_process(left, right);
}

static void write_threads(struct machine_chart *self, const turn_list *turns)
{
	CLEANUP(rows_deinit) machine_rows rows = rows_by_thread(self, turns, -1);
	SORT_VECTOR(&rows, compare_by_process);
	if (self->view->options->json) {
		threads_to_json(self, &rows);
		return;
	}
	append_heading(self, "PID", "TID", "PARENT");
	vector_each(row, &rows) {
		buffer_printf(&self->json.text, "%7d %7d %7d", row->thread->pid, row->thread->tid,
			      timeline_parent_of(row->thread));
		append_row(self, row);
		append_hits(self, row->thread);
		view_flush(self->view, &self->json.text);
	}
}

static void write_cpu_rows(struct machine_chart *self, const turn_list *turns, unsigned cpu)
{
	struct machine_row whole = {0};
	vector_each(turn, turns)
		if (turn->cpu == cpu)
			add_turn(self, &whole, turn->times);
	if (!whole.turns)
		return;
	CLEANUP(rows_deinit) machine_rows rows = rows_by_thread(self, turns, (int)cpu);
	SORT_VECTOR(&rows, compare_busiest_first);
	struct buffer *text = &self->json.text;
	if (self->view->options->json) {
		json_open(&self->json, NULL, '{');
		json_number(&self->json, "cpu", cpu);
		row_to_json(self, &whole);
		threads_to_json(self, &rows);
		json_close(&self->json, '}');
	} else {
		buffer_printf(text, "%7u %15s", cpu, "");
		append_row(self, &whole);
		vector_each(row, &rows) {
			buffer_printf(text, "%7s %7d %7d", "", row->thread->pid, row->thread->tid);
			append_row(self, row);
		}
	}
	free(whole.cells);
}

void machine_timeline_write(struct view *view, struct range span, size_t width, bool by_cpu)
{
	struct machine_chart self = {view, span, width};
	AUTO_VECTOR turn_list turns = turns_read(view, view->threads.items, view->threads.count);
	bool json = view->options->json;
	if (json)
		json_open(&self.json, NULL, '{');
	if (by_cpu && json)
		json_open(&self.json, "cpus", '[');
	else if (by_cpu)
		append_heading(&self, "CPU", "PID", "TID");
	else
		write_threads(&self, &turns);
	for (size_t cpu = 0, count = by_cpu ? turns_cpu_count(&turns) : 0; cpu < count; cpu++)
		write_cpu_rows(&self, &turns, cpu);
	if (by_cpu && json)
		json_close(&self.json, ']');
	if (json)
		json_close(&self.json, '}');
	view_flush(view, &self.json.text);
	json_deinit(&self.json);
}
