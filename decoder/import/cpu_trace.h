/* Parts the PT of each CPU among the threads that ran there.
 *
 * The kernel's records say when each thread had the CPU, and the packets' own clock says when each
 * stretch of user code began. A thread's stretches during one turn on a CPU make a slice. Its
 * packets are written anew, from a PSB on and without the kernel's part, so that slices from any
 * CPUs can be joined end to end. */
#pragma once

#include "decoder/flow/hardware.h"
#include "decoder/import/perf_records.h"

struct trace_slice {
	struct range times;
	size_t order; /* in which the slices were made */
	pid_t pid;
	pid_t tid;
	struct range
		packets; /* offsets; if it is empty, some of the thread's trace was lost here */
};

/* A zeroed set is empty. */
struct trace_slices {
	VECTOR(struct trace_slice) all; /* by time */
	struct buffer packets;
	VECTOR(struct range) blind_times; /* any thread may have run unseen in these */
};

void trace_slices_make(struct trace_slices *slices, const struct perf_records *records,
		       const struct pt_origin *origin);
void trace_slices_deinit(struct trace_slices *slices);
