/* The settings of a session, as the command line gives them. */
#pragma once

#include "base/buffer.h"

/* The parts of the protocol that --disable-packet can turn off. */
enum disabled_packet {
	DISABLE_VCONT = 1 << 0,
	DISABLE_T = 1 << 1,        /* T stop replies, leaving S */
	DISABLE_T_THREAD = 1 << 2, /* the thread in a T stop reply */
	DISABLE_QC = 1 << 3,
	DISABLE_THREAD_INFO = 1 << 4,
};

/* Says what the debug log holds, and where it goes. */
struct debug_options {
	bool events;
	bool packets;
	bool timestamps;
	const char *path; /* NULL for stderr */
};

struct server_options {
	bool once;            /* end with the first connection */
	bool multi;           /* stay, with or without a process, until `monitor exit` */
	bool quiet;           /* leave out gdbserver's messages */
	bool auto_record;     /* have GDB start replay as it connects, which suits a saved target */
	bool sized_history;   /* the user has said how much history to keep */
	bool shares_terminal; /* GDB has the same terminal, and acts on Ctrl-C */
	bool no_shell;
	bool randomize;
	char *const *wrapper; /* NULL-terminated, or NULL */
	unsigned disabled;    /* a set of enum disabled_packet */
	struct debug_options debug;
};

/* Applies a list, with commas, of "all", "none" and "timestamp". Appends gdbserver's answer to
 * `said`. */
struct error *debug_set_format(struct debug_options *debug, const char *list, struct buffer *said)
	MUST_CHECK;
