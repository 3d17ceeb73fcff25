/* --snapshot-on and --slower-than, through breakpoints at the functions that they name, in every
 * process and in libraries that are loaded later. */
#pragma once

#include "base/options.h"
#include "server/process/tracer.h"

struct triggers;

struct firing {
	struct thread *thread;
	char *reason; /* the caller frees it */
};

/* Borrows the words. Sets `*triggers` even on failure. */
struct error *triggers_create(const word_list *snapshot_on, const word_list *slower_than,
			      struct triggers **triggers) MUST_CHECK;
void triggers_destroy(struct triggers *triggers);

/* For a process that has just been launched or attached to, or has a new program. */
void triggers_arm(struct triggers *triggers, struct process *process);
/* For good, in every process. */
void triggers_disarm(struct triggers *triggers, struct tracer *tracer);
/* Drops what is kept for a thread that is gone, or with `tid` 0, for a process's program. */
void triggers_forget(struct triggers *triggers, pid_t pid, pid_t tid);

/* The thread is at a breakpoint. Returns whether that calls for a snapshot. */
bool triggers_hit(struct triggers *triggers, struct thread *thread, struct firing *firing);
/* When the next open call becomes too slow, in CLOCK_MONOTONIC ns; UINT64_MAX for never. */
uint64_t triggers_next_deadline(const struct triggers *triggers);
/* Finds a call that has become too slow and is still open. Each is found once. */
bool triggers_find_overdue(struct triggers *triggers, struct tracer *tracer, struct firing *firing);
/* Says which names were in no program or library. */
void triggers_report_unmatched(const struct triggers *triggers);
