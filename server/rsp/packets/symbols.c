/* Packets that find thread-local variables, and fetch the symbols needed for that. */
#include <inttypes.h>

#include "server/rsp/packets/dispatch.h"
#include "server/rsp/session/thread_db.h"

/* With "qSymbol::" the client offers to look symbols up, as it does after each file that it loads.
 * Any other qSymbol answers our last question. */
static struct error *exchange_symbols(struct request *request)
{
	struct reader *fields = request->fields;
	field_expect(fields, ':');
	address_t address = reader_peek(fields) == ':' ? 0 : field_hex(fields);
	AUTO_FREE char *name = field_hex_text_after(fields, ':');
	TRY(field_end(fields));
	struct target_thread thread;
	struct thread_id any = {request->session->client.general.pid, ID_ANY};
	if (!session_find_thread(request->session, any, &thread))
		return NULL;
	struct process_state *process = session_process_state(request->session, thread.pid);
	const char *wanted = thread_db_learn_symbol(request->session, process, name, address);
	if (wanted) {
		buffer_append_text(request->reply, "qSymbol:");
		reply_hex_text(request->reply, wanted);
	}
	return NULL;
}

static struct error *find_variable(struct request *request)
{
	struct session *session = request->session;
	field_expect(request->fields, ':');
	struct thread_id id = field_thread_id(request->fields);
	uint64_t offset = field_hex_after(request->fields, ',');
	address_t link_map = field_hex_after(request->fields, ',');
	TRY(field_end(request->fields));
	struct target_thread thread;
	if (!session_find_thread(session, id, &thread) || thread.resumed)
		return error_new("thread %d is running or has exited", id.tid);
	address_t address = 0;
	struct error *error = thread_db_locate(session, &thread, link_map, offset, &address);
	if (error) /* GDB tells the user only that the request failed. */
		notice_lines(error->message);
	buffer_printf(request->reply, "%" PRIx64, address);
	return error;
}

const struct packet thread_db_packets[] = {
	{"qSymbol", exchange_symbols},
	{"qGetTLSAddr", find_variable},
	{0},
};
