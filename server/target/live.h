/* The target that is made of running processes: a tracer, and the recording of its threads. */
#pragma once

#include "server/target/target.h"

struct live_options {
	struct recording_options recording;
	bool record;            /* each process from its first instruction, or from the attach */
	const char *threads;    /* a glob for those to record, or NULL */
	int stdio[3];           /* for launched programs; -1: ours */
	bool own_process_group; /* for them; they then get the terminal while they run */
	bool asks_shell;        /* if the first program is missing: scripts look for its answer */
};

struct error *live_target_create(const struct live_options *options, struct target **target)
	MUST_CHECK;
