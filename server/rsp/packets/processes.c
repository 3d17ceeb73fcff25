/* Packets that start, attach to, kill and leave processes. */
#include <limits.h>

#include "base/shell.h"
#include "server/rsp/agent/breakpoints.h"
#include "server/rsp/agent/tracepoints.h"
#include "server/rsp/control/processes.h"
#include "server/rsp/control/stops.h"
#include "server/rsp/packets/dispatch.h"

/* Older GDBs drop the text of an error from vRun or vAttach, so the text goes to stderr as well. */
static struct error *also_print(struct error *error)
{
	if (error)
		notice_lines(error->message);
	return error;
}

static struct error *run(struct request *request)
{
	struct session *session = request->session;
	struct launch_settings *launch = &session->launch;
	CLEANUP(string_list_clear) string_list argv = {0};
	do {
		vector_push(&argv, field_hex_text_after(request->fields, ';'));
	} while (reader_left(request->fields));
	TRY(field_end(request->fields));
	if (!*argv.items[0]) {
		if (!launch->argv.count)
			return also_print(processes_launch(session));
		free(argv.items[0]);
		argv.items[0] = xstrdup(launch->argv.items[0]);
	}
	free(launch->shell_arguments);
	launch->shell_arguments = NULL;
	if (session->client.features.single_argument && argv.count == 2)
		launch->shell_arguments = argv.items[--argv.count];
	TRY(also_print(session_launch(session, string_list_terminated(&argv))));
	pid_t pid = session->client.general.pid;
	stops_format(session, &(struct event){EVENT_STEPPED, pid, pid}, request->reply);
	return NULL;
}

static struct error *describe_program(struct request *request)
{
	const struct launch_settings *launch = &request->session->launch;
	if (!launch->argv.count) {
		buffer_append_byte(request->reply, 'U');
		return NULL;
	}
	CLEANUP(buffer_deinit) struct buffer arguments = {0};
	for (size_t i = 1; i < launch->argv.count; i++) {
		buffer_append_text(&arguments, i > 1 ? " " : "");
		shell_quote(&arguments, launch->argv.items[i]);
	}
	buffer_append_text(request->reply, "S;");
	reply_hex_text(request->reply, launch->argv.items[0]);
	buffer_append_byte(request->reply, ';');
	reply_hex_text(request->reply, launch->shell_arguments ?: buffer_text(&arguments));
	buffer_append_byte(request->reply, ';');
	return NULL;
}

/* Reads ";PID" if it is there, and otherwise takes the current process. */
static struct error *read_pid(struct request *request, pid_t *pid)
{
	if (!reader_left(request->fields))
		return session_process(request->session, pid);
	uint64_t number = field_hex_after(request->fields, ';');
	if (number == 0 || number > INT_MAX)
		reader_fail(request->fields, "a process id is out of range");
	*pid = (pid_t)(number & INT_MAX);
	return field_end(request->fields);
}

static struct error *attach(struct request *request)
{
	struct session *session = request->session;
	pid_t pid = 0;
	TRY(read_pid(request, &pid));
	TRY(also_print(session_attach(session, pid)));
	struct target_thread first = {0};
	TRY(session_thread(session, &first));
	if (!session->client.non_stop) {
		stops_format(session, &(struct event){EVENT_HALTED, first.pid, first.tid},
			     request->reply);
		return NULL;
	}
	/* GDB takes the threads to be running, and stops those that it wants. */
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	vector_each(thread, &threads)
		if (thread->pid == first.pid)
			stops_resume(session, thread, &(struct resume){0});
	return NULL;
}

/* Marks the session as done if nothing is left to serve. The client may have more to say, so the
 * stub waits for it to hang up. */
static void finish_if_done(struct session *session)
{
	if (!session->target->launch || (!session->client.extended && !session->options.multi &&
					 !session_has_processes(session)))
		session->done = true;
}

/* Reads the id of a process that is being debugged. A client without the multiprocess extensions
 * makes an id up, and means the current process. */
static struct error *read_known_pid(struct request *request, pid_t *pid)
{
	struct session *session = request->session;
	struct target_thread thread;
	TRY(read_pid(request, pid));
	if (session_find_thread(session, (struct thread_id){*pid, ID_ANY}, &thread) ||
	    stops_include_exit(session, *pid))
		return NULL;
	if (!session->client.features.multiprocess)
		return session_process(session, pid);
	return error_new("process %d is not being debugged", *pid);
}

static struct error *kill_one(struct request *request)
{
	pid_t pid = 0;
	TRY(read_known_pid(request, &pid));
	if (request->session->target->launch)
		processes_kill(request->session, pid);
	finish_if_done(request->session);
	return NULL;
}

/* GDB expects no answer to `k`, but LLDB waits for one, so one is sent if the session ends. */
static struct error *kill_every(struct request *request)
{
	struct session *session = request->session;
	session_say(session, "Killing all inferiors");
	if (session->target->launch)
		processes_kill_all(session);
	finish_if_done(session);
	session->finished = session->done;
	request->unanswered = !session->finished;
	buffer_append_text(request->reply, "X09");
	return NULL;
}

static struct error *restart(struct request *request)
{
	processes_kill_all(request->session);
	error_report(processes_launch(request->session));
	request->unanswered = true;
	return NULL;
}

static struct error *detach(struct request *request)
{
	struct session *session = request->session;
	pid_t pid = 0;
	TRY(read_known_pid(request, &pid));
	struct process_state *process = session_process_state(session, pid);
	bool persists = tracing_persists(session->tracing, pid) || breakpoints_persist(process);
	if (session->target->launch && persists) {
		processes_leave_unattended(session, process);
	} else if (session->target->launch) {
		session_say(session, "Detaching from process %d", pid);
		processes_detach(session, pid);
	}
	finish_if_done(session);
	return NULL;
}

static struct error *query_attached(struct request *request)
{
	struct session *session = request->session;
	pid_t pid = 0;
	if (field_accept(request->fields, ":"))
		pid = field_thread_id(request->fields).tid;
	else
		TRY(session_process(session, &pid));
	TRY(field_end(request->fields));
	bool attached = session->target->launch &&
			session->target->launch->was_attached(session->target, pid);
	buffer_append_byte(request->reply, attached ? '1' : '0');
	return NULL;
}

static struct error *reset_environment(struct request *request)
{
	launch_reset_environment(&request->session->launch);
	return NULL;
}

static struct error *change_variable(struct request *request)
{
	bool set = request->variant;
	string_list *environment = &request->session->launch.environment;
	AUTO_FREE char *text = field_hex_text_after(request->fields, ':');
	size_t length = strcspn(text, "=");
	if (set && !text[length])
		reader_fail(request->fields, "a variable has no value");
	TRY(field_end(request->fields));
	for (size_t i = environment->count; i--;) {
		char *variable = environment->items[i];
		if (!strncmp(variable, text, length) && variable[length] == '=') {
			free(variable);
			vector_remove(environment, i);
		}
	}
	if (set)
		vector_push(environment, xstrdup(text));
	return NULL;
}

static struct error *set_directory(struct request *request)
{
	struct launch_settings *launch = &request->session->launch;
	AUTO_FREE char *path = field_hex_text_after(request->fields, ':');
	TRY(field_end(request->fields));
	free(launch->directory);
	if (path[0] == '~' && (!path[1] || path[1] == '/') && getenv("HOME"))
		launch->directory = xasprintf("%s%s", getenv("HOME"), path + 1);
	else
		launch->directory = *path ? xstrdup(path) : NULL;
	return NULL;
}

static struct error *set_shell(struct request *request)
{
	return request_flag(request, &request->session->launch.with_shell);
}

static struct error *set_randomization(struct request *request)
{
	return request_flag(request, &request->session->launch.no_randomization);
}

const struct packet process_packets[] = {
	{"vRun", run, PACKET_NEEDS_LAUNCH},
	{"vAttach", attach, PACKET_NEEDS_LAUNCH},
	{"vKill", kill_one},
	{"k", kill_every},
	{"R", restart, PACKET_NEEDS_LAUNCH},
	{"D", detach},
	{"qAttached", query_attached},
	{"qExecAndArgs", describe_program, PACKET_NEEDS_LAUNCH},
	{"QEnvironmentReset", reset_environment, PACKET_NEEDS_LAUNCH, "QEnvironmentReset+"},
	{"QEnvironmentHexEncoded", change_variable, PACKET_NEEDS_LAUNCH, "QEnvironmentHexEncoded+",
	 .variant = true},
	{"QEnvironmentUnset", change_variable, PACKET_NEEDS_LAUNCH, "QEnvironmentUnset+",
	 .variant = false},
	{"QSetWorkingDir", set_directory, PACKET_NEEDS_LAUNCH, "QSetWorkingDir+"},
	{"QStartupWithShell", set_shell, PACKET_NEEDS_LAUNCH, "QStartupWithShell+"},
	{"QDisableRandomization", set_randomization, PACKET_NEEDS_LAUNCH, "QDisableRandomization+"},
	{0},
};
