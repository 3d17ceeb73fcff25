/* The shell of trview: a prompt over the commands, with the file kept open and filters that
 * persist. */
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "base/printable.h"
#include "decoder/symbols/functions.h"
#include "decoder/views/commands.h"
#include "decoder/views/common/gather.h"

#include <readline/history.h>
#include <readline/readline.h>

#define PROMPT "(trview) "
#define HISTORY_LINES 1000
#define SHELL_HELP                                                                                 \
	"\nIn the shell, commands take no FILE, and there are also:\n"                             \
	"  filter OPTION...   add filters to every later command; alone, show them\n"              \
	"  filter clear       forget them\n"                                                       \
	"  quit\n"

typedef VECTOR(char *) owned_words;

struct shell {
	struct view_file file;
	kept_results results;
	owned_words reading; /* options of the shell itself, which every command gets */
	owned_words filters;
	bool done;
	int status;
	char *line; /* from readline */
	bool has_line;
	owned_words matches; /* of the word being completed */
};

/* readline's callbacks take no context, so they find the shell here. */
static struct shell *active;

static void free_words(owned_words *words)
{
	vector_each(word, words)
		free(*word);
	vector_deinit(words);
}

/* Splits at spaces, apart from those in quotes or after a backslash. */
static struct error *split_line(const char *line, owned_words *words)
{
	while (*(line += strspn(line, " \t\r\n")) && *line != '#') {
		struct buffer word = {0};
		char quote = 0;
		for (; *line && (quote || !strchr(" \t\r\n", *line)); line++) {
			if (quote ? *line == quote : *line == '\'' || *line == '"')
				quote = quote ? 0 : *line;
			else
				buffer_append_byte(&word, !quote && *line == '\\' && line[1]
								  ? *++line
								  : *line);
		}
		vector_push(words, buffer_text(&word));
		if (quote)
			return error_new("a %c is not closed", quote);
	}
	return NULL;
}

static bool has_group(const struct command *command, const struct option_spec *specs)
{
	for (const struct option_group *group = command->groups; group && group->specs; group++)
		if (group->specs == specs)
			return true;
	return false;
}

static int run_command(struct shell *shell, const struct command *command, const owned_words *words)
{
	word_list all = {0};
	vector_push(&all, words->items[0]);
	if (has_group(command, view_file_specs)) {
		vector_push(&all, shell->file.trace->name);
		vector_append(&all, shell->reading.items, shell->reading.count);
	}
	if (has_group(command, view_filter_specs))
		vector_append(&all, shell->filters.items, shell->filters.count);
	vector_append(&all, words->items + 1, words->count - 1);
	vector_push(&all, NULL);
	int status = program_run(&trview_program, all.items, &shell->file);
	vector_deinit(&all);
	return status;
}

/* `words` end with a NULL. */
static struct error *check_filters(const struct shell *shell, char *const *words)
{
	static const struct option_group groups[] = {VIEW_FILTER_GROUP, VIEW_FILE_GROUP, {0}};
	struct view_options options = {0};
	word_list operands = {0};
	bool help = false;
	struct error *error =
		options_parse(groups, OPTIONS_ANYWHERE, words, &options, &operands, &help);
	if (!error && (operands.count || help))
		error = error_new("filter takes options, such as -F main -D 3, or `clear`");
	CLEANUP(view_deinit) struct view view = {0};
	if (!error)
		error = view_init_like(&view, &(struct view){.options = &options}, &shell->file);
	options_release(groups, &options);
	vector_deinit(&operands);
	return error;
}

static struct error *set_filters(struct shell *shell, owned_words *words)
{
	if (words->count == 2 && !strcmp(words->items[1], "clear")) {
		free_words(&shell->filters);
		return NULL;
	}
	vector_push(words, NULL);
	TRY(check_filters(shell, words->items + 1));
	for (char **word = words->items + 1; *word; word++)
		vector_push(&shell->filters, xstrdup(*word));
	fputs(shell->filters.count ? "filters:" : "no filters", stdout);
	vector_each(word, &shell->filters)
		printf(" %s", *word);
	putchar('\n');
	return NULL;
}

static struct error *run_line(struct shell *shell, const char *line)
{
	CLEANUP(free_words) owned_words words = {0};
	TRY(split_line(line, &words));
	if (!words.count)
		return NULL;
	const char *name = words.items[0];
	const struct command *command = program_find_command(&trview_program, name);
	if (command) {
		shell->status |= run_command(shell, command, &words) != 0;
	} else if (!strcmp(name, "quit") || !strcmp(name, "exit") || !strcmp(name, "q")) {
		shell->done = true;
	} else if (!strcmp(name, "filter")) {
		return set_filters(shell, &words);
	} else if (!strcmp(name, "help")) {
		program_run(&trview_program,
			    (char *[]){"help", words.count > 1 ? words.items[1] : NULL, NULL},
			    NULL);
		fputs(words.count > 1 ? "" : SHELL_HELP, stdout);
	} else {
		return error_new("there is no command '%s'; `help` lists them", name);
	}
	return NULL;
}

static void offer(const char *name, const char *prefix)
{
	if (!strncmp(name, prefix, strlen(prefix)))
		vector_push(&active->matches, xstrdup(name));
}

static void offer_functions(const char *prefix)
{
	struct symbols *symbols = active->file.symbols;
	module_list modules = gather_modules(symbols);
	vector_each(module, &modules) {
		if ((*module)->system)
			continue;
		functions_load(*module);
		vector_each(function, &(*module)->functions)
			if (function->symbol && !function->parent)
				offer(symbols_label(symbols, function)->text, prefix);
	}
	vector_deinit(&modules);
}

static void offer_options(const char *prefix)
{
	const char *line = rl_line_buffer + strspn(rl_line_buffer, " ");
	AUTO_FREE char *name = xasprintf("%.*s", (int)strcspn(line, " "), line);
	const struct command *command = program_find_command(&trview_program, name);
	const struct option_group filters[] = {VIEW_FILTER_GROUP, {0}};
	for (const struct option_group *group = command ? command->groups : filters; group->specs;
	     group++) {
		for (const struct option_spec *spec = group->specs; spec->parse; spec++) {
			AUTO_FREE char *option = xasprintf("--%s", spec->name ?: "help");
			offer(option, prefix);
		}
	}
}

/* readline frees what this returns. */
static char *next_match(const char *prefix, int state)
{
	(void)prefix;
	(void)state;
	return active->matches.count ? active->matches.items[--active->matches.count] : NULL;
}

static char **complete(const char *prefix, int start, int end)
{
	(void)end;
	rl_attempted_completion_over = 1;
	if ((size_t)start <= strspn(rl_line_buffer, " ") || !strncmp(rl_line_buffer, "help ", 5)) {
		for (const struct command *const *command = trview_program.commands; *command;
		     command++)
			offer((*command)->name, prefix);
		offer("filter", prefix);
		offer("help", prefix);
		offer("quit", prefix);
	} else if (prefix[0] == '-') {
		offer_options(prefix);
	} else {
		offer_functions(prefix);
	}
	return rl_completion_matches(prefix, next_match);
}

static void take_line(char *line)
{
	active->line = line;
	active->has_line = true;
	rl_callback_handler_remove();
}

static bool take_interrupt(int interrupts)
{
	struct signalfd_siginfo info;
	return read(interrupts, &info, sizeof(info)) > 0;
}

/* Returns the next line, or NULL at the end of the input. Ctrl-C drops what has been typed. */
static char *prompt(struct shell *shell, int interrupts)
{
	take_interrupt(interrupts);
	shell->has_line = false;
	rl_callback_handler_install(PROMPT, take_line);
	while (!shell->has_line) {
		struct pollfd ready[] = {{STDIN_FILENO, POLLIN}, {interrupts, POLLIN}};
		poll(ready, ARRAY_SIZE(ready), -1);
		if (take_interrupt(interrupts)) {
			rl_callback_sigcleanup();
			rl_replace_line("", 1);
			rl_crlf();
			rl_on_new_line();
			rl_redisplay();
		} else if (ready[0].revents) {
			rl_callback_read_char();
		}
	}
	return shell->line;
}

static void read_terminal(struct shell *shell)
{
	sigset_t interrupt;
	sigemptyset(&interrupt);
	sigaddset(&interrupt, SIGINT);
	sigprocmask(SIG_BLOCK, &interrupt, NULL);
	AUTO_CLOSE int interrupts = signalfd(-1, &interrupt, SFD_CLOEXEC | SFD_NONBLOCK);
	const char *home = getenv("HOME");
	AUTO_FREE char *history = home ? xasprintf("%s/.trview_history", home) : NULL;
	active = shell;
	rl_readline_name = "trview";
	rl_catch_signals = 0;
	rl_attempted_completion_function = complete;
	rl_completer_word_break_characters = " \t'\"=";
	stifle_history(HISTORY_LINES);
	if (history)
		read_history(history);
	AUTO_FREE char *name = printable(shell->file.trace->name);
	printf("%s is open. Type `help` for the commands.\n", name);
	for (char *line; !shell->done && (line = prompt(shell, interrupts)); free(line)) {
		if (*line)
			add_history(line);
		error_report(run_line(shell, line));
	}
	if (history)
		write_history(history);
	active = NULL;
}

static void read_script(struct shell *shell)
{
	AUTO_FREE char *line = NULL;
	size_t size = 0;
	while (!shell->done && getline(&line, &size, stdin) >= 0)
		shell->status |= error_report(run_line(shell, line));
}

static void keep_option(owned_words *words, const char *name, const char *value)
{
	if (value)
		vector_push(words, xasprintf("--%s=%s", name, value));
}

static struct error *run(struct invocation *invocation)
{
	const struct view_options *options = invocation->settings;
	const char *path = invocation->count ? invocation->operands[0] : VIEW_DEFAULT_FILE;
	if (!invocation->count && access(path, F_OK) != 0)
		return usage_error("give a command or a FILE");
	for (const struct command *const *command = trview_program.commands; *command; command++)
		if (access(path, F_OK) != 0 && options_resemble(path, (*command)->name))
			return usage_error("there is no command '%s'; did you mean '%s'?", path,
					   (*command)->name);
	if (invocation->count > 1)
		return usage_error("there is no command '%s'", path);
	struct shell shell = {0};
	TRY(view_file_open(&shell.file, path, options->sysroot));
	shell.file.results = &shell.results;
	keep_option(&shell.reading, "sysroot", options->sysroot);
	keep_option(&shell.reading, "demangle", options->demangle);
	keep_option(&shell.reading, "color", options->color);
	vector_each(tid, &options->tids)
		keep_option(&shell.reading, "tid", *tid);
	if (options->no_pager)
		vector_push(&shell.reading, xstrdup("--no-pager"));
	(isatty(STDIN_FILENO) ? read_terminal : read_script)(&shell);
	invocation->status = isatty(STDIN_FILENO) ? 0 : shell.status;
	kept_results_deinit(&shell.results);
	view_file_close(&shell.file);
	free_words(&shell.reading);
	free_words(&shell.filters);
	free_words(&shell.matches);
	return NULL;
}

const struct command shell_command = {
	.usage = "[OPTION...] [FILE]",
	.summary = "read what trstub has saved",
	.details = "FILE is a core from `trstub run` or a trace from `trstub record`, by "
		   "default\n" VIEW_DEFAULT_FILE ". With no command, trview opens a shell over it.",
	.groups = (const struct option_group[]){VIEW_FILE_GROUP, {0}},
	.settings_size = sizeof(struct view_options),
	.run = run,
};
