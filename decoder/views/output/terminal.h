/* The output of a view. On a terminal it has colour, a pager and a line of progress, and it ends
 * quietly when the reader has gone. A caller that blocks SIGINT, as the shell does, makes Ctrl-C
 * cancel the view. */
#pragma once

#include <stdio.h>

#include "base/buffer.h"

enum color {
	COLOR_NONE,
	COLOR_DIM,
	COLOR_BOLD,
	COLOR_RED,
	COLOR_GREEN,
	COLOR_YELLOW
};

struct terminal {
	FILE *out;
	bool paged;
	bool colored;
	unsigned columns;
	bool cancelled;
	bool shows_progress;
	bool progress_visible;
	uint64_t next_progress_ns;
};

/* `color` is NULL, "auto", "always" or "never". */
struct error *terminal_open(struct terminal *terminal, const char *color, bool may_page) MUST_CHECK;
/* Waits for the pager. Returns `error`, or else why the output could not be written. */
struct error *terminal_close(struct terminal *terminal, struct error *error) MUST_CHECK;

/* Whether a SIGINT is blocked and pending. */
bool terminal_interrupted(void);
/* Returns false once the user has cancelled, or the output cannot be written. */
bool terminal_goes_on(struct terminal *terminal);
void terminal_show_progress(struct terminal *terminal, size_t done, size_t total);
void terminal_clear_progress(struct terminal *terminal);
/* Appends the code that starts a colour, or with COLOR_NONE ends it, if there is colour. */
void terminal_color(const struct terminal *terminal, struct buffer *text, enum color color);
