/* The client's breakpoints and watchpoints, with the conditions that the stub evaluates and the
 * commands that it runs for them. Each process_state owns a table of them, and the target holds
 * them under OWNER_DEBUGGER. */
#pragma once

#include "server/rsp/agent/evaluation.h"

struct client_breakpoint {
	enum breakpoint_kind kind;
	struct range range;
	expression_list conditions; /* it triggers if any is true, or if there are none */
	expression_list commands;   /* dprintf's bytecode */
	bool persists;              /* the commands go on after the client has left */
};

void client_breakpoint_free(struct client_breakpoint **breakpoint);
/* On success the table takes *inserted, and leaves there the breakpoint that it replaces, or NULL.
 * Either way the caller frees *inserted. */
struct error *breakpoints_insert(struct session *session, pid_t pid,
				 struct client_breakpoint **inserted) MUST_CHECK;
struct error *breakpoints_remove(struct session *session, pid_t pid, enum breakpoint_kind kind,
				 struct range range) MUST_CHECK;

bool breakpoints_has(struct session *session, pid_t pid, enum breakpoint_kind kind,
		     address_t address);
/* Evaluates the conditions of the breakpoint that a thread has hit, and runs its commands. Returns
 * whether the client should hear of the event. */
bool breakpoints_hit(struct session *session, const struct event *event);
/* Says whether the process has a breakpoint whose commands go on without the client. */
bool breakpoints_persist(const struct process_state *process);

/* Copies the parent's software breakpoints to the table of a new child, whose memory has them
 * already. */
void breakpoints_inherit(struct process_state *child, const struct process_state *parent);
/* Removes the breakpoints that a client has left behind, except those that persist. */
void breakpoints_withdraw(struct session *session, struct process_state *process);
/* Empties the table and leaves the target alone, for a process whose memory is gone. */
void breakpoints_forget(struct process_state *process);
