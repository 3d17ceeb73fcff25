/* Static probes: the notes that <sys/sdt.h> leaves in a file. */
#pragma once

#include "server/probe/compile/value.h"

/* The texts are in the file. */
struct marker {
	uint64_t address;
	uint64_t semaphore; /* a counter that tells the program that someone listens, or 0 */
	const char *provider;
	const char *name;
	const char *arguments; /* as the assembler wrote them: `-4@%edi 8@16(%rbp)` */
};

typedef VECTOR(struct marker) marker_list;

void usdt_read(const struct binary *binary, marker_list *markers);
/* Appends arg1, arg2 and so on. */
void usdt_arguments(const struct binary *binary, const struct marker *marker,
		    event_arg_list *event_args);
