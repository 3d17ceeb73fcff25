/* Probes and kernel events for `trstub run` and `trstub record`: all that the commands see of them.
 * Each call does nothing if `probes` is NULL. */
#pragma once

#include "server/probe/request.h"
#include "server/save/core/core_trace.h"
#include "server/save/run/run_recorder.h"

struct probes;

/* What probes need of whoever saves cores. */
struct snapshot_taker {
	/* Saves the thread's process, which then goes on. Does nothing once `used_up` is set. */
	void (*take)(struct snapshot_taker *taker, struct thread *thread, const char *reason);
	bool used_up;
	struct core_trace *core_trace; /* to which the probes add their latest hits */
};

/* Gives NULL if the options ask for nothing. Borrows them, and sets `*probes` even on failure. */
struct error *probes_create(const struct probe_options *options, struct probes **probes) MUST_CHECK;
/* Destroy the tracer first. */
void probes_destroy(struct probes **probes);
/* Returns whether there are probes besides triggers. Those work only in recorded threads. */
bool probes_need_recording(const struct probes *probes);
/* Adds up the limits of the `snapshot` actions, with `if_unlimited` for each that has none. */
uint64_t probes_snapshots_wanted(const struct probes *probes, uint64_t if_unlimited);

/* Refuses what cannot work in the first process, which is halted and not yet recorded. */
struct error *probes_check(struct probes *probes, struct process *process) MUST_CHECK;
/* Comes next. Hits go to the journal, or if that is NULL, into the flight recorder's cores. */
void probes_begin(struct probes *probes, struct recording *recording, struct process *process,
		  struct run_recorder *run_recorder, struct snapshot_taker *taker);
/* Returns true if the event was for probes alone, and its thread has been resumed or is gone. */
bool probes_handle(struct probes *probes, const struct event *event);
/* Does what is due, and returns when to be called again, in CLOCK_MONOTONIC ns. */
uint64_t probes_tick(struct probes *probes);
/* The processes that are left are about to be detached. */
void probes_leave(struct probes *probes);
/* Says what was counted, and what never matched. */
void probes_report(struct probes *probes);
