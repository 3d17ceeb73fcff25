/* A thread's stack as its memory has it, unwound with the modules' call frame information. */
#pragma once

#include "decoder/symbols/symbols.h"

struct real_frame {
	address_t pc;     /* a return address, unless it is interrupted */
	bool interrupted; /* by a signal, whose trampoline is left out */
};

typedef VECTOR(struct real_frame) real_frames;

/* The callers of a thread of a core, innermost first, as far as they can be found. */
real_frames real_stack_unwind(struct symbols *symbols, const struct trace_thread *thread);
