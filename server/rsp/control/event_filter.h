/* Which events the client hears of. For the rest we act ourselves, and let the thread go on as the
 * client last asked: false conditions, dprintf, tracepoints, and events that only we wanted. */
#pragma once

#include "server/rsp/session/session.h"

/* Returns whether to report the event, which it may change. */
bool event_filter_apply(struct session *session, struct event *event);
/* Turns the halt of a thread into the SIGINT that the client expects of Ctrl-C. */
void event_filter_show_interrupt(struct session *session, struct event *event);
/* Resumes a thread with its state's action. */
void event_filter_resume(struct session *session, const struct thread_state *state, int signal);
