/* A program as a table of commands. This module provides --help for the program and for each
 * command, --version, and the exit statuses: 1 for an error and 2 for wrong usage. */
#pragma once

#include "base/options.h"

/* An invocation is what a command's `run` function is given. */
struct invocation {
	void *settings;  /* as the options left them */
	char **operands; /* NULL-terminated */
	size_t count;
	void *context; /* as given to program_run */
	int status;    /* the exit status if the command returns no error; 0 at first */
};

struct command {
	const char *name;
	const char *usage;   /* what follows the name; a line for each form */
	const char *summary; /* one phrase, for the list of commands */
	const char *details; /* paragraphs for the command's own help, or NULL */
	const struct option_group *groups;
	enum option_order order;
	size_t settings_size;
	const void *defaults; /* the settings before any option; NULL for zeros */
	struct error *(*run)(struct invocation *invocation);
};

struct program {
	const char *name;
	const struct command *const *commands; /* NULL-terminated */
	/* The fallback has no name, and runs when the first word is not a command. */
	const struct command *fallback;
};

/* An error with this number makes the program point to --help and exit with status 2. */
#define ERROR_USAGE (-1)
struct error *usage_error(const char *format, ...) PRINTF_LIKE(1, 2)
	__attribute__((returns_nonnull));
/* Gives an error that number, and returns it. NULL passes through. */
struct error *as_usage_error(struct error *error);

/* Runs the command that the NULL-terminated `words` name (argv + 1), reports its error if any, and
 * returns the exit status. It never exits, so a shell can call it for each line. */
int program_run(const struct program *program, char *const *words, void *context);
/* Returns NULL if the program has no command of that name. */
const struct command *program_find_command(const struct program *program, const char *name);
