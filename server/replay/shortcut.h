/* A snapshot for a replayer that has fallen behind a log which is still being written.
 *
 * A replay is slower than the run, by much if there are many system calls or no core is free. So
 * that the first move backwards need not wait for it, the stub then offers a snapshot, and the
 * replayer goes on from there. What it has left out it replays if a move needs that.
 *
 * The snapshot is in a file of its own, which holds one at a time. */
#pragma once

#include "server/replay/value_log.h"

/* This lies in memory that the stub shares with the replayer, which inherits it. */
struct shortcut {
	int fd;                   /* the stub's descriptor for the file */
	_Atomic uint64_t reached; /* the most ticks that the replayer has got to */
	/* The ticks after the snapshot that is on offer, or 0. The stub sets this, and the replayer
	 * clears it. */
	_Atomic uint64_t ticks;
	uint64_t next_block; /* of the log, after that snapshot */
};

struct error *shortcut_create(struct shortcut **shortcut) MUST_CHECK;
void shortcut_destroy(struct shortcut *shortcut);
/* Ends the offer, and empties the file, for which `fd` is the caller's descriptor. */
void shortcut_withdraw(struct shortcut *shortcut, int fd);
