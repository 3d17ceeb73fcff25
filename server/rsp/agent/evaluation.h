/* Runs agent expressions against a halted thread. */
#pragma once

#include "proto/agent.h"
#include "server/rsp/session/session.h"

typedef VECTOR(struct buffer) expression_list;

void expression_list_deinit(expression_list *expressions);

/* An evaluation is the context of its own `host`, so it must not move once initialised. */
struct evaluation {
	struct agent_host host;
	struct session *session;
	pid_t pid;
	pid_t tid;
	struct registers registers; /* read when first needed */
};

/* Sets up a host that can read registers, memory and trace state variables. To let it collect or
 * print, the caller fills in more of evaluation->host. */
void evaluation_init(struct evaluation *evaluation, struct session *session, pid_t pid, pid_t tid);
void evaluation_deinit(struct evaluation *evaluation);
/* Returns the thread's registers, with the XSAVE area if `extended`. Each block is read only
 * once. */
const struct registers *evaluation_registers(struct evaluation *evaluation, bool extended);
