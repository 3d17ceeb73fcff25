/* The option --system of `record` and `run`, for the whole machine. */
#pragma once

#include "server/probe/kernel/flight.h"
#include "server/supervise/supervisor.h"

/* Records the machine until --duration is over or a signal ends it. `open_file` gives the
 * descriptor to write to, and is called once the kernel is ready. */
struct error *system_record(const struct supervision *options,
			    struct error *(*open_file)(void *context, int *fd), void *context)
	MUST_CHECK;

/* A flight job runs the flight recorder, alone or beside a supervisor. */
struct flight_job {
	routine_list routines;
	struct kernel *kernel;
	struct flight *flight;
};

/* Moves all that concerns the kernel out of `probes`, and into the flight recorder. Call
 * flight_job_deinit after a failure too. */
struct error *flight_job_init(struct flight_job *job, struct probe_options *probes,
			      const struct flight_options *options) MUST_CHECK;
void flight_job_deinit(struct flight_job *job);
/* Runs until --duration is over or a signal ends it, and saves then and at each `save_signal`. */
struct error *flight_job_run_alone(struct flight_job *job, const struct supervision *options,
				   int save_signal) MUST_CHECK;
