/* Keeps libdw from opening pipes and devices.
 *
 * libdw searches for debug files, shared DWARF and split DWARF by names that a core or an ELF file
 * supplies. It opens them with a plain open, which waits for ever on a pipe, and it has no hook for
 * that. So the entry for open in libdw's own GOT is pointed at a function that looks first.
 * Defining open would not serve: in the Python module, the C library's comes earlier in the search
 * order. */
#pragma once

/* From this call on, a pipe or a device looks like a missing file to libdw, and a notice names it.
 * No other library is affected. Any thread may call this, any number of times. */
void libdw_guard_open(void);
