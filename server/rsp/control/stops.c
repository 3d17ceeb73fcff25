#include "server/rsp/control/stops.h"

#include <sys/wait.h>

#include "server/rsp/control/event_filter.h"
#include "server/rsp/control/processes.h"

#define EVENTS_PER_TURN 64

static void enqueue(struct session *session, const struct event *event)
{
	struct queued_stop stop = {.event = *event};
	stops_format(session, event, &stop.reply);
	vector_push(&session->stops, stop);
}

static void dequeue(struct session *session, size_t index)
{
	buffer_deinit(&session->stops.items[index].reply);
	vector_remove(&session->stops, index);
}

void stops_clear(struct session *session)
{
	vector_each(stop, &session->stops)
		buffer_deinit(&stop->reply);
	vector_deinit(&session->stops);
	session->client.notified = false;
}

/* Sends the program's output, which is allowed only while an all-stop client waits. */
static void send_output(struct session *session)
{
	struct buffer *held = &session->console->held;
	if (session->client.waiting) {
		session_send_output(session, held->data, held->size);
		held->size = 0;
	}
}

static void answer_waiting_client(struct session *session)
{
	if (!session->client.waiting || !session->stops.count)
		return;
	console_collect(session->console);
	send_output(session);
	session->client.waiting = false;
	session_send(session, &session->stops.items[0].reply);
	dequeue(session, 0);
}

static void notify(struct session *session)
{
	if (!session->client.non_stop || session->client.notified || session->client.connecting ||
	    !session->stops.count)
		return;
	session->client.notified = true;
	const struct queued_stop *stop = &session->stops.items[0];
	CLEANUP(buffer_deinit) struct buffer notification = {0};
	buffer_append_text(&notification, "Stop:");
	buffer_append(&notification, stop->reply.data, stop->reply.size);
	session_log_packet(session, "notified", &notification);
	link_notify(&session->link, &notification);
}

static void report(struct session *session, const struct event *event)
{
	if (!session->client.non_stop)
		session->target->run->halt_all(session->target);
	/* In non-stop, GDB waits on after a thread's exit until it hears that none is left. */
	session->expecting = session->target->run->any_resumed(session->target) ||
			     (session->client.non_stop && event->kind == EVENT_THREAD_EXITED);
	if (!session_connected(session)) {
		session->last_stopped = event->tid;
		return;
	}
	enqueue(session, event);
	notify(session);
	answer_waiting_client(session);
}

static void note_exit(struct session *session, const struct event *event)
{
	console_collect(session->console);
	if (WIFSIGNALED(event->status))
		session_say(session, "\nChild terminated with signal = 0x%x (SIG%s)",
			    WTERMSIG(event->status), sigabbrev_np(WTERMSIG(event->status)) ?: "RT");
	else
		session_say(session, "\nChild exited with status %d", WEXITSTATUS(event->status));
	session_forget_process(session, event->pid);
	if (!session_connected(session) && !session->options.multi &&
	    !session_has_processes(session))
		session->finished = true;
}

static void handle_event(struct session *session, struct event *event)
{
	if (session->options.debug.events)
		session_log(session, "[stub] event %d of thread %d.%d, signal %d, status %#x",
			    event->kind, event->pid, event->tid, event->signal, event->status);
	bool wanted = event_filter_apply(session, event);
	if (event->kind == EVENT_EXITED)
		note_exit(session, event);
	if (wanted)
		report(session, event);
}

static bool find_resumed(struct session *session, struct target_thread *found)
{
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	vector_each(thread, &threads) {
		if (thread->resumed) {
			*found = *thread;
			return true;
		}
	}
	return false;
}

/* Ctrl-C halts a thread, and is shown as SIGINT. A real signal would never stop a program that
 * blocks it or takes it in sigwait. Like a real signal, the interrupt stays pending behind other
 * stops. Returns whether anything was done. */
static bool serve_interrupt(struct session *session)
{
	struct target_thread thread;
	if (!session->interrupted)
		return false;
	if (session->client.non_stop &&
	    session->ops->find_thread(session->target, session->interrupted_tid, &thread) &&
	    thread.resumed)
		return false;
	if (!find_resumed(session, &thread))
		return false;
	if (session->client.non_stop) {
		session->interrupted_tid = thread.tid;
		session->target->run->request_halt(session->target, thread.tid);
	} else {
		session->target->run->halt_all(session->target);
		/* The thread may have ended meanwhile. If all threads have, their process's exit is
		 * reported instead. */
		if (!session->ops->find_thread(session->target, thread.tid, &thread) &&
		    !session_first_thread(session, &thread))
			return true;
		struct event event = {EVENT_HALTED, thread.pid, thread.tid};
		event_filter_show_interrupt(session, &event);
		report(session, &event);
	}
	return true;
}

static void report_nothing_resumed(struct session *session)
{
	struct target_thread thread;
	if (session->client.features.no_resumed)
		report(session, &(struct event){EVENT_NONE});
	else if (session->client.waiting && session_first_thread(session, &thread))
		report(session, &(struct event){EVENT_HALTED, thread.pid, thread.tid});
	session->expecting = false;
}

bool stops_pump(struct session *session)
{
	if (!session->target->run)
		return false;
	struct event event;
	int turns = EVENTS_PER_TURN;
	for (; turns && session->target->run->next_event(session->target, &event); turns--)
		handle_event(session, &event);
	send_output(session);
	notify(session);
	if (serve_interrupt(session) || !turns)
		return true;
	bool expecting = session->client.non_stop ? session->expecting : session->client.waiting;
	if (expecting && !session->target->run->any_resumed(session->target))
		report_nothing_resumed(session);
	return false;
}

void stops_resume(struct session *session, const struct target_thread *thread,
		  const struct resume *action)
{
	struct thread_state *state = session_thread_state(session, thread->pid, thread->tid);
	state->action = *action;
	state->action.signal = 0;
	state->action.clone_event = state->reports_clone;
	state->halt_requested = false;
	session->expecting = true;
	event_filter_resume(session, state, action->signal);
}

void stops_await(struct session *session)
{
	if (session->client.non_stop)
		return;
	session->client.waiting = true;
	answer_waiting_client(session);
}

void stops_interrupt(struct session *session)
{
	session->interrupted = session->target->run && session_has_processes(session);
}

/* A new client hears of a signal, but not of a fork or a breakpoint that it knows nothing about. */
static struct event stop_for_new_client(struct session *session, const struct target_thread *thread)
{
	const struct event *last = session->ops->last_event(session->target, thread->tid);
	struct event event = {EVENT_STEPPED, thread->pid, thread->tid};
	if (last && last->kind == EVENT_SIGNAL) {
		event.kind = EVENT_SIGNAL;
		event.signal = last->signal;
	} else if (thread->tid != session->last_stopped || (last && last->kind == EVENT_HALTED)) {
		event.kind = EVENT_HALTED;
	}
	return event;
}

/* Prefers the thread of the last stop reply, then one that stopped for an event of its own. */
static const struct target_thread *thread_to_report(struct session *session,
						    const thread_list *threads)
{
	vector_each(thread, threads)
		if (thread->tid == session->last_stopped)
			return thread;
	vector_each(thread, threads) {
		const struct event *last = session->ops->last_event(session->target, thread->tid);
		if (last && last->kind != EVENT_NONE)
			return thread;
	}
	return threads->count ? threads->items : NULL;
}

static void reply_with_first_stop(struct session *session, struct buffer *reply)
{
	session->client.notified = session->stops.count;
	if (session->stops.count)
		buffer_append(reply, session->stops.items[0].reply.data,
			      session->stops.items[0].reply.size);
}

/* Resumes all threads but the first in non-stop. As under gdbserver, the first client of an
 * attached process then finds one thread stopped. */
static void resume_unseen(struct session *session)
{
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	for (size_t i = 1; session->client.non_stop && i < threads.count; i++)
		if (!threads.items[i].resumed)
			stops_resume(session, &threads.items[i], &(struct resume){0});
	session->attached_unseen = false;
}

void stops_describe(struct session *session, struct buffer *reply)
{
	stops_clear(session);
	vector_each(process, &session->processes)
		(*process)->unattended = false;
	if (session->attached_unseen)
		resume_unseen(session);
	if (session->target->run && !session->client.non_stop)
		session->target->run->halt_all(session->target);
	session->expecting =
		session->target->run && session->target->run->any_resumed(session->target);
	AUTO_VECTOR thread_list threads = session_list_threads(session);
	if (!session->client.non_stop) {
		const struct target_thread *thread = thread_to_report(session, &threads);
		struct event event =
			thread ? stop_for_new_client(session, thread) : (struct event){0};
		if (thread)
			stops_format(session, &event, reply);
		else
			buffer_append_text(reply, "W00");
		return;
	}
	pid_t last_stopped = session->last_stopped;
	vector_each(thread, &threads) {
		struct event event = stop_for_new_client(session, thread);
		if (!thread->resumed)
			enqueue(session, &event);
		session->last_stopped = last_stopped;
	}
	reply_with_first_stop(session, reply);
	/* GDB 13 and 16 abort if they hold a second stop while they connect, so the client is
	 * notified of the other stops afterwards. */
	session->client.connecting = session->stops.count;
}

void stops_acknowledge(struct session *session, struct buffer *reply)
{
	if (session->client.notified)
		dequeue(session, 0);
	session->client.notified = false;
	if (!session->client.connecting)
		reply_with_first_stop(session, reply);
}

bool stops_include_thread(const struct session *session, const struct target_thread *thread)
{
	vector_each(stop, &session->stops)
		if (stop->event.tid == thread->tid || stop->event.child == thread->tid)
			return true;
	return false;
}

bool stops_include_exit(const struct session *session, pid_t pid)
{
	vector_each(stop, &session->stops)
		if (stop->event.kind == EVENT_EXITED && stop->event.pid == pid)
			return true;
	return false;
}

void stops_discard(struct session *session, pid_t pid,
		   void (*release)(struct session *session, pid_t child))
{
	/* A stop that the client has been notified of stays, since its vStopped is yet to come. */
	for (size_t i = session->client.notified; i < session->stops.count;) {
		struct event event = session->stops.items[i].event;
		if (event.pid != pid) {
			i++;
			continue;
		}
		dequeue(session, i);
		if (event.kind == EVENT_FORK || event.kind == EVENT_VFORK)
			release(session, event.child);
	}
}
