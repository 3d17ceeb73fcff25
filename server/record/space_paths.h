/* The paths of one address space, which the block logs of all of its threads name. */
#pragma once

#include "base/lock.h"
#include "base/map.h"
#include "decoder/flow/path_table.h"
#include "server/process/driver.h"

struct space_paths {
	/* The lock guards this structure, and the block log of a thread while that runs. Take the
	 * translator's lock first, if both are needed. Never pause a thread while holding either.
	 */
	pthread_mutex_t lock;
	struct path_table table;
	struct map steps;  /* address -> the path of the one instruction last stepped there */
	size_t kept_bytes; /* the table's size after the last sweep */
};

/* A space's paths are made on first use, which must be on the tracer's thread. */
struct space_paths *space_paths_of(struct space *space);
void space_paths_destroy(struct space *space);

/* The functions below need the lock. */

/* Returns the path that holds just this instruction. */
path_id space_paths_step_path(struct space_paths *paths, const struct step *step);
/* Whether code that came and went has grown the table enough to be worth a sweep. */
bool space_paths_wants_sweep(const struct space_paths *paths);
/* Frees the paths that no thread's log names. No translated code may name one either. */
void space_paths_sweep(struct space *space);
