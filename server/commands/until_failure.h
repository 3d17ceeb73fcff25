/* Running a command again and again, for `trstub record --until-failure`. Each run is recorded by a
 * child of its own, since recording uses up a process's descriptors and signals. */
#pragma once

#include "base/error.h"

/* Returns in each child with `*run` counting from 1, and the child must then end as its program
 * did. Returns in the parent with `*run` 0 and the exit status, once a run has failed or `most`
 * have not; or the parent dies of the signal that the failed run did. */
struct error *until_failure(uint64_t most, uint64_t *run, int *status) MUST_CHECK;
