/* The settings of a session, as the command line gives them. */
#pragma once

#include "base/buffer.h"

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

/* Applies a list such as "all", "none" or "timestamp". Appends gdbserver's answer to `said`. */
struct error *debug_set_format(struct debug_options *debug, const char *list, struct buffer *said)
	MUST_CHECK;
