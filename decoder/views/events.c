/* trview events: the hits of probes and kernel events, one by one or counted by key. */
#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "decoder/views/commands.h"
#include "decoder/views/histogram.h"
#include "decoder/views/output/json.h"

#define FOLLOW_MICROSECONDS 100000
#define NEEDS (VIEW_HISTORY | VIEW_OPERAND | VIEW_SOME_CALLS)
#define FLUSH_BYTES 65536
#define LIST_INDENT "                          "

struct events_settings {
	struct view_options view;
	const char *keys;
	const char *sums;
	bool follow;
	struct follow_progress *progress;
};

/* A follow_progress lasts from one reading of a growing file to the next. */
struct follow_progress {
	struct histogram *histogram;
	VECTOR(size_t) pieces; /* how many pieces of each thread's hits have been shown */
	bool started;
	bool stopped;
};

struct event_lister {
	const struct view *view;
	const struct events_settings *settings;
	struct map notes; /* a hit's key, to its struct hit_note from the history */
	struct json json; /* json.text also holds the output when that is plain text. */
};

/* A hit_note holds the lines that go under a hit. */
struct hit_note {
	struct buffer stack;
	struct buffer history;
};

static void note_deinit(struct hit_note *note)
{
	buffer_deinit(&note->stack);
	buffer_deinit(&note->history);
}

static bool is_chosen(const struct event_lister *self, const struct hit *hit)
{
	return !self->view->named.count ||
	       pattern_list_names(&self->view->named, NULL, hit->site->about.name);
}

static struct hit_note make_note(struct symbols *symbols, const struct hit *hit,
				 const struct hit_context *around)
{
	struct hit_note note = {0};
	struct hit_value values[SITE_MAX_FIELDS];
	hit_values(hit->site, hit->raw, values);
	for (size_t i = 0; i < hit->site->fields.count; i++) {
		if (values[i].known && values[i].field->format == FORMAT_STACK)
			hit_append_stack(&note.stack, symbols, hit, around, 0);
		else if (values[i].known && values[i].field->format == FORMAT_CALLS)
			hit_append_history(&note.history, symbols, hit, &values[i], around);
	}
	return note;
}

static uint64_t key_of(const struct hit *hit)
{
	return hit_key(hit->thread->tid, hit->raw->time, hit->site);
}

static void take_from_history(void *context, const struct hit *hit,
			      const struct hit_context *around)
{
	struct event_lister *self = context;
	struct histogram *histogram = self->settings->progress->histogram;
	if (!is_chosen(self, hit))
		return;
	if (histogram) {
		histogram_add(histogram, self->view->symbols, hit, around);
	} else if (!map_get(&self->notes, key_of(hit))) {
		struct hit_note note = make_note(self->view->symbols, hit, around);
		map_put(&self->notes, key_of(hit), (uintptr_t)xmemdup(&note, sizeof(note)));
	}
}

static void value_to_json(struct json *json, struct symbols *symbols, const struct hit *hit,
			  const struct hit_value *value)
{
	enum field_format format = value->field->format;
	CLEANUP(buffer_deinit) struct buffer text = {0};
	bool is_text = value->known && format == FORMAT_STRING && !(value->number & COUNTED_NULL);
	if (is_text)
		buffer_append(&text, value->bytes.data, value->bytes.size);
	else
		hit_append_value(&text, symbols, hit, value);
	const char *shown = buffer_text(&text);
	bool is_number = !format_is_counted(format) && *shown &&
			 !shown[strspn(shown, "-+0123456789.e")] && format != FORMAT_OCTAL &&
			 format != FORMAT_ENUM && format != FORMAT_SYMBOL;
	if (is_number || (value->known && format == FORMAT_BOOL))
		json_format(json, value->field->name, "%s", shown);
	else
		json_text(json, value->field->name,
			  value->known && format == FORMAT_STRING && !is_text ? NULL : shown);
}

static void hit_to_json(struct event_lister *self, const struct hit *hit, uint64_t nanoseconds,
			struct hit_note *note)
{
	struct json *json = &self->json;
	struct hit_value values[SITE_MAX_FIELDS];
	hit_values(hit->site, hit->raw, values);
	json_open(json, NULL, '{');
	json_number(json, "time_ns", nanoseconds);
	json_number(json, "tid", hit->thread->tid);
	json_text(json, "place", hit->site->about.name);
	json_open(json, "values", '{');
	for (size_t i = 0; i < hit->site->fields.count && !hit_value_is_list(&values[i]); i++)
		value_to_json(json, self->view->symbols, hit, &values[i]);
	json_close(json, '}');
	if (note->stack.size)
		lines_to_json(json, "stack", buffer_text(&note->stack));
	if (note->history.size)
		lines_to_json(json, "history", buffer_text(&note->history));
	json_close(json, '}');
}

static void list_hit(struct event_lister *self, const struct hit *hit, struct hit_note *note)
{
	uint64_t ns = view_elapsed(self->view, hit->raw->time);
	struct buffer *text = &self->json.text;
	if (self->settings->view.json) {
		hit_to_json(self, hit, ns, note);
	} else {
		buffer_printf(text, "%5" PRIu64 ".%06" PRIu64 " [%7d]  ", ns / 1000000000,
			      ns / 1000 % 1000000, hit->thread->tid);
		hit_append(text, self->view->symbols, hit);
		buffer_append_byte(text, '\n');
		lines_indent(text, buffer_text(&note->stack), LIST_INDENT "at ");
		lines_indent(text, buffer_text(&note->history), LIST_INDENT "after ");
	}
	if (text->size >= FLUSH_BYTES)
		view_flush(self->view, text);
}

static void read_in_order(struct event_lister *self, bool walked)
{
	const struct view *view = self->view;
	struct histogram *histogram = self->settings->progress->histogram;
	CLEANUP(hit_reader_close)
	struct hit_reader *reader = hit_reader_open(view->trace, view->threads.items,
						    view->threads.count, ALL_SITE_KINDS);
	size_t count = 0;
	for (const struct hit *hit; (hit = hit_reader_peek(reader)); hit_reader_skip(reader)) {
		if (++count % VIEW_BATCH == 0 && !view_goes_on(view))
			return;
		struct hit_note *noted =
			walked ? (void *)(uintptr_t)map_get(&self->notes, key_of(hit)) : NULL;
		if (walked ? !noted : !is_chosen(self, hit) || !hit_is_in_range(view, hit))
			continue;
		if (histogram) {
			histogram_add(histogram, view->symbols, hit, NULL);
			continue;
		}
		CLEANUP(note_deinit)
		struct hit_note own =
			noted ? (struct hit_note){0} : make_note(view->symbols, hit, NULL);
		list_hit(self, hit, noted ? noted : &own);
	}
}

/* The stub cannot stop a thread at a kernel event, so the stacks of such events come from the
 * history. */
static bool has_kernel_lists(const struct trace *trace)
{
	vector_each(site, &trace->sites)
		for (size_t i = 0;
		     *site && (*site)->about.kind == SITE_KERNEL && i < (*site)->fields.count; i++)
			if (hit_value_is_list(&(struct hit_value){&(*site)->fields.items[i]}))
				return true;
	return false;
}

static void lister_deinit(struct event_lister *self)
{
	for (size_t i = 0; i < self->notes.capacity; i++) {
		AUTO_FREE struct hit_note *note = (void *)(uintptr_t)self->notes.slots[i].value;
		if (note)
			note_deinit(note);
	}
	map_deinit(&self->notes);
	json_deinit(&self->json);
}

static struct error *check_events(const struct view *view, const struct events_settings *settings)
{
	const struct trace *trace = view->trace;
	if ((view->rules.only.count || view->rules.never.count) && !trace->recording.timed_calls)
		return error_new(
			"-F and -N need the times of calls, which %s lacks; to choose hits by "
			"their place, name it after the file",
			trace->name);
	if (!trace->sites.count && trace->complete && !settings->view.json)
		notice("%s has no hits; record with --probe, -A, -R, -E or --leaks", trace->name);
	bool may_grow = settings->follow && !trace->complete;
	return settings->keys && trace->sites.count && !may_grow
		       ? histogram_check(settings->progress->histogram, trace)
		       : NULL;
}

static struct error *show_events(struct view *view, const void *context)
{
	const struct events_settings *settings = context;
	struct follow_progress *progress = settings->progress;
	struct histogram *histogram = progress->histogram;
	CLEANUP(lister_deinit) struct event_lister self = {view, settings};
	TRY(check_events(view, settings));
	bool walks =
		view->rules.only.count || view->rules.never.count ||
		(histogram ? histogram_needs_stacks(histogram) : has_kernel_lists(view->trace));
	if (!histogram && settings->view.json)
		json_open(&self.json, NULL, '[');
	else if (!histogram && !progress->started && view->trace->sites.count)
		buffer_append_text(&self.json.text, "#       TIME      TID   EVENT\n");
	if (walks)
		hit_walk(view, ALL_SITE_KINDS, take_from_history, &self);
	if (!walks || !histogram)
		read_in_order(&self, walks);
	if (histogram && progress->started) /* On a terminal, it replaces the last table. */
		buffer_append_text(&self.json.text, isatty(STDOUT_FILENO) ? "\033[H\033[J" : "\n");
	if (histogram)
		histogram_write(histogram, &self.json.text, settings->view.json);
	else if (settings->view.json)
		json_close(&self.json, ']');
	view_flush(view, &self.json.text);
	progress->started |= view->trace->sites.count > 0;
	progress->stopped = fflush(view->out) != 0 || !view_goes_on(view);
	return NULL;
}

/* Takes what has been shown out of the trace. Returns whether anything is left. */
static bool keep_unseen_hits(struct trace *trace, struct follow_progress *progress)
{
	bool any = false;
	for (size_t i = 0; i < trace->threads.count; i++) {
		if (progress->pieces.count == i)
			vector_push(&progress->pieces, 0);
		__typeof__(&trace->threads.items[i]->hits) hits = &trace->threads.items[i]->hits;
		size_t shown = MIN(progress->pieces.items[i], hits->count);
		progress->pieces.items[i] = hits->count;
		hits->count -= shown;
		if (hits->count)
			memmove(hits->items, hits->items + shown,
				hits->count * sizeof(*hits->items));
		any |= hits->count;
	}
	return any;
}

/* Shows the hits of a file as it grows. The file may not be there yet. It is opened anew each time,
 * which reads only the headers of its chunks. */
static struct error *follow(struct invocation *invocation, const struct events_settings *settings)
{
	const char *path = invocation->count ? invocation->operands[0] : VIEW_DEFAULT_FILE;
	for (bool told = false; !settings->progress->stopped && !terminal_interrupted();
	     usleep(FOLLOW_MICROSECONDS)) {
		struct stat status;
		if (stat(path, &status) == 0 ? status.st_size < TRACE_HEADER_BYTES
					     : errno == ENOENT) {
			if (!told)
				notice("waiting for %s", path);
			told = true;
			continue;
		}
		CLEANUP(view_file_close)
		struct view_file file = {.sysroot = settings->view.sysroot};
		TRY(trace_open(path, &file.trace));
		file.symbols = symbols_create(file.trace, settings->view.sysroot);
		struct invocation once = *invocation;
		once.context = &file;
		if (keep_unseen_hits(file.trace, settings->progress) ||
		    (file.trace->complete && !settings->progress->started))
			TRY(view_run(&once, NEEDS | VIEW_NO_PAGER, show_events));
		if (file.trace->complete || file.trace->core)
			break;
	}
	return NULL;
}

static struct error *run_events(struct invocation *invocation)
{
	struct events_settings *settings = invocation->settings;
	struct follow_progress progress = {0};
	settings->progress = &progress;
	if (settings->sums && !settings->keys)
		return usage_error("--sum goes with --hist");
	CLEANUP(histogram_destroy) struct histogram *histogram = NULL;
	if (settings->keys)
		TRY(histogram_create(settings->keys, settings->sums, &histogram));
	progress.histogram = histogram;
	struct error *error = settings->follow ? follow(invocation, settings)
					       : view_run(invocation, NEEDS, show_events);
	vector_deinit(&progress.pieces);
	return error;
}

#define FIELD(name) .offset = offsetof(struct events_settings, name)

static const struct option_spec specs[] = {
	{"hist", 0, "KEY,...", option_text, FIELD(keys),
	 "count by key: a field, FIELD.log2 for buckets, thread, place or stack"},
	{"sum", 0, "FIELD,...", option_text, FIELD(sums),
	 "with --hist: what to add up; by default the other numbers"},
	{"follow", 0, NULL, option_set, FIELD(follow), "go on reading while the program runs"},
	VIEW_JSON_OPTION,
	{0},
};

const struct command events_command = {
	.name = "events",
	.usage = "[FILE] [PLACE]",
	.summary = "the hits of probes and kernel events, or a histogram of them",
	.details =
		"One line for each hit, with its time in seconds, its thread, its place and its\n"
		"values. PLACE is a name or a pattern. -F and -N choose by the calls around a hit.",
	.groups = VIEW_GROUPS(specs),
	.order = OPTIONS_ANYWHERE,
	.settings_size = sizeof(struct events_settings),
	.run = run_events,
};
