/* What the parts behind probes.h share. All of it is the tracer's thread's. */
#pragma once

#include "decoder/hits/allocations.h"
#include "server/probe/kernel/kernel.h"
#include "server/probe/probe_space.h"
#include "server/probe/probes.h"

/* Encoded hits that have not been written yet, and before them the latest that have. */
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

/* A thread. */
struct hit_collector {
	struct probe_thread probed;
	struct probes *probes;
	struct probe_space *space;
	pid_t tid;
	struct hit_buffer lanes[HIT_LANES];
	struct map counts; /* a site's id, to the hits that have not been written */

	struct history_mark read_to;
	VECTOR(struct call_edge) last_calls;
	struct kernel_thread kernel;
};

struct probes {
	struct recording_observer observer;
	struct hit_collector *executing; /* between the hooks `program_ended` and `executed` */
	struct probed_files files;
	struct kernel *kernel;     /* NULL without -E */
	struct triggers *triggers; /* NULL if there are none */
	bool checks_leaks;

	struct tracer *tracer;
	struct recording *recording;
	struct run_recorder *run_recorder;
	struct snapshot_taker *taker;
	bool keeps_history; /* when tracing is on */
	struct map spaces;  /* by struct space */
	VECTOR(struct hit_collector *) collectors;
	bool tracing;
	uint64_t next_tick;

	/* Asked for by hits, and done once it is safe to pause threads. */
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

/* In outbox.c. */

/* Keeps a hit, counts it or drops it, as its probe and the state of tracing say. */
void collector_put(struct hit_collector *collector, enum hit_lane lane, const struct raw_hit *hit);
/* As in struct probe_thread. */
void collector_take(struct probe_thread *probed, const uint8_t *hits, size_t size);
/* Takes what a thread has made so far, without stopping it. */
void collector_drain(struct hit_collector *collector);
/* The same, and then writes it to the journal, if there is one. */
void collector_flush(struct hit_collector *collector);
void collector_clear(struct hit_collector *collector);
/* As extra_chunks_fn, with the probes for context. */
void collector_extra_chunks(void *context, struct process *process, struct trace_writer *writer);

/* In actions.c. */

/* Keeps a hit that the stub has made, and fires its probe's actions. `halted` says that the thread
 * still stands at it. */
void actions_fire(struct probe_thread *probed, enum hit_lane lane, const struct routine *routine,
		  struct buffer *hit);
/* Takes the snapshots and switches the tracing that hits have asked for. Threads may end. */
void actions_finish(struct probes *probes);

/* In audit.c: double releases under `trstub run`. */

/* `parent` may be NULL. */
struct leak_check *leak_check_create(const struct leak_check *parent);
/* Reports what it has found. */
void leak_check_destroy(struct leak_check *leak_check, const struct probe_space *space);
void leak_check_take(struct leak_check *leak_check, const struct hit_site *site,
		     const struct raw_hit *hit, pid_t tid);
bool leak_check_is_full(const struct leak_check *leak_check);
/* Every thread's hits up to `time` have been taken. */
void leak_check_catch_up(struct leak_check *leak_check, uint64_t time);
