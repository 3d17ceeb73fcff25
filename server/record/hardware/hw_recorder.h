/* The taps of a tracer's threads: opening them, and sharing locked memory among them. */
#pragma once

#include "server/record/hardware/hw_trace.h"
#include "server/record/recorder.h"

/* A tail that was set aside, as history_range_hold asks. */
struct held_tail {
	struct buffer trace;
	address_t start;
	address_t pc;
	bool after_loss;
	uint64_t mark;
};

/* What is kept for a recorded thread. */
struct tapped {
	struct tap tap;
	struct thread *thread;
	pid_t pid;
	struct space *space; /* in which the trace ran */
	uint64_t wanted_size;
	uint64_t generation; /* differs after each exec */
	uint64_t marks;
	VECTOR(struct held_tail) held;
};

/* NULL unless the thread is recorded. */
struct tapped *tapped_of(struct thread *thread);
/* Where the stopped thread stands; 0 if that is in another program than its trace. */
address_t tapped_pc(const struct tapped *tapped);
/* Brings the code history of the thread's address space up to date. */
void tapped_look_at_code(struct tapped *tapped);
/* Opens a closed tap again. If it cannot, it says so, and the thread has no history. */
void tapped_reopen(struct tapped *tapped);
/* Appends the stopped thread's tail. */
void tapped_copy_tail(struct tapped *tapped, struct buffer *tail);

/* As in struct recorder, and struct driver. */
struct error *station_start(const struct tap_kind *kind, struct thread *thread, uint64_t size)
	MUST_CHECK;
void station_stop(struct thread *thread);
void station_destroy(void *state);
void station_executed(struct thread *thread);
void station_space_gone(struct space *space);
void station_poll(struct tracer *tracer);
