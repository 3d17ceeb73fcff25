/* Fuzzes what people type: probes, which are compiled for a program and then run, and the values of
 * filters and other options. The input is a letter for the option, followed by its value. */
#include "base/units.h"
#include "server/probe/build.h"
#include "server/probe/points/interpret.h"
#include "server/target/saved.h"
#include "tests/fuzz/harness.h"

static const char *const filters[UINT8_MAX + 1] = {
	['F'] = "report -F TEXT FILE",
	['C'] = "replay -C TEXT FILE",
	['D'] = "graph -D TEXT FILE",
	['t'] = "report -t TEXT FILE",
	['r'] = "replay -r TEXT FILE",
	['T'] = "info --tid TEXT FILE",
	['f'] = "replay -f TEXT FILE",
	['c'] = "report -f TEXT FILE",
	['s'] = "report -s TEXT FILE",
	['g'] = "graph -f TEXT FILE",
	['h'] = "events --hist TEXT FILE",
	['w'] = "timeline -w TEXT FILE",
	['n'] = "history -n TEXT FILE",
	['i'] = "insns -n TEXT FILE",
	['u'] = "events --hist thread --sum TEXT FILE",
};

static bool read_register(void *context, unsigned number, uint64_t *value)
{
	(void)context;
	*value = NULL_REACH + number;
	return true;
}

static size_t read_memory(void *context, address_t address, void *bytes, size_t size)
{
	(void)context;
	memset(bytes, address % 64 ? 'a' : 0, size);
	return address < NULL_REACH ? 0 : size;
}

static void compile_and_run(const probe_list *probes)
{
	static struct binary *binary;
	if (!binary)
		REQUIRE(!error_report(
			binary_open("/subject", NULL, NULL, (struct bytes){0}, &binary)));
	struct probed_file file = {binary, binary->path};
	routine_list routines = {0};
	vector_each(probe, probes) {
		CLEANUP(location_list_deinit) location_list locations = {0};
		if (where_includes_file(&(*probe)->where, binary))
			error_report(where_find(&(*probe)->where, binary, NULL, NULL, &locations));
		vector_each(location, &locations)
			error_report(build_routines(&routines, &file, *probe, location));
	}
	CLEANUP(buffer_deinit) struct buffer hit = {0};
	vector_each(routine, &routines)
		interpret_routine(*routine, &(struct agent_host){NULL, read_register, read_memory},
				  &hit);
	routines_truncate(&routines, 0);
	vector_deinit(&routines);
	vector_deinit(&file.placed_routines);
	map_deinit(&file.arguments);
	map_deinit(&file.results);
	map_deinit(&file.entries);
}

static struct error *try_probe(uint8_t letter, const char *text)
{
	CLEANUP(probe_list_deinit) probe_list probes = {0};
	if (letter == 'A' || letter == 'R')
		TRY(arguments_add(&probes, (char)letter, text));
	else if (letter == 'L')
		TRY(allocators_add(&probes, text));
	else
		TRY(probe_list_add(&probes, SITE_PROBE, "--probe", text, xstrdup(text)));
	compile_and_run(&probes);
	return NULL;
}

static struct error *try_window(const char *text)
{
	CLEANUP(target_destroy) struct target *target = NULL;
	return saved_target_open(&(struct saved_options){FUZZ_TRACE, .window = text}, &target);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!size)
		return 0;
	AUTO_FREE char *text = strndup((const char *)data + 1, size - 1);
	uint64_t bytes;
	if (filters[data[0]])
		fuzz_trview(filters[data[0]], FUZZ_TRACE, text);
	else if (data[0] == 'S')
		error_report(units_parse_size(text, &bytes));
	else if (data[0] == 'W')
		error_report(try_window(text));
	else
		error_report(try_probe(data[0], text));
	return 0;
}
