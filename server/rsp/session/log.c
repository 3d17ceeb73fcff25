/* Writes the session's debug log, which --debug and `monitor set debug` turn on. */
#include <errno.h>
#include <fcntl.h>
#include <time.h>

#include "server/rsp/session/session.h"

void session_log(const struct session *session, const char *format, ...)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	struct timespec now;
	if (session->options.debug.timestamps && clock_gettime(CLOCK_MONOTONIC, &now) == 0)
		buffer_printf(&text, "%ld.%06ld ", now.tv_sec, now.tv_nsec / 1000);
	va_list arguments;
	va_start(arguments, format);
	buffer_vprintf(&text, format, arguments);
	va_end(arguments);
	FILE *log = session->log ? session->log : stderr;
	fprintf(log, "%s\n", buffer_text(&text));
	fflush(log);
}

void session_log_packet(const struct session *session, const char *verb,
			const struct buffer *payload)
{
	if (!session->options.debug.packets)
		return;
	AUTO_FREE char *text = packet_printable(payload, 400);
	session_log(session, "[remote] %s: %s", verb, text);
}

struct error *session_open_log(struct session *session, const char *path)
{
	/* The file is private, because logged packets hold the program's memory. */
	int fd = path && *path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600) : -1;
	FILE *log = fd < 0 ? NULL : fdopen(fd, "w");
	if (path && *path && !log)
		return error_errno(errno, "cannot write debug output to %s", path);
	if (session->log)
		fclose(session->log);
	session->log = log;
	return NULL;
}

struct error *debug_set_format(struct debug_options *debug, const char *list, struct buffer *said)
{
	static const struct {
		const char *name;
		bool timestamps;
		const char *answer;
	} formats[] = {
		{"all", true, "All extra debug format options enabled.\n"},
		{"none", false, "All extra debug format options disabled.\n"},
		{"timestamp", true, "Timestamps will be added to debug output.\n"},
	};
	struct reader reader = reader_over(list, strlen(list));
	do {
		struct reader name = field_until(&reader, ",");
		size_t i = 0;
		while (i < ARRAY_SIZE(formats) && !field_is(&name, formats[i].name))
			i++;
		if (i == ARRAY_SIZE(formats))
			return error_new("'%s' is not a list of all, none and timestamp", list);
		debug->timestamps = formats[i].timestamps;
		buffer_append_text(said, formats[i].answer);
	} while (field_accept(&reader, ","));
	return NULL;
}
