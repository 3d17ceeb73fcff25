/* The flight recorder for the whole machine. The kernel's rings keep the latest records and write
 * over the oldest, and trstub reads them only to save them. */
#pragma once

#include "server/probe/kernel/kernel.h"

struct flight_options {
	const char *output;     /* as for output_init */
	uint64_t keep;          /* how many traces to keep in the folder; 0 for all */
	uint64_t max_snapshots; /* for probes to ask for */
};

struct flight;

/* Borrows a kernel whose rings are prepared. Sets `*flight` even on failure. */
struct error *flight_create(struct kernel *kernel, const struct flight_options *options,
			    struct flight **flight) MUST_CHECK;
void flight_destroy(struct flight **flight);
/* Switches the rings on, as rings_start does. */
struct error *flight_start(struct flight *flight) MUST_CHECK;
/* Acts on the hits of probes that have actions. Returns when to be called again, in CLOCK_MONOTONIC
 * ns, or UINT64_MAX for never. */
uint64_t flight_tick(struct flight *flight);
/* Does so for the hits up to now, whether that is due or not. */
void flight_finish_watching(struct flight *flight);
/* Returns the folder that traces go to, or NULL for the current one. */
const char *flight_folder(const struct flight *flight);
/* Saves the latest records in a trace file, and reports where, or why it could not. */
void flight_save(struct flight *flight, const char *reason);
/* Returns whether some trace could not be written. */
bool flight_has_failed(const struct flight *flight);
