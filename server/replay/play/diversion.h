/* Letting the debugger call functions in the past. They run in a copy of the replay process, which
 * is thrown away at the next move through the log. The copy's system calls all fail with ENOSYS. */
#pragma once

#include "server/replay/play/player.h"

/* A zeroed diversion has not begun. */
struct diversion {
	struct playback original; /* the moment that the player's `now` is a changed copy of */
};

/* A diversion begins with a write to a register, or to the stack below some thread's stack pointer,
 * which is how GDB starts a call. Any other first write is refused. */
struct error *diversion_write_memory(struct diversion *diversion, struct player *player,
				     address_t address, struct bytes bytes) MUST_CHECK;
/* Writes the thread's registers, or with `xstate` its XSAVE area. */
struct error *diversion_write_thread(struct diversion *diversion, struct player *player, pid_t tid,
				     bool xstate, struct bytes bytes) MUST_CHECK;
/* Whether the debugger has sent a thread somewhere other than where it really was. */
bool diversion_is_in_call(const struct diversion *diversion, const struct player *player);
/* Runs that thread to a breakpoint or a fault, or for one step. */
struct error *diversion_run(struct player *player, bool step, struct past_stop *stop) MUST_CHECK;
/* Makes the original moment the player's again, if a diversion has begun. */
void diversion_end(struct diversion *diversion, struct player *player);
