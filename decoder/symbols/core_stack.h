/* Unwinds the stack of a thread in a core, with the call frame information of the modules. */
#pragma once

#include "decoder/symbols/symbols.h"

struct core_frame {
	address_t pc;     /* a return address, unless the frame was interrupted */
	bool interrupted; /* by a signal, whose trampoline is left out */
};

typedef VECTOR(struct core_frame) core_frames;

/* Returns the callers of a thread of a core, innermost first, as far as they can be found. The
 * caller frees the vector. */
core_frames core_stack_unwind(struct symbols *symbols, const struct trace_thread *thread);
