/* What wait.c keeps for a tracer. */
#pragma once

#include <sys/types.h>

#include "base/vector.h"

#define RECENT_MOVERS 4

struct wait_result {
	pid_t tid;
	int status;
};

typedef VECTOR(struct wait_result) wait_results;

/* Times are in nanoseconds of CLOCK_MONOTONIC. */
struct waiter {
	wait_results backlog;      /* statuses that we have not yet acted on */
	wait_results early_stops;  /* of children that no parent has reported yet */
	struct wait_result latest; /* the last that was taken out of the kernel */
	unsigned kept_stops;       /* how many threads have `stop_kept` */

	/* The rest serves when the kernel cannot simply be asked for the status of any thread. */
	pid_t signalled;             /* the thread that the last SIGCHLD named, or 0 */
	pid_t movers[RECENT_MOVERS]; /* the threads that were last resumed or interrupted */
	unsigned next_mover;
	bool unsure;    /* A SIGCHLD has come since a search last found nothing. */
	unsigned finds; /* how many searches in a row have found something */
	uint64_t next_search;
	int timer_fd; /* expires at `next_search`, or is -1 until it is needed */
	bool timer_set;
};
