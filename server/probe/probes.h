/* The commands' interface to probes, kernel events and triggers, which are the probes behind
 * --snapshot-on and --slower-than. Every function does nothing if `probes` is NULL. */
#pragma once

#include "server/probe/request.h"
#include "server/save/core/core_trace.h"
#include "server/save/run/run_recorder.h"

struct probes;

/* Probes save cores through this interface. */
struct snapshot_taker {
	/* Saves the thread's process, which then goes on. Does nothing once `used_up` is set. */
	void (*take)(struct snapshot_taker *taker, struct thread *thread, const char *reason);
	/* Returns whether the process's program is one that may be saved. */
	bool (*wants)(struct snapshot_taker *taker, struct process *process);
	bool used_up;
	struct core_trace *core_trace; /* the probes add their latest hits to it */
};

/* Gives NULL if the options ask for nothing. Borrows the options, and sets `*probes` even on
 * failure. */
struct error *probes_create(const struct probe_options *options, struct probes **probes) MUST_CHECK;
/* The tracer must be destroyed first. */
void probes_destroy(struct probes **probes);
/* Returns whether there are any probes besides triggers, and so any that work only in recorded
 * threads. */
bool probes_need_recording(const struct probes *probes);
/* Returns whether the probes want to hear of each system call. */
bool probes_follow_calls(const struct probes *probes);
/* Adds up the limits of the `snapshot` actions, with `if_unlimited` for each that has none. */
uint64_t probes_snapshots_wanted(const struct probes *probes, uint64_t if_unlimited);

/* Refuses what cannot work in the first process, which is halted and not yet recorded. */
struct error *probes_check(struct probes *probes, struct process *process) MUST_CHECK;
/* Starts the probes, after probes_check. Hits go to `run_recorder`, or if that is NULL, into the
 * cores of `taker`. `taker` may be NULL if nothing asks for a snapshot. */
struct error *probes_begin(struct probes *probes, struct recording *recording,
			   struct process *process, struct run_recorder *run_recorder,
			   struct snapshot_taker *taker) MUST_CHECK;
/* Places the triggers in a halted process that was attached to beside the first. */
void probes_add_process(struct probes *probes, struct process *process);
/* Acts on an event. Returns true if the event was for probes alone, and its thread has been resumed
 * or is gone. */
bool probes_handle(struct probes *probes, const struct event *event);
/* Does what is due, and must come between any two events. Returns when to be called again at the
 * latest, in CLOCK_MONOTONIC ns. */
uint64_t probes_tick(struct probes *probes);
/* Readies the remaining processes to be detached, and reports the triggers that never matched. */
void probes_leave(struct probes *probes);
/* Reports what was counted, and which probes never matched. */
void probes_report(struct probes *probes);
