/* Has the kernel write what the user asked for into its rings: calls for -K, kernel probes, and
 * under --system the scheduler's events and those of -E. */
#pragma once

#include "server/probe/kernel/kernel.h"

typedef VECTOR(pid_t) tid_list;

/* Returns whether the options need the rings at all. */
bool rings_are_needed(const struct kernel *kernel);
/* Checks that the kernel can do all that is asked, and changes nothing. */
struct error *rings_check(struct kernel *kernel) MUST_CHECK;
/* Sets everything up, with the rings switched off. kernel_destroy undoes it. */
struct error *rings_prepare(struct kernel *kernel) MUST_CHECK;
/* Switches the rings on, for these threads and their descendants, or under --system for all. A
 * program that is to be recorded must have been forked by now. */
struct error *rings_start(struct kernel *kernel, const tid_list *threads) MUST_CHECK;
/* Pauses or resumes the main rings. */
void rings_switch(struct kernel *kernel, bool on);
/* Returns whether the flight recorder has to watch a probe's hits as they come, to act on them. */
bool rings_must_watch(const struct probe *probe);
