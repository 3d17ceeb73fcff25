/* Reads static probes, or markers: the notes that <sys/sdt.h> leaves in a file. */
#pragma once

#include "server/probe/compile/value.h"

/* A marker's strings point into the file, and last as long as its struct binary. */
struct marker {
	uint64_t address;
	uint64_t semaphore; /* the address of a counter of listeners that the program tests, or 0 */
	const char *provider;
	const char *name;
	const char *arguments; /* as the assembler wrote them: `-4@%edi 8@16(%rbp)` */
};

typedef VECTOR(struct marker) marker_list;

void usdt_read(const struct binary *binary, marker_list *markers);
/* Appends the marker's arguments, named arg1, arg2 and so on. */
void usdt_arguments(const struct binary *binary, const struct marker *marker,
		    event_arg_list *event_args);
