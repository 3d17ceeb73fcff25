/* The live target: running processes under a tracer, and the recording of their threads. It has
 * every capability in target.h. */
#pragma once

#include "server/record/recording.h"
#include "server/target/target.h"

struct live_options {
	struct recording_options recording;
	bool record; /* record each process from its start, or from the attach */
	bool values; /* as `record`, and with all that is needed to run the processes backwards */
	bool chaos;  /* vary the turns of the threads at random; needs `values` */
	const char *threads; /* a glob for the threads to record, or NULL for all */
	int stdio[3];        /* descriptors for launched programs; -1 for the stub's own */
	/* Launched programs get a process group of their own, and have the terminal while they
	 * run. */
	bool own_process_group;
	/* If the first program is missing, the shell is run anyway: scripts that were written for
	 * gdbserver look for the shell's message. */
	bool asks_shell;
};

/* Copies `options`, and borrows the strings in it. target_destroy frees the target. */
struct error *live_target_create(const struct live_options *options, struct target **target)
	MUST_CHECK;
