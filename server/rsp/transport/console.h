/* Carries the program's output when GDB runs the stub as `target remote | trstub`.
 *
 * GDB polls our stderr once for each byte that it receives, which makes transfers ten times slower,
 * and it stops only when that socket is shut down. So the program writes to a pipe of ours. Its
 * output goes on to stderr at first, and travels in `O` packets once the socket is shut down. Those
 * packets are allowed only while an all-stop client waits for a stop, so a non-stop client keeps
 * the slow way. */
#pragma once

#include "base/buffer.h"

/* The console owns its descriptors. All three are -1 if output goes straight to stderr. */
struct console {
	int program_end; /* the pipe's end for the program's stdout and stderr */
	int our_end;     /* the end from which we read the program's output */
	int notices_end; /* the end from which we read our own stderr, if redirected */
	pid_t client;    /* the GDB at the far end of stderr */
	bool holding;    /* stderr is shut down, so output waits in `held` */
	struct buffer held;
};

/* Takes over the output if `stdio` says that the protocol is on stdin and stdout, and GDB itself is
 * at the far end of stderr. */
void console_init(struct console *console, bool stdio);
void console_deinit(struct console *console);
/* Shuts stderr down. Does nothing the second time, or if output goes straight to stderr. */
void console_hold(struct console *console);
/* Returns false while so much output is held that the writers should wait. */
bool console_has_room(const struct console *console);
/* Reads the output that is waiting in the pipes, without blocking. */
void console_collect(struct console *console);
/* Adds output of ours that belongs among the program's, such as a dprintf's. */
void console_write(struct console *console, const struct buffer *text);
