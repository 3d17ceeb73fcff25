/* What the `bts` recorder adds to the CPU's records. */
#pragma once

#include "server/record/hardware/hw_trace.h"

/* Adds marks that say that a stopped thread was moved from `from` to `to`. `signal` is the signal
 * that moved it, or 0 if a debugger did. */
void bts_note_diversion(struct hw_trace *trace, address_t from, address_t to, int signal);
