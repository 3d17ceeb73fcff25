/* Packets that resume and stop threads, and that ask why they stopped. */
#include <ctype.h>

#include "proto/signals.h"
#include "server/rsp/control/stops.h"
#include "server/rsp/packets/dispatch.h"
#include "server/target/past.h"

struct resume_action {
	struct thread_id threads;
	bool halt;
	struct resume resume;
};

typedef VECTOR(struct resume_action) action_list;

static int read_signal(struct reader *fields)
{
	uint64_t number = field_hex(fields);
	int signal = signal_from_gdb(number);
	if (signal < 0)
		notice("Linux has no signal that GDB numbers %d; resuming without it", (int)number);
	return MAX(signal, 0);
}

static void apply(struct session *session, const struct target_thread *thread,
		  const struct resume_action *action)
{
	if (action->halt && thread->resumed) {
		session_thread_state(session, thread->pid, thread->tid)->halt_requested = true;
		session->target->run->request_halt(session->target, thread->tid);
	} else if (!action->halt && !thread->resumed && !stops_include_thread(session, thread)) {
		stops_resume(session, thread, &action->resume);
	}
}

/* Answers a resume of a target that cannot run. GDB goes through a history by itself, and resumes
 * the target only at the history's end. */
static struct error *end_of_history(struct request *request)
{
	struct target_thread thread = {0};
	TRY(session_thread(request->session, &thread));
	buffer_printf(request->reply, "T05replaylog:end;thread:%s;",
		      session_id(request->session, thread.pid, thread.tid).text);
	return NULL;
}

/* Gives each thread the first action that names it. In all-stop, a stop that is already queued is
 * the answer, and no thread moves. */
static struct error *run(struct request *request, const struct resume_action *actions, size_t count)
{
	struct session *session = request->session;
	if (!session->target->run)
		return end_of_history(request);
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	bool answer_ready = !session->client.non_stop && session->stops.count;
	if (!threads.count && !session->client.non_stop && !answer_ready &&
	    !session->client.features.no_resumed)
		return error_new("there is no process to resume");
	for (size_t i = 0; i < threads.count && !answer_ready; i++) {
		const struct target_thread *thread = &threads.items[i];
		const struct resume_action *action = actions;
		while (action < actions + count &&
		       !thread_id_matches(action->threads, thread->pid, thread->tid))
			action++;
		if (action < actions + count)
			apply(session, thread, action);
	}
	request->unanswered = !session->client.non_stop;
	stops_await(session);
	return NULL;
}

static struct resume_action read_action(struct reader *fields)
{
	struct resume_action action = {.threads = {ID_ALL, ID_ALL}};
	int letter = (int)reader_number(fields, 1);
	action.halt = letter == 't';
	action.resume.step = letter == 's' || letter == 'S' || letter == 'r';
	if (letter == 'C' || letter == 'S') {
		action.resume.signal = read_signal(fields);
	} else if (letter == 'r') {
		action.resume.range.begin = field_hex(fields);
		action.resume.range.end = field_hex_after(fields, ',');
	} else if (letter != 'c' && letter != 's' && letter != 't') {
		reader_fail(fields, "unknown action");
	}
	if (field_accept(fields, ":"))
		action.threads = field_thread_id(fields);
	return action;
}

static struct error *resume_threads(struct request *request)
{
	AUTO_VECTOR action_list actions = {0};
	do {
		field_expect(request->fields, ';');
		vector_push(&actions, read_action(request->fields));
	} while (reader_left(request->fields));
	TRY(field_end(request->fields));
	return run(request, actions.items, actions.count);
}

static struct error *list_actions(struct request *request)
{
	buffer_append_text(request->reply, "vCont;c;C;t;s;S;r");
	return NULL;
}

static struct error *set_pc(struct session *session, pid_t tid, address_t pc)
{
	CLEANUP(registers_deinit) struct registers registers = {0};
	TRY(session_check_writable(session));
	TRY(session_read_registers(session, tid, false, &registers));
	registers.general.rip = pc;
	return session->target->write->general(session->target, tid, &registers.general);
}

/* Serves c, C, s and S. If Hc names a thread, that thread alone runs. Otherwise the action is for
 * the current thread, and the other threads continue. */
static struct error *resume_current(struct request *request)
{
	struct session *session = request->session;
	struct resume_action actions[2] = {{.resume.step = tolower(request->variant) == 's'},
					   {.threads = {ID_ALL, ID_ALL}}};
	if (isupper(request->variant)) {
		actions[0].resume.signal = read_signal(request->fields);
		field_accept(request->fields, ";");
	}
	bool jumps = reader_left(request->fields);
	address_t pc = jumps ? field_hex(request->fields) : 0;
	TRY(field_end(request->fields));
	bool alone = session->client.resuming.tid > 0;
	struct target_thread thread;
	if (!session_find_thread(
		    session, alone ? session->client.resuming : session->client.general, &thread))
		return run(request, actions + 1, !alone);
	if (jumps && session->target->run && !thread.resumed)
		TRY(set_pc(session, thread.tid, pc));
	actions[0].threads = (struct thread_id){thread.pid, thread.tid};
	return run(request, actions, alone ? 1 : 2);
}

/* Serves bs and bc, which name no thread. The thread that Hg chose last is the user's, unless GDB
 * was only asking about each thread's branch trace, as it does on connecting. */
static struct error *resume_backwards(struct request *request)
{
	struct target_thread thread = {0};
	TRY(field_end(request->fields));
	const struct client *client = &request->session->client;
	if (!client->surveys || !session_find_thread(request->session, client->inspected, &thread))
		TRY(session_thread(request->session, &thread));
	struct resume_action actions[] = {
		{{thread.pid, thread.tid},
		 .resume = {.step = request->variant == 's', .backwards = true}},
		{{thread.pid, ID_ALL}, .resume.backwards = true},
	};
	return run(request, actions, ARRAY_SIZE(actions));
}

static struct error *interrupt(struct request *request)
{
	stops_interrupt(request->session);
	return NULL;
}

/* GDB chooses between all-stop and non-stop before it sends `?`, and keeps to its choice, so this
 * is when the console can start to use `O` packets. */
static struct error *describe_stop(struct request *request)
{
	struct session *session = request->session;
	stops_describe(session, request->reply);
	if (!session->client.non_stop)
		console_hold(session->console);
	return NULL;
}

static struct error *acknowledge_stop(struct request *request)
{
	stops_acknowledge(request->session, request->reply);
	return NULL;
}

static struct error *set_non_stop(struct request *request)
{
	struct session *session = request->session;
	TRY(request_flag(request, &session->client.non_stop));
	if (session->client.non_stop && session->target->runs_backwards) {
		if (!session->target->record) {
			session->client.non_stop = false;
			return error_new("values in the past are for all-stop mode only");
		}
		notice("GDB is in non-stop mode, so branches are recorded and values are not");
		TRY(past_set_recording(session->target, 0, false));
	}
	if (!session->client.non_stop)
		session->target->run->halt_all(session->target);
	return NULL;
}

const struct packet resume_packets[] = {
	{"vCont", resume_threads, 0, NULL, DISABLE_VCONT},
	{"vCont?", list_actions, 0, "vContSupported+", DISABLE_VCONT},
	{"c", resume_current, .variant = 'c'},
	{"C", resume_current, .variant = 'C'},
	{"s", resume_current, .variant = 's'},
	{"S", resume_current, .variant = 'S'},
	{"bs", resume_backwards, PACKET_NEEDS_BACKWARDS, "ReverseStep+", .variant = 's'},
	{"bc", resume_backwards, PACKET_NEEDS_BACKWARDS, "ReverseContinue+", .variant = 'c'},
	{"?", describe_stop},
	{"vCtrlC", interrupt},
	{"vStopped", acknowledge_stop, PACKET_CONNECTING},
	{"QNonStop", set_non_stop, PACKET_NEEDS_RUN, "QNonStop+"},
	{0},
};
