/* The paths of one address space, which all of its threads' block logs name. */
#pragma once

#include <pthread.h>

#include "base/map.h"
#include "decoder/flow/path_table.h"
#include "server/process/driver.h"

struct space_paths {
	/* Guards `paths`, and all that a translator's thread shares with the tracer's. */
	pthread_mutex_t lock;
	struct path_table paths;
	struct map steps;      /* address -> the path of the one instruction last stepped there */
	size_t kept_bytes;     /* the table's size after the last sweep */
	struct points *points; /* the probes that run inline, or NULL */
	void *state;           /* the recorder's own */
};

/* Made on first use. */
struct space_paths *space_paths_of(struct space *space);
void space_paths_destroy(struct space *space);

static inline struct space_paths *space_paths_lock(struct space_paths *space_paths)
{
	pthread_mutex_lock(&space_paths->lock);
	return space_paths;
}

static inline void space_paths_unlock(struct space_paths **space_paths)
{
	pthread_mutex_unlock(&(*space_paths)->lock);
}

/* Holds the lock to the end of the scope. Never pause a thread while holding it. */
#define WITH_PATHS_LOCKED(which)                                                                   \
	CLEANUP(space_paths_unlock) struct space_paths *locked_ = space_paths_lock(which)

/* The rest need the lock. */

/* The path that holds just this instruction. */
path_id space_paths_step_path(struct space_paths *space_paths, const struct step *step);
/* Whether code that came and went has grown the table enough to be worth a sweep. */
bool space_paths_wants_sweep(const struct space_paths *space_paths);
/* Frees the paths that no thread's log names. No translation may name one either. */
void space_paths_sweep(struct space *space);
