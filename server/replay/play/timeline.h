/* Going anywhere in a log, backwards too, by running forwards from checkpoints.
 *
 * A checkpoint is a copy of the replay process. There are as many as fit a budget, and they
 * thin out with their distance from the moment being looked at. */
#pragma once

#include "server/replay/play/player.h"
#include "server/replay/shortcut.h"

/* The budget: this many checkpoints, this many bytes, and one part in this many of the machine's
 * memory. */
#define TIMELINE_CHECKPOINTS 24
#define TIMELINE_BYTES (UINT64_C(2) << 30)
#define TIMELINE_SHARE 4

struct timeline {
	struct player player;
	VECTOR(struct playback) checkpoints; /* oldest first */
	size_t most;                         /* of them, by the last measure of their memory */
	uint64_t next_measuring;             /* in CLOCK_MONOTONIC ns */
	uint64_t run_time; /* the nanoseconds of replay since the last one was made or restored */
	/* The arrivals of one thread that were last found by stepping, each just before the next.
	 */
	VECTOR(struct position) arrivals;
	pid_t arrivals_tid;

	struct shortcut *shortcut; /* The owner may set these two. */
	int shortcut_fd;
	VECTOR(uint64_t) shortcuts_taken; /* the ticks after each */
};

/* The timeline starts just after the log's first event, for which this waits; or at a
 * saved log's last snapshot. */
struct error *timeline_init(struct timeline *timeline, struct value_reader log, int request_fd,
			    struct replay_cache cache) MUST_CHECK;

/* Goes to a position, and sets `cancelled` if it did not get there. */
struct error *timeline_seek(struct timeline *timeline, struct position goal, bool *cancelled)
	MUST_CHECK;

/* Each of these leaves the player's `now` at the place of the stop. One that is cancelled leaves it
 * somewhere on the way. */
struct error *timeline_forwards(struct timeline *timeline, struct play_move move,
				struct past_stop *stop) MUST_CHECK;
struct error *timeline_to_end(struct timeline *timeline, struct past_stop *stop) MUST_CHECK;
struct error *timeline_step_back(struct timeline *timeline, pid_t tid, struct past_stop *stop)
	MUST_CHECK;
struct error *timeline_continue_back(struct timeline *timeline, struct past_stop *stop) MUST_CHECK;
