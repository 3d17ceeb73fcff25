/* Serves a target to one client after another. This is all that the commands see of the protocol.
 */
#pragma once

#include "server/rsp/session/options.h"
#include "server/rsp/transport/console.h"
#include "server/rsp/transport/endpoint.h"
#include "server/target/target.h"

struct session;

/* Borrows all its arguments. Takes over the signals that ask us to end. */
struct error *session_create(struct target *target, struct console *console,
			     const struct server_options *options, struct session **session)
	MUST_CHECK;
/* Kills the processes that were launched, and detaches from the rest. */
void session_destroy(struct session **session);

/* Returns when there is no one left to serve. */
struct error *session_serve(struct session *session, struct endpoint *endpoint) MUST_CHECK;
