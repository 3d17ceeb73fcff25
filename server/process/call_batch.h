/* Making a stopped thread run several system calls of ours, with one stop for them all.
 *
 * thread_inject takes two stops for each call. Here the calls are a table, which a short loop in
 * the vDSO's padding works through before it traps. Nothing would finish that work if we were
 * killed, so it is only for threads that die with us. */
#pragma once

/* These are offsets into struct batched_call. */
#define BATCHED_NUMBER 0
#define BATCHED_EXPECTED 8
#define BATCHED_ARGUMENTS 16
#define BATCHED_BYTES 64

/* As the expected result, this stands for any descriptor. As a later call's first argument, or its
 * fifth, which is where mmap has one, it stands for that descriptor. */
#define BATCH_DESCRIPTOR (-2)
/* As the second argument, this stands for the address of a place in the batch's text. */
#define BATCH_TEXT(offset) (UINT64_C(1) << 63 | (offset))

#ifndef __ASSEMBLER__
#include "server/process/tracer.h"

struct batched_call {
	uint64_t number;
	uint64_t expected; /* Any other result ends the batch. */
	uint64_t arguments[6];
};

struct batch_outcome {
	size_t done;         /* how many calls gave what was expected */
	int64_t next_result; /* of the call after those, or -ENOSYS if that was not made */
	int descriptor;      /* that a call has opened and none has closed, or -1 */
};

/* A quick test, which is false for most threads that would make no call of a batch. */
bool thread_may_batch(struct thread *thread);
/* Leaves the thread as it was. The caller must know that no seccomp filter forbids the calls. It
 * must also have another way to its end, since in many states a thread makes none of them. */
struct batch_outcome thread_inject_batch(struct thread *thread, const struct batched_call *calls,
					 size_t count, struct bytes text);
#endif
