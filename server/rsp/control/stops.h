/* Events from the target become stop replies here: at once in all-stop, and through a queue of
 * notifications in non-stop. */
#pragma once

#include "server/rsp/session/session.h"

/* Takes the events that are ready. Returns true if it left some, to give the client a turn. */
bool stops_pump(struct session *session);

/* Resumes a thread as the client asks. Call stops_await once all are resumed. */
void stops_resume(struct session *session, const struct target_thread *thread,
		  const struct resume *action);
void stops_await(struct session *session);
void stops_interrupt(struct session *session);

/* Appends the stop reply for an event, and in all-stop makes its thread the current one. */
void stops_format(struct session *session, const struct event *event, struct buffer *reply);
/* The answers to `?` and to vStopped. */
void stops_describe(struct session *session, struct buffer *reply);
void stops_acknowledge(struct session *session, struct buffer *reply);

/* Whether a stop that the client has yet to take is the thread's, or announces its birth. The
 * client thinks that such a thread runs, so what it asks of running threads does not apply. */
bool stops_include_thread(const struct session *session, const struct target_thread *thread);
/* Whether the process has ended and the client does not know yet. */
bool stops_include_exit(const struct session *session, pid_t pid);
/* Drops the stops of a process that the client kills or detaches from. `release` is called for each
 * forked child that only those stops knew of. */
void stops_discard(struct session *session, pid_t pid,
		   void (*release)(struct session *session, pid_t child));
void stops_clear(struct session *session);
