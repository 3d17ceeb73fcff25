/* Taking a thread that stopped in the cache back to the state that it would have natively. */
#pragma once

#include "server/translate/cache.h"

/* What the stop means for the thread's log, beyond the words in its ring. */
enum closing {
	CLOSING_NONE,  /* the pc says how the last path was left */
	CLOSING_WHOLE, /* it was left by an indirect branch */
	CLOSING_AT,    /* after `offset` bytes */
};

struct native_stop {
	address_t log; /* the log pointer */
	enum closing closing;
	uint16_t offset;
	bool in_own_code; /* at no instruction of the program's, nor just after one */
	bool midway;      /* as MARK_MIDWAY */
	bool in_syscall;  /* just after a system call of the program's */
};

/* Changes all of `registers` but gs_base. With `faulted`, the instruction at the pc has faulted.
 * Returns false if the pc is nowhere in the cache. Needs the atlas's lock. */
bool native_state(const struct cache *cache, uint32_t slot, struct user_regs_struct *registers,
		  bool faulted, struct native_stop *stop);

/* A branch to an address that is not canonical faults natively at the branch, and not at its
 * target. This takes back the one that the log's last words end with. Returns false if they show
 * none. */
bool native_undo_branch(const struct cache *cache, const uint32_t *words, size_t *count,
			struct user_regs_struct *registers, struct native_stop *stop);
