#include "server/rsp/control/event_filter.h"

#include "server/rsp/agent/breakpoints.h"
#include "server/rsp/agent/tracepoints.h"
#include "server/rsp/control/processes.h"
#include "server/rsp/session/thread_db.h"

static address_t pc_of(struct session *session, pid_t tid)
{
	return session_general_registers(session, tid).general.rip;
}

static unsigned owners_at(struct session *session, pid_t pid, address_t address)
{
	return session->target->run->breakpoint_owners(session->target, pid, address);
}

/* Says whether the event is that of a thread coming to an instruction, which it has yet to run. */
static bool is_arrival(const struct event *event)
{
	return event->kind == EVENT_STEPPED ||
	       (event->kind == EVENT_BREAKPOINT && event->breakpoint <= BREAKPOINT_HARDWARE);
}

/* Says whether the thread has come to an int3 that only tracepoints own. The client
 * removes its own breakpoints to step past them, but knows nothing of such an int3. */
static bool stands_at_tracepoint(struct session *session, const struct thread_state *state)
{
	const struct event *last = session->ops->last_event(session->target, state->tid);
	if (!tracing_runs(session->tracing) || !last || !is_arrival(last))
		return false;
	return owners_at(session, state->pid, pc_of(session, state->tid)) == OWNER_TRACEPOINTS;
}

void event_filter_resume(struct session *session, const struct thread_state *state, int signal)
{
	struct resume action = state->action;
	action.signal = signal;
	if (tracing_steps(session->tracing, state->tid)) {
		action.step = true;
		action.range = (struct range){0};
	}
	if (stands_at_tracepoint(session, state))
		session->target->run->pass_breakpoint(session->target, state->tid);
	session->target->run->resume(session->target, state->tid, &action);
}

/* A step that the client did not ask for is ours, for `while-stepping`. Ours may also end inside
 * the range through which the client is stepping. */
static bool wants_step(struct session *session, const struct thread_state *state,
		       const struct event *event)
{
	if (!tracing_runs(session->tracing))
		return state->action.step;
	address_t pc = pc_of(session, event->tid);
	tracing_arrive(session, event, pc);
	if (!state->action.step)
		return false;
	return !range_contains(state->action.range, pc) ||
	       breakpoints_has(session, event->pid, BREAKPOINT_SOFTWARE, pc) ||
	       breakpoints_has(session, event->pid, BREAKPOINT_HARDWARE, pc);
}

/* The owners are read before collecting, which may end the run and remove the tracepoints. */
static bool wants_breakpoint(struct session *session, const struct event *event)
{
	unsigned owners = owners_at(session, event->pid, event->address);
	if (owners & OWNER_TRACEPOINTS)
		tracing_arrive(session, event, event->address);
	bool only_traced = owners == OWNER_TRACEPOINTS && event->breakpoint == BREAKPOINT_SOFTWARE;
	return !only_traced && breakpoints_hit(session, event);
}

/* Tracepoints have already collected at the end of a step. If the client has a breakpoint there
 * too, the step becomes a hit of it, since a second arrival would collect again. */
static bool wants_breakpoint_after_step(struct session *session, struct event *event)
{
	address_t pc = pc_of(session, event->tid);
	if (!breakpoints_has(session, event->pid, BREAKPOINT_SOFTWARE, pc))
		return false;
	event->kind = EVENT_BREAKPOINT;
	event->breakpoint = BREAKPOINT_SOFTWARE;
	event->address = pc;
	return breakpoints_hit(session, event);
}

/* Says whether a SIGINT came from a terminal that GDB shares. GDB gets the same Ctrl-C and asks us
 * for an interrupt, so the signal itself is dropped. */
static bool is_clients_interrupt(struct session *session, const struct event *event)
{
	siginfo_t info = {0};
	if (event->signal != SIGINT || !session->options.shares_terminal)
		return false;
	error_free(session->ops->read_siginfo(session->target, event->tid, &info));
	return info.si_code == SI_KERNEL;
}

void event_filter_show_interrupt(struct session *session, struct event *event)
{
	event->kind = EVENT_SIGNAL;
	event->signal = SIGINT;
	session->interrupted = false;
	if (!session->target->write)
		return;
	siginfo_t info = {0};
	error_free(session->ops->read_siginfo(session->target, event->tid, &info));
	/* A thread that also holds a real signal keeps that signal's siginfo. */
	if (info.si_signo != SIGSTOP || info.si_pid != getpid())
		return;
	info.si_signo = SIGINT;
	info.si_code = SI_USER;
	error_free(session->target->write->siginfo(session->target, event->tid, &info));
}

static bool wants_halt(struct session *session, const struct thread_state *state,
		       struct event *event)
{
	if (event->tid != session->interrupted_tid || !session->interrupted)
		return state->halt_requested;
	event_filter_show_interrupt(session, event);
	return true;
}

static void note_child(struct session *session, const struct event *event)
{
	const struct process_state *parent = session_process_state(session, event->pid);
	struct process_state *child = session_process_state(session, event->child);
	breakpoints_inherit(child, parent);
	thread_db_inherit_symbols(child, parent);
	/* A child is not traced, but the int3s in a vfork child are its parent's, and must stay. */
	if (event->kind == EVENT_FORK)
		session->target->run->clear_breakpoints(session->target, event->child,
							OWNER_TRACEPOINTS);
}

static bool is_wanted(struct session *session, const struct thread_state *state,
		      struct event *event)
{
	switch (event->kind) {
	case EVENT_STEPPED:
		return wants_step(session, state, event) ||
		       wants_breakpoint_after_step(session, event);
	case EVENT_BREAKPOINT:
		return !is_arrival(event) || wants_breakpoint(session, event);
	case EVENT_HALTED:
		return wants_halt(session, state, event);
	case EVENT_SIGNAL:
		if (!is_clients_interrupt(session, event))
			return true;
		event->signal = 0;
		return false;
	case EVENT_FORK:
	case EVENT_VFORK:
		note_child(session, event);
		return true;
	case EVENT_EXEC:
		session_forget_program(session, event->pid);
		return session_connected(session);
	case EVENT_THREAD_CREATED:
		return session->client.thread_events;
	default:
		return true;
	}
}

/* Says whether the process has no client to report to. It then runs as it would alone. */
static bool is_unattended(struct session *session, pid_t pid)
{
	return session_process_state(session, pid)->unattended ||
	       (!session_connected(session) && tracing_persists(session->tracing, pid));
}

/* Lets go of the thread or process that an unreported event has created. */
static void release_child(struct session *session, const struct event *event)
{
	if (event->kind == EVENT_CLONE) {
		session->target->run->resume(session->target, event->child, &(struct resume){0});
	} else if (event->child && session->target->launch) {
		session->target->launch->detach(session->target, event->child);
		session_forget_process(session, event->child);
	}
}

bool event_filter_apply(struct session *session, struct event *event)
{
	bool attended = !is_unattended(session, event->pid);
	if (event->kind == EVENT_EXITED)
		return attended;
	struct thread_state *state = session_thread_state(session, event->pid, event->tid);
	if (event->kind == EVENT_THREAD_EXITED) {
		bool wanted = session->client.thread_events || state->reports_exit;
		state->reports_exit = false;
		return attended && wanted;
	}
	bool wanted = is_wanted(session, state, event);
	/* An exec may have freed the thread's state. */
	state = session_thread_state(session, event->pid, event->tid);
	/* A breakpoint that the client does not hear of must not stop the thread a second time. */
	if (is_arrival(event) && (wanted ? !attended : event->kind == EVENT_BREAKPOINT))
		session->target->run->pass_breakpoint(session->target, event->tid);
	if (attended && (wanted || state->halt_requested)) {
		event->kind = wanted ? event->kind : EVENT_HALTED;
		state->halt_requested = false;
		return true;
	}
	release_child(session, event);
	if (event->tid == session->interrupted_tid)
		session->interrupted_tid = 0; /* The interrupt must ask for a halt again. */
	event_filter_resume(session, state, event->signal);
	return false;
}
