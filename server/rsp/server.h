/* Serves a target to one client after another, over GDB's remote protocol. The folders below this
 * one are, lowest first: transport, session, agent, control and packets. */
#pragma once

#include "server/rsp/session/options.h"
#include "server/rsp/transport/console.h"
#include "server/rsp/transport/endpoint.h"
#include "server/target/target.h"

struct session;

/* The session copies `options`, and borrows the target and the console. It takes over the signals
 * that ask the stub to end. */
struct error *session_create(struct target *target, struct console *console,
			     const struct server_options *options, struct session **session)
	MUST_CHECK;
/* Kills the processes that were launched, detaches from the others, and frees the session. */
void session_destroy(struct session **session);

/* Serves clients on `endpoint`, and returns when there is no one left to serve. */
struct error *session_serve(struct session *session, struct endpoint *endpoint) MUST_CHECK;
