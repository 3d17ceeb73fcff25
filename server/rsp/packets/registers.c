/* Packets that read and write registers. */
#include "server/rsp/agent/tracepoints.h"
#include "server/rsp/packets/dispatch.h"

/* Reads the current thread's registers, unless a trace frame stands in for the thread. */
static struct error *fetch(struct session *session, bool extended, pid_t *tid,
			   struct registers *registers)
{
	if (tracing_shows_frame(session))
		return NULL;
	TRY(session_halted_thread(session, tid));
	return session_read_registers(session, *tid, extended, registers);
}

static void append_register(struct request *request, const struct registers *registers,
			    size_t number)
{
	const struct register_set *set = &request->session->registers;
	size_t size = set->all.items[number].size;
	uint8_t value[REGISTER_MAX_SIZE];
	if (tracing_shows_frame(request->session)
		    ? tracing_read_register(request->session, number, value)
		    : registers_get(set, registers, number, value)) {
		reply_hex(request->reply, value, size);
		return;
	}
	for (size_t i = 0; i < size; i++)
		buffer_append_text(request->reply, "xx");
}

static struct error *read_all(struct request *request)
{
	CLEANUP(registers_deinit) struct registers registers = {0};
	pid_t tid = 0;
	TRY(field_end(request->fields));
	TRY(fetch(request->session, true, &tid, &registers));
	for (size_t number = 0; number < session_register_count(request->session); number++)
		append_register(request, &registers, number);
	return NULL;
}

static size_t read_number(struct request *request)
{
	uint64_t number = field_hex(request->fields);
	if (number < request->session->registers.all.count)
		return number;
	reader_fail(request->fields, "no register has this number");
	return 0;
}

static struct error *read_one(struct request *request)
{
	struct session *session = request->session;
	size_t number = read_number(request);
	TRY(field_end(request->fields));
	CLEANUP(registers_deinit) struct registers registers = {0};
	pid_t tid = 0;
	TRY(fetch(session, session->registers.all.items[number].source != REGISTER_GENERAL, &tid,
		  &registers));
	append_register(request, &registers, number);
	return NULL;
}

/* Writes the values in the packet to the registers from `first` up to at most `limit`. The general
 * registers and the XSAVE area are each written only if they have changed. */
static struct error *write_from(struct request *request, size_t first, size_t limit)
{
	struct session *session = request->session;
	const struct register_info *infos = session->registers.all.items;
	CLEANUP(buffer_deinit) struct buffer values = {0};
	field_hex_bytes(request->fields, &values, SIZE_MAX);
	size_t end = first;
	size_t size = 0;
	bool extended = false;
	for (; end < limit && size < values.size; size += infos[end++].size)
		extended |= infos[end].source != REGISTER_GENERAL;
	if (!size || size != values.size)
		reader_fail(request->fields, "the value's size is not the register's");
	TRY(field_end(request->fields));

	CLEANUP(registers_deinit) struct registers registers = {0};
	pid_t tid = 0;
	TRY(fetch(session, extended, &tid, &registers));
	struct user_regs_struct old_general = registers.general;
	AUTO_FREE void *old_xstate =
		xmemdup(buffer_text(&registers.xstate), registers.xstate.size + 1);
	for (size_t number = first; number < end; number++)
		if (!registers_set(&session->registers, &registers, number,
				   values.data + infos[number].position - infos[first].position))
			return error_new("this thread has no %s", infos[number].name);
	if (memcmp(&old_general, &registers.general, sizeof(old_general)) != 0)
		TRY(session->target->write->general(session->target, tid, &registers.general));
	if (memcmp(old_xstate, registers.xstate.data, registers.xstate.size) != 0)
		TRY(session->target->write->xstate(session->target, tid, &registers.xstate));
	return NULL;
}

static struct error *write_all(struct request *request)
{
	return write_from(request, 0, request->session->registers.all.count);
}

static struct error *write_one(struct request *request)
{
	size_t number = read_number(request);
	field_expect(request->fields, '=');
	return write_from(request, number, number + 1);
}

static struct error *read_description(struct request *request)
{
	struct session *session = request->session;
	if (!field_is(request->fields, "target.xml"))
		return error_new("the only description is target.xml");
	/* A description with no process would hold the user to x86-64 before any is chosen. */
	if (!session_has_processes(session))
		return error_new("there is no process");
	register_set_describe(&session->registers, request->reply);
	session->client.described = true;
	return NULL;
}

const struct packet register_packets[] = {
	{"g", read_all, PACKET_INSPECTS},
	{"p", read_one, PACKET_INSPECTS},
	{"G", write_all, PACKET_WRITES},
	{"P", write_one, PACKET_WRITES},
	{"qXfer:features:read", read_description, PACKET_DOCUMENT | PACKET_XML,
	 "qXfer:features:read+"},
	{0},
};
