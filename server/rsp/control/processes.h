/* Starts, attaches to, kills and detaches from the session's processes, and drops what the session
 * keeps about them. A function that acts on a process needs the target's launch capability, except
 * that processes_release_all does nothing without it. */
#pragma once

#include "server/rsp/session/session.h"

/* Gives later programs a copy of the stub's own environment. */
void launch_reset_environment(struct launch_settings *launch);
void launch_settings_deinit(struct launch_settings *launch);
/* Kills the processes that were launched, and detaches from the others. */
void processes_release_all(struct session *session);
/* Starts a program, and keeps a copy of `argv` for later runs. Like session_attach, it makes the
 * new process the current one. */
struct error *session_launch(struct session *session, char *const *argv) MUST_CHECK;
struct error *session_attach(struct session *session, pid_t pid) MUST_CHECK;
/* Starts the program in session->launch. */
struct error *processes_launch(struct session *session) MUST_CHECK;
/* processes_kill and processes_detach also release the children that the client has not been told
 * of. */
void processes_kill(struct session *session, pid_t pid);
void processes_kill_all(struct session *session);
void processes_detach(struct session *session, pid_t pid);
/* Stays attached to a process from which the client believes that it has detached, and resumes it.
 * Its tracepoints and dprintfs go on working, and a later client can connect. */
void processes_leave_unattended(struct session *session, struct process_state *process);
/* Drops what is kept about a process's program, when it calls exec. */
void session_forget_program(struct session *session, pid_t pid);
/* Drops all that is kept for a process that has ended or is no longer ours. */
void session_forget_process(struct session *session, pid_t pid);
