#include "server/rsp/control/processes.h"

#include "base/printable.h"
#include "server/rsp/agent/breakpoints.h"
#include "server/rsp/agent/tracepoints.h"
#include "server/rsp/control/stops.h"
#include "server/rsp/session/thread_db.h"

void launch_reset_environment(struct launch_settings *launch)
{
	string_list_clear(&launch->environment);
	for (char **variable = environ; *variable; variable++)
		vector_push(&launch->environment, xstrdup(*variable));
}

void launch_settings_deinit(struct launch_settings *launch)
{
	string_list_clear(&launch->argv);
	string_list_clear(&launch->environment);
	free(launch->shell_arguments);
	free(launch->directory);
}

struct error *processes_launch(struct session *session)
{
	struct launch_settings *settings = &session->launch;
	if (!settings->argv.count)
		return error_new("no program to run; name one with 'set remote exec-file'");
	struct launch_request launch = {
		.argv = string_list_terminated(&settings->argv),
		.shell_arguments = settings->shell_arguments,
		.wrapper = session->options.wrapper,
		.envp = string_list_terminated(&settings->environment),
		.directory = settings->directory,
		.with_shell = settings->with_shell,
		.no_randomization = settings->no_randomization,
	};
	pid_t pid = 0;
	struct error *error = session->target->launch->start(session->target, &launch, &pid);
	console_collect(session->console);
	if (error)
		return error;
	AUTO_FREE char *name = printable(launch.argv[0]);
	session_say(session, "Process %s created; pid = %d", name, pid);
	session->client.general = (struct thread_id){pid, pid};
	session->last_stopped = pid;
	session->done = false;
	session->interrupted = false;
	return NULL;
}

struct error *session_launch(struct session *session, char *const *argv)
{
	string_list_clear(&session->launch.argv);
	for (; *argv; argv++)
		vector_push(&session->launch.argv, xstrdup(*argv));
	return processes_launch(session);
}

struct error *session_attach(struct session *session, pid_t pid)
{
	TRY(session->target->launch->attach(session->target, pid));
	session_say(session, "Attached; pid = %d", pid);
	session->attached_unseen = !session_connected(session);
	session->client.general = (struct thread_id){pid, ID_ANY};
	return NULL;
}

void session_forget_program(struct session *session, pid_t pid)
{
	struct process_state *process = session_process_state(session, pid);
	breakpoints_forget(process);
	thread_db_forget_symbols(process);
	tracing_process_gone(session, pid);
	map_each(struct thread_state, state, &session->threads) {
		if (state->pid == pid) {
			state->reports_exit = false;
			state->handle = 0;
		}
	}
	session_prune_threads(session);
}

void session_forget_process(struct session *session, pid_t pid)
{
	session_forget_program(session, pid);
	for (size_t i = session->processes.count; i--;) {
		if (session->processes.items[i]->pid == pid) {
			free(session->processes.items[i]);
			vector_remove(&session->processes, i);
		}
	}
	if (session->client.general.pid == pid)
		session->client.general = (struct thread_id){ID_ANY, ID_ANY};
	if (session->client.resuming.pid == pid)
		session->client.resuming = (struct thread_id){ID_ANY, ID_ANY};
}

static void forget(struct session *session, pid_t pid)
{
	session_forget_process(session, pid);
	session->expecting = session->target->run->any_resumed(session->target);
}

void processes_kill(struct session *session, pid_t pid)
{
	stops_discard(session, pid, processes_kill);
	session->target->launch->kill(session->target, pid);
	forget(session, pid);
}

/* A thread that stopped for a signal gets it on detaching, if the user lets the program have that
 * signal. Until the client says which, only SIGINT and SIGTRAP are withheld. */
static void pass_on_signal(struct session *session, const struct target_thread *thread)
{
	const struct event *last = session->ops->last_event(session->target, thread->tid);
	if (thread->resumed || !last || last->kind != EVENT_SIGNAL)
		return;
	uint64_t debuggers = UINT64_C(1) << (SIGINT - 1) | UINT64_C(1) << (SIGTRAP - 1);
	if (!((session->client.withheld_signals ?: debuggers) >> (last->signal - 1) & 1))
		session->target->run->resume(session->target, thread->tid,
					     &(struct resume){.signal = last->signal});
}

void processes_detach(struct session *session, pid_t pid)
{
	stops_discard(session, pid, processes_detach);
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	vector_each(thread, &threads)
		if (thread->pid == pid)
			pass_on_signal(session, thread);
	session->target->launch->detach(session->target, pid);
	forget(session, pid);
}

void processes_release_all(struct session *session)
{
	struct target_thread thread;
	while (session->target->launch && session_first_thread(session, &thread)) {
		bool attached = session->target->launch->was_attached(session->target, thread.pid);
		session_say(session, "%s process(es): %d", attached ? "Detaching" : "Killing",
			    thread.pid);
		(attached ? processes_detach : processes_kill)(session, thread.pid);
	}
}

void processes_kill_all(struct session *session)
{
	struct target_thread thread;
	while (session_first_thread(session, &thread))
		processes_kill(session, thread.pid);
}

void processes_leave_unattended(struct session *session, struct process_state *process)
{
	session_say(session,
		    "Tracepoints or dprintfs are at work, so staying attached to process %d",
		    process->pid);
	stops_discard(session, process->pid, processes_detach);
	breakpoints_withdraw(session, process);
	process->unattended = true;
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	vector_each(thread, &threads)
		if (thread->pid == process->pid && !thread->resumed)
			stops_resume(session, thread, &(struct resume){0});
	session->expecting = false;
}
