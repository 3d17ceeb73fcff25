/* Packets that define tracepoints, control a run, and give the definitions back. */
#include <inttypes.h>

#include "server/rsp/agent/trace_state.h"
#include "server/rsp/packets/dispatch.h"

/* Returns a copy of the text that the reader has passed since offset `begin`. */
static char *text_since(const struct reader *fields, size_t begin)
{
	return xasprintf("%.*s", (int)(fields->offset - begin), (const char *)fields->data + begin);
}

/* Reads "NUMBER:ADDRESS", and returns that tracepoint or NULL. If several locations match, the
 * newest is meant. */
static struct gdb_tracepoint *read_point(struct request *request)
{
	struct tracing *tracing = request->session->tracing;
	uint64_t number = field_hex(request->fields);
	address_t address = field_hex_after(request->fields, ':');
	for (size_t i = tracing->points.count; i--;)
		if (tracing->points.items[i].number == number &&
		    tracing->points.items[i].address == address)
			return &tracing->points.items[i];
	return NULL;
}

static struct error *unknown_point(struct request *request)
{
	return reader_check(request->fields, "malformed packet")
		       ?: error_new("the target has no such tracepoint");
}

static struct trace_action read_action(struct reader *fields)
{
	struct trace_action action = {.kind = (char)reader_number(fields, 1), .base = -1};
	if (action.kind == 'R') {
		while (field_digit(reader_peek(fields)) >= 0)
			reader_bytes(fields, 1);
	} else if (action.kind == 'M') {
		if (!field_accept(fields, "-1"))
			action.base = (int32_t)field_hex(fields);
		action.offset = field_hex_after(fields, ',');
		action.size = field_hex_after(fields, ',');
	} else if (action.kind == 'X') {
		agent_read(fields, &action.code);
	} else {
		reader_fail(fields, "unknown tracepoint action");
	}
	return action;
}

static struct error *define_actions(struct request *request)
{
	struct reader *fields = request->fields;
	struct gdb_tracepoint *point = read_point(request);
	if (!point)
		return unknown_point(request);
	field_expect(fields, ':');
	point->defining_steps |= field_accept(fields, "S");
	while (reader_left(fields) && !field_accept(fields, "-")) {
		size_t begin = fields->offset;
		struct trace_action action = read_action(fields);
		if (fields->failure) {
			buffer_deinit(&action.code);
			break;
		}
		vector_push(point->defining_steps ? &point->step_actions : &point->actions, action);
		AUTO_FREE char *text = text_since(fields, begin);
		vector_push(&point->definition,
			    xasprintf("%c%x:%" PRIx64 ":%s", point->defining_steps ? 'S' : 'A',
				      point->number, point->address, text));
	}
	return field_end(fields);
}

static struct error *read_definition(struct request *request, struct gdb_tracepoint *point)
{
	struct reader *fields = request->fields;
	point->number = field_hex(fields);
	point->address = field_hex_after(fields, ':');
	field_expect(fields, ':');
	point->enabled = reader_number(fields, 1) == 'E';
	size_t options = fields->offset;
	point->step_count = field_hex_after(fields, ':');
	point->pass_count = field_hex_after(fields, ':');
	if (field_accept(fields, ":F"))
		field_hex(fields);
	if (field_accept(fields, ":X"))
		agent_read(fields, &point->condition);
	point->options = text_since(fields, options);
	field_accept(fields, "-");
	TRY(field_end(fields));
	struct session *session = request->session;
	TRY(session_process(session, &point->pid));
	return session->tracing->running ? tracing_install(session, point) : NULL;
}

static struct error *define_point(struct request *request)
{
	field_expect(request->fields, ':');
	if (field_accept(request->fields, "-"))
		return define_actions(request);
	struct gdb_tracepoint point = {0};
	struct error *error = read_definition(request, &point);
	if (error)
		tracepoint_deinit(&point);
	else
		vector_push(&request->session->tracing->points, point);
	return error;
}

static struct error *define_source(struct request *request)
{
	struct reader *fields = request->fields;
	field_expect(fields, ':');
	size_t begin = fields->offset;
	struct gdb_tracepoint *point = read_point(request);
	if (!point)
		return unknown_point(request);
	field_until(fields, "*}"); /* A reply could not hold these characters. */
	TRY(field_end(fields));
	AUTO_FREE char *text = text_since(fields, begin);
	vector_push(&point->definition, xasprintf("Z%s", text));
	return NULL;
}

static struct error *define_variable(struct request *request)
{
	struct tracing *tracing = request->session->tracing;
	unsigned number = field_hex_after(request->fields, ':');
	uint64_t initial = field_hex_after(request->fields, ':');
	/* The next field says whether the variable is built in, which its name says too. */
	field_hex_after(request->fields, ':');
	AUTO_FREE char *name = field_hex_text_after(request->fields, ':');
	TRY(field_end(request->fields));
	for (size_t i = tracing->variables.count; i--;) {
		struct trace_variable *old = &tracing->variables.items[i];
		if (old->number == number || !strcmp(old->name, name)) {
			free(old->name);
			vector_remove(&tracing->variables, i);
		}
	}
	vector_push(&tracing->variables,
		    (struct trace_variable){number, xstrdup(name), initial, initial});
	return NULL;
}

static struct error *define_read_only(struct request *request)
{
	struct tracing *tracing = request->session->tracing;
	tracing->read_only.count = 0;
	while (field_accept(request->fields, ":")) {
		address_t begin = field_hex(request->fields);
		address_t end = field_hex_after(request->fields, ',');
		vector_push(&tracing->read_only, (struct range){begin, end});
	}
	return field_end(request->fields);
}

static struct error *set_enabled(struct request *request)
{
	field_expect(request->fields, ':');
	struct gdb_tracepoint *point = read_point(request);
	if (!point)
		return unknown_point(request);
	TRY(field_end(request->fields));
	point->enabled = request->variant;
	return NULL;
}

static struct error *reset(struct request *request)
{
	tracing_reset(request->session);
	return NULL;
}

static struct error *start(struct request *request)
{
	return tracing_start(request->session);
}

static struct error *stop(struct request *request)
{
	tracing_stop(request->session, xstrdup("tstop"));
	return NULL;
}

static struct error *set_disconnected(struct request *request)
{
	return request_flag(request, &request->session->tracing->disconnected);
}

static struct error *set_circular(struct request *request)
{
	return request_flag(request, &request->session->tracing->buffer.circular);
}

static struct error *set_buffer_size(struct request *request)
{
	struct tracing *tracing = request->session->tracing;
	uint64_t size = field_accept(request->fields, ":-1")
				? TRACE_BUFFER_DEFAULT_SIZE
				: field_hex_after(request->fields, ':');
	TRY(field_end(request->fields));
	size = MIN(size, TRACE_BUFFER_MAX_SIZE);
	if (size == tracing->buffer.capacity)
		return NULL;
	if (tracing->running)
		return error_new("the trace buffer cannot change size during a run");
	trace_buffer_clear(&tracing->buffer);
	tracing->buffer.capacity = size;
	tracing->frame = -1;
	return NULL;
}

static struct error *set_notes(struct request *request)
{
	static const char *const names[] = {"user:", "notes:", "tstop:"};
	struct reader *fields = request->fields;
	field_expect(fields, ':');
	for (size_t i = 0; i < TRACE_NOTES;) {
		if (!field_accept(fields, names[i++]))
			continue;
		size_t begin = fields->offset;
		free(field_hex_text(fields));
		char **note = &request->session->tracing->notes[i - 1];
		free(*note);
		*note = fields->failure ? NULL : text_since(fields, begin);
		field_accept(fields, ";");
		i = 0;
	}
	return field_end(fields);
}

/* GDB sends the note for `tstop` after it has stopped the run. */
static struct error *describe_run(struct request *request)
{
	const struct tracing *tracing = request->session->tracing;
	const struct trace_buffer *buffer = &tracing->buffer;
	const char *reason =
		tracing->running || !tracing->stop_reason ? "tnotrun:0" : tracing->stop_reason;
	buffer_printf(request->reply, "T%d;%s", tracing->running, reason);
	if (!strcmp(reason, "tstop"))
		buffer_printf(request->reply, ":%s:0", tracing->notes[NOTE_STOP] ?: "");
	buffer_printf(request->reply,
		      ";tframes:%zx;tcreated:%" PRIx64 ";tfree:%" PRIx64 ";tsize:%" PRIx64
		      ";circular:%d;disconn:%d;starttime:%" PRIx64 ";stoptime:%" PRIx64
		      ";username:%s;notes:%s",
		      trace_buffer_count(buffer), buffer->created,
		      buffer->capacity - trace_buffer_contents(buffer).size, buffer->capacity,
		      buffer->circular, tracing->disconnected, tracing->start_time,
		      tracing->stop_time, tracing->notes[NOTE_USER] ?: "",
		      tracing->notes[NOTE_NOTES] ?: "");
	return NULL;
}

/* GDB asks about locations that it never sent, and takes any error badly. */
static struct error *describe_point(struct request *request)
{
	field_expect(request->fields, ':');
	const struct gdb_tracepoint *point = read_point(request);
	TRY(field_end(request->fields));
	buffer_printf(request->reply, "V%" PRIx64 ":%" PRIx64, point ? point->hits : 0,
		      point ? point->bytes_used : 0);
	return NULL;
}

static struct error *upload_next(struct request *request)
{
	string_list *upload = &request->session->tracing->upload;
	AUTO_FREE char *line = upload->count ? upload->items[--upload->count] : NULL;
	buffer_append_text(request->reply, line ? line : "l");
	return NULL;
}

static struct error *upload_points(struct request *request)
{
	struct tracing *tracing = request->session->tracing;
	string_list_clear(&tracing->upload);
	for (size_t i = tracing->points.count; i--;) {
		const struct gdb_tracepoint *point = &tracing->points.items[i];
		for (size_t line = point->definition.count; line--;)
			vector_push(&tracing->upload, xstrdup(point->definition.items[line]));
		vector_push(&tracing->upload,
			    xasprintf("T%x:%" PRIx64 ":%c%s", point->number, point->address,
				      point->enabled ? 'E' : 'D', point->options));
	}
	return upload_next(request);
}

static struct error *upload_variables(struct request *request)
{
	struct tracing *tracing = request->session->tracing;
	string_list_clear(&tracing->upload);
	vector_each(variable, &tracing->variables) {
		struct buffer line = {0};
		buffer_printf(&line, "%x:%" PRIx64 ":%d:", variable->number, variable->initial,
			      !strcmp(variable->name, TRACE_TIMESTAMP));
		reply_hex_text(&line, variable->name);
		vector_push(&tracing->upload, buffer_text(&line));
	}
	return upload_next(request);
}

/* Says that a fast tracepoint needs an instruction of only one byte, since an int3 fits any. */
static struct error *shortest_instruction(struct request *request)
{
	buffer_append_byte(request->reply, '1');
	return NULL;
}

const struct packet trace_packets[] = {
	{"QTinit", reset, PACKET_NEEDS_RUN},
	{"QTDP", define_point, PACKET_NEEDS_RUN,
	 "ConditionalTracepoints+;FastTracepoints+;InstallInTrace+;tracenz+"},
	{"QTDPsrc", define_source, PACKET_NEEDS_RUN, "TracepointSource+"},
	{"QTDV", define_variable, PACKET_NEEDS_RUN, "TraceStateVariables+"},
	{"QTro", define_read_only, PACKET_NEEDS_RUN},
	{"QTEnable", set_enabled, PACKET_NEEDS_RUN, "EnableDisableTracepoints+", .variant = true},
	{"QTDisable", set_enabled, PACKET_NEEDS_RUN, .variant = false},
	{"QTStart", start, PACKET_NEEDS_RUN},
	{"QTStop", stop, PACKET_NEEDS_RUN},
	{"QTDisconnected", set_disconnected, PACKET_NEEDS_RUN, "DisconnectedTracing+"},
	{"QTBuffer:circular", set_circular, PACKET_NEEDS_RUN},
	{"QTBuffer:size", set_buffer_size, PACKET_NEEDS_RUN, "QTBuffer:size+"},
	{"QTNotes", set_notes, PACKET_NEEDS_RUN},
	{"qTStatus", describe_run, PACKET_NEEDS_RUN},
	{"qTP", describe_point, PACKET_NEEDS_RUN},
	{"qTfP", upload_points, PACKET_NEEDS_RUN},
	{"qTsP", upload_next, PACKET_NEEDS_RUN},
	{"qTfV", upload_variables, PACKET_NEEDS_RUN},
	{"qTsV", upload_next, PACKET_NEEDS_RUN},
	{"qTMinFTPILen", shortest_instruction, PACKET_NEEDS_RUN},
	{0},
};
