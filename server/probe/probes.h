/* Probes and kernel events for `trstub run` and `trstub record`: all that the commands see of them.
 * Each call does nothing if `probes` is NULL. */
#pragma once

#include "server/probe/request.h"
#include "server/save/run/run_recorder.h"
#include "server/supervise/crash_monitor.h"

struct probes;

/* Gives NULL if the options ask for nothing. Borrows them, and sets `*probes` even on failure. */
struct error *probes_create(const struct probe_options *options, struct probes **probes) MUST_CHECK;
/* Destroy the tracer first. */
void probes_destroy(struct probes **probes);
/* Has the probes follow each thread that is recorded. */
void probes_observe(struct probes *probes, struct recording *recording);

/* Refuses what cannot work in the first process, which is halted and not yet recorded. */
struct error *probes_check(struct probes *probes, struct process *process) MUST_CHECK;
/* Comes next. Hits go to the journal, or if that is NULL, into the flight recorder's cores. */
struct error *probes_begin(struct probes *probes, struct recording *recording,
			   struct process *process, struct run_recorder *run_recorder,
			   struct crash_monitor *monitor) MUST_CHECK;
/* Returns true if the event was for probes alone, and its thread has been resumed or is gone. */
bool probes_handle(struct probes *probes, const struct event *event);
/* Does what is due, and returns when to be called again, in CLOCK_MONOTONIC ns. */
uint64_t probes_tick(struct probes *probes);
/* The processes that are left are about to be detached. */
void probes_leave(struct probes *probes);
/* Says what was counted, and what never matched. */
void probes_report(struct probes *probes);
