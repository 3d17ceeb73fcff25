/* Writes the Trace Event format of Perfetto and Chrome. Where calls have no times, an instruction
 * is drawn as a nanosecond. With --on-cpu, each thread's axis is its own time on the CPU. */
#include <inttypes.h>

#include "decoder/calls/call_hits.h"
#include "decoder/export/formats.h"
#include "decoder/hits/hit_text.h"
#include "decoder/text/describe.h"
#include "decoder/views/common/turns.h"
#include "decoder/views/output/json.h"

#define FLUSH_BYTES 65536
/* The kernel gives no thread an id from here up, so these are free for tracks of other kinds. */
#define UNUSED_IDS (1 << 22)

struct chrome_writer {
	const struct view *view;
	struct json json;
};

static void open_event(struct json *json, const char *phase, const struct trace_thread *thread)
{
	json_open(json, NULL, '{');
	json_format(json, "ph", "\"%s\",\"pid\":%d,\"tid\":%d", phase, thread->pid, thread->tid);
}

static void put_name(struct json *json, const struct trace_thread *thread, const char *kind,
		     const char *name)
{
	open_event(json, "M", thread);
	json_text(json, "name", kind);
	json_open(json, "args", '{');
	json_text(json, "name", name);
	json_close(json, '}');
	json_close(json, '}');
}

static void put_remark(struct json *json, const struct call_event *event)
{
	CLEANUP(buffer_deinit) struct buffer name = {0};
	describe_event(&name, event);
	json_text(json, "name", buffer_text(&name));
	json_text(json, "s", "t");
}

static void put_hit(struct chrome_writer *self, const struct hit *hit)
{
	struct json *json = &self->json;
	struct hit_value values[SITE_MAX_FIELDS];
	CLEANUP(buffer_deinit) struct buffer text = {0};
	hit_values(hit->site, hit->raw, values);
	json_text(json, "name", hit->site->about.name);
	json_text(json, "s", "t");
	json_open(json, "args", '{');
	for (size_t i = 0; i < hit->site->fields.count; i++, text.size = 0) {
		if (hit_value_is_list(&values[i]))
			continue;
		hit_append_value(&text, self->view->symbols, hit, &values[i]);
		json_text(json, values[i].field->name, buffer_text(&text));
	}
	json_close(json, '}');
}

static void put_call(struct json *json, const struct call_event *event)
{
	const char *name = event->call->label->text;
	AUTO_FREE char *part = event->call->continued ? xasprintf("%s (continued)", name) : NULL;
	json_text(json, "name", part ?: name);
	if (!event->values)
		return;
	json_open(json, "args", '{');
	json_text(json, event->kind == CALL_ENTER ? "arguments" : "retval", event->values);
	json_close(json, '}');
}

static void take(void *context, struct call_event *event)
{
	struct chrome_writer *self = context;
	struct json *json = &self->json;
	if (event->kind == CALL_SYSCALL ||
	    (event->kind == CALL_HIT && hit_is_bookkeeping(event->hit)) ||
	    (event->kind == CALL_STOP && !event->thread->signal.number))
		return;
	const struct view *view = self->view;
	uint64_t time = view->timed && !view->rules.on_cpu
				? view_elapsed(view, event->at.time)
				: view_amount(view, view_measure(view, event->at.spent));
	open_event(json,
		   event->kind == CALL_ENTER   ? "B"
		   : event->kind == CALL_LEAVE ? "E"
					       : "i",
		   event->thread);
	json_format(json, "ts", "%" PRIu64 ".%03" PRIu64, time / 1000, time % 1000);
	if (event->kind <= CALL_LEAVE)
		put_call(json, event);
	else if (event->kind == CALL_HIT)
		put_hit(self, event->hit);
	else
		put_remark(json, event);
	json_close(json, '}');
	if (json->text.size >= FLUSH_BYTES)
		view_flush(self->view, &json->text);
}

static void put_span(struct chrome_writer *self, const struct turn *turn)
{
	uint64_t start = view_elapsed(self->view, turn->times.begin);
	uint64_t length = view_elapsed(self->view, turn->times.end) - start;
	json_format(&self->json, "ts", "%" PRIu64 ".%03" PRIu64, start / 1000, start % 1000);
	json_format(&self->json, "dur", "%" PRIu64 ".%03" PRIu64, length / 1000, length % 1000);
	json_open(&self->json, "args", '{');
	json_number(&self->json, "pid", turn->thread->pid);
	json_number(&self->json, "tid", turn->thread->tid);
	json_number(&self->json, "cpu", turn->cpu);
	json_close(&self->json, '}');
	json_close(&self->json, '}');
}

/* Each turn on a CPU is drawn twice: on that CPU's track, and on a track beside its thread's. It
 * cannot go on the thread's own, where it would overlap calls. */
static void put_turns(struct chrome_writer *self)
{
	const struct view *view = self->view;
	struct json *json = &self->json;
	AUTO_VECTOR turn_list turns = turns_read(view, view->threads.items, view->threads.count);
	CLEANUP(map_deinit) struct map named = {0};
	if (turns.count)
		put_name(json, &(struct trace_thread){.pid = UNUSED_IDS}, "process_name", "CPUs");
	vector_each(turn, &turns) {
		const char *name = trace_thread_name(turn->thread);
		struct trace_thread tracks[] = {
			{.pid = UNUSED_IDS, .tid = 2 * UNUSED_IDS + (pid_t)turn->cpu},
			{.pid = turn->thread->pid,
			 .tid = UNUSED_IDS + turn->thread->tid % UNUSED_IDS}};
		AUTO_FREE char *cpu = xasprintf("CPU %u", turn->cpu);
		for (size_t i = 0; i < ARRAY_SIZE(tracks); i++) {
			AUTO_FREE char *title = i ? xasprintf("%s on a CPU", name) : xstrdup(cpu);
			if (!map_get(&named, tracks[i].tid))
				put_name(json, &tracks[i], "thread_name", title);
			map_put(&named, tracks[i].tid, 1);
			open_event(json, "X", &tracks[i]);
			json_text(json, "name", i ? cpu : name);
			put_span(self, turn);
		}
		if (json->text.size >= FLUSH_BYTES)
			view_flush(view, &json->text);
	}
}

/* Returns the last program of a thread's process. */
static const char *program_of(const struct trace_thread *thread)
{
	const struct trace_image *image = thread->image;
	while (!thread->pieces.count && image->next)
		image = image->next;
	return basename(image->process.program);
}

struct error *export_chrome(struct view *view)
{
	struct chrome_writer self = {view};
	CLEANUP(map_deinit) struct map named = {0};
	json_open(&self.json, NULL, '{');
	json_text(&self.json, "displayTimeUnit", "ns");
	json_open(&self.json, "traceEvents", '[');
	vector_each(each, &view->threads) {
		const struct trace_thread *thread = *each;
		if (!map_get(&named, thread->pid))
			put_name(&self.json, thread, "process_name", program_of(thread));
		map_put(&named, thread->pid, 1);
		put_name(&self.json, thread, "thread_name", trace_thread_name(thread));
	}
	if (!view->rules.on_cpu)
		put_turns(&self);
	view->values = true;
	view_read_calls(view, (struct call_sink){take, &self}, READ_SKIPS);
	json_close(&self.json, ']');
	json_close(&self.json, '}');
	view_flush(view, &self.json.text);
	json_deinit(&self.json);
	return NULL;
}
