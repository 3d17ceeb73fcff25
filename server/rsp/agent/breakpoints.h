/* The client's breakpoints, with the conditions and commands that we judge and run for it. */
#pragma once

#include "server/rsp/agent/evaluation.h"

struct client_breakpoint {
	enum breakpoint_kind kind;
	struct range range;
	expression_list conditions; /* any that is true triggers it; none always does */
	expression_list commands;
	bool persists;
};

void client_breakpoint_free(struct client_breakpoint **breakpoint);
struct error *breakpoints_insert(struct session *session, pid_t pid,
				 struct client_breakpoint **inserted) MUST_CHECK;
struct error *breakpoints_remove(struct session *session, pid_t pid, enum breakpoint_kind kind,
				 struct range range) MUST_CHECK;

bool breakpoints_has(struct session *session, pid_t pid, enum breakpoint_kind kind,
		     address_t address);
/* For a thread that has come to one: runs its commands, and says whether the client should hear. */
bool breakpoints_hit(struct session *session, const struct event *event);
/* Whether the process has one whose commands go on without the client. */
bool breakpoints_persist(const struct process_state *process);

/* A forked child starts with its parent's software breakpoints. */
void breakpoints_inherit(struct process_state *child, const struct process_state *parent);
/* Takes out what a client has left behind, except those that persist. */
void breakpoints_withdraw(struct session *session, struct process_state *process);
/* For memory that is gone. */
void breakpoints_forget(struct process_state *process);
