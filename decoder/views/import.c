/* trview import: Intel PT that another tool recorded, or a kernel's crash dump, as a trace file. */
#include "decoder/import/import.h"
#include "decoder/views/commands.h"
#include "decoder/views/output/result_file.h"

struct import_settings {
	const char *raw;
	const char *perf;
	const char *vmcore;
	const char *output;
	word_list modules;
	struct pt_origin origin;
};

static struct error *option_cpu(const char *text, void *field)
{
	struct pt_origin *origin = field;
	uint32_t *parts[] = {&origin->family, &origin->model, &origin->stepping};
	const char *next = text;
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		char *end;
		unsigned long number = strtoul(next, &end, strncmp(next, "0x", 2) == 0 ? 16 : 10);
		if (end == next || number > UINT8_MAX)
			break;
		*parts[i] = number;
		if (!*end && i > 0)
			return NULL;
		if (*end != '/')
			break;
		next = end + 1;
	}
	return error_new("'%s' is not a family, a model and a stepping, such as 6/78/3", text);
}

/* An @ belongs to the path unless a number follows it. The caller frees the path. */
static struct import_module parse_module(const char *text)
{
	char *path = xstrdup(text), *at = strrchr(path, '@'), *end = NULL;
	address_t address = at ? strtoull(at + 1, &end, 16) : 0;
	bool has_address = at && end > at + 1 && !*end;
	if (has_address)
		*at = '\0';
	return (struct import_module){path, has_address, address};
}

static struct error *convert(const struct import_settings *settings, struct trace_writer *writer)
{
	if (settings->vmcore)
		return import_vmcore(writer, settings->vmcore);
	const char *name = settings->raw ? settings->raw : settings->perf;
	CLEANUP(buffer_deinit) struct buffer input = {0};
	bool piped = strcmp(name, "-") == 0;
	name = piped ? "the standard input" : name;
	TRY(piped ? buffer_read_fd(&input, STDIN_FILENO) : buffer_read_file(&input, name));
	if (settings->perf)
		return import_perf_data(writer, name, bytes_of(&input), settings->origin);

	size_t count = settings->modules.count;
	AUTO_FREE struct import_module *modules = xcalloc(count, sizeof(*modules));
	for (size_t i = 0; i < count; i++)
		modules[i] = parse_module(settings->modules.items[i]);
	struct error *error =
		import_raw_pt(writer, name, bytes_of(&input), modules, count, settings->origin);
	for (size_t i = 0; i < count; i++)
		free((char *)modules[i].path);
	return error;
}

static struct error *run(struct invocation *invocation)
{
	const struct import_settings *settings = invocation->settings;
	if (!!settings->raw + !!settings->perf + !!settings->vmcore != 1 || invocation->count)
		return usage_error(
			"give one input, as --pt RAW, --perf PERF.DATA or --vmcore DUMP");
	if (settings->perf && settings->modules.count)
		return usage_error("--elf goes with --pt; a perf.data names its own files");
	if (settings->vmcore && settings->modules.count)
		return usage_error("--elf goes with --pt; a crash dump has the kernel's own names");
	if (!settings->output && !settings->vmcore)
		return usage_error("name the trace to write, with -o FILE");

	/* The output is left alone until the input is known to be good. */
	CLEANUP(buffer_deinit) struct buffer trace = {0};
	struct trace_writer *writer = trace_writer_to_buffer(&trace);
	struct error *error = convert(settings, writer);
	error_free(trace_writer_finish(writer)); /* Writing to a buffer cannot fail. */
	TRY(error);
	CLEANUP(result_file_close) struct result_file file;
	TRY(result_file_open(&file, settings->output ?: VIEW_DEFAULT_FILE));
	fwrite(trace.data, 1, trace.size, file.out);
	return result_file_keep(&file);
}

#define FIELD(name) offsetof(struct import_settings, name)

static const struct option_spec specs[] = {
	{"pt", 0, "RAW", option_text, FIELD(raw), "one thread's Intel PT packets"},
	{"elf", 0, "PROG[@ADDR]", option_list, FIELD(modules),
	 "a program or library that ran, and the hex address of its first segment; repeat it"},
	{"cpu", 0, "F/M/S", option_cpu, FIELD(origin),
	 "the CPU's family, model and stepping, for its errata"},
	{"perf", 0, "PERF.DATA", option_text, FIELD(perf),
	 "the output of perf record -e intel_pt//u; - is the standard input"},
	{"vmcore", 0, "DUMP", option_text, FIELD(vmcore),
	 "a kernel's crash dump, for what trstub run --system kept in it"},
	{"output", 'o', "FILE", option_text, FIELD(output),
	 "the trace to write; with --vmcore, by default " VIEW_DEFAULT_FILE},
	{0},
};

const struct command import_command = {
	.name = "import",
	.usage = "--pt RAW [--elf PROG[@ADDR]]... [--cpu F/M/S] -o FILE\n--perf PERF.DATA -o FILE\n"
		 "--vmcore DUMP [-o FILE]",
	.summary = "turn another tool's Intel PT, or a crash dump, into a trace",
	.details = "Without the code that ran, only the packets and info commands have anything to "
		   "show.",
	.groups = (const struct option_group[]){{"Options", specs, 0}, {0}},
	.settings_size = sizeof(struct import_settings),
	.run = run,
};
