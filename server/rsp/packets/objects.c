/* qXfer: documents that are read in pieces, and those about a process that need no file of their
 * own. */
#include <elf.h>

#include "server/rsp/packets/dispatch.h"

uint64_t auxv_find(struct session *session, pid_t pid, uint64_t type)
{
	CLEANUP(buffer_deinit) struct buffer auxv = {0};
	error_free(session->ops->read_auxv(session->target, pid, &auxv));
	for (struct reader reader = reader_over(auxv.data, auxv.size); reader_left(&reader);) {
		uint64_t found = reader_number(&reader, 8);
		uint64_t value = reader_number(&reader, 8);
		if (found == type)
			return value;
	}
	return 0;
}

static struct error *make_auxv(struct session *session, struct reader *extra_chunks,
			       struct buffer *auxv)
{
	(void)extra_chunks;
	pid_t pid = 0;
	TRY(session_process(session, &pid));
	return session->ops->read_auxv(session->target, pid, auxv);
}

static struct error *read_auxv(struct request *request)
{
	return request_document(request, make_auxv);
}

static struct error *make_executable(struct session *session, struct reader *extra_chunks,
				     struct buffer *path)
{
	pid_t pid = 0;
	if (reader_left(extra_chunks))
		pid = field_thread_id(extra_chunks).tid;
	else
		TRY(session_process(session, &pid));
	return session->ops->read_executable(session->target, pid, path);
}

static struct error *read_executable(struct request *request)
{
	return request_document(request, make_executable);
}

static struct error *make_trace(struct session *session, struct reader *extra_chunks,
				struct buffer *trace)
{
	(void)extra_chunks;
	pid_t pid = 0;
	TRY(session_process(session, &pid));
	return session->ops->read_trace(session->target, pid, trace);
}

/* For our own GDB scripts. */
static struct error *read_trace(struct request *request)
{
	return request_document(request, make_trace);
}

static struct error *make_siginfo(struct session *session, struct reader *extra_chunks,
				  struct buffer *bytes)
{
	(void)extra_chunks;
	pid_t tid = 0;
	siginfo_t info;
	TRY(session_halted_thread(session, &tid));
	TRY(session->ops->read_siginfo(session->target, tid, &info));
	buffer_append(bytes, &info, sizeof(info));
	return NULL;
}

/* GDB reads each field at its own offset, so what was read before may be of another signal. */
static struct error *read_siginfo(struct request *request)
{
	struct client *client = &request->session->client;
	free(client->document_name);
	client->document_name = NULL;
	return request_document(request, make_siginfo);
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
	{"qXfer:auxv:read", read_auxv, 0, "qXfer:auxv:read+"},
	{"qXfer:exec-file:read", read_executable, 0, "qXfer:exec-file:read+"},
	{"qXfer:siginfo:read", read_siginfo, 0, "qXfer:siginfo:read+"},
	{"qXfer:siginfo:write", write_siginfo, PACKET_NEEDS_WRITE, "qXfer:siginfo:write+"},
	{"qXfer:trstub-trace:read", read_trace, PACKET_ERROR_TEXT},
	{0},
};
