/* Errors are values. A function that can fail returns NULL on success, or an error that the caller
 * owns. A message names the thing, the cause and, where there is one, the next step. It starts in
 * lower case and has no final newline.
 *
 * Messages and notices are made printable here, so callers may pass untrusted names. A newline in
 * an argument is kept only if the format itself has several lines. */
#pragma once

#include <stdarg.h>

#include "base/util.h"

struct error {
	int number; /* an errno value, or 0 */
	char *message;
};

struct error *error_new(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));
/* Works like error_errno if `number` is above 0, and otherwise like error_new. */
struct error *error_vnew(int number, const char *format, va_list arguments) PRINTF_LIKE(2, 0)
	__attribute__((returns_nonnull));
/* Makes an error whose message ends in ": " and the text of the errno value `number`. */
struct error *error_errno(int number, const char *format, ...) PRINTF_LIKE(2, 3)
	__attribute__((returns_nonnull));
/* Puts context and ": " before the message, and returns the same error. NULL passes through. */
struct error *error_wrap(struct error *error, const char *format, ...) PRINTF_LIKE(2, 3);
void error_free(struct error *error);
/* Prints the message as a notice and frees the error. Returns whether there was one. */
bool error_report(struct error *error);

/* Prints "PROGRAM: text\n" on stderr, in one write. */
void notice(const char *format, ...) PRINTF_LIKE(1, 2);
/* Prints a notice of any length, and keeps its line breaks. Names in `text` must have been made
 * printable, as they have in an error's message. */
void notice_lines(const char *text);

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
	do {                                                                                       \
		struct error *failure_ = (call);                                                   \
		if (failure_)                                                                      \
			return failure_;                                                           \
	} while (0)
