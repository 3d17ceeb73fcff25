#include "base/command.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>

struct error *usage_error(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	struct error *error = error_vnew(ERROR_USAGE, format, arguments);
	va_end(arguments);
	return error;
}

struct error *as_usage_error(struct error *error)
{
	if (error)
		error->number = ERROR_USAGE;
	return error;
}

const struct command *program_find_command(const struct program *program, const char *name)
{
	for (const struct command *const *command = program->commands; *command; command++)
		if (!strcmp((*command)->name, name))
			return *command;
	return NULL;
}

static char *full_name(const struct program *program, const struct command *command)
{
	if (!command->name)
		return xstrdup(program->name);
	return xasprintf("%s %s", program->name, command->name);
}

static void describe_commands(const struct program *program, struct buffer *text)
{
	buffer_append_text(text, "\nCommands:\n");
	for (const struct command *const *command = program->commands; *command; command++)
		options_describe_row(text, (*command)->name, (*command)->summary, 14);
	buffer_printf(text, "\n'%s COMMAND --help' describes a command.\n", program->name);
}

static void print_help(const struct program *program, const struct command *command)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	AUTO_FREE char *name = full_name(program, command);
	const char *lead = "Usage:";
	for (const char *form = command->usage; form; lead = "      ") {
		int length = (int)strcspn(form, "\n");
		buffer_printf(&text, "%s %s %.*s\n", lead, name, length, form);
		form = form[length] ? form + length + 1 : NULL;
	}
	if (!command->name)
		buffer_printf(&text, "%s %s COMMAND [ARG...]\n", lead, name);
	buffer_append_byte(&text, '\n');
	if (command->name)
		buffer_printf(&text, "%c%s.\n", toupper((unsigned char)*command->summary),
			      command->summary + 1);
	if (command->details)
		buffer_printf(&text, "%s%s\n", command->name ? "\n" : "", command->details);
	if (!command->name)
		describe_commands(program, &text);
	options_describe(command->groups, &text);
	fputs(buffer_text(&text), stdout);
}

static struct error *invoke(const struct program *program, const struct command *command,
			    char *const *words, struct invocation *invocation)
{
	AUTO_FREE void *settings = xcalloc(1, command->settings_size + 1);
	if (command->defaults)
		memcpy(settings, command->defaults, command->settings_size);
	AUTO_VECTOR word_list operands = {0};
	bool help = false;
	struct error *error = as_usage_error(
		options_parse(command->groups, command->order, words, settings, &operands, &help));
	if (help) {
		print_help(program, command);
	} else if (!error) {
		invocation->settings = settings;
		invocation->operands = operands.items;
		invocation->count = operands.count;
		error = command->run(invocation);
	}
	options_release(command->groups, settings);
	return error;
}

/* A result that could not be written is a failure, unless its reader has simply left. */
static struct error *finish_output(void)
{
	errno = 0;
	bool failed = fflush(stdout) != 0 || ferror(stdout);
	clearerr(stdout);
	if (!failed || errno == EPIPE || errno == 0)
		return NULL;
	return error_errno(errno, "cannot write to standard output");
}

int program_run(const struct program *program, char *const *words, void *context)
{
	const struct command *named = words[0] ? program_find_command(program, words[0]) : NULL;
	const struct command *command = named ? named : program->fallback;
	struct invocation invocation = {.context = context};
	struct error *error = NULL;
	if (words[0] && !strcmp(words[0], "--version")) {
		printf("%s %s\n", program->name, PACKAGE_VERSION);
	} else if (words[0] && !named && !strcmp(words[0], "help")) {
		named = words[1] ? program_find_command(program, words[1]) : NULL;
		print_help(program, named ? named : program->fallback);
	} else {
		error = invoke(program, command, words + (named != NULL), &invocation);
	}
	if (!error)
		error = finish_output();
	if (!error)
		return invocation.status;
	bool usage = error->number == ERROR_USAGE;
	error_report(error);
	if (!usage)
		return 1;
	AUTO_FREE char *name = full_name(program, command);
	fprintf(stderr, "Try '%s --help' for more information.\n", name);
	return 2;
}
