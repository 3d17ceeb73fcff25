#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/printable.h"

/* Formats a message, followed by ": " and `cause` if there is one. */
static PRINTF_LIKE(2, 0) char *compose(const char *cause, const char *format, va_list arguments)
{
	CLEANUP(buffer_deinit) struct buffer raw = {0};
	buffer_vprintf(&raw, format, arguments);
	size_t size = (raw.size + 2) * strlen("\\xNN");
	AUTO_FREE char *text = xmalloc(size);
	printable_copy(text, size, buffer_text(&raw), strchr(format, '\n'));
	return cause ? xasprintf("%s: %s", text, cause) : xstrdup(text);
}

struct error *error_vnew(int number, const char *format, va_list arguments)
{
	struct error error = {number,
			      compose(number > 0 ? strerror(number) : NULL, format, arguments)};
	return xmemdup(&error, sizeof(error));
}

struct error *error_new(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	struct error *error = error_vnew(0, format, arguments);
	va_end(arguments);
	return error;
}

struct error *error_errno(int number, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	struct error *error = error_vnew(number, format, arguments);
	va_end(arguments);
	return error;
}

struct error *error_wrap(struct error *error, const char *format, ...)
{
	if (!error)
		return NULL;
	va_list arguments;
	va_start(arguments, format);
	char *message = compose(error->message, format, arguments);
	va_end(arguments);
	free(error->message);
	error->message = message;
	return error;
}

void error_free(struct error *error)
{
	if (error)
		free(error->message);
	free(error);
}

void notice_lines(const char *text)
{
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, text);
}

bool error_report(struct error *error)
{
	if (!error)
		return false;
	notice_lines(error->message);
	error_free(error);
	return true;
}

/* notice allocates nothing, because it also reports that memory has run out. */
void notice(const char *format, ...)
{
	char text[8192];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	char shown[sizeof(text)];
	printable_copy(shown, sizeof(shown), text, strchr(format, '\n'));
	notice_lines(shown);
}
