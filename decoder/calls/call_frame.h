/* The frames of a stack that is rebuilt from branches. */
#pragma once

#include "decoder/calls/call.h"

struct call_frame {
	struct call call;
	struct place caller;      /* where the return leads */
	address_t return_address; /* 0 if the call was not seen */
	address_t setjmp_return;  /* of the frame's latest call to setjmp */
	uint64_t order;           /* A call that began later has a higher number. */
	uint32_t base; /* the frame that was really called, below tail and inlined ones */
	uint32_t real; /* the nearest frame that is not inlined */
	uint16_t roles;
	/* A silent frame has no events. */
	bool silent;
	bool named; /* The frame began in a function with a symbol, as most stubs are. */
};

typedef VECTOR(struct call_frame) call_frames; /* outermost first */
typedef VECTOR(address_t) return_addresses;    /* innermost first */
