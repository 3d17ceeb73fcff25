/* Turns the target's events into stop replies: at once in all-stop, and through a queue of
 * notifications in non-stop. */
#pragma once

#include "server/rsp/session/session.h"

/* Handles the events that are ready. Returns true if it should be called again without waiting,
 * once the client has had a turn. */
bool stops_pump(struct session *session);

/* Resumes a thread as the client asks. Call stops_await once all are resumed. */
void stops_resume(struct session *session, const struct target_thread *thread,
		  const struct resume *action);
void stops_await(struct session *session);
/* Notes a Ctrl-C, on which stops_pump then acts. */
void stops_interrupt(struct session *session);

/* Appends the stop reply for an event, and in all-stop makes its thread the current one. */
void stops_format(struct session *session, const struct event *event, struct buffer *reply);
/* stops_describe appends the answer to `?`, and stops_acknowledge the answer to vStopped. */
void stops_describe(struct session *session, struct buffer *reply);
void stops_acknowledge(struct session *session, struct buffer *reply);

/* Says whether a queued stop is the thread's, or announces its birth. The client thinks that such a
 * thread is running, so a request to resume does not apply to it. */
bool stops_include_thread(const struct session *session, const struct target_thread *thread);
/* Says whether the process has ended and the client does not know yet. */
bool stops_include_exit(const struct session *session, pid_t pid);
/* Drops the stops of a process that the client kills or detaches from. `release` is called for each
 * forked child that only those stops knew of. */
void stops_discard(struct session *session, pid_t pid,
		   void (*release)(struct session *session, pid_t child));
void stops_clear(struct session *session);
