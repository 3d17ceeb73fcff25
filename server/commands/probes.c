/* trstub probes lists what can be probed, and the variables at a place. */
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/printable.h"
#include "decoder/symbols/elf_symbols.h"
#include "server/commands/commands.h"
#include "server/commands/program_file.h"
#include "server/probe/kernel/kernel.h"
#include "server/probe/kernel/tracefs.h"
#include "server/probe/locate/where.h"

struct probes_settings {
	bool kernel;
};

struct variable_listing {
	struct buffer *text;
	const struct scope *scope;
};

static struct error *flush(struct buffer *text)
{
	fputs(buffer_text(text), stdout);
	text->size = 0;
	return ferror(stdout) ? error_errno(errno, "cannot write the list") : NULL;
}

static void append_event_args(struct buffer *text, const event_arg_list *event_args)
{
	vector_each(arg, event_args) {
		const struct type *type = &arg->value.type;
		buffer_append_text(text, "    ");
		printable_append(text, arg->name);
		if (type->kind == TYPE_ARRAY)
			buffer_append_text(text, type->format == FORMAT_STRING ? ": string\n"
									       : ": array\n");
		else
			buffer_printf(text, ": %c%u\n",
				      type->kind == TYPE_FLOAT ? 'f'
				      : type->is_signed        ? 's'
							       : 'u',
				      8 * (unsigned)type->size);
	}
}

static struct error *list_kernel_functions(const char *pattern)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	TRY(kprobes_list(pattern, &text));
	return flush(&text);
}

static struct error *list_kernel(const char *pattern)
{
	if (probe_is_in_kernel(pattern))
		return list_kernel_functions(strchr(pattern, ':') + 1);
	AUTO_CLOSE int root = -1;
	CLEANUP(name_list_deinit) name_list names = {0};
	CLEANUP(buffer_deinit) struct buffer text = {0};
	TRY(tracefs_open(&root));
	TRY(tracefs_list(root, &names));
	AUTO_FREE char *in_group = xasprintf("%s:*", pattern), *in_any = xasprintf("*:%s", pattern);
	CLEANUP(nearest_deinit) struct nearest nearest = {pattern};
	vector_each(name, &names) {
		nearest_offer(&nearest, *name);
		if (fnmatch(pattern, *name, 0) && fnmatch(in_group, *name, 0) &&
		    fnmatch(in_any, *name, 0))
			continue;
		buffer_printf(&text, "%s\n", *name);
		CLEANUP(event_arg_list_deinit) event_arg_list fields = {0};
		uint16_t id;
		if (strcmp(pattern, "*") != 0)
			error_report(tracefs_describe(root, *name, &id, &fields));
		append_event_args(&text, &fields);
	}
	if (strcmp(pattern, "*") != 0 && !strchr(pattern, ':'))
		error_free(kprobes_list(pattern, &text));
	if (!text.size)
		return error_new("no tracepoint or kernel function matches '%s'%s", pattern,
				 nearest_advice(&nearest, false));
	return flush(&text);
}

static bool append_variable(void *context, Dwarf_Die *variable)
{
	const struct variable_listing *listing = context;
	struct type type = type_of(variable);
	if (!die_name(variable))
		return false;
	CLEANUP(buffer_deinit) struct buffer code = {0};
	bool there = location_of_variable(&code, listing->scope, variable, 0, MIN(type.size, 1),
					  &(struct location_needs){0}) != STORAGE_ABSENT;
	buffer_append_text(listing->text, "    ");
	printable_append(listing->text, die_name(variable));
	buffer_append_text(listing->text, ": ");
	type_append_name(listing->text, variable);
	buffer_append_text(listing->text, there ? "\n" : " (optimized out)\n");
	return false;
}

static void append_location(struct buffer *text, const struct probe_location *location,
			    bool variables)
{
	struct binary *binary = location->scope.binary;
	printable_append(text, location->name);
	buffer_printf(text, "  %s+%#" PRIx64, binary->module.name, location->scope.pc);
	struct source_line line = debug_info_line(&binary->module, location->scope.pc);
	buffer_append_text(text, line.file ? "  " : "");
	source_line_append(text, line);
	size_t depth = location->scope.dies.count;
	if (depth > 1 &&
	    dwarf_tag(&location->scope.dies.items[depth - 1]) == DW_TAG_inlined_subroutine &&
	    die_name(location->scope.dies.items)) {
		buffer_append_text(text, "  inlined in ");
		printable_append(text, die_name(location->scope.dies.items));
	}
	buffer_append_byte(text, '\n');
	CLEANUP(event_arg_list_deinit) event_arg_list event_args = {0};
	if (variables && location->marker.name)
		usdt_arguments(binary, &location->marker, &event_args);
	else if (variables)
		scope_visit(&location->scope, append_variable,
			    &(struct variable_listing){text, &location->scope});
	append_event_args(text, &event_args);
}

/* Appends what matches the pattern to `text`. If nothing does, `nearest` gets the similar names. */
static struct error *list_matches(struct binary *binary, const char *pattern, bool variables,
				  struct buffer *text, struct nearest *nearest)
{
	CLEANUP(where_deinit) struct where where;
	CLEANUP(location_list_deinit) location_list locations = {0};
	TRY(where_parse(&where, pattern));
	TRY(where_find(&where, binary, NULL, NULL, &locations));
	vector_each(location, &locations)
		append_location(text, location, variables);
	vector_each(symbol, &binary->symbols) {
		if (where_needs_stubs(&where, binary, symbol)) {
			printable_append(text, symbol->name);
			buffer_append_text(text,
					   "  chosen by the loader; probed in its callers' PLT\n");
		}
	}
	if (!text->size)
		where_offer_names(&where, binary, nearest);
	return NULL;
}

/* A stripped program has no such symbol, although its main can be told from its start-up code. */
static bool names_functions(const struct module *module)
{
	for (struct elf_symbol symbol = {0}; elf_symbol_next(module, &symbol);)
		if (symbol.is_function)
			return true;
	return false;
}

static struct error *list_program(const char *name, const char *pattern)
{
	AUTO_FREE char *named = program_file_locate(name);
	AUTO_FREE char *interpreter = program_file_interpreter(named, true);
	const char *path = interpreter ? interpreter : named;
	if (interpreter)
		notice("%s is a script, so the places are those of %s", named, interpreter);
	CLEANUP(binary_close) struct binary *binary = NULL;
	TRY(binary_open(path, NULL, NULL, (struct bytes){0}, &binary));
	binary->is_program = !binary->module.system;
	CLEANUP(buffer_deinit) struct buffer text = {0};
	CLEANUP(nearest_deinit) struct nearest nearest = {pattern ? pattern : ""};
	if (pattern || names_functions(&binary->module))
		TRY(list_matches(binary, pattern ? pattern : "*", pattern, &text, &nearest));
	AUTO_FREE char *as_marker = xasprintf("usdt:%s", pattern ? pattern : "*");
	error_free(list_matches(binary, as_marker, pattern, &text, &nearest));
	if (text.size)
		return flush(&text);
	if (!pattern)
		return error_new("%s has no symbols; probe it by address, as in %s+0x1130", path,
				 binary->module.name);
	return error_new("nothing in %s matches '%s'%s", path, pattern,
			 nearest_advice(&nearest, false));
}

static struct error *run_probes(struct invocation *invocation)
{
	const struct probes_settings *settings = invocation->settings;
	size_t files = settings->kernel ? 0 : 1;
	if (invocation->count < files)
		return usage_error("name a program or a library, or give --kernel");
	if (invocation->count > files + 1)
		return usage_error("give one pattern, and quote it against the shell");
	const char *pattern = invocation->count > files ? invocation->operands[files] : NULL;
	return settings->kernel ? list_kernel(pattern ? pattern : "*")
				: list_program(invocation->operands[0], pattern);
}

static const struct option_spec specs[] = {
	{"kernel", 0, NULL, option_set, offsetof(struct probes_settings, kernel),
	 "list the kernel's tracepoints, for -E, and the functions that PATTERN matches, for "
	 "--probe kernel:FUNC"},
	{0},
};

static const struct option_group groups[] = {{"Options", specs}, {0}};

const struct command probes_command = {
	.name = "probes",
	.usage = "PROG [PATTERN]\n"
		 "--kernel [PATTERN]",
	.summary = "list what can be probed, and the variables at a place",
	.details =
		"The places are the functions, inlined copies and static probes of a program or\n"
		"a library. PATTERN is a place as --probe takes it, such as 'parse*' or\n"
		"main.c:42. With one, the variables or fields at each match are listed too.",
	.groups = groups,
	.order = OPTIONS_ANYWHERE,
	.settings_size = sizeof(struct probes_settings),
	.run = run_probes,
};
