#include "decoder/views/output/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/command.h"

#define PROGRESS_DELAY_NS 500000000
#define PROGRESS_INTERVAL_NS 100000000
#define DEFAULT_COLUMNS 100
/* less is told to keep colours, and to end at once if all fits on the screen. */
#define PAGER_COMMAND                                                                              \
	"export LESS=\"${LESS-FRX}\"; "                                                            \
	"pager=${TRVIEW_PAGER-${PAGER-$(command -v less)}}; eval \"exec ${pager:-cat}\""

static struct error *choose_color(struct terminal *terminal, const char *color, bool capable)
{
	const char *refusal = getenv("NO_COLOR");
	if (!color || !strcmp(color, "auto"))
		terminal->colored = capable && !(refusal && *refusal);
	else if (!strcmp(color, "always") || !strcmp(color, "yes"))
		terminal->colored = true;
	else if (strcmp(color, "never") != 0 && strcmp(color, "no") != 0)
		return usage_error("--color takes auto, always or never, and not '%s'", color);
	return NULL;
}

struct error *terminal_open(struct terminal *terminal, const char *color, bool may_page)
{
	const char *kind = getenv("TERM");
	bool dumb = !kind || !strcmp(kind, "dumb");
	bool capable = isatty(STDOUT_FILENO) && !dumb;
	struct winsize size = {0};
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	*terminal = (struct terminal){.columns = size.ws_col ? size.ws_col : DEFAULT_COLUMNS,
				      .shows_progress = isatty(STDERR_FILENO) && !dumb,
				      .next_progress_ns = clock_nanoseconds() + PROGRESS_DELAY_NS};
	TRY(choose_color(terminal, color, capable));
	fflush(stdout);
	terminal->paged = capable && may_page;
	/* The view gets a stream of its own, so that a closed pipe leaves no error on stdout. */
	terminal->out = terminal->paged ? popen(PAGER_COMMAND, "we")
					: fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), "w");
	signal(SIGPIPE, SIG_IGN);
	return terminal->out ? NULL : error_errno(errno, "cannot open the output");
}

struct error *terminal_close(struct terminal *terminal, struct error *error)
{
	terminal_clear_progress(terminal);
	/* The write that failed may be long past, so try one more to learn why. */
	if (ferror(terminal->out))
		fputc('\n', terminal->out);
	int failure = fflush(terminal->out) == 0 ? 0 : errno;
	if (terminal->paged)
		pclose(terminal->out);
	else
		fclose(terminal->out);
	if (!error && terminal->cancelled)
		return error_new("cancelled");
	if (!error && failure && failure != EPIPE)
		return error_errno(failure, "cannot write the output");
	return error;
}

bool terminal_interrupted(void)
{
	sigset_t pending;
	return sigpending(&pending) == 0 && sigismember(&pending, SIGINT);
}

bool terminal_goes_on(struct terminal *terminal)
{
	terminal->cancelled |= terminal_interrupted();
	return !terminal->cancelled && !ferror(terminal->out);
}

void terminal_show_progress(struct terminal *terminal, size_t done, size_t total)
{
	if (!terminal->shows_progress || !total || clock_nanoseconds() < terminal->next_progress_ns)
		return;
	terminal->next_progress_ns = clock_nanoseconds() + PROGRESS_INTERVAL_NS;
	terminal->progress_visible = true;
	fprintf(stderr, "\rreading: %zu%%", MIN(100 * done / total, 99));
}

void terminal_clear_progress(struct terminal *terminal)
{
	if (terminal->progress_visible)
		fputs("\r\033[K", stderr);
	terminal->progress_visible = false;
}

void terminal_color(const struct terminal *terminal, struct buffer *text, enum color color)
{
	static const char *const codes[] = {
		[COLOR_NONE] = "\033[0m", [COLOR_DIM] = "\033[2m",    [COLOR_BOLD] = "\033[1m",
		[COLOR_RED] = "\033[31m", [COLOR_GREEN] = "\033[32m", [COLOR_YELLOW] = "\033[33m"};
	if (terminal->colored)
		buffer_append_text(text, codes[color]);
}
