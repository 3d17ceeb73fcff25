/* Packets for GDB's `record btrace`, in either of its formats and from any recorder.
 *
 * A thread may be recorded before the client asks: from its birth, or because of --record. The
 * client sees nothing of that until it enables the thread, and then gets the whole history. */
#include <inttypes.h>

#include "decoder/flow/gdb_trace.h"
#include "decoder/flow/pt_packets.h"
#include "server/rsp/packets/dispatch.h"
#include "server/rsp/transport/heartbeat.h"

/* GDB always sends a size. Its own defaults hold a few thousand instructions, and mean only that
 * the user has not chosen. */
static const struct {
	const char *name;
	uint64_t gdb_default;
} formats[BTRACE_FORMATS] = {
	[BTRACE_PT] = {"pt", 0x4000},
	[BTRACE_BTS] = {"bts", 0x10000},
};

/* GDB decodes all of a history after each run, at about a million instructions a second and with 43
 * bytes of memory for each. A recorder's default size can hold tens of millions, so GDB gets only
 * this many unless the user has chosen a size. */
#define DEFAULT_INSTRUCTIONS 1000000

static struct error *current_state(struct session *session, struct thread_state **state)
{
	struct target_thread thread = {0};
	TRY(session_thread(session, &thread));
	*state = session_thread_state(session, thread.pid, thread.tid);
	return NULL;
}

static struct error *enable(struct request *request)
{
	struct session *session = request->session;
	struct thread_state *state = NULL;
	TRY(field_end(request->fields));
	TRY(current_state(session, &state));
	if (session->target->record)
		TRY(session->target->record->start(session->target, state->tid,
						   session->client.btrace_sizes[request->variant]));
	state->btrace = request->variant;
	state->btrace_read = (struct history_mark){0};
	return NULL;
}

static struct error *disable(struct request *request)
{
	struct session *session = request->session;
	struct thread_state *state = NULL;
	error_free(current_state(session, &state));
	if (!state) /* A thread that has exited is not recorded, which is all that was asked. */
		return NULL;
	if (session->target->record)
		session->target->record->stop(session->target, state->tid);
	state->btrace = BTRACE_OFF;
	return NULL;
}

static struct error *configure(struct request *request)
{
	enum btrace_format format = request->variant;
	request->unsupported = !field_accept(request->fields, ":size=");
	if (request->unsupported)
		return NULL;
	field_accept(request->fields, "0x");
	uint64_t size = field_hex(request->fields);
	TRY(field_end(request->fields));
	request->session->client.btrace_sizes[format] =
		size == formats[format].gdb_default ? 0 : MIN(size, RECORDING_MAX_SIZE);
	return NULL;
}

static struct error *enabled_state(struct session *session, struct thread_state **state)
{
	TRY(current_state(session, state));
	if (!(*state)->btrace && session->options.auto_record)
		(*state)->btrace = BTRACE_PT;
	return (*state)->btrace ? NULL : error_new("Btrace not enabled.");
}

static struct error *read_configuration(struct request *request)
{
	struct session *session = request->session;
	struct thread_state *state = NULL;
	TRY(enabled_state(session, &state));
	buffer_printf(request->reply,
		      "<btrace-conf version=\"1.0\"><%s size=\"0x%" PRIx64 "\"/></btrace-conf>",
		      formats[state->btrace].name,
		      session->ops->history_size(session->target, state->tid));
	return NULL;
}

/* The annexes of qXfer:btrace:read: the whole history, the whole history if it has changed, or only
 * what ran since the last read. */
enum read_kind {
	READ_ALL,
	READ_NEW,
	READ_DELTA
};

struct btrace_read {
	struct session *session;
	struct thread_state *state;
	enum read_kind kind;
	struct buffer *xml;
};

static size_t read_program(void *context, address_t address, void *bytes, size_t size)
{
	const struct btrace_read *reading = context;
	struct session *session = reading->session;
	return session_read_memory(session, reading->state->pid, address, bytes, size);
}

/* The document names no <cpu>, because GDB's libipt fails the whole decode for an Intel model that
 * it does not know. */
static struct error *write_pt(struct flow *flow, struct buffer *xml)
{
	CLEANUP(buffer_deinit) struct buffer packets = {0};
	TRY(pt_write(flow, &packets));
	buffer_append_text(xml, "<pt><raw>");
	reply_hex(xml, packets.data, packets.size);
	buffer_append_text(xml, "</raw></pt>");
	return NULL;
}

static void write_raw_pt(const struct raw_pt *raw, struct buffer *xml)
{
	struct pt_cpu cpu = pt_errata_cpu(raw->origin);
	buffer_printf(xml,
		      "<pt><pt-config><cpu vendor=\"GenuineIntel\" family=\"%u\" model=\"%u\" "
		      "stepping=\"%u\"/></pt-config><raw>",
		      cpu.family, cpu.model, cpu.stepping);
	reply_hex(xml, raw->packets, raw->size);
	buffer_append_text(xml, "</raw></pt>");
}

/* GDB joins a delta to what it has through an oldest block that begins at 0. */
static struct error *write_bts(struct flow *flow, bool delta, struct buffer *xml)
{
	AUTO_VECTOR bts_blocks blocks = {0};
	bool joins = bts_write(flow, &blocks) && blocks.count;
	if (delta && joins)
		blocks.items[0].begin = 0;
	for (size_t i = blocks.count; i-- && (joins || !delta);)
		buffer_printf(xml, "<block begin=\"0x%" PRIx64 "\" end=\"0x%" PRIx64 "\"/>",
			      blocks.items[i].begin, blocks.items[i].end);
	return delta && !joins ? error_new("The history does not continue the last read.") : NULL;
}

/* Keeps the newest part of a history that fits the thread's window. The CPU's own packets can be
 * cut only at a PSB. A saved history is the same at each read, so one notice is enough. */
static void shorten(const struct session *session, struct thread_state *state,
		    struct history *history)
{
	uint64_t total, window = state->btrace_window ?: DEFAULT_INSTRUCTIONS;
	history->flow = flow_newest(history->flow, window, &total);
	if (total > window && !state->btrace_cut && !session->target->run)
		notice("GDB is given the last %" PRIu64 " of %" PRIu64
		       " instructions of thread %d. %s",
		       window, total, state->tid,
		       session->client.widens
			       ? "Going back reads more, and --size 1G reads all at once"
			       : "For all, give trstub --size 1G, or use 'trstub gdb --core'");
	state->btrace_cut = total > window;
	if (!state->btrace_cut)
		return;
	struct raw_pt *raw = &history->raw_pt;
	size_t skip = pt_find_sync(raw->packets, raw->size, raw->size - raw->size * window / total);
	raw->packets += skip;
	raw->size -= skip;
}

/* Serves Qtrstub-window:TID,INSTRUCTIONS, for trstub_gdb.py. A count that is not 0 sets the
 * thread's window. The reply is the window, or 0 if the last read left nothing out. */
static struct error *set_window(struct request *request)
{
	struct session *session = request->session;
	field_expect(request->fields, ':');
	struct thread_id id = field_thread_id(request->fields);
	uint64_t window = field_hex_after(request->fields, ',');
	TRY(field_end(request->fields));
	struct target_thread thread;
	if (!session_find_thread(session, id, &thread))
		return error_new("there is no thread %d", id.tid);
	struct thread_state *state = session_thread_state(session, thread.pid, thread.tid);
	session->client.widens = true;
	if (window) {
		state->btrace_window = window;
		state->btrace_read = (struct history_mark){0};
	}
	buffer_printf(request->reply, "%" PRIx64,
		      state->btrace_cut ? state->btrace_window ?: DEFAULT_INSTRUCTIONS : 0);
	return NULL;
}

static struct error *write_history(void *context, struct history *history)
{
	const struct btrace_read *reading = context;
	struct thread_state *state = reading->state;
	if (reading->kind == READ_DELTA && !history->continues)
		return error_new("Overflow.");
	if (reading->kind == READ_NEW && state->btrace_read.generation == history->end.generation &&
	    state->btrace_read.position == history->end.position)
		return NULL;
	const struct session *session = reading->session;
	bool sized = session->options.sized_history || session->client.btrace_sizes[state->btrace];
	if (sized)
		state->btrace_cut = false;
	else
		shorten(session, state, history);
	if (state->btrace_cut && reading->kind == READ_DELTA)
		return error_new("Overflow.");
	CLEANUP(flow_close)
	struct flow *flow = flow_against_memory(history->flow, read_program, context);
	history->flow = NULL;
	if (state->btrace == BTRACE_PT && history->raw_pt.size)
		write_raw_pt(&history->raw_pt, reading->xml);
	else if (state->btrace == BTRACE_PT)
		TRY(write_pt(flow, reading->xml));
	else
		TRY(write_bts(flow, reading->kind == READ_DELTA, reading->xml));
	state->btrace_read = history->end;
	return NULL;
}

/* After a failed `delta` GDB asks for `new`, and starts afresh unless that is empty. */
static struct error *read_trace(struct request *request)
{
	struct session *session = request->session;
	struct buffer *xml = request->reply;
	struct btrace_read reading = {session, .xml = xml};
	if (field_is(request->fields, "new"))
		reading.kind = READ_NEW;
	else if (field_is(request->fields, "delta"))
		reading.kind = READ_DELTA;
	else if (!field_is(request->fields, "all"))
		return error_new("Bad annex.");
	TRY(enabled_state(session, &reading.state));
	struct thread_state *state = reading.state;
	bool recorded = session->ops->history_size(session->target, state->tid);
	if (reading.kind == READ_DELTA && (state->btrace == BTRACE_PT || !recorded))
		return error_new("No delta.");
	/* After an empty answer, GDB would keep a history that we have dropped. */
	if (reading.kind == READ_NEW && !recorded)
		return error_new("The thread is not recorded.");
	buffer_append_text(xml, "<btrace version=\"1.0\">");
	/* A saved target may have to make the history first, by a replay. */
	CLEANUP(heartbeat_stop) struct heartbeat heartbeat = {0};
	if (session->target->runs_backwards && !session->target->launch)
		heartbeat_start(&heartbeat, session->link.connection.out);
	if (recorded)
		TRY(session->ops->read_history(session->target, state->tid,
					       reading.kind == READ_DELTA ? &state->btrace_read
									  : NULL,
					       write_history, &reading));
	buffer_append_text(xml, "</btrace>");
	return NULL;
}

#define FLAGS (PACKET_XML | PACKET_ERROR_TEXT | PACKET_SURVEYS)

const struct packet btrace_packets[] = {
	{"Qbtrace:pt", enable, FLAGS, "Qbtrace:pt+", .variant = BTRACE_PT},
	{"Qbtrace:bts", enable, FLAGS, "Qbtrace:bts+", .variant = BTRACE_BTS},
	{"Qbtrace:off", disable, FLAGS, "Qbtrace:off+"},
	{"Qbtrace-conf:pt", configure, FLAGS, "Qbtrace-conf:pt:size+", .variant = BTRACE_PT},
	{"Qbtrace-conf:bts", configure, FLAGS, "Qbtrace-conf:bts:size+", .variant = BTRACE_BTS},
	{"qXfer:btrace:read", read_trace, PACKET_DOCUMENT | FLAGS, "qXfer:btrace:read+"},
	{"qXfer:btrace-conf:read", read_configuration, PACKET_DOCUMENT | FLAGS,
	 "qXfer:btrace-conf:read+"},
	{"Qtrstub-window", set_window},
	{0},
};
