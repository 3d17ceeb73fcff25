/* The protocol numbers signals in its own way, the same on every system. */
#pragma once

#include <stdint.h>

#define SIGNAL_UNKNOWN_TO_GDB 143

/* 0 stays 0 both ways. */
int signal_to_gdb(int host);
/* Returns -1 for a signal that Linux lacks. */
int signal_from_gdb(uint64_t number);
