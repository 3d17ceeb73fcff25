/* One program's log, replayed so that the recorder and the probes take it for a live process.
 *
 * Each of the program's threads gets a real thread, and one of them runs at a time. The process's
 * first thread is not recorded, and only makes the others. */
#pragma once

#include "server/probe/probes.h"
#include "server/process/stand_in.h"
#include "server/replay/play/player.h"
#include "server/replay/rerun/mapping_names.h"

struct rerun_thread {
	struct thread *real;
	pid_t tid;         /* of the thread that it plays, or 0 if it is free to play another */
	int64_t last_call; /* the number of its latest system call */
};

struct rerun_process {
	/* The caller sets these, apart from the stand-in's `rename_maps`, and zeros the others. */
	struct stand_in stand_in;
	struct player *player;
	struct recording *recording;
	struct probes *probes;

	pid_t pid; /* of the replay process */
	struct player_follower follower;
	mapping_names names;
	VECTOR(struct rerun_thread) threads;
};

/* Makes the player's `now` from the log's first snapshot. Nothing is recorded yet. */
struct error *rerun_process_load(struct rerun_process *self, const struct saved_log *log)
	MUST_CHECK;
/* Replays as far as a count of ticks, still with nothing recorded. */
struct error *rerun_process_skip(struct rerun_process *self, uint64_t ticks) MUST_CHECK;
/* Starts to record the playback's threads. Each move of the player is recorded from then on. */
struct error *rerun_process_begin(struct rerun_process *self) MUST_CHECK;
/* Tells the probes that the process ends here, with a wait status. */
void rerun_process_exit(struct rerun_process *self, int status);
/* Ends the recording, and the process. */
void rerun_process_deinit(struct rerun_process *self);
/* Returns the id of the thread that a real thread plays, or 0. */
pid_t rerun_process_tid(const struct rerun_process *self, pid_t real_tid);
