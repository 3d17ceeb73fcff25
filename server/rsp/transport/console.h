/* The program's output when GDB runs us as `target remote | trstub`.
 *
 * GDB polls our stderr once for each byte that it receives, which makes transfers ten times slower,
 * and stops only when that socket is shut down. So the program writes to a pipe of ours. Its output
 * goes on to stderr at first, and once the socket is shut down it travels in `O` packets. Those are
 * allowed only while an all-stop client waits for a stop, so other clients keep the slow way. */
#pragma once

#include "base/buffer.h"

struct console {
	int program_end; /* for the program's stdout and stderr; -1 if output goes straight to
			    stderr */
	int our_end;     /* where that arrives */
	int notices_end; /* where our own stderr arrives if it has nowhere better to go, or -1 */
	pid_t client;    /* the GDB at the far end of stderr */
	bool holding;    /* stderr is shut down, so output waits in `held` */
	struct buffer held;
};

/* Takes over the output if `stdio` is the protocol and GDB itself is at the end of stderr. */
void console_init(struct console *console, bool stdio);
void console_deinit(struct console *console);
/* Shuts stderr down. Does nothing the second time, or if output goes straight to stderr. */
void console_hold(struct console *console);
/* False while so much is held that the writers should wait. */
bool console_has_room(const struct console *console);
/* Takes what has been written, without blocking. */
void console_collect(struct console *console);
/* Adds output of ours that belongs among the program's, such as a dprintf's. */
void console_write(struct console *console, const struct buffer *text);
