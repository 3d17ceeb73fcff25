/* Recording a whole run, for `record` and `live`. */
#pragma once

#include "server/save/run/run_recorder.h"
#include "server/supervise/supervisor.h"

/* Appends everything to `fd`. `opening`, unless it is NULL, is called once there is a process. */
struct record_job {
	struct supervision *supervision;
	char *const *argv;
	struct run_recorder_options run_recorder;
	int fd;
	const char *name; /* for messages */
	struct error *(*opening)(struct record_job *job);

	/* The outcome. */
	bool ended;
	int status; /* if it ended, as from wait */
	bool cut;   /* writing failed, and that has been reported */
};

struct error *record_whole_run(struct record_job *job) MUST_CHECK;
/* The exit status with which to end after it; or this does not return, and we die as the program
 * did. */
int record_end_like(const struct record_job *job);
