/* The state that the files behind probes.h share. Only the tracer's thread uses it. */
#pragma once

#include "server/probe/kernel/ring_reader.h"
#include "server/probe/leak_check.h"
#include "server/probe/probes.h"

/* The encoded hits of one lane. `newer` is being filled, and `older` is the batch before it, which
 * is kept for cores. */
struct hit_buffer {
	struct hit_batch {
		struct buffer body;
		uint64_t first_time;
		uint64_t last_time;
	} older, newer;
};

struct call_edge {
	address_t from;
	address_t to;
};

/* A collector holds the probes' state for one recorded thread, and the hits that it has made. */
struct hit_collector {
	struct probe_thread probed;
	struct probes *probes;
	struct probe_space *space;
	pid_t tid;
	struct hit_buffer lanes[HIT_LANES];
	struct map counts; /* a site's id, to how many of its counted hits are not in a lane yet */

	struct history_mark read_to; /* how far `last_calls` has been brought */
	VECTOR(struct call_edge) last_calls;
	struct kernel_thread kernel;
};

struct probes {
	struct recording_observer observer;
	struct hit_collector *executing; /* between the hooks `program_ended` and `executed` */
	struct probed_files files;
	struct kernel *kernel;             /* NULL if nothing is asked of the kernel */
	struct ring_reader *rings;         /* NULL unless the kernel's rings are being read */
	struct triggers *triggers;         /* NULL if there are none */
	const struct routine *lost_blocks; /* has the site for them; NULL without --leaks */

	struct tracer *tracer;
	struct recording *recording;
	struct run_recorder *run_recorder;
	struct snapshot_taker *taker;
	bool keeps_history; /* false with --events-only */
	struct map spaces;  /* a struct space, to its struct probe_space */
	VECTOR(struct hit_collector *) collectors;
	bool tracing;
	uint64_t next_tick; /* when hits are next written, in CLOCK_MONOTONIC ns */

	/* Hits ask for the following, and it is done once threads can safely be paused. */
	bool tracing_wanted;
	bool libraries_changed;
	VECTOR(struct due_snapshot {
		pid_t tid;
		const struct routine *routine;
	})
	snapshots;
};

static inline struct hit_collector *collector_of(struct thread *thread)
{
	struct probe_thread *probed = probe_thread_of(thread);
	return probed ? CONTAINER_OF(probed, struct hit_collector, probed) : NULL;
}

static inline void probes_drain_rings(const struct probes *probes)
{
	if (probes->rings)
		ring_reader_drain(probes->rings, &probes->kernel->folder);
}

/* The following functions are in collector.c. */

/* Keeps a hit, counts it or drops it, as its probe and the state of tracing say. */
void collector_put(struct hit_collector *collector, enum hit_lane lane, const struct raw_hit *hit);
/* Keeps the addresses of lost blocks, as hits of the thread. */
void collector_put_lost(struct hit_collector *collector, const address_vector *lost);
/* Takes raw hits from inline code. This is the `take` hook of struct probe_thread. */
void collector_take(struct probe_thread *probed, const uint8_t *hits, size_t size);
/* Takes the hits, events and counts that a thread has made so far, without stopping it. */
void collector_drain(struct hit_collector *collector);
/* Drains the collector, and writes its hits to the trace if a whole run is being recorded. */
void collector_flush(struct hit_collector *collector);
/* Writes a process's latest hits into a core. This is an extra_chunks_fn, and its context is the
 * struct probes. */
void collector_extra_chunks(void *context, struct process *process, struct trace_writer *writer);

/* The following functions are in actions.c. */

/* Keeps a hit that the stub has made, and fires its probe's actions if it has a probe. A probe's
 * hit is in LANE_PROBES only if the thread still stands at it. */
void actions_fire(struct probe_thread *probed, enum hit_lane lane, const struct routine *routine,
		  struct buffer *hit);
/* Takes the snapshots that hits have asked for, and switches tracing on or off as they have asked.
 * Threads may end meanwhile. */
void actions_finish(struct probes *probes);
