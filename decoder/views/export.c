/* trview export: chooses a format and a file, and runs the exporter from decoder/export. */
#include "decoder/export/formats.h"

#include <sys/stat.h>

#include "decoder/views/commands.h"
#include "decoder/views/output/result_file.h"

struct export_settings {
	struct view_options view;
	const char *format;
	const char *output;
};

static const struct export_format {
	const char *name;
	const char *suffix; /* of an output file that implies the format */
	export_fn *write;
	bool needs_blocks;
	bool binary;
} formats[] = {
	{"chrome", ".json", export_chrome},
	{"folded", ".folded", export_folded},
	{"flamegraph", ".svg", export_flamegraph},
	{"dot", ".dot", export_dot},
	{"lcov", ".info", export_lcov, .needs_blocks = true},
	{"callgrind", ".callgrind", export_callgrind, .needs_blocks = true},
	{"perf", ".data", export_perf, .needs_blocks = true, .binary = true},
};

#define FORMAT_NAMES "chrome, folded, flamegraph, dot, lcov, callgrind or perf"

static const struct export_format *find_format(const struct export_settings *settings)
{
	const char *suffix = settings->output ? strrchr(settings->output, '.') : NULL;
	for (const struct export_format *format = formats; format < formats + ARRAY_SIZE(formats);
	     format++)
		if (settings->format ? !strcmp(format->name, settings->format)
				     : suffix && !strcmp(format->suffix, suffix))
			return format;
	return NULL;
}

static struct error *write_file(struct view *view, const struct export_format *format,
				const char *path)
{
	struct stat status;
	struct stat input;
	if (stat(path, &status) == 0 && stat(view->trace->name, &input) == 0 &&
	    status.st_dev == input.st_dev && status.st_ino == input.st_ino)
		return error_new("%s is the trace itself; give -o another name", path);
	CLEANUP(result_file_close) struct result_file file;
	TRY(result_file_open(&file, path));
	FILE *shown = view->terminal->out;
	view->out = view->terminal->out = file.out;
	struct error *error = format->write(view) ?: view_check_patterns(view);
	view->out = view->terminal->out = shown;
	return error || !view_goes_on(view) ? error : result_file_keep(&file);
}

static struct error *show(struct view *view, const void *context)
{
	const struct export_settings *settings = context;
	const struct export_format *format = find_format(settings);
	if (!format)
		return usage_error("--format takes " FORMAT_NAMES);
	if (format->needs_blocks)
		TRY(view_need_blocks(view));
	if (settings->output && strcmp(settings->output, "-") != 0)
		return write_file(view, format, settings->output);
	if (format->binary && isatty(fileno(view->out)))
		return usage_error("the %s format is binary; name a file with -o", format->name);
	return format->write(view);
}

static struct error *run(struct invocation *invocation)
{
	const struct export_format *format = find_format(invocation->settings);
	unsigned needs = format && format->binary ? VIEW_SOME_CALLS : 0; /* PT is not filtered. */
	return view_run(invocation, VIEW_HISTORY | VIEW_NO_PAGER | needs, show);
}

static const struct option_spec specs[] = {
	{"format", 0, "FORMAT", option_text, offsetof(struct export_settings, format),
	 FORMAT_NAMES},
	{"output", 'o', "OUT", option_text, offsetof(struct export_settings, output),
	 "write to OUT, and not to stdout"},
	VIEW_ON_CPU_OPTION,
	{0},
};

const struct command export_command = {
	.name = "export",
	.usage = "[OPTION...] [FILE] --format FORMAT [-o OUT]",
	.summary = "write the run for another tool",
	.details = "  chrome      JSON for Perfetto and chrome://tracing\n"
		   "  folded      a line for each stack, with its self time in nanoseconds\n"
		   "  flamegraph  SVG for a browser, with zoom and search\n"
		   "  dot         the call graph, for Graphviz\n"
		   "  lcov        lines, branches and functions, for genhtml\n"
		   "  callgrind   instructions, for callgrind_annotate and KCachegrind\n"
		   "  perf        perf.data with Intel PT, for perf script and perf report",
	.groups = VIEW_GROUPS(specs),
	.settings_size = sizeof(struct export_settings),
	.run = run,
};
