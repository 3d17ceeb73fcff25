/* Decides which of the target's events the client hears of. The stub deals with the others itself,
 * and lets the thread go on as the client last asked. Those are false conditions, dprintfs,
 * tracepoints, and events that only the stub wanted. */
#pragma once

#include "server/rsp/session/session.h"

/* Returns whether to report the event, and may change the event. If not, a thread that stopped for
 * the event has been resumed. */
bool event_filter_apply(struct session *session, struct event *event);
/* Turns the halt of a thread into the SIGINT that the client expects of Ctrl-C. */
void event_filter_show_interrupt(struct session *session, struct event *event);
/* Resumes a thread with state->action, and delivers `signal` unless it is 0. The thread steps
 * instead while a tracepoint's `while-stepping` follows it. */
void event_filter_resume(struct session *session, const struct thread_state *state, int signal);
