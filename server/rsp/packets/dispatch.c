/* Finds a packet's handler, and negotiates what the two sides support. */
#include "server/rsp/packets/dispatch.h"

static const struct packet connection_packets[];

static const struct packet *const families[] = {
	resume_packets,     event_packets,       memory_packets,    register_packets,
	breakpoint_packets, thread_packets,      object_packets,    library_packets,
	btrace_packets,     file_packets,        process_packets,   monitor_packets,
	trace_packets,      trace_frame_packets, thread_db_packets, osdata_packets,
	past_packets,       connection_packets,
};

#define FEATURE(name) offsetof(struct client_features, name)

/* The features that a client may offer, and whether the stub must offer each one back. */
static const struct {
	const char *name;
	size_t offset;
	bool echoed;
} client_features[] = {
	{"multiprocess+", FEATURE(multiprocess), true},
	{"swbreak+", FEATURE(swbreak), true},
	{"hwbreak+", FEATURE(hwbreak), true},
	{"fork-events+", FEATURE(fork_events), true},
	{"vfork-events+", FEATURE(vfork_events), true},
	{"exec-events+", FEATURE(exec_events), true},
	{"no-resumed+", FEATURE(no_resumed), true},
	{"error-message+", FEATURE(error_text), true},
	{"single-inf-arg+", FEATURE(single_argument), true},
	{"xmlRegisters=", FEATURE(xml), false}, /* A GDB without expat leaves it out. */
};

static bool is_served(const struct session *session, const struct packet *packet)
{
	const struct target *target = session->target;
	unsigned lacking = (target->runs_backwards ? 0 : PACKET_NEEDS_BACKWARDS) |
			   (target->run ? 0 : PACKET_NEEDS_RUN) |
			   (target->write ? 0 : PACKET_NEEDS_WRITE) |
			   (target->launch ? 0 : PACKET_NEEDS_LAUNCH);
	return !(packet->flags & lacking) && !(packet->disabled_by & session->options.disabled);
}

static struct error *negotiate(struct request *request)
{
	struct session *session = request->session;
	struct client_features *features = &session->client.features;
	*features = (struct client_features){0};
	buffer_printf(request->reply, "PacketSize=%x", PACKET_MAX_SIZE);
	while (field_accept(request->fields, ":") || field_accept(request->fields, ";")) {
		struct reader offer = field_until(request->fields, ";");
		for (size_t i = 0; i < ARRAY_SIZE(client_features); i++) {
			bool *feature = (bool *)((char *)features + client_features[i].offset);
			if (*feature || !field_accept(&offer, client_features[i].name))
				continue;
			*feature = true;
			if (client_features[i].echoed)
				buffer_printf(request->reply, ";%s", client_features[i].name);
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(families); i++)
		for (const struct packet *packet = families[i]; packet->name; packet++)
			if (packet->offers && is_served(session, packet) &&
			    (features->xml || !(packet->flags & PACKET_XML)))
				buffer_printf(request->reply, ";%s", packet->offers);
	session_update_policy(session);
	return NULL;
}

static struct error *stop_acknowledging(struct request *request)
{
	request->session->link.acknowledges = false;
	return NULL;
}

static struct error *extend(struct request *request)
{
	request->session->client.extended = true;
	return NULL;
}

static const struct packet connection_packets[] = {
	{"qSupported", negotiate},
	{"QStartNoAckMode", stop_acknowledging, 0, "QStartNoAckMode+"},
	{"!", extend},
	{0},
};

struct error *request_flag(struct request *request, bool *flag)
{
	uint64_t value = field_hex_after(request->fields, ':');
	if (value > 1)
		reader_fail(request->fields, "a flag is neither 0 nor 1");
	TRY(field_end(request->fields));
	*flag = value;
	return NULL;
}

/* Serves ":ANNEX:OFFSET,LENGTH" of a qXfer read. The document is made when offset 0 is asked for,
 * and kept, so that its pieces agree. */
static struct error *serve_document(struct request *request, const struct packet *packet)
{
	struct client *client = &request->session->client;
	struct reader *fields = request->fields;
	field_expect(fields, ':');
	struct reader annex = field_until(fields, ":");
	AUTO_FREE char *name = xasprintf("%.*s", (int)fields->offset, (const char *)fields->data);
	uint64_t offset = field_hex_after(fields, ':');
	uint64_t length = field_hex_after(fields, ',');
	TRY(field_end(fields));

	struct buffer *document = &client->document;
	if (offset == 0 || packet->flags & PACKET_NOT_KEPT || !client->document_name ||
	    strcmp(client->document_name, name) != 0) {
		free(client->document_name);
		client->document_name = NULL;
		buffer_deinit(document);
		TRY(packet->handle(&(struct request){request->session, &annex, document}));
		client->document_name = xstrdup(name);
	}
	offset = MIN(offset, document->size);
	buffer_append_byte(request->reply, 'm');
	size_t sent = reply_binary(request->reply, buffer_text(document) + offset,
				   MIN(length, document->size - offset), PACKET_MAX_SIZE - 1);
	if (offset + sent == document->size)
		request->reply->data[0] = 'l';
	return NULL;
}

/* Returns the packet's row, or NULL if it is not served, and takes the name off `fields`. A name of
 * several letters must be followed by a separator or by the end of the packet. */
static const struct packet *find(const struct session *session, struct reader *fields)
{
	int first = reader_peek(fields);
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		for (const struct packet *packet = families[i]; packet->name; packet++) {
			struct reader rest = *fields;
			if (packet->name[0] != first || !field_accept(&rest, packet->name))
				continue;
			int next = reader_peek(&rest);
			if (packet->name[1] && next >= 0 && next != ':' && next != ';' &&
			    next != ',')
				continue;
			*fields = rest;
			return is_served(session, packet) ? packet : NULL;
		}
	}
	return NULL;
}

static void reply_failure(struct request *request, const struct packet *packet,
			  const struct buffer *payload, struct error *error)
{
	struct session *session = request->session;
	if (request->fields->failure) {
		AUTO_FREE char *text = packet_printable(payload, 60);
		notice("%s in '%s'. It was refused; 'set debug remote 1' in GDB shows the exchange",
		       error->message, text);
	} else if (session->options.debug.events) {
		session_log(session, "[stub] %s: %s", packet->name, error->message);
	}
	request->reply->size = 0;
	if (session->client.features.error_text || packet->flags & PACKET_ERROR_TEXT)
		reply_error_text(request->reply, error->message);
	else
		buffer_append_text(request->reply, "E01");
	error_free(error);
}

static struct error *handle(struct request *request, const struct packet *packet)
{
	if (packet->flags & PACKET_WRITES)
		TRY(session_check_writable(request->session));
	struct client *client = &request->session->client;
	if (packet->flags & PACKET_INSPECTS)
		client->inspected = client->general;
	client->surveys |= (packet->flags & PACKET_SURVEYS) != 0;
	request->variant = packet->variant;
	return packet->flags & PACKET_DOCUMENT ? serve_document(request, packet)
					       : packet->handle(request);
}

void packets_dispatch(struct session *session, const struct buffer *payload)
{
	session_log_packet(session, "received", payload);
	struct reader fields = reader_over(payload->data, payload->size);
	const struct packet *packet = find(session, &fields);
	struct request request = {session, &fields, &session->reply, .unsupported = !packet};
	session->reply.size = 0;
	session->client.connecting &= packet && packet->flags & PACKET_CONNECTING;
	struct error *error = packet ? handle(&request, packet) : NULL;
	if (error)
		reply_failure(&request, packet, payload, error);
	else if (request.unanswered)
		return;
	else if (!request.unsupported && !session->reply.size)
		buffer_append_text(&session->reply, "OK");
	session_send(session, &session->reply);
}
