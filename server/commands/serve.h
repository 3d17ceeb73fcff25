/* Serves GDB. Plain `trstub`, which waits for GDB, shares this code with `trstub gdb`, which starts
 * it. */
#pragma once

#include "base/command.h"
#include "server/rsp/server.h"
#include "server/rsp/transport/heartbeat.h"
#include "server/target/live.h"
#include "server/target/saved.h"

struct serve_settings {
	struct server_options server;
	struct live_options live;
	struct saved_options saved;
	word_list wrapper;
	struct heartbeat heartbeat; /* serve stops it once a saved target is ready */
	word_list more_users;       /* as --allow-user names them */
	bool as_gdbserver; /* COMM was given, so a script may be looking for gdbserver's messages */
	bool attach;
	bool selftest;
};

/* Says what to serve: a program, a process, a saved target, or under --multi nothing yet. */
struct serve_subject {
	char *const *argv;     /* or NULL */
	pid_t pid;             /* or 0 */
	struct target **saved; /* or NULL; serve takes the target, and leaves NULL */
};

/* Opens the file that --core names, and adjusts the settings to it. */
struct error *serve_open_saved(struct serve_settings *settings, struct target **target) MUST_CHECK;

/* Serves on COMM until the last client has left. Once a client could connect, writes a byte
 * to the descriptor `ready` and closes it, unless it is -1. */
struct error *serve(struct serve_settings *settings, const char *comm, struct serve_subject subject,
		    int ready) MUST_CHECK;

/* The options that choose a saved process, and how programs start. Their offsets
 * are into a struct serve_settings. */
extern const struct option_spec saved_option_specs[];
extern const struct option_spec launch_option_specs[];
