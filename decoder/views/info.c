/* trview info: what a file holds, with its processes, threads and modules. */
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>

#include "base/printable.h"
#include "base/units.h"
#include "decoder/text/describe.h"
#include "decoder/views/commands.h"
#include "decoder/views/common/turns.h"
#include "decoder/views/output/json.h"

/* Progress is shown after this many items of coarse flow. */
#define COARSE_BATCH 1024

/* An info_writer writes the same facts as lines of text or as JSON. */
struct info_writer {
	struct view *view;
	bool as_json;
	struct json json;
	struct buffer value; /* of the next fact */
};

static void put_heading(struct info_writer *info, const char *key)
{
	buffer_printf(&info->json.text, "%*s%-*s ", info->json.depth > 1 ? 2 : 0, "",
		      info->json.depth > 1 ? 12 : 14, key);
}

/* Writes the value that has been built, unless it is empty. */
static void put_value(struct info_writer *info, const char *key)
{
	if (info->value.size && info->as_json) {
		json_text(&info->json, key, buffer_text(&info->value));
	} else if (info->value.size) {
		put_heading(info, key);
		printable_append(&info->json.text, buffer_text(&info->value));
		buffer_append_byte(&info->json.text, '\n');
	}
	info->value.size = 0;
}

static void put_text(struct info_writer *info, const char *key, const char *text)
{
	buffer_append_text(&info->value, text);
	put_value(info, key);
}

static void put_number(struct info_writer *info, const char *key, uint64_t number)
{
	if (info->as_json) {
		json_number(&info->json, key, number);
		return;
	}
	buffer_printf(&info->value, "%" PRIu64, number);
	put_value(info, key);
}

static void open_part(struct info_writer *info, const char *key, char bracket)
{
	if (info->as_json)
		json_open(&info->json, key, bracket);
	else
		info->json.depth++;
}

static void close_part(struct info_writer *info, char bracket)
{
	if (info->as_json)
		json_close(&info->json, bracket);
	else
		info->json.depth--;
	view_flush(info->view, &info->json.text);
}

/* Starts an element of a list, which in text is a paragraph under its name. */
static void open_item(struct info_writer *info, const char *kind, const char *key, pid_t id)
{
	open_part(info, NULL, '{');
	if (info->as_json)
		json_number(&info->json, key, id);
	else
		buffer_printf(&info->json.text, "\n%s %d\n", kind, id);
}

static void put_times(struct info_writer *info, const struct trace *trace)
{
	if (!trace->clock.time)
		return;
	uint64_t span = trace_nanoseconds(trace, trace->end_time - trace->start_time);
	time_t seconds = (time_t)(trace->clock.realtime_ns / 1000000000);
	struct tm parts;
	char date[64];
	if (localtime_r(&seconds, &parts) && strftime(date, sizeof(date), "%F %T %z", &parts))
		put_text(info, "saved", date);
	if (info->as_json) {
		put_number(info, "duration_ns", span);
	} else if (trace->recording.whole) {
		describe_duration(&info->value, span);
		put_value(info, "duration");
	}
}

/* Returns the signal that ended a whole run, or 0. */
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

static void put_file(struct info_writer *info, const struct trace *trace)
{
	const struct chunk_recording *recording = &trace->recording;
	put_text(info, "file", trace->name);
	put_text(info, "kind",
		 !trace->version          ? "plain core, with no history"
		 : trace->core            ? "core, with each thread's last instructions"
		 : recording->only_values ? "values of a whole run, from which it can be replayed"
		 : recording->whole       ? "trace of a whole run"
		 : trace_has_turns(trace)
			 ? "trace of the machine's last moments"
			 : "trace of each thread's last instructions, with no memory");
	if (info->as_json) {
		put_number(info, "bytes", trace->source.size);
		json_flag(&info->json, "cut", !trace->complete || fatal_signal(trace));
	} else {
		put_text(info, "size", units_format_size(trace->source.size).text);
	}
	if (!trace->complete) {
		buffer_append_text(&info->value, "cut short: it reads up to the cut");
	} else if (fatal_signal(trace)) {
		buffer_append_text(&info->value, "cut short by ");
		describe_signal_name(&info->value, fatal_signal(trace));
		buffer_append_text(&info->value, ": it reads up to that point");
	}
	put_value(info, "state");
	put_text(info, "damage", trace->problems.count ? trace->problems.items[0] : "");
	if (!trace->version)
		return;
	put_number(info, "format", trace->version);
	put_text(info, "writer", recording->writer);
	put_text(info, "recorder", recording->recorder);
	put_text(info, "times", recording->timed_calls ? "at calls and returns" : "none for calls");
	put_text(info, "reason", recording->reason);
	put_text(info, info->as_json ? "left_out" : "left out", recording->left_out);
	put_text(info, info->as_json ? "only_threads" : "only threads", recording->threads);
	put_text(info, "cpu", trace->cpu.name);
	put_times(info, trace);
}

static void put_values(struct info_writer *info, const struct trace_values *values)
{
	uint64_t snapshots = 0, bytes[2] = {0}, began = 0, ended = 0;
	bool omits = false;
	vector_each(block, &values->blocks) {
		snapshots += (block->flags & VALUES_END_SNAPSHOT) != 0;
		bytes[block->flags & VALUES_IN_SNAPSHOT] += block->body.header.stored_size;
		omits |= block->flags & VALUES_OMIT_MEMORY;
		began = began ? began : block->time;
		ended = MAX(ended, block->time);
	}
	if (snapshots) {
		describe_duration(&info->value,
				  trace_nanoseconds(info->view->trace, ended - began));
		buffer_printf(&info->value, ", in %s of inputs and %" PRIu64 " snapshot%s of %s%s",
			      units_format_size(bytes[0]).text, snapshots,
			      snapshots == 1 ? "" : "s", units_format_size(bytes[1]).text,
			      omits ? ", without the memory marked MADV_DONTDUMP" : "");
	}
	if (values->ended)
		buffer_printf(&info->value, "%sended early: %s", snapshots ? "; " : "",
			      values->ended);
	put_value(info, "values");
}

static void append_moment(struct info_writer *info, uint64_t time, bool rounds_up)
{
	const struct trace *trace = info->view->trace;
	uint64_t microseconds =
		trace_nanoseconds(trace, MAX(time, trace->start_time) - trace->start_time) / 1000 +
		rounds_up;
	buffer_printf(&info->value, "%" PRIu64 ".%03" PRIu64 "ms", microseconds / 1000,
		      microseconds % 1000);
}

/* Gives the time that each part of a log covers, so that `trstub gdb -r` chooses that part by it.
 */
static void put_parts(struct info_writer *info, const struct trace_image *image)
{
	const struct trace_value_block *blocks = image->values.blocks.items;
	size_t count = info->view->trace->core ? 0 : image->values.blocks.count;
	for (size_t i = 0, first = 0; i < count; i++) {
		if (i + 1 < count && !blocks[i + 1].after_loss)
			continue;
		uint64_t next = i + 1 < count ? blocks[i + 1].time
				: image->next ? image->next->process.time
					      : UINT64_MAX;
		buffer_append_text(&info->value, first ? ", " : "");
		append_moment(info, blocks[first].time, false);
		buffer_append_byte(&info->value, '~');
		append_moment(info, MIN(blocks[i].time, next), next == UINT64_MAX);
		first = i + 1;
	}
	put_value(info, "replays");
}

static void put_process(struct info_writer *info, const struct trace_image *image)
{
	static const char *const origins[] = {"launched", "attached to", "forked", "exec",
					      "already running"};
	const struct chunk_process *process = &image->process;
	open_item(info, "process", "pid", process->pid);
	describe_command(&info->value, image);
	put_value(info, "command");
	put_text(info, "program", process->program);
	if (process->parent)
		put_number(info, "parent", process->parent);
	if (info->view->trace->version) {
		put_text(info, "start",
			 process->origin < ARRAY_SIZE(origins) ? origins[process->origin] : "");
		describe_end(&info->value, image);
		put_value(info, "exit");
		put_values(info, &image->values);
		put_parts(info, image);
	}
	close_part(info, '}');
}

struct flow_counts {
	uint64_t instructions;
	uint64_t gaps;
	uint64_t gaps_by_kind[FLOW_GAP_DAMAGED + 1];
};

/* Counts a thread's instructions and gaps in one pass over its flow. */
static struct flow_counts flow_counts_read(const struct view *view,
					   const struct trace_thread *thread)
{
	struct flow_counts counts = {0};
	struct trace_flow *cursor = symbols_open_flow(view->symbols, thread, 0);
	CLEANUP(flow_close) struct flow *flow = &cursor->flow;
	trace_flow_make_coarse(cursor, (struct coarse_user){.spacing = UINT64_MAX});
	struct flow_item item;
	for (uint64_t i = 1; flow_next(flow, &item); i++) {
		if (item.kind == FLOW_BLOCK)
			counts.instructions += item.count;
		if (item.kind == FLOW_GAP) {
			counts.gaps++;
			counts.gaps_by_kind[item.gap]++;
		}
		if (i % COARSE_BATCH)
			continue;
		terminal_show_progress(view->terminal, cursor->next_piece, thread->pieces.count);
		if (!view_goes_on(view))
			break;
	}
	return counts;
}

static void put_thread(struct info_writer *info, const struct trace_thread *thread)
{
	struct flow_counts counts = flow_counts_read(info->view, thread);
	open_item(info, "thread", "tid", thread->tid);
	vector_each(name, &thread->names)
		buffer_printf(&info->value, "%s%s", info->value.size ? ", then " : "", *name);
	put_value(info, "name");
	put_number(info, "pid", thread->pid);
	if (thread->signal.number)
		describe_signal(&info->value, thread);
	put_value(info, "signal");
	if (thread->state)
		buffer_printf(&info->value, "0x%llx", thread->state->registers.rip);
	put_value(info, "pc");
	const struct trace *trace = info->view->trace;
	if (trace->version && !*trace->recording.left_out && !trace->recording.only_values) {
		put_number(info, "instructions", counts.instructions);
		put_number(info, "gaps", counts.gaps);
	}
	for (size_t gap = 0; gap < ARRAY_SIZE(counts.gaps_by_kind); gap++)
		if (counts.gaps_by_kind[gap])
			buffer_printf(&info->value, "%s%s (%" PRIu64 ")",
				      info->value.size ? "; " : "", describe_gap(gap),
				      counts.gaps_by_kind[gap]);
	put_value(info, "because");
	close_part(info, '}');
}

static void put_module(struct info_writer *info, struct module *module,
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
	if (info->as_json) {
		json_open(&info->json, NULL, '{');
		put_text(info, "path", module->path);
		put_text(info, "build_id", id);
		put_number(info, "address", mapping->range.begin);
		put_text(info, "state", states[module->state]);
		put_text(info, "file", module->file && !module->is_packed ? module->file : "");
		json_flag(&info->json, "packed", module->is_packed);
		json_flag(&info->json, "unloaded", unloaded);
		json_close(&info->json, '}');
		return;
	}
	struct buffer *text = &info->json.text;
	buffer_printf(text, "  0x%012" PRIx64 " %-40s ", mapping->range.begin, *id ? id : "-");
	printable_append(text, module->path);
	if (module->state != MODULE_FOUND)
		buffer_printf(text, " (%s)", states[module->state]);
	else if (module->is_packed)
		buffer_append_text(text, " (packed)");
	buffer_append_text(text, unloaded ? " (unloaded)\n" : "\n");
}

/* Whether an ordinary mapping repeats a dated one. Only the ordinary mapping says whether the file
 * is still mapped. */
static bool repeats_another(const struct trace_image *image, const struct trace_mapping *mapping)
{
	const struct trace_mapping *other =
		mapping->dated ? trace_image_mapping(image, image->epoch, mapping->range.begin)
			       : NULL;
	return other && !other->dated && strcmp(other->path, mapping->path) == 0;
}

static void put_modules(struct info_writer *info)
{
	CLEANUP(map_deinit) struct map listed = {0};
	if (!info->as_json)
		buffer_append_text(&info->json.text, "\nmodules\n");
	vector_each(image, &info->view->trace->images) {
		/* The newest mapping comes first, so that a library that was loaded again counts as
		 * loaded. */
		for (size_t i = (*image)->mappings.count; i-- > 0;) {
			const struct trace_mapping *mapping = &(*image)->mappings.items[i];
			if (!(mapping->protection & PROT_EXEC) || repeats_another(*image, mapping))
				continue;
			struct module *module =
				symbols_module(info->view->symbols, *image, mapping);
			if (module->index && !map_get(&listed, module->index))
				put_module(info, module, mapping);
			map_put(&listed, module->index, 1);
		}
	}
}

static struct error *show(struct view *view, const void *settings)
{
	(void)settings;
	struct info_writer info = {view, view->options->json};
	open_part(&info, NULL, '{');
	put_file(&info, view->trace);
	open_part(&info, "processes", '[');
	vector_each(image, &view->trace->images)
		put_process(&info, *image);
	close_part(&info, ']');
	open_part(&info, "threads", '[');
	for (size_t i = 0; i < view->threads.count && view_goes_on(view); i++)
		put_thread(&info, view->threads.items[i]);
	close_part(&info, ']');
	open_part(&info, "modules", '[');
	put_modules(&info);
	close_part(&info, ']');
	close_part(&info, '}');
	json_deinit(&info.json);
	buffer_deinit(&info.value);
	return NULL;
}

VIEW_DEFINE_RUN(run, VIEW_ANY_FILE, show)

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
