/* Reads the kernel's tracepoints and their fields from tracefs. */
#pragma once

#include "server/probe/compile/value.h"

/* An expression finds a tracepoint's record at this made-up address. */
#define TRACEPOINT_RECORD 0x10000

typedef VECTOR(char *) name_list;

/* Gives a descriptor of tracefs's root. The error says which privileges are missing, and has the
 * number ENODEV if the kernel has no tracefs. */
struct error *tracefs_open(int *root) MUST_CHECK;
/* Appends every GROUP:NAME, sorted. The list owns the names. */
struct error *tracefs_list(int root, name_list *names) MUST_CHECK;
void name_list_deinit(name_list *names);
/* Appends a tracepoint's fields, and gives the number by which perf knows the tracepoint. */
struct error *tracefs_describe(int root, const char *name, uint16_t *id, event_arg_list *fields)
	MUST_CHECK;
