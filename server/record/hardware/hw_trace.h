/* One thread's hardware trace: its perf event, and what has been taken out of the rings. This is
 * what the `pt` and `bts` recorders share; it knows nothing of ptrace. */
#pragma once

#include "decoder/flow/hardware.h"
#include "decoder/format/trace_writer.h"
#include "server/record/hardware/code_history.h"
#include "server/record/hardware/perf_event.h"

struct hw_trace;

/* What one machine offers, found once. */
struct hw_setup {
	const struct hw_kind *kind;
	struct host_cpu cpu;
	struct perf_event_attr attr;
	struct pt_origin origin;
	uint64_t first_tsc; /* one moment on both clocks */
	uint64_t first_nanoseconds;
};

/* Where the pieces of a whole run go. */
typedef void hw_piece_fn(struct hw_trace *trace, struct bytes piece, address_t pc);

struct hw_trace {
	const struct hw_setup *setup;
	struct code_history *code;
	hw_piece_fn *sink; /* NULL: keep only the tail */
	uint64_t size;     /* of that tail, in bytes */
	size_t ring_size;  /* of the ring that takes the trace, which is locked memory */
	struct perf_event event;

	struct buffer bytes; /* what has been taken, and not yet dropped or sunk */
	address_t start;     /* where the thread stood before that, or 0 if unknown */
	bool after_loss;     /* history was lost before that */
	bool interrupted;    /* PT: the kernel has stopped tracing, or has left a hole */
	uint64_t aux_tail;   /* PT */
	uint64_t batch_time; /* BTS */
	bool may_have_lost;  /* BTS */
};

struct hw_kind {
	enum chunk_type chunk;
	bool tail_is_ring; /* so its size is the ring's */
	size_t min_ring;
	size_t whole_run_ring;
	size_t max_ring; /* for a tail */
	/* Fills in `attr` and `origin`, or says why this machine cannot do it. */
	struct error *(*configure)(struct hw_setup *setup);
	struct perf_request (*request)(const struct hw_trace *trace);
	/* Takes what the kernel has published. `stopped`: the event is disabled, and that is all.
	 */
	void (*drain)(struct hw_trace *trace, bool stopped);
	/* Appends the tail, from a disabled and drained event. */
	void (*copy_tail)(struct hw_trace *trace, struct buffer *tail);
	struct flow *(*decode)(const struct hardware_piece *piece, const struct pt_origin *origin);
};

extern const struct hw_kind pt_kind;
extern const struct hw_kind bts_kind;

struct error *hw_setup_init(struct hw_setup *setup, const struct hw_kind *kind) MUST_CHECK;
/* Records a known piece of our own code, and compares what that decodes to. Some hypervisors offer
 * a PT that opens, and records nothing. */
struct error *hw_self_test(const struct hw_setup *setup) MUST_CHECK;

/* The caller has set the fields before `event`. `tid` is 0 for the calling thread. */
struct error *hw_trace_open(struct hw_trace *trace, pid_t tid) MUST_CHECK;
void hw_trace_deinit(struct hw_trace *trace);
/* Takes what is ready, while the thread runs. */
void hw_trace_poll(struct hw_trace *trace);

/* The rest need a stopped thread, which stands at `pc`. */

/* Takes everything, and gives it to the sink if there is one. */
void hw_trace_flush(struct hw_trace *trace, address_t pc);
/* Appends the tail. */
void hw_trace_copy_tail(struct hw_trace *trace, struct buffer *tail);
/* Closes the event and keeps the history, so that it can be opened with another ring. */
void hw_trace_close(struct hw_trace *trace, address_t pc);

/* For each kind: the time of a record as a TSC, and noting a PERF_RECORD_MMAP2. */
uint64_t hw_trace_tsc(const struct hw_trace *trace, uint64_t nanoseconds);
void hw_trace_take_mapping(struct hw_trace *trace, const struct perf_event_header *record);
/* For each kind: gives the first `size` bytes of the trace, which lead to `pc`, to the sink. */
void hw_trace_send(struct hw_trace *trace, size_t size, address_t pc);
