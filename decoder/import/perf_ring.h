/* What perf took from one AUX ring, which is a CPU's or a thread's, joined into runs of packets. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/vector.h"

/* A span is the payload of one AUXTRACE record. Positions are in bytes, and count laps. */
struct aux_span {
	uint64_t position;
	struct bytes packets;
};

struct perf_ring {
	int owner; /* the CPU's number, or the thread's id */
	VECTOR(struct aux_span) spans;
	VECTOR(struct range)
	holes; /* trace is missing at each, and its bytes, if any, are no use */
};

/* Takes a run of packets with no loss in it, which may be empty. */
typedef void perf_run_fn(void *context, struct bytes packets, bool after_loss);

/* Gives each run to `take`, oldest first. `snapshots` says that perf took the spans with -S. */
void perf_ring_read(const struct perf_ring *ring, bool snapshots, perf_run_fn *take, void *context);
void perf_ring_deinit(struct perf_ring *ring);
