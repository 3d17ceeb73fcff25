/* The taps of a tracer's threads: opening them, and sharing locked memory among them. */
#pragma once

#include "server/record/hardware/hw_trace.h"
#include "server/record/recorder.h"

/* A tail that was set aside, as history_range_hold asks. */
struct held_tail {
	struct buffer bytes;
	address_t start;
	address_t pc;
	bool after_loss;
	uint64_t mark;
};

/* What is kept for a recorded thread. */
struct hw_thread {
	struct hw_trace trace;
	struct thread *thread;
	pid_t pid;
	struct space *space; /* in which the trace ran */
	uint64_t wanted_size;
	uint64_t generation; /* differs after each exec */
	uint64_t marks;
	VECTOR(struct held_tail) held;
};

/* NULL unless the thread is recorded. */
struct hw_thread *hw_thread_of(struct thread *thread);
/* Where the stopped thread stands; 0 if that is in another program than its trace. */
address_t hw_thread_pc(const struct hw_thread *hw);
/* Brings the code history of the thread's address space up to date. */
void hw_thread_update_code(struct hw_thread *hw);
/* Opens a closed tap again. If it cannot, it says so, and the thread has no history. */
void hw_thread_reopen(struct hw_thread *hw);
/* Appends the stopped thread's tail. */
void hw_thread_copy_tail(struct hw_thread *hw, struct buffer *tail);

/* As in struct recorder, and struct driver. */
struct error *hw_recorder_start(const struct hw_kind *kind, struct thread *thread, uint64_t size)
	MUST_CHECK;
void hw_recorder_stop(struct thread *thread);
void hw_recorder_destroy(void *state);
void hw_recorder_executed(struct thread *thread);
void hw_recorder_space_gone(struct space *space);
void hw_recorder_poll(struct tracer *tracer);
