/* trview timeline: a chart of which thread ran when, and how densely. */
#include "decoder/views/timeline.h"

#include <inttypes.h>
#include <langinfo.h>
#include <locale.h>

#include "base/printable.h"
#include "base/sorted.h"
#include "decoder/calls/call_hits.h"
#include "decoder/calls/stored_calls.h"
#include "decoder/text/describe.h"
#include "decoder/views/commands.h"
#include "decoder/views/common/turns.h"
#include "decoder/views/output/json.h"

/* The run is cut into this many slices of time, from which the chart's columns are made. */
#define SLICES 2048
#define MIN_WIDTH 20
#define TABLE_WIDTH 66
#define NAME_ROOM 20
#define QUICKLY_READ_WORDS (UINT64_C(1) << 23)
/* What follows a system call is taken to have run no slower than this; the rest of the time was
 * spent waiting. */
#define MAX_TICKS_PER_INSTRUCTION 16

struct timeline_settings {
	struct view_options view;
	const char *axis;
	const char *rows;
	uint64_t width;
};

struct thread_activity {
	uint64_t instructions;
	uint64_t first;
	uint64_t last;
	uint64_t pending; /* instructions since the last stamp */
	bool in_kernel;
	float *slices;
	bool marks[SLICES]; /* the slices in which the thread has hits */
	uint64_t hits;
	uint64_t off_cpu; /* in ticks */
};

struct chart {
	const struct view *view;
	struct range span;
	struct thread_activity *threads; /* by index */
	size_t width;
	double edges[SLICES + 1]; /* where each slice starts in the chart, in columns */
};

static double slice_at(const struct chart *self, uint64_t time)
{
	time = MIN(MAX(time, self->span.begin), self->span.end);
	return (double)(time - self->span.begin) * SLICES /
	       (double)(self->span.end - self->span.begin);
}

/* Shares `amount` out among the cells from `from` to `to`. */
static void share_out(float *cells, size_t count, double from, double to, double amount)
{
	size_t first = MIN((size_t)from, count - 1);
	if (to <= (double)first + 1 || first + 1 == count) {
		cells[first] += (float)amount;
		return;
	}
	for (size_t i = first; i < count && (double)i < to; i++)
		cells[i] += (float)(amount * (MIN(to, (double)i + 1) - MAX(from, (double)i)) /
				    (to - from));
}

/* Shares a thread's pending instructions out among the slices between two time stamps. */
static void place_pending(const struct chart *self, struct thread_activity *activity, uint64_t from,
			  uint64_t to)
{
	if (!activity->pending)
		return;
	to = MAX(from, to);
	if (activity->in_kernel)
		from = to - MIN(to - from, activity->pending * MAX_TICKS_PER_INSTRUCTION);
	if (!activity->slices) {
		activity->slices = xcalloc(SLICES, sizeof(*activity->slices));
		activity->first = from;
	}
	share_out(activity->slices, SLICES, slice_at(self, from), slice_at(self, to),
		  (double)activity->pending);
	activity->last = to;
	activity->instructions += activity->pending;
	activity->pending = 0;
}

static void take(void *context, struct call_event *event)
{
	const struct chart *self = context;
	struct thread_activity *activity = &self->threads[event->thread->index];
	uint64_t since = activity->last ?: event->thread->start_time;
	if (event->kind == CALL_STOP)
		place_pending(self, activity, since, event->at.time);
	if (event->kind == CALL_LEAVE && event->call->function->roles & FUNCTION_EVENT)
		activity->off_cpu += event->total.ticks;
	if (event->kind == CALL_HIT && !hit_is_bookkeeping(event->hit)) {
		activity->marks[MIN((size_t)slice_at(self, event->at.time), SLICES - 1)] = true;
		activity->hits++;
	}
	if (thread_has_stored_calls(event->thread)) {
		/* Calls that were stored without their blocks still say how much ran. */
		uint64_t ran = event->at.spent.instructions;
		activity->pending = ran - MIN(ran, activity->instructions);
		place_pending(self, activity, since, event->at.time);
	}
	if (event->kind != CALL_BLOCK)
		return;
	const struct flow_item *block = event->item;
	activity->pending += block->count;
	/* Stamps come too thickly to deal with each, and a float would lose such small sums. */
	uint64_t from = MAX(activity->last, activity->pending == block->count ? event->at.time : 0);
	if (activity->pending == block->count && !activity->in_kernel)
		activity->last = from;
	bool syscall = block->class == INSN_SYSCALL;
	if (block->time &&
	    (syscall || activity->in_kernel ||
	     block->time - activity->last > (self->span.end - self->span.begin) / SLICES / 4)) {
		place_pending(self, activity, from, block->time);
		activity->in_kernel = syscall;
	}
}

/* Along instructions, each slice is as wide as its share of all that ran. */
static void place_slices(struct chart *self, bool by_instructions)
{
	for (size_t i = 0; i < SLICES; i++) {
		double weight = !by_instructions;
		vector_each(thread, &self->view->threads)
			if (by_instructions && self->threads[(*thread)->index].slices)
				weight += self->threads[(*thread)->index].slices[i];
		self->edges[i + 1] = self->edges[i] + weight;
	}
	for (size_t i = 0; i <= SLICES && self->edges[SLICES] > 0; i++)
		self->edges[i] = self->edges[i] / self->edges[SLICES] * (double)self->width;
}

static void fill_chart(const struct chart *self, const struct thread_activity *activity,
		       float *cells)
{
	memset(cells, 0, self->width * sizeof(*cells));
	for (size_t i = 0; activity->slices && i < SLICES; i++)
		share_out(cells, self->width, self->edges[i], self->edges[i + 1],
			  activity->slices[i]);
}

pid_t timeline_parent_of(const struct trace_thread *thread)
{
	const struct trace_image *image = thread->image;
	while (!image->process.parent && image->previous)
		image = image->previous;
	return image->process.parent;
}

const char *timeline_bar(size_t level)
{
	static const char *const bars[] = {"·", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	static const char *const plain[] = {"_", ".", ":", "-", "=", "+", "*", "#", "@"};
	const char *const *levels = strcmp(nl_langinfo(CODESET), "UTF-8") ? plain : bars;
	return levels[MIN(level, TIMELINE_LEVELS)];
}

static void append_chart(const struct chart *self, struct buffer *text,
			 const struct thread_activity *activity, const float *cells, float peak)
{
	size_t first = (size_t)self->edges[(size_t)slice_at(self, activity->first)];
	size_t last = (size_t)self->edges[(size_t)slice_at(self, activity->last)];
	for (size_t i = 0; i < self->width; i++) {
		size_t level =
			cells[i] > 0 ? 1 + (size_t)(cells[i] / peak * (TIMELINE_LEVELS - 0.5F)) : 0;
		bool alive = level || (activity->slices && first <= i && i <= last);
		buffer_append_text(text, alive ? timeline_bar(level) : " ");
	}
}

static void append_row(const struct chart *self, struct buffer *text,
		       const struct trace_thread *thread, float *cells, float peak)
{
	const struct thread_activity *activity = &self->threads[thread->index];
	CLEANUP(buffer_deinit) struct buffer first = {0};
	CLEANUP(buffer_deinit) struct buffer last = {0};
	if (activity->slices) {
		describe_duration(&first, view_elapsed(self->view, activity->first));
		describe_duration(&last, view_elapsed(self->view, activity->last));
	}
	buffer_printf(text, "%7d %7d %7d %13" PRIu64 " %11s %11s |", thread->pid, thread->tid,
		      timeline_parent_of(thread), activity->instructions, buffer_text(&first),
		      buffer_text(&last));
	fill_chart(self, activity, cells);
	terminal_color(self->view->terminal, text, COLOR_GREEN);
	append_chart(self, text, activity, cells, peak);
	terminal_color(self->view->terminal, text, COLOR_NONE);
	buffer_append_byte(text, '|');
	vector_each(name, &thread->names) {
		buffer_append_text(text, name == thread->names.items ? " " : " > ");
		printable_append(text, *name);
	}
	buffer_append_byte(text, '\n');
}

/* Appends a line under a thread's row, if the thread has hits or was off its CPU. */
static void append_marks(const struct chart *self, struct buffer *text,
			 const struct thread_activity *activity)
{
	if (!activity->hits && !activity->off_cpu)
		return;
	buffer_printf(text, "%*s|", TABLE_WIDTH - 4, "");
	size_t start = text->size;
	buffer_printf(text, "%*s|", (int)self->width, "");
	for (size_t i = 0; i < SLICES; i++)
		if (activity->marks[i])
			text->data[start + MIN((size_t)self->edges[i], self->width - 1)] = '^';
	if (activity->hits)
		buffer_printf(text, " hits: %" PRIu64 "%s", activity->hits,
			      activity->off_cpu ? "," : "");
	if (activity->off_cpu) {
		buffer_append_text(text, " off its CPU: ");
		describe_duration(text, trace_nanoseconds(self->view->trace, activity->off_cpu));
	}
	buffer_append_byte(text, '\n');
}

static void write_text(const struct chart *self, float *cells, bool by_instructions)
{
	const struct view *view = self->view;
	float peak = 0;
	uint64_t instructions = 0;
	vector_each(thread, &view->threads) {
		fill_chart(self, &self->threads[(*thread)->index], cells);
		instructions += self->threads[(*thread)->index].instructions;
		for (size_t i = 0; i < self->width; i++)
			peak = MAX(peak, cells[i]);
	}
	CLEANUP(buffer_deinit) struct buffer text = {0};
	CLEANUP(buffer_deinit) struct buffer scale = {0};
	if (by_instructions)
		buffer_printf(&scale, "%" PRIu64 " insns", instructions);
	else
		describe_duration(&scale, view_elapsed(self->view, self->span.end));
	buffer_printf(&text, "%7s %7s %7s %13s %11s %11s |%*s| NAMES\n", "PID", "TID", "PARENT",
		      "INSTRUCTIONS", "FIRST", "LAST", (int)self->width, buffer_text(&scale));
	vector_each(thread, &view->threads) {
		append_row(self, &text, *thread, cells, peak);
		append_marks(self, &text, &self->threads[(*thread)->index]);
		view_flush(view, &text);
	}
}

static void write_json(const struct chart *self, float *cells)
{
	CLEANUP(json_deinit) struct json json = {0};
	json_open(&json, NULL, '{');
	json_open(&json, "threads", '[');
	vector_each(each, &self->view->threads) {
		const struct trace_thread *thread = *each;
		const struct thread_activity *activity = &self->threads[thread->index];
		json_open(&json, NULL, '{');
		json_number(&json, "pid", thread->pid);
		json_number(&json, "tid", thread->tid);
		json_number(&json, "parent", timeline_parent_of(thread));
		json_open(&json, "names", '[');
		vector_each(name, &thread->names)
			json_text(&json, NULL, *name);
		json_close(&json, ']');
		json_number(&json, "instructions", activity->instructions);
		json_number(&json, "first_ns", view_elapsed(self->view, activity->first));
		json_number(&json, "last_ns", view_elapsed(self->view, activity->last));
		json_number(&json, "hits", activity->hits);
		json_number(&json, "off_cpu_ns",
			    trace_nanoseconds(self->view->trace, activity->off_cpu));
		json_open(&json, "chart", '[');
		fill_chart(self, activity, cells);
		for (size_t i = 0; i < self->width; i++)
			json_number(&json, NULL, (uint64_t)cells[i]);
		json_close(&json, ']');
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_close(&json, '}');
	view_flush(self->view, &json.text);
}

int timeline_compare_threads(const void *left, const void *right)
{
	const struct trace_thread *a = *(const struct trace_thread *const *)left;
	const struct trace_thread *b = *(const struct trace_thread *const *)right;
	return a->pid != b->pid ? (a->pid > b->pid) - (a->pid < b->pid)
				: (a->index > b->index) - (a->index < b->index);
}

static struct error *show(struct view *view, const void *context)
{
	const struct timeline_settings *settings = context;
	const struct trace *trace = view->trace;
	bool by_instructions = settings->axis && !strcmp(settings->axis, "instructions");
	if (settings->axis && !by_instructions && strcmp(settings->axis, "time") != 0)
		return usage_error("--axis takes time or instructions, and not '%s'",
				   settings->axis);
	bool by_cpu = settings->rows && !strcmp(settings->rows, "cpu");
	if (settings->rows && !by_cpu && strcmp(settings->rows, "thread") != 0)
		return usage_error("--by takes thread or cpu, and not '%s'", settings->rows);
	if (by_cpu && !trace_has_turns(trace))
		return error_new("%s does not say which CPU ran what; record it with --system",
				 trace->name);
	size_t room =
		view->terminal->columns - MIN(view->terminal->columns, TABLE_WIDTH + NAME_ROOM);
	AUTO_FREE struct chart *self = xcalloc(1, sizeof(*self));
	AUTO_FREE struct thread_activity *threads =
		xcalloc(trace->threads.count + 1, sizeof(*threads));
	*self = (struct chart){
		view,
		{trace->start_time, trace->end_time},
		threads,
		MIN(settings->width ? settings->width : MAX(room, MIN_WIDTH), SLICES)};
	if (view->rules.times.end)
		self->span = (struct range){view->rules.times.begin,
					    MIN(view->rules.times.end, trace->end_time)};
	self->span.begin = MIN(self->span.begin, UINT64_MAX - 1);
	self->span.end = MAX(self->span.end, self->span.begin + 1);
	setlocale(LC_CTYPE, "");
	if (by_cpu || (trace_has_turns(trace) && !by_instructions)) {
		machine_timeline_write(view, self->span, self->width, by_cpu);
		return NULL;
	}
	/* The chart can be made from stamps that are closer than the slices. A few instructions may
	 * then go to the next column, so that a bar near a step comes out a step off. */
	if (view->words > QUICKLY_READ_WORDS)
		view->spacing = (self->span.end - self->span.begin) / SLICES / 2;
	view_read_calls_parallel(view, (struct call_sink){take, self}, 0, view_worker_count(view),
				 READ_COARSE);
	place_slices(self, by_instructions);
	SORT_VECTOR(&view->threads, timeline_compare_threads);
	AUTO_FREE float *cells = xcalloc(self->width, sizeof(*cells));
	if (view_goes_on(view) && settings->view.json)
		write_json(self, cells);
	else if (view_goes_on(view))
		write_text(self, cells, by_instructions);
	for (size_t i = 0; i < trace->threads.count; i++)
		free(threads[i].slices);
	return NULL;
}

VIEW_DEFINE_RUN(run, VIEW_HISTORY, show)

static const struct option_spec specs[] = {
	{"axis", 0, "WHAT", option_text, offsetof(struct timeline_settings, axis),
	 "chart along time, or along the instructions of all threads together"},
	{"by", 0, "WHAT", option_text, offsetof(struct timeline_settings, rows),
	 "for a trace of the whole machine: a row for each thread, or for each cpu"},
	{"width", 'w', "N", option_count, offsetof(struct timeline_settings, width),
	 "a chart of N columns"},
	VIEW_JSON_OPTION,
	{0},
};

const struct command timeline_command = {
	.name = "timeline",
	.usage = "[OPTION...] [FILE]",
	.summary = "which thread ran when, and how densely",
	.details = "A taller bar means more instructions. Of the filters, -F, -N and -r apply.\n"
		   "In a trace of the whole machine, it means more time on a CPU.",
	.groups = VIEW_GROUPS(specs),
	.settings_size = sizeof(struct timeline_settings),
	.run = run,
};
