/* The kernel's tracepoints and their fields, from tracefs. */
#pragma once

#include "server/probe/compile/value.h"

/* Where an expression finds a tracepoint's record. */
#define TRACEPOINT_RECORD 0x10000

typedef VECTOR(char *) name_list;

/* Gives a descriptor of the file system's root, or says what is needed to have one. */
struct error *tracefs_open(int *root) MUST_CHECK;
/* Appends every GROUP:NAME, in order. */
struct error *tracefs_list(int root, name_list *names) MUST_CHECK;
void name_list_deinit(name_list *names);
/* Appends a tracepoint's fields, and gives the number by which perf knows it. */
struct error *tracefs_describe(int root, const char *name, uint16_t *id, event_arg_list *fields)
	MUST_CHECK;
