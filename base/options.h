/* Command-line options as tables. A table says where in a settings structure each value goes; the
 * parser and the help text both come from it. */
#pragma once

#include "base/buffer.h"
#include "base/vector.h"

typedef VECTOR(char *) word_list; /* the words are borrowed */

/* An option_fn parses `text` and stores the result in `field`. `text` is NULL for an option that
 * takes no value. */
typedef struct error *option_fn(const char *text, void *field);

option_fn option_set;   /* bool: true */
option_fn option_clear; /* bool: false */
option_fn option_text;  /* const char * */
option_fn option_list;  /* word_list: appends; freed by options_release */
option_fn option_count; /* uint64_t */
option_fn option_time;  /* uint64_t, in nanoseconds */
option_fn option_pid;   /* pid_t, above zero */

struct option_spec {
	const char *name;     /* without its dashes; NULL if there is only a letter */
	char letter;          /* or 0 */
	const char *value;    /* what help calls the value; NULL if there is none */
	option_fn *parse;     /* NULL ends a table */
	size_t offset;        /* of the field in the group's structure */
	const char *help;     /* NULL hides the option */
	const char *variable; /* an environment variable, which the command line overrides */
	bool optional;        /* the value may be left out, and so must follow `=` */
	bool until_dashes;    /* every word up to `--` is a value */
};

/* A group is a table of options, with the offset of its structure in a command's settings. Commands
 * share tables this way. */
struct option_group {
	const char *title;
	const struct option_spec *specs; /* NULL ends a list of groups */
	size_t offset;
};

/* The order says which words of a command line may be options. */
enum option_order {
	OPTIONS_ANYWHERE, /* any word before `--` */
	OPTIONS_FIRST,    /* any word before the first operand or `--` */
	/* Any word before `--`, GDB's --args, or a first operand that has no dash. `--` and unknown
	 * options become operands. */
	OPTIONS_FORWARD,
};

/* Parses the environment and then the NULL-terminated `words`. Operands are appended, with a NULL
 * after them that the count leaves out. At -h or --help, parsing stops and `help` is set. */
struct error *options_parse(const struct option_group *groups, enum option_order order,
			    char *const *words, void *settings, word_list *operands, bool *help)
	MUST_CHECK;
/* Frees the fields that option_list filled. */
void options_release(const struct option_group *groups, void *settings);
/* Appends the help text for all the options that are not hidden. */
void options_describe(const struct option_group *groups, struct buffer *text);

/* Appends `left` and then `right` in a second column, wrapped to 80 columns. */
void options_describe_row(struct buffer *text, const char *left, const char *right, size_t column);
/* Returns whether `typed` is likely to be a slip for `name`. */
bool options_resemble(const char *typed, const char *name);
