/* What the `bts` recorder adds to the CPU's records. */
#pragma once

#include "server/record/hardware/hw_trace.h"

/* Notes that a stopped thread was moved, by a signal or, with 0, by a debugger. */
void bts_note_diversion(struct hw_trace *trace, address_t from, address_t to, int signal);
