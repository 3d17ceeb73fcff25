/* Converts between Linux's signal numbers and the protocol's, which are the same on every
 * system. */
#pragma once

#include <stdint.h>

#define SIGNAL_UNKNOWN_TO_GDB 143

/* Signal 0, which means no signal, has the same number in both. */
int signal_to_gdb(int host);
/* Returns -1 for a signal that Linux lacks. */
int signal_from_gdb(uint64_t number);
