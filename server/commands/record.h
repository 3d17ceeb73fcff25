/* Records a whole run, for the commands `record` and `live`. */
#pragma once

#include "server/supervise/supervisor.h"

/* A job appends a whole run to `fd`. Its `opening` hook, which may be NULL, is called once there is
 * a process, and may set `fd`. */
struct record_job {
	struct supervision *supervision;
	char *const *argv;
	struct run_recorder_options run_recorder;
	int fd;
	const char *name; /* the file's name in messages */
	struct error *(*opening)(struct record_job *job);

	/* record_whole_run sets the fields below. */
	struct supervisor supervisor;
	struct run_recorder *run;
	bool cut; /* writing failed, and that has been reported */
};

struct error *record_whole_run(struct record_job *job) MUST_CHECK;
/* Returns the exit status with which trstub should end after the job. It may die instead, as
 * supervisor_end_like does. */
int record_end_like(const struct record_job *job);
