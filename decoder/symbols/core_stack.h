/* A thread's stack as its memory has it, unwound with the modules' call frame information. */
#pragma once

#include "decoder/symbols/symbols.h"

struct core_frame {
	address_t pc;     /* a return address, unless it is interrupted */
	bool interrupted; /* by a signal, whose trampoline is left out */
};

typedef VECTOR(struct core_frame) core_frames;

/* The callers of a thread of a core, innermost first, as far as they can be found. */
core_frames core_stack_unwind(struct symbols *symbols, const struct trace_thread *thread);
