/* Unwinds the stacks of paused threads, through libdw. Only the mapped files' own tables are
 * used, so nothing is looked for elsewhere. */
#pragma once

#include "server/process/tracer.h"

struct backtrace {
	address_t pc;
	VECTOR(address_t) returns; /* where each outer frame goes on, innermost first */
	bool complete;             /* The backtrace reaches the outermost frame. */
};

/* An unwinder serves one process, for as long as its mappings stay as they are. */
struct unwinder;

struct unwinder *unwinder_create(struct process *process);
void unwinder_destroy(struct unwinder **unwinder);
/* Returns as many frames as can be had, which may be none. The caller frees the result. */
struct backtrace unwinder_read(struct unwinder *unwinder, struct thread *thread);

static inline void backtrace_deinit(struct backtrace *stack)
{
	vector_deinit(&stack->returns);
}
