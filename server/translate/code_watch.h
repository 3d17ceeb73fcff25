/* Noticing changes to code of which the kernel gives no notice: a write to a library's file or to
 * /proc/PID/mem from outside, a uprobe, or a page that is discarded later than it was given up.
 *
 * The pages that code has been read from are looked at in rounds. While the process is idle there
 * are none, and the first thread to wake waits for one. Every function here needs the space's lock.
 */
#pragma once

#include "base/address.h"
#include "base/vector.h"

struct cache;

/* A zeroed watch is due for a round. Times are in CLOCK_MONOTONIC ns. */
struct code_watch {
	uint64_t last_round;
	uint64_t activity; /* changes whenever a thread makes a system call */
	unsigned idle_rounds;
	bool resting;
	VECTOR(address_t) pages; /* those that code was read from, sorted; the cache frees them */
	uint64_t pages_added;    /* as in struct program_code, when that list was made */
};

/* When the next round is due, or UINT64_MAX while the watch rests. */
uint64_t code_watch_deadline(const struct code_watch *watch);
/* Drops the fragments of each page that has changed. */
void code_watch_round(struct cache *cache);
/* A thread is about to run. This makes a round if the last is too old, and returns true if the
 * watch was resting. */
bool code_watch_wake(struct cache *cache);
