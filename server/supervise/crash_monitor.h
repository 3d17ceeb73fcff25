/* Decides from a tracer's events when a process is to be saved as a core, and saves it. */
#pragma once

#include "server/probe/probes.h"

#define DEFAULT_MAX_SNAPSHOTS 10

struct crash_monitor_options {
	const char *output; /* as for output_init */
	uint64_t keep;
	uint64_t max_snapshots;
	bool kernel_core;
	bool on_exit;
	bool fixed; /* the command has no options for these, so messages must name none */
};

struct crash_monitor;

/* Borrows the options, and sets `*monitor` even on failure. */
struct error *crash_monitor_create(const struct crash_monitor_options *options,
				   struct crash_monitor **monitor) MUST_CHECK;
/* The tracer must be destroyed first. */
void crash_monitor_destroy(struct crash_monitor **monitor);
/* Returns the monitor's interface for taking snapshots, of which --max-snapshots sets the
 * number. */
struct snapshot_taker *crash_monitor_taker(struct crash_monitor *monitor);
/* Asks the tracer for the events that the monitor needs. */
void crash_monitor_begin(struct crash_monitor *monitor, struct tracer *tracer,
			 struct recording *recording);
/* Takes on a halted process that was started or attached to. It is `named` if the user chose it,
 * and not if it is a descendant of one that the user chose. */
void crash_monitor_add(struct crash_monitor *monitor, struct process *process, bool named);

/* Acts on an event. Returns false if the caller is to resume the event's thread, if there is one,
 * as it would go on alone. */
bool crash_monitor_handle(struct crash_monitor *monitor, const struct event *event);
/* Takes a snapshot of every process. */
void crash_monitor_snapshot_all(struct crash_monitor *monitor, const char *reason);
/* Saves the named processes, which run on, just before they are detached. */
void crash_monitor_end(struct crash_monitor *monitor, const char *reason);
/* Returns whether some core could not be written. */
bool crash_monitor_has_failed(const struct crash_monitor *monitor);
/* Says that trstub has had SIGTERM, so that no save may wait long for a reader. */
void crash_monitor_hurry(struct crash_monitor *monitor);
