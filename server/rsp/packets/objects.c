/* The qXfer objects of a process that need no file of their own: its auxiliary vector, the path of
 * its program, a thread's siginfo, and its history in trstub's trace format. */
#include "server/rsp/packets/dispatch.h"

static struct error *read_auxv(struct request *request)
{
	struct session *session = request->session;
	pid_t pid = 0;
	TRY(session_process(session, &pid));
	return session->ops->read_auxv(session->target, pid, request->reply);
}

static struct error *read_executable(struct request *request)
{
	struct session *session = request->session;
	pid_t pid = 0;
	if (reader_left(request->fields))
		pid = field_thread_id(request->fields).tid;
	else
		TRY(session_process(session, &pid));
	return session->ops->read_executable(session->target, pid, request->reply);
}

static struct error *read_trace(struct request *request)
{
	struct session *session = request->session;
	pid_t pid = 0;
	TRY(session_process(session, &pid));
	return session->ops->read_trace(session->target, pid, request->reply);
}

static struct error *name_packed_file(struct request *request)
{
	struct session *session = request->session;
	if (session->ops->name_packed_file)
		session->ops->name_packed_file(session->target, request->reply);
	return NULL;
}

static struct error *read_siginfo(struct request *request)
{
	struct session *session = request->session;
	pid_t tid = 0;
	siginfo_t info;
	TRY(session_halted_thread(session, &tid));
	TRY(session->ops->read_siginfo(session->target, tid, &info));
	buffer_append(request->reply, &info, sizeof(info));
	return NULL;
}

static struct error *write_siginfo(struct request *request)
{
	struct session *session = request->session;
	field_expect(request->fields, ':');
	uint64_t offset = field_hex_after(request->fields, ':');
	field_expect(request->fields, ':');
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	field_binary(request->fields, &bytes);
	siginfo_t info;
	if (offset > sizeof(info) || bytes.size > sizeof(info) - offset)
		reader_fail(request->fields, "the data goes past the end of siginfo");
	TRY(field_end(request->fields));
	pid_t tid = 0;
	TRY(session_halted_thread(session, &tid));
	TRY(session->ops->read_siginfo(session->target, tid, &info));
	memcpy((char *)&info + offset, buffer_text(&bytes), bytes.size);
	TRY(session->target->write->siginfo(session->target, tid, &info));
	buffer_printf(request->reply, "%zx", bytes.size);
	return NULL;
}

const struct packet object_packets[] = {
	{"qXfer:auxv:read", read_auxv, PACKET_DOCUMENT, "qXfer:auxv:read+"},
	{"qXfer:exec-file:read", read_executable, PACKET_DOCUMENT, "qXfer:exec-file:read+"},
	/* GDB reads each field at its own offset, so a kept document may be of another signal. */
	{"qXfer:siginfo:read", read_siginfo, PACKET_DOCUMENT | PACKET_NOT_KEPT,
	 "qXfer:siginfo:read+"},
	{"qXfer:siginfo:write", write_siginfo, PACKET_NEEDS_WRITE, "qXfer:siginfo:write+"},
	/* trstub's own GDB scripts read these two. */
	{"qXfer:trstub-packed:read", name_packed_file, PACKET_DOCUMENT},
	{"qXfer:trstub-trace:read", read_trace, PACKET_DOCUMENT | PACKET_ERROR_TEXT},
	{0},
};
