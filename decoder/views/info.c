#include <inttypes.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "base/printable.h"
#include "base/units.h"
#include "decoder/text/describe.h"
#include "decoder/views/commands.h"
#include "decoder/views/output/json.h"

/* The same facts go out as lines of text or as JSON. */
struct sheet {
	struct view *view;
	bool as_json;
	struct json json;
	struct buffer value; /* of the next fact */
};

static void put_heading(struct sheet *sheet, const char *key)
{
	buffer_printf(&sheet->json.text, "%*s%-*s ", sheet->json.depth > 1 ? 2 : 0, "",
		      sheet->json.depth > 1 ? 12 : 14, key);
}

/* Gives out the value that has been built, unless it is empty. */
static void put_value(struct sheet *sheet, const char *key)
{
	if (sheet->value.size && sheet->as_json) {
		json_text(&sheet->json, key, buffer_text(&sheet->value));
	} else if (sheet->value.size) {
		put_heading(sheet, key);
		printable_append(&sheet->json.text, buffer_text(&sheet->value));
		buffer_append_byte(&sheet->json.text, '\n');
	}
	sheet->value.size = 0;
}

static void put_text(struct sheet *sheet, const char *key, const char *text)
{
	buffer_append_text(&sheet->value, text);
	put_value(sheet, key);
}

static void put_number(struct sheet *sheet, const char *key, uint64_t number)
{
	if (sheet->as_json) {
		json_number(&sheet->json, key, number);
		return;
	}
	buffer_printf(&sheet->value, "%" PRIu64, number);
	put_value(sheet, key);
}

static void open_part(struct sheet *sheet, const char *key, char bracket)
{
	if (sheet->as_json)
		json_open(&sheet->json, key, bracket);
	else
		sheet->json.depth++;
}

static void close_part(struct sheet *sheet, char bracket)
{
	if (sheet->as_json)
		json_close(&sheet->json, bracket);
	else
		sheet->json.depth--;
	view_flush(sheet->view, &sheet->json.text);
}

/* Starts an element of a list, which in text is a paragraph under its name. */
static void open_item(struct sheet *sheet, const char *kind, const char *key, pid_t id)
{
	open_part(sheet, NULL, '{');
	if (sheet->as_json)
		json_number(&sheet->json, key, id);
	else
		buffer_printf(&sheet->json.text, "\n%s %d\n", kind, id);
}

static void put_times(struct sheet *sheet, const struct trace *trace)
{
	if (!trace->clock.time)
		return;
	uint64_t span = trace_nanoseconds(trace, trace->end_time - trace->start_time);
	time_t seconds = (time_t)(trace->clock.realtime_ns / 1000000000);
	struct tm parts;
	char date[64];
	if (localtime_r(&seconds, &parts) && strftime(date, sizeof(date), "%F %T %z", &parts))
		put_text(sheet, "saved", date);
	if (sheet->as_json) {
		put_number(sheet, "duration_ns", span);
	} else if (trace->recording.whole) {
		describe_duration(&sheet->value, span);
		put_value(sheet, "duration");
	}
}

/* The signal that ended a whole run, or 0. */
static int fatal_signal(const struct trace *trace)
{
	if (!trace->recording.whole || !trace->images.count)
		return 0;
	const struct trace_image *image = trace->images.items[0];
	while (image->next)
		image = image->next;
	return image->ended && !image->end.detached && WIFSIGNALED(image->end.status)
		       ? WTERMSIG(image->end.status)
		       : 0;
}

static void put_file(struct sheet *sheet, const struct trace *trace)
{
	const struct chunk_recording *recording = &trace->recording;
	put_text(sheet, "file", trace->name);
	put_text(sheet, "kind",
		 !trace->version    ? "plain core, with no history"
		 : trace->core      ? "core, with each thread's last instructions"
		 : recording->whole ? "trace of a whole run"
				    : "trace of each thread's last instructions, with no memory");
	if (sheet->as_json) {
		put_number(sheet, "bytes", trace->source.size);
		json_flag(&sheet->json, "cut", !trace->complete || fatal_signal(trace));
	} else {
		put_text(sheet, "size", units_format_size(trace->source.size).text);
	}
	if (!trace->complete) {
		buffer_append_text(&sheet->value, "cut short: it reads up to the cut");
	} else if (fatal_signal(trace)) {
		buffer_append_text(&sheet->value, "cut short by ");
		describe_signal_name(&sheet->value, fatal_signal(trace));
		buffer_append_text(&sheet->value, ": it reads up to that point");
	}
	put_value(sheet, "state");
	put_text(sheet, "damage", trace->problems.count ? trace->problems.items[0] : "");
	if (!trace->version)
		return;
	put_number(sheet, "format", trace->version);
	put_text(sheet, "writer", recording->writer);
	put_text(sheet, "recorder", recording->recorder);
	put_text(sheet, "times",
		 recording->timed_calls ? "at calls and returns" : "none for calls");
	put_text(sheet, "reason", recording->reason);
	put_text(sheet, sheet->as_json ? "left_out" : "left out", recording->left_out);
	put_text(sheet, sheet->as_json ? "only_threads" : "only threads", recording->threads);
	put_times(sheet, trace);
}

static void put_process(struct sheet *sheet, const struct trace_image *image)
{
	static const char *const origins[] = {"launched", "attached to", "forked", "exec"};
	const struct chunk_process *process = &image->process;
	open_item(sheet, "process", "pid", process->pid);
	describe_command(&sheet->value, image);
	put_value(sheet, "command");
	put_text(sheet, "program", process->program);
	if (process->parent)
		put_number(sheet, "parent", process->parent);
	if (sheet->view->trace->version) {
		put_text(sheet, "start",
			 process->origin < ARRAY_SIZE(origins) ? origins[process->origin] : "");
		describe_end(&sheet->value, image);
		put_value(sheet, "exit");
	}
	close_part(sheet, '}');
}

struct census {
	uint64_t instructions;
	uint64_t gaps;
	uint64_t gaps_by_kind[FLOW_GAP_DAMAGED + 1];
};

/* Counts a thread's instructions and gaps in one pass over its flow. */
static struct census census_take(const struct view *view, const struct trace_thread *thread)
{
	struct census census = {0};
	struct trace_flow *cursor = symbols_open_flow(view->symbols, thread, 0);
	CLEANUP(flow_close) struct flow *flow = &cursor->flow;
	struct flow_item item;
	for (uint64_t i = 1; flow_next(flow, &item); i++) {
		if (item.kind == FLOW_BLOCK)
			census.instructions += item.count;
		if (item.kind == FLOW_GAP) {
			census.gaps++;
			census.gaps_by_kind[item.gap]++;
		}
		if (i % VIEW_BATCH)
			continue;
		terminal_show_progress(view->terminal, cursor->next_piece, thread->pieces.count);
		if (!view_goes_on(view))
			break;
	}
	return census;
}

static void put_thread(struct sheet *sheet, const struct trace_thread *thread)
{
	struct census census = census_take(sheet->view, thread);
	open_item(sheet, "thread", "tid", thread->tid);
	vector_each(name, &thread->names)
		buffer_printf(&sheet->value, "%s%s", sheet->value.size ? ", then " : "", *name);
	put_value(sheet, "name");
	put_number(sheet, "pid", thread->pid);
	if (thread->signal.number)
		describe_signal(&sheet->value, thread);
	put_value(sheet, "signal");
	if (thread->state)
		buffer_printf(&sheet->value, "0x%llx", thread->state->registers.rip);
	put_value(sheet, "pc");
	if (sheet->view->trace->version && !*sheet->view->trace->recording.left_out) {
		put_number(sheet, "instructions", census.instructions);
		put_number(sheet, "gaps", census.gaps);
	}
	for (size_t gap = 0; gap < ARRAY_SIZE(census.gaps_by_kind); gap++)
		if (census.gaps_by_kind[gap])
			buffer_printf(&sheet->value, "%s%s (%" PRIu64 ")",
				      sheet->value.size ? "; " : "", describe_gap(gap),
				      census.gaps_by_kind[gap]);
	put_value(sheet, "because");
	close_part(sheet, '}');
}

static void put_module(struct sheet *sheet, struct module *module,
		       const struct trace_mapping *mapping)
{
	static const char *const states[] = {[MODULE_FOUND] = "found",
					     [MODULE_MISSING] = "missing",
					     [MODULE_DIFFERS] = "differs",
					     [MODULE_NO_FILE] = "no file"};
	bool unloaded = mapping->gone_at != EPOCH_NEVER;
	char id[2 * 64 + 1] = "";
	for (size_t i = 0; i < MIN(module->build_id.size, sizeof(id) / 2); i++)
		snprintf(id + 2 * i, 3, "%02x", module->build_id.data[i]);
	if (sheet->as_json) {
		json_open(&sheet->json, NULL, '{');
		put_text(sheet, "path", module->path);
		put_text(sheet, "build_id", id);
		put_number(sheet, "address", mapping->range.begin);
		put_text(sheet, "state", states[module->state]);
		put_text(sheet, "file", module->file ? module->file : "");
		json_flag(&sheet->json, "unloaded", unloaded);
		json_close(&sheet->json, '}');
		return;
	}
	struct buffer *text = &sheet->json.text;
	buffer_printf(text, "  0x%012" PRIx64 " %-40s ", mapping->range.begin, *id ? id : "-");
	printable_append(text, module->path);
	if (module->state != MODULE_FOUND)
		buffer_printf(text, " (%s)", states[module->state]);
	buffer_append_text(text, unloaded ? " (unloaded)\n" : "\n");
}

/* A dated mapping does not say whether it is still there, and an ordinary one does. */
static bool repeats_another(const struct trace_image *image, const struct trace_mapping *mapping)
{
	const struct trace_mapping *other =
		mapping->dated ? trace_image_mapping(image, image->epoch, mapping->range.begin)
			       : NULL;
	return other && !other->dated && strcmp(other->path, mapping->path) == 0;
}

static void put_modules(struct sheet *sheet)
{
	CLEANUP(map_deinit) struct map listed = {0};
	if (!sheet->as_json)
		buffer_append_text(&sheet->json.text, "\nmodules\n");
	vector_each(image, &sheet->view->trace->images) {
		/* Newest first, so that a library that was loaded again counts as loaded. */
		for (size_t i = (*image)->mappings.count; i-- > 0;) {
			const struct trace_mapping *mapping = &(*image)->mappings.items[i];
			if (!(mapping->protection & PROT_EXEC) || repeats_another(*image, mapping))
				continue;
			struct module *module =
				symbols_module(sheet->view->symbols, *image, mapping);
			if (module->index && !map_get(&listed, module->index))
				put_module(sheet, module, mapping);
			map_put(&listed, module->index, 1);
		}
	}
}

static struct error *show(struct view *view, const void *settings)
{
	(void)settings;
	struct sheet sheet = {view, view->options->json};
	open_part(&sheet, NULL, '{');
	put_file(&sheet, view->trace);
	open_part(&sheet, "processes", '[');
	vector_each(image, &view->trace->images)
		put_process(&sheet, *image);
	close_part(&sheet, ']');
	open_part(&sheet, "threads", '[');
	for (size_t i = 0; i < view->threads.count && view_goes_on(view); i++)
		put_thread(&sheet, view->threads.items[i]);
	close_part(&sheet, ']');
	open_part(&sheet, "modules", '[');
	put_modules(&sheet);
	close_part(&sheet, ']');
	close_part(&sheet, '}');
	json_deinit(&sheet.json);
	buffer_deinit(&sheet.value);
	return NULL;
}

VIEW_DEFINE_RUN(run, 0, show)

static const struct option_spec specs[] = {
	VIEW_JSON_OPTION,
	{0},
};

const struct command info_command = {
	.name = "info",
	.usage = "[OPTION...] [FILE]",
	.summary = "command line, exit, recorder, threads, modules and gaps",
	.groups = (const struct option_group[]){{"Options", specs}, VIEW_FILE_GROUP, {0}},
	.settings_size = sizeof(struct view_options),
	.run = run,
};
