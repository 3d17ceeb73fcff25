/* One thread's hardware trace: its perf event, and what has been taken out of the rings. This is
 * what the `pt` and `bts` recorders share; it knows nothing of ptrace. A trace either keeps only
 * its newest part, the tail, or passes everything on to a sink in pieces. */
#pragma once

#include "decoder/flow/hardware.h"
#include "decoder/format/trace_writer.h"
#include "server/record/hardware/code_history.h"
#include "server/record/hardware/perf_event.h"

struct hw_trace;

/* A setup says how to record with one kind of hardware on this machine. It is worked out once. */
struct hw_setup {
	const struct hw_kind *kind;
	struct host_cpu cpu;
	struct perf_event_attr attr;
	uint32_t core_pmus[MAX_CORE_KINDS + 1]; /* BTS: as in struct perf_request */
	struct pt_origin origin;
	uint64_t first_tsc; /* with `first_nanoseconds`, one moment on both clocks */
	uint64_t first_nanoseconds;
};

/* An hw_piece_fn takes a piece of a whole run, which leads from trace->start to `pc`. */
typedef void hw_piece_fn(struct hw_trace *trace, struct bytes piece, address_t pc);

struct hw_trace {
	const struct hw_setup *setup;
	struct code_history *code;
	hw_piece_fn *sink; /* NULL: keep only the tail */
	uint64_t size;     /* of the tail, in bytes */
	size_t ring_size;  /* of the ring that takes the trace, which is locked memory */
	struct perf_event event;

	struct buffer bytes; /* taken from the ring, and not yet dropped or sent */
	address_t start;     /* where the thread stood before `bytes`, or 0 if unknown */
	bool after_loss;     /* history was lost before `bytes` */
	bool interrupted;    /* PT: the kernel stopped tracing, or left a hole */
	uint64_t aux_tail;   /* PT: how far the AUX ring has been read */
	uint64_t batch_time; /* BTS: the time of the latest batch */
	bool may_have_lost;  /* BTS: the ring may have had no room for a batch */
};

/* A kind holds all that differs between PT and BTS. Ring sizes are in bytes. */
struct hw_kind {
	enum chunk_type chunk;
	bool tail_is_ring; /* the tail stays in the ring, and has the ring's size */
	size_t min_ring;
	size_t whole_run_ring;
	size_t max_ring; /* for a tail */
	/* `configure` fills in the setup's `attr` and `origin`, or says why this machine cannot
	 * record. */
	struct error *(*configure)(struct hw_setup *setup);
	struct perf_request (*request)(const struct hw_trace *trace);
	/* `drain` takes what the kernel has published. If `stopped`, the event is disabled and no
	 * more is to come. */
	void (*drain)(struct hw_trace *trace, bool stopped);
	/* `copy_tail` appends the tail, once the event has been disabled and drained. */
	void (*copy_tail)(struct hw_trace *trace, struct buffer *tail);
	struct flow *(*decode)(const struct hardware_piece *piece, const struct pt_origin *origin);
};

extern const struct hw_kind pt_kind;
extern const struct hw_kind bts_kind;

struct error *hw_setup_init(struct hw_setup *setup, const struct hw_kind *kind) MUST_CHECK;
/* Records a known piece of our own code, and checks that the trace decodes to it. Some hypervisors
 * offer a PT that opens, and records nothing. */
struct error *hw_self_test(const struct hw_kind *kind) MUST_CHECK;

/* Opens and enables the event. The caller must have set the fields before `event`. `tid` is 0 for
 * the calling thread. */
struct error *hw_trace_open(struct hw_trace *trace, pid_t tid) MUST_CHECK;
void hw_trace_deinit(struct hw_trace *trace);
/* Takes what is ready, while the thread runs. */
void hw_trace_poll(struct hw_trace *trace);

/* Takes everything from the rings, and sends it to the sink if there is one. The thread must be
 * stopped at `pc`. */
void hw_trace_flush(struct hw_trace *trace, address_t pc);
/* Appends the tail of a stopped thread. */
void hw_trace_copy_tail(struct hw_trace *trace, struct buffer *tail);
/* Closes the event and keeps the history, so that the trace can be opened again with another ring.
 * The thread must be stopped at `pc`. */
void hw_trace_close(struct hw_trace *trace, address_t pc);

/* The functions below serve the kinds. hw_trace_tsc converts the time of a perf record to a TSC. */
uint64_t hw_trace_tsc(const struct hw_trace *trace, uint64_t nanoseconds);
/* Adds the mapping in a PERF_RECORD_MMAP2 to the code history. */
void hw_trace_take_mapping(struct hw_trace *trace, const struct perf_event_header *record);
/* Sends the first `size` bytes of the trace, which lead to `pc`, to the sink. */
void hw_trace_send(struct hw_trace *trace, size_t size, address_t pc);
