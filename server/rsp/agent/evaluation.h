/* Runs agent expressions against a halted thread. */
#pragma once

#include "proto/agent.h"
#include "server/rsp/session/session.h"

typedef VECTOR(struct buffer) expression_list;

void expression_list_deinit(expression_list *expressions);

/* The context of `host`. It must not move once initialised. */
struct evaluation {
	struct agent_host host;
	struct session *session;
	pid_t pid;
	pid_t tid;
	struct registers registers; /* read when first needed */
};

/* The host can read, and reach trace state variables. It can neither collect nor print. */
void evaluation_init(struct evaluation *evaluation, struct session *session, pid_t pid, pid_t tid);
void evaluation_deinit(struct evaluation *evaluation);
/* Reads what it has not read yet. */
const struct registers *evaluation_registers(struct evaluation *evaluation, bool extended);
