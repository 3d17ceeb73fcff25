/* Creates and destroys a session, and runs its loop, which waits for the client, the target, the
 * program's output and the stub's own signals. */
#include "server/rsp/server.h"

#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>

#include "base/shortage.h"
#include "server/rsp/agent/breakpoints.h"
#include "server/rsp/agent/tracepoints.h"
#include "server/rsp/control/processes.h"
#include "server/rsp/control/stops.h"
#include "server/rsp/packets/dispatch.h"
#include "server/rsp/session/thread_db.h"

static struct error *take_signals(struct session *session)
{
	sigset_t ending;
	sigemptyset(&ending);
	sigaddset(&ending, SIGTERM);
	sigaddset(&ending, SIGHUP);
	if (session->options.shares_terminal) {
		signal(SIGINT, SIG_IGN);
		signal(SIGQUIT, SIG_IGN);
	} else {
		sigaddset(&ending, SIGINT);
		sigaddset(&ending, SIGQUIT);
	}
	struct sigaction hangup;
	/* Under nohup, SIGHUP stays ignored. */
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler == SIG_IGN)
		sigdelset(&ending, SIGHUP);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN); /* A core that grows too large is an error to report. */
	signal(SIGTTOU, SIG_IGN); /* We print while the program has the terminal. */
	sigprocmask(SIG_BLOCK, &ending, NULL);
	session->signal_fd = signalfd(-1, &ending, SFD_CLOEXEC | SFD_NONBLOCK);
	return session->signal_fd < 0 ? error_errno(errno, "cannot watch for signals") : NULL;
}

struct error *session_create(struct target *target, struct console *console,
			     const struct server_options *options, struct session **result)
{
	struct session *session = xmalloc(sizeof(*session));
	*session = (struct session){
		.target = target,
		.ops = target->ops,
		.options = *options,
		.console = console,
		.tracing = tracing_create(),
		.launch.with_shell = !options->no_shell,
		.launch.no_randomization = !options->randomize,
	};
	link_init(&session->link, (struct connection){-1, -1});
	register_set_init(&session->registers, &target->layout);
	launch_reset_environment(&session->launch);
	session_update_policy(session);
	struct error *error = take_signals(session);
	if (!error)
		error = session_open_log(session, options->debug.path);
	if (error)
		session_destroy(&session);
	*result = session;
	return error;
}

/* Undoes what a client had set up, apart from the tracepoints and dprintfs that it asked to leave
 * at work. */
static void session_reset_client(struct session *session)
{
	struct client *client = &session->client;
	vector_each(fd, &client->files)
		close(*fd);
	vector_deinit(&client->files);
	vector_deinit(&client->unlisted);
	buffer_deinit(&client->document);
	free(client->document_name);
	*client = (struct client){0};
	stops_clear(session);
	tracing_client_gone(session);
	vector_each(process, &session->processes)
		breakpoints_withdraw(session, *process);
	session->interrupted = false;
	session_update_policy(session);
	if (session->target->run) {
		struct tracer_policy *policy = session->target->run->policy(session->target);
		policy->all_syscalls = false;
		memset(policy->syscalls, 0, sizeof(policy->syscalls));
	}
}

void session_destroy(struct session **pointer)
{
	struct session *session = *pointer;
	if (!session)
		return;
	processes_release_all(session);
	session_reset_client(session);
	link_deinit(&session->link);
	while (session->processes.count)
		session_forget_process(session, session->processes.items[0]->pid);
	vector_deinit(&session->processes);
	tracing_destroy(session->tracing);
	thread_db_set_search_path(session, NULL);
	map_each(void, state, &session->threads)
		free(state);
	map_deinit(&session->threads);
	launch_settings_deinit(&session->launch);
	register_set_deinit(&session->registers);
	buffer_deinit(&session->reply);
	cleanup_close(&session->signal_fd);
	if (session->log)
		fclose(session->log);
	free(session);
	*pointer = NULL;
}

static struct error *connect_client(struct session *session, struct endpoint *endpoint,
				    size_t listener)
{
	struct connection connection;
	struct error *error =
		endpoint_connect(endpoint, listener, session->options.quiet, &connection);
	link_init(&session->link, connection);
	session->link.abort_fd = session->signal_fd;
	if (session_connected(session) && session->options.once)
		endpoint_close(endpoint);
	return error;
}

static struct error *await_client(struct session *session, struct endpoint *endpoint)
{
	if (!endpoint->listener_count)
		return connect_client(session, endpoint, 0);
	if (!session->options.quiet)
		endpoint_announce(endpoint);
	return NULL;
}

static struct error *disconnect_client(struct session *session, struct endpoint *endpoint)
{
	bool stays = session->options.multi || session->client.extended ||
		     session_has_processes(session);
	link_deinit(&session->link);
	if (!stays || session->done || session->options.once || endpoint->kind == ENDPOINT_STDIO) {
		session->finished = true;
		return NULL;
	}
	session_reset_client(session);
	session_say(session, "Remote side has terminated connection.  "
			     "GDBserver will reopen the connection.");
	return await_client(session, endpoint);
}

static void complain_once(struct session *session, const char *what)
{
	if (!session->client.complained)
		notice("malformed packet: %s. The client must speak GDB's remote protocol: connect "
		       "with 'target remote'",
		       what);
	session->client.complained = true;
}

static void serve_packets(struct session *session)
{
	struct link *link = &session->link;
	link_fill(link);
	while (!session->finished) {
		switch (link_next(link)) {
		case PACKET_INCOMPLETE:
			return;
		case PACKET_BAD_CHECKSUM:
			complain_once(session, "wrong checksum");
			if (!link->acknowledges) /* The client would not send the packet again. */
				packets_dispatch(session, &link->scanner.payload);
			break;
		case PACKET_PAYLOAD:
			packets_dispatch(session, &link->scanner.payload);
			break;
		case PACKET_TOO_LONG:
			notice("malformed packet: over %d bytes. The client must keep to "
			       "PacketSize",
			       PACKET_MAX_SIZE);
			session_send(session, &(struct buffer){(uint8_t *)"E01", 3});
			break;
		case PACKET_INTERRUPT:
			stops_interrupt(session);
			break;
		case PACKET_NOISE:
			complain_once(session, "bytes outside any packet");
			break;
		case PACKET_RESEND:
			break;
		}
	}
}

enum {
	/* Indexes into the array that serve_once polls. */
	WAIT_SIGNALS,
	WAIT_TARGET,
	WAIT_CLIENT,
	WAIT_OUTPUT,
	WAIT_NOTICES,
	WAIT_LISTENERS
};

static struct error *serve_once(struct session *session, struct endpoint *endpoint)
{
	bool busy = stops_pump(session);
	busy |= shortage_reached() != NULL; /* The pump may have taken the signal that says so. */
	bool has_room = console_has_room(session->console);
	struct pollfd waits[WAIT_LISTENERS + ENDPOINT_MAX_LISTENERS] = {
		[WAIT_SIGNALS] = {session->signal_fd, POLLIN},
		[WAIT_TARGET] = {session->target->run
					 ? session->target->run->event_fd(session->target)
					 : -1,
				 POLLIN},
		[WAIT_CLIENT] = {session->link.connection.in, POLLIN},
		[WAIT_OUTPUT] = {has_room ? session->console->our_end : -1, POLLIN},
		[WAIT_NOTICES] = {has_room ? session->console->notices_end : -1, POLLIN},
	};
	size_t count = WAIT_LISTENERS;
	for (size_t i = 0; i < endpoint->listener_count && !session_connected(session); i++)
		waits[count++] = (struct pollfd){endpoint->listeners[i], POLLIN};
	if (poll(waits, count, busy || session->link.broken || session->finished ? 0 : -1) < 0)
		return errno == EINTR ? NULL : error_errno(errno, "cannot wait for the client");

	if (waits[WAIT_SIGNALS].revents)
		session->finished = true;
	if (waits[WAIT_OUTPUT].revents || waits[WAIT_NOTICES].revents)
		console_collect(session->console);
	if (waits[WAIT_CLIENT].revents)
		serve_packets(session);
	/* A serial line gives no hang-up. */
	if (session->done && endpoint->kind == ENDPOINT_DEVICE)
		session->finished = true;
	if (session->link.broken && !session->finished)
		return disconnect_client(session, endpoint);
	for (size_t i = WAIT_LISTENERS; i < count && !session_connected(session); i++)
		if (waits[i].revents)
			TRY(connect_client(session, endpoint, i - WAIT_LISTENERS));
	return NULL;
}

struct error *session_serve(struct session *session, struct endpoint *endpoint)
{
	TRY(await_client(session, endpoint));
	while (!session->finished && !shortage_reached())
		TRY(serve_once(session, endpoint));
	return shortage_reached() ? error_new("out of %s", shortage_reached()) : NULL;
}
