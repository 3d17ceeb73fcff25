/* The flight recorder: decides, from a tracer's events, when a process is to be saved. */
#pragma once

#include "base/options.h"
#include "server/save/core/core_trace.h"

#define DEFAULT_MAX_SNAPSHOTS 10

struct flight_options {
	const char *output; /* as for output_init */
	uint64_t keep;
	uint64_t max_snapshots;
	bool kernel_core;
	bool on_exit;
	word_list snapshot_on; /* FUNC */
	word_list slower_than; /* FUNC=T */
};

struct flight;

/* Borrows the options. */
struct error *flight_create(const struct flight_options *options, struct flight **flight)
	MUST_CHECK;
/* Destroy the tracer first. */
void flight_destroy(struct flight **flight);
struct tails *flight_tails(struct flight *flight);
/* Asks the tracer for the events that it needs. `process` is the first, and is halted. */
void flight_begin(struct flight *flight, struct tracer *tracer, struct recording *recording,
		  struct process *process);

/* Returns false if the event's thread, if any, is to be resumed as it would go on alone. */
bool flight_handle(struct flight *flight, const struct event *event);
/* Saves the calls that are overdue, and returns when the next will be; UINT64_MAX for never. */
uint64_t flight_tick(struct flight *flight);
/* Saves the thread's process, which goes on, unless --max-snapshots is used up. */
void flight_snapshot(struct flight *flight, struct thread *thread, const char *reason);
/* Takes a snapshot of every process. */
void flight_snapshot_all(struct flight *flight, const char *reason);
/* Comes last. With a reason, saves the first process, which runs on. */
void flight_end(struct flight *flight, const char *reason);
/* Whether some core could not be written. */
bool flight_has_failed(const struct flight *flight);
