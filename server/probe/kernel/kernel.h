/* The kernel events that -E asks for: kernel.c reads the options, and kernel_tap.c the events. */
#pragma once

#include "server/probe/internal.h"

struct kernel {
	bool syscalls;
	const struct routine *off_cpu; /* each is NULL if it is not wanted */
	const struct routine *fault;
	const struct routine *loss;
	probe_list probes;
	VECTOR(struct tracepoint {
		uint16_t id;
		const struct routine *routine;
		/* Each is 0 if it has no such field. */
		uint16_t pid_offset;   /* of whom it wakes or signals */
		uint16_t state_offset; /* of the state in which the thread leaves its CPU */
	})
	tracepoints;

	/* One moment, on the clock of our chunks and on perf's. */
	uint64_t first_ticks;
	uint64_t first_nanoseconds;
	bool warned;
};

void kernel_read_clocks(uint64_t *ticks, uint64_t *nanoseconds);
