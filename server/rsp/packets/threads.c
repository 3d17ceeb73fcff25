/* Packets that list and choose threads. */
#include "base/printable.h"
#include "server/rsp/packets/dispatch.h"

#define THREADS_PER_REPLY 256

static struct error *choose_thread(struct request *request)
{
	struct session *session = request->session;
	int purpose = (int)reader_number(request->fields, 1);
	if (purpose != 'g' && purpose != 'c')
		reader_fail(request->fields, "unknown purpose for a thread");
	struct thread_id id = field_thread_id(request->fields);
	TRY(field_end(request->fields));
	session->client.surveys &= purpose != 'g';
	struct thread_id *chosen =
		purpose == 'g' ? &session->client.general : &session->client.resuming;
	struct target_thread thread;
	if (id.tid > 0) {
		if (!session_find_thread(session, id, &thread))
			return error_new("there is no thread %d", id.tid);
		*chosen = (struct thread_id){thread.pid, thread.tid};
	} else if (purpose == 'c' || !session_find_thread(session, *chosen, &thread) ||
		   !thread_id_matches(id, thread.pid, thread.tid)) {
		/* "Any thread" keeps the current thread, if that one matches. */
		*chosen = id;
	}
	return NULL;
}

static struct error *check_alive(struct request *request)
{
	struct thread_id id = field_thread_id(request->fields);
	TRY(field_end(request->fields));
	struct target_thread thread;
	if (!session_find_thread(request->session, id, &thread))
		return error_new("there is no thread %d", id.tid);
	return NULL;
}

static struct error *current_thread(struct request *request)
{
	struct target_thread thread = {0};
	TRY(session_thread(request->session, &thread));
	buffer_printf(request->reply, "QC%s",
		      session_id(request->session, thread.pid, thread.tid).text);
	return NULL;
}

static struct error *list_more(struct request *request)
{
	thread_list *unlisted = &request->session->client.unlisted;
	size_t count = MIN(unlisted->count, THREADS_PER_REPLY);
	if (!count) {
		buffer_append_byte(request->reply, 'l');
		return NULL;
	}
	for (const struct target_thread *each = unlisted->items; each < unlisted->items + count;
	     each++)
		buffer_printf(request->reply, "%c%s", each == unlisted->items ? 'm' : ',',
			      session_id(request->session, each->pid, each->tid).text);
	unlisted->count -= count;
	memmove(unlisted->items, unlisted->items + count,
		unlisted->count * sizeof(*unlisted->items));
	return NULL;
}

static struct error *list_first(struct request *request)
{
	struct session *session = request->session;
	session_prune_threads(session);
	vector_deinit(&session->client.unlisted);
	session->client.unlisted = session_list_threads(session);
	return list_more(request);
}

/* Returns the thread's pthread_t, which on x86-64 is the thread pointer in every C library. The
 * value can be kept: only the first thread's changes, from 0, as the program starts. */
static address_t handle_of(struct session *session, const struct target_thread *thread)
{
	struct thread_state *state = session_thread_state(session, thread->pid, thread->tid);
	if (!state->handle && !thread->resumed)
		state->handle = session_general_registers(session, thread->tid).general.fs_base;
	return state->handle;
}

static struct error *read_thread_list(struct request *request)
{
	struct session *session = request->session;
	struct buffer *xml = request->reply;
	session_prune_threads(session);
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	buffer_append_text(xml, "<threads>\n");
	vector_each(thread, &threads) {
		struct thread_details details =
			session->ops->describe_thread(session->target, thread->tid);
		buffer_printf(xml, "<thread id=\"%s",
			      session_id(session, thread->pid, thread->tid).text);
		if (details.core >= 0)
			buffer_printf(xml, "\" core=\"%d", details.core);
		address_t handle = handle_of(session, thread);
		if (handle) {
			buffer_append_text(xml, "\" handle=\"");
			reply_hex(xml, &handle, sizeof(handle));
		}
		if (*details.name) {
			buffer_append_text(xml, "\" name=\"");
			AUTO_FREE char *name = printable(details.name);
			reply_xml_text(xml, name);
		}
		buffer_append_text(xml, "\"/>\n");
	}
	buffer_append_text(xml, "</threads>\n");
	return NULL;
}

/* Serves qThreadExtraInfo, which only a client that cannot read the XML list needs in order to show
 * names. */
static struct error *describe_thread(struct request *request)
{
	struct session *session = request->session;
	field_expect(request->fields, ',');
	struct thread_id id = field_thread_id(request->fields);
	TRY(field_end(request->fields));
	struct thread_details details = {0};
	if (!session->client.features.xml)
		details = session->ops->describe_thread(session->target, id.tid);
	AUTO_FREE char *name = printable(details.name);
	reply_hex_text(request->reply, name);
	request->unsupported = !*details.name;
	return NULL;
}

/* Reads any number of ";OPTIONS[:THREAD]", where a later item overrides an earlier one. */
static struct error *set_options(struct request *request)
{
	enum {
		OPTION_CLONE = 1,
		OPTION_EXIT = 2
	};
	struct session *session = request->session;
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	while (field_accept(request->fields, ";")) {
		uint64_t options = field_hex(request->fields);
		struct thread_id id = {ID_ALL, ID_ALL};
		if (field_accept(request->fields, ":"))
			id = field_thread_id(request->fields);
		if (options > (OPTION_CLONE | OPTION_EXIT))
			reader_fail(request->fields, "unknown thread option");
		vector_each(thread, &threads) {
			if (request->fields->failure ||
			    !thread_id_matches(id, thread->pid, thread->tid))
				continue;
			struct thread_state *state =
				session_thread_state(session, thread->pid, thread->tid);
			state->reports_clone = options & OPTION_CLONE;
			state->reports_exit = options & OPTION_EXIT;
			session->client.thread_options |= state->reports_exit;
		}
	}
	session_update_policy(session);
	return field_end(request->fields);
}

const struct packet thread_packets[] = {
	{"H", choose_thread},
	{"T", check_alive},
	{"qC", current_thread, 0, NULL, DISABLE_QC},
	{"qfThreadInfo", list_first, 0, NULL, DISABLE_THREAD_INFO},
	{"qsThreadInfo", list_more, 0, NULL, DISABLE_THREAD_INFO},
	{"QThreadOptions", set_options, PACKET_NEEDS_RUN, "QThreadOptions=3"},
	{"qThreadExtraInfo", describe_thread},
	{"qXfer:threads:read", read_thread_list, PACKET_DOCUMENT | PACKET_XML,
	 "qXfer:threads:read+"},
	{0},
};
