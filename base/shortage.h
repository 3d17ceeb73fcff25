/* Running out of memory or descriptors. A tracer cannot just exit then, because the processes that
 * it holds have breakpoints and a recorder in them. So it sets some memory and some descriptors
 * aside, and the first failure spends this reserve on detaching in good order. Any thread may call
 * these functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define SHORTAGE_LARGE_BYTES ((size_t)1 << 20)

/* Sets the reserve aside, once. Returns false if there is not even enough memory for the
 * reserve. */
bool shortage_prepare(void);
/* Lets the reserve grow with the largest block that has been allocated. */
void shortage_note_large(size_t size);
/* Gives the reserve up, and sends this process SIGCHLD to wake the tracer. Returns false if trying
 * the allocation again is of no use. */
bool shortage_spend_memory(void);
/* Spends the reserve now if memory is nearly out. Call it before using a library that exits or
 * crashes when malloc fails, as libdw does, and after a failure that may have been for memory. */
void shortage_foresee(void);
/* Returns "memory" or "descriptors" once that resource has run out, and NULL until then. */
const char *shortage_reached(void);
/* Works like open, but spends the reserve and tries again if there is no free descriptor. */
int shortage_open(const char *path, int flags, unsigned mode);
