/* The hardware traces of all of a tracer's threads: opening and closing them, and sharing locked
 * memory among them. A thread's recording owns its hw_thread, and an address space owns its code
 * history. */
#pragma once

#include "server/record/hardware/hw_trace.h"
#include "server/record/recorder.h"

/* A held tail is history that was set aside by history_range_hold. It leads from `start` to
 * `pc`. */
struct held_tail {
	struct buffer bytes;
	address_t start;
	address_t pc;
	bool after_loss;
	uint64_t mark;
};

/* An hw_thread is what a hardware recorder keeps for each recorded thread. */
struct hw_thread {
	struct hw_trace trace;
	struct thread *thread;
	pid_t pid;
	struct space *space; /* the address space in which the trace ran */
	uint64_t wanted_size;
	uint64_t generation; /* differs after each exec */
	uint64_t marks;
	VECTOR(struct held_tail) held;
};

/* Returns NULL unless the thread is recorded. */
struct hw_thread *hw_thread_of(struct thread *thread);
/* Returns the pc of the stopped thread, or 0 if it has left the program that its trace is of. */
address_t hw_thread_pc(const struct hw_thread *hw);
/* Brings the code history of the thread's address space up to date. */
void hw_thread_update_code(struct hw_thread *hw);
/* Opens the thread's event again after hw_trace_close. If that fails, a notice says so, and the
 * thread goes on with no history. */
void hw_thread_reopen(struct hw_thread *hw);
/* Appends the stopped thread's tail. A tail that may have holes is dropped, with a notice. */
void hw_thread_copy_tail(struct hw_thread *hw, struct buffer *tail);

/* The functions below are the hooks of the same names in struct recorder and struct observer. */
struct error *hw_recorder_start(const struct hw_kind *kind, struct thread *thread, uint64_t size)
	MUST_CHECK;
void hw_recorder_stop(struct thread *thread);
void hw_recorder_destroy(void *state);
void hw_recorder_executed(struct thread *thread);
void hw_recorder_space_gone(struct space *space);
void hw_recorder_memory_written(struct space *space, struct range range);
void hw_recorder_breakpoint_changed(struct space *space, address_t address);
bool hw_recorder_must_hand_over(struct thread *thread, const struct syscall *call);
bool hw_recorder_holds(struct thread *thread);
void hw_recorder_poll(struct tracer *tracer);
