/* The paths of one address space, which all of its threads' block logs name. */
#pragma once

#include <pthread.h>

#include "base/map.h"
#include "decoder/flow/path_table.h"
#include "server/process/driver.h"

struct atlas {
	/* Guards `paths`, and all that a translator's thread shares with the tracer's. */
	pthread_mutex_t lock;
	struct path_table paths;
	struct map steps;      /* address -> the path of the one instruction last stepped there */
	size_t kept_bytes;     /* the table's size after the last sweep */
	struct points *points; /* the probes that run inline, or NULL */
	void *state;           /* the recorder's own */
};

/* Made on first use. */
struct atlas *atlas_of(struct space *space);
void atlas_destroy(struct space *space);

static inline struct atlas *atlas_lock(struct atlas *atlas)
{
	pthread_mutex_lock(&atlas->lock);
	return atlas;
}

static inline void atlas_unlock(struct atlas **atlas)
{
	pthread_mutex_unlock(&(*atlas)->lock);
}

/* Holds the lock to the end of the scope. Never pause a thread while holding it. */
#define WITH_ATLAS_LOCKED(which) CLEANUP(atlas_unlock) struct atlas *locked_ = atlas_lock(which)

/* The rest need the lock. */

/* The path that holds just this instruction. */
path_id atlas_step_path(struct atlas *atlas, const struct step *step);
/* Whether code that came and went has grown the table enough to be worth a sweep. */
bool atlas_wants_sweep(const struct atlas *atlas);
/* Frees the paths that no thread's log names. No translation may name one either. */
void atlas_sweep(struct space *space);
