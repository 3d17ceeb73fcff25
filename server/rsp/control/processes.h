/* The life of a process in a session. */
#pragma once

#include "server/rsp/session/session.h"

void launch_reset_environment(struct launch_settings *launch);
void launch_settings_deinit(struct launch_settings *launch);
/* Kills the processes that were launched, and detaches from the rest. */
void processes_release_all(struct session *session);
struct error *session_launch(struct session *session, char *const *argv) MUST_CHECK;
struct error *session_attach(struct session *session, pid_t pid) MUST_CHECK;
struct error *processes_launch(struct session *session) MUST_CHECK;
void processes_kill(struct session *session, pid_t pid);
void processes_kill_all(struct session *session);
void processes_detach(struct session *session, pid_t pid);
void processes_leave_unattended(struct session *session, struct process_state *process);
/* Drops what is kept about a process's program, when it calls exec. */
void session_forget_program(struct session *session, pid_t pid);
/* Drops all that is kept for a process that has ended or is no longer ours. */
void session_forget_process(struct session *session, pid_t pid);
