/* Knowing one call of a Go function again at its return.
 *
 * Go moves a stack when it grows, and a goroutine may go on in another thread, so neither the stack
 * pointer nor the thread will do. What stays the same is the runtime's `g`, which Go 1.17 and later
 * keep in r14, and the distance from the top of the stack. */
#pragma once

#include "server/process/tracer.h"

struct goroutine_call {
	address_t g;    /* 0 if the thread is in no goroutine */
	uint64_t depth; /* of the return address, below the top of the stack */
};

/* The call whose return address is at `sp`, in the goroutine that the stopped thread is running. */
struct goroutine_call goroutine_call_at(struct thread *thread, address_t sp);
/* Where the call's return address is now, or 0 if its goroutine has come back up past it. The
 * process must be paused. */
address_t goroutine_call_find(struct process *process, struct goroutine_call call);
