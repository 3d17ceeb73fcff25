/* The probes behind --snapshot-on and --slower-than, in every process and in libraries that are
 * loaded later. Only probes.c calls these functions. */
#pragma once

#include "server/probe/probes.h"

struct triggers;

/* Borrows the options, and sets `*triggers` even on failure. */
struct error *triggers_create(const struct probe_options *options, struct triggers **triggers)
	MUST_CHECK;
void triggers_destroy(struct triggers *triggers);
/* Refuses a name that matches nothing, if the programs can load and start nothing more. */
struct error *triggers_check(struct triggers *triggers, struct process *process) MUST_CHECK;
/* Places the triggers in the first process, which is halted. */
void triggers_begin(struct triggers *triggers, struct process *process,
		    struct snapshot_taker *taker);
/* Acts on an event, and leaves its thread halted. */
void triggers_handle(struct triggers *triggers, const struct event *event);
/* Saves the calls that have become too slow, and removes the triggers' breakpoints once the
 * snapshots are used up. Returns the next call's deadline in CLOCK_MONOTONIC ns, or UINT64_MAX. */
uint64_t triggers_tick(struct triggers *triggers);
/* Reports the names that never matched. No trigger fires afterwards. */
void triggers_end(struct triggers *triggers);
