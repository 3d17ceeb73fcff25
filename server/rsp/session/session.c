#include "server/rsp/session/session.h"

void session_say(const struct session *session, const char *format, ...)
{
	if (session->options.quiet)
		return;
	CLEANUP(buffer_deinit) struct buffer text = {0};
	va_list arguments;
	va_start(arguments, format);
	buffer_vprintf(&text, format, arguments);
	va_end(arguments);
	buffer_append_byte(&text, '\n');
	/* Through the console, the message comes after the program's output. */
	if (session->console->holding && session->client.waiting)
		console_write(session->console, &text);
	else
		fputs(buffer_text(&text), stderr);
}

bool session_connected(const struct session *session)
{
	return session->link.connection.in >= 0;
}

void session_send(struct session *session, const struct buffer *payload)
{
	session_log_packet(session, "sent", payload);
	link_send(&session->link, payload);
}

void session_send_output(struct session *session, const void *text, size_t size)
{
	const size_t step = 4096;
	CLEANUP(buffer_deinit) struct buffer packet = {0};
	for (size_t done = 0; done < size; done += step) {
		packet.size = 0;
		buffer_append_byte(&packet, 'O');
		reply_hex(&packet, (const char *)text + done, MIN(step, size - done));
		link_send(&session->link, &packet);
	}
}

struct id_text session_id(const struct session *session, pid_t pid, pid_t tid)
{
	struct id_text id;
	int used = session->client.features.multiprocess ? sprintf(id.text, "p%x.", pid) : 0;
	sprintf(id.text + used, "%x", tid);
	return id;
}

thread_list session_list_threads(struct session *session)
{
	thread_list threads = {0};
	session->ops->list_threads(session->target, &threads);
	return threads;
}

bool session_has_processes(struct session *session)
{
	struct target_thread thread;
	return session_first_thread(session, &thread);
}

bool session_find_thread(struct session *session, struct thread_id id, struct target_thread *thread)
{
	if (id.tid > 0)
		return session->ops->find_thread(session->target, id.tid, thread) &&
		       thread_id_matches(id, thread->pid, thread->tid);
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	vector_each(candidate, &threads) {
		if (thread_id_matches(id, candidate->pid, candidate->tid)) {
			*thread = *candidate;
			return true;
		}
	}
	return false;
}

bool session_first_thread(struct session *session, struct target_thread *thread)
{
	return session_find_thread(session, (struct thread_id){ID_ANY, ID_ANY}, thread);
}

struct error *session_thread(struct session *session, struct target_thread *thread)
{
	if (!session_find_thread(session, session->client.general, thread))
		return error_new("the thread has exited, or there is no process");
	return NULL;
}

struct error *session_halted_thread(struct session *session, pid_t *tid)
{
	struct target_thread thread = {0};
	TRY(session_thread(session, &thread));
	*tid = thread.tid;
	return thread.resumed ? error_new("thread %d is running; interrupt it first", *tid) : NULL;
}

struct error *session_process(struct session *session, pid_t *pid)
{
	struct target_thread thread = {.pid = session->client.general.pid};
	if (thread.pid <= 0)
		TRY(session_thread(session, &thread));
	*pid = thread.pid;
	return NULL;
}

size_t session_read_memory(struct session *session, pid_t pid, address_t address, void *bytes,
			   size_t size)
{
	return session->ops->read_memory(session->target, pid, address, bytes, size);
}

bool session_read_exactly(struct session *session, pid_t pid, address_t address, void *bytes,
			  size_t size)
{
	return session_read_memory(session, pid, address, bytes, size) == size;
}

struct error *session_read_registers(struct session *session, pid_t tid, bool extended,
				     struct registers *registers)
{
	TRY(session->ops->read_general(session->target, tid, registers));
	if (!extended)
		return NULL;
	TRY(session->ops->read_xstate(session->target, tid, &registers->xstate));
	xsave_fill_unused(&session->registers.layout, &registers->xstate);
	return NULL;
}

struct registers session_general_registers(struct session *session, pid_t tid)
{
	struct registers registers = {0};
	error_free(session->ops->read_general(session->target, tid, &registers));
	return registers;
}

struct error *session_check_writable(const struct session *session)
{
	return session->target->write ? NULL : error_new("a saved process cannot be changed");
}

size_t session_register_count(const struct session *session)
{
	return session->client.described ? session->registers.all.count : REGISTERS_UNDESCRIBED;
}

struct process_state *session_process_state(struct session *session, pid_t pid)
{
	vector_each(process, &session->processes)
		if ((*process)->pid == pid)
			return *process;
	struct process_state *process = xcalloc(1, sizeof(*process));
	process->pid = pid;
	vector_push(&session->processes, process);
	return process;
}

struct thread_state *session_thread_state(struct session *session, pid_t pid, pid_t tid)
{
	struct thread_state *state = map_pointer(&session->threads, tid);
	if (!state) {
		state = xcalloc(1, sizeof(*state));
		map_put(&session->threads, tid, (uintptr_t)state);
	}
	state->pid = pid;
	state->tid = tid;
	return state;
}

void session_prune_threads(struct session *session)
{
	struct map kept = {0};
	map_each(struct thread_state, state, &session->threads) {
		struct target_thread thread;
		if (state->reports_exit ||
		    session->ops->find_thread(session->target, state->tid, &thread))
			map_put(&kept, state->tid, (uintptr_t)state);
		else
			free(state);
	}
	map_deinit(&session->threads);
	session->threads = kept;
}

void session_update_policy(struct session *session)
{
	if (!session->target->run)
		return;
	const struct client *client = &session->client;
	struct tracer_policy *policy = session->target->run->policy(session->target);
	policy->fork_events = client->features.fork_events;
	policy->vfork_events = client->features.vfork_events;
	policy->exec_events = true; /* We have state to drop, even if the client does not ask. */
	policy->thread_events = client->thread_events || client->thread_options;
}

void string_list_clear(string_list *list)
{
	vector_each(item, list)
		free(*item);
	vector_deinit(list);
}

char **string_list_terminated(string_list *list)
{
	vector_push(list, NULL);
	list->count--;
	return list->items;
}
