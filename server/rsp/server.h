/* Serves a target to one client after another. This is all that the commands see of the protocol.
 */
#pragma once

#include "server/rsp/console.h"
#include "server/rsp/endpoint.h"
#include "server/target/target.h"

struct session;

enum disabled_packet {
	DISABLE_VCONT = 1 << 0,
	DISABLE_T = 1 << 1,        /* T stop replies, leaving S */
	DISABLE_T_THREAD = 1 << 2, /* the thread in a T stop reply */
	DISABLE_QC = 1 << 3,
	DISABLE_THREAD_INFO = 1 << 4,
};

struct debug_options {
	bool events;
	bool packets;
	bool timestamps;
	const char *path; /* NULL: stderr */
};

struct server_options {
	bool once;            /* end with the first connection */
	bool multi;           /* stay, with or without a process, until `monitor exit` */
	bool quiet;           /* leave out gdbserver's messages */
	bool auto_record;     /* have GDB start replay as it connects, which suits a saved target */
	bool sized_history;   /* the user has said how much history to keep */
	bool shares_terminal; /* with GDB, so Ctrl-C is GDB's to act on */
	bool no_shell;
	bool randomize;
	char *const *wrapper; /* NULL-terminated, or NULL */
	unsigned disabled;    /* of enum disabled_packet */
	struct debug_options debug;
};

/* Borrows all its arguments. Takes over the signals that ask us to end. */
struct error *session_create(struct target *target, struct console *console,
			     const struct server_options *options, struct session **session)
	MUST_CHECK;
/* Kills the processes that were launched, and detaches from the rest. */
void session_destroy(struct session **session);

struct error *session_launch(struct session *session, char *const *argv) MUST_CHECK;
struct error *session_attach(struct session *session, pid_t pid) MUST_CHECK;
/* Returns when there is no one left to serve. */
struct error *session_serve(struct session *session, struct endpoint *endpoint) MUST_CHECK;

/* Applies a list such as "all", "none" or "timestamp". Appends gdbserver's answer to `said`. */
struct error *debug_set_format(struct debug_options *debug, const char *list, struct buffer *said)
	MUST_CHECK;
