/* Recognises the functions that move a thread from one stack to another, as fibers and goroutines
 * need. */
#pragma once

#include "decoder/symbols/module.h"

enum context_role {
	CONTEXT_NONE,
	CONTEXT_SWITCHES, /* The function returns, or jumps, into another context. */
	/* The other roles are those of Go's runtime. */
	CONTEXT_GO_LEAVES,    /* The function moves from a goroutine to the scheduler's stack. */
	CONTEXT_GO_SCHEDULES, /* The function looks for the next goroutine. */
	CONTEXT_GO_ENTERS,    /* The function jumps into a goroutine. */
	CONTEXT_GO_STAYS,     /* The function goes back into the goroutine that it came from. */
	CONTEXT_GO_INJECTED,  /* A handler makes the interrupted code seem to call the function. */
};

/* Goes by the function's name, and failing that by its code. */
enum context_role context_role_of(const struct function *function);
