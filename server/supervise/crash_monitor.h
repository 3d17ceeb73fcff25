/* The flight recorder: decides, from a tracer's events, when a process is to be saved. */
#pragma once

#include "server/probe/probes.h"

#define DEFAULT_MAX_SNAPSHOTS 10

struct crash_monitor_options {
	const char *output; /* as for output_init */
	uint64_t keep;
	uint64_t max_snapshots;
	bool kernel_core;
	bool on_exit;
};

struct crash_monitor;

/* Borrows the options. */
struct error *crash_monitor_create(const struct crash_monitor_options *options,
				   struct crash_monitor **monitor) MUST_CHECK;
/* Destroy the tracer first. */
void crash_monitor_destroy(struct crash_monitor **monitor);
/* Returns what takes snapshots, up to --max-snapshots. The monitor owns it. */
struct snapshot_taker *crash_monitor_taker(struct crash_monitor *monitor);
/* Asks the tracer for the events that it needs. `process` is the first, and is halted. */
void crash_monitor_begin(struct crash_monitor *monitor, struct tracer *tracer,
			 struct recording *recording, struct process *process);

/* Returns false if the event's thread, if any, is to be resumed as it would go on alone. */
bool crash_monitor_handle(struct crash_monitor *monitor, const struct event *event);
/* Takes a snapshot of every process. */
void crash_monitor_snapshot_all(struct crash_monitor *monitor, const char *reason);
/* Comes last. With a reason, saves the first process, which runs on. */
void crash_monitor_end(struct crash_monitor *monitor, const char *reason);
/* Whether some core could not be written. */
bool crash_monitor_has_failed(const struct crash_monitor *monitor);
