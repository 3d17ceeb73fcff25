/* Taking a thread that stopped in the cache back to the state that it would have natively. */
#pragma once

#include "server/translate/ring.h"

/* How far the thread got in the last path that it entered. */
enum path_end {
	PATH_END_IMPLIED, /* it took a direct branch to its pc, or has entered no path */
	PATH_END_WHOLE,   /* it left the path by the indirect branch at its end */
	PATH_END_AT,      /* it ran `offset` bytes of the path */
};

/* Where a thread was when it stopped. */
struct native_stop {
	struct user_regs_struct *registers;
	const struct fragment *fragment; /* NULL in a stub or in runtime.S */
	uint16_t position;               /* in that fragment's code */
	enum path_end path_end;
	uint16_t offset;
	bool in_own_code;   /* it was at no instruction of the program's, nor just after one */
	bool midway;        /* as MARK_MIDWAY */
	bool in_syscall;    /* it was just after a system call of the program's */
	uint8_t unfinished; /* a bit for each client's index; see emit_unfinished */
	bool tallied;       /* as STATE_TALLIED */
	bool left_handler;  /* it has made rt_sigreturn from the cache, and run nothing since */
	address_t changed_frame; /* of a signal frame that may lack the program's pc, or 0 */
	cache_address ring_pointer;
	struct ring_span output; /* what it has appended since it entered, or was last drained */
	uint64_t waited_since; /* with a `wait_word`: the TSC as it began to wait for the stub, or 0
				*/

	/* A client's `left` hook may set these. */
	bool branch_undone; /* the client has taken back a branch to an address that is not
			       canonical */
	bool step_next;     /* the next instruction must run natively */
};

/* Changes all of `registers` but gs_base, and fills in `stop` up to `ring_pointer`. With `faulted`,
 * the instruction at the pc has faulted. Returns false if the pc is nowhere in the cache. This
 * needs the space's lock. */
bool native_state(const struct cache *cache, uint32_t slot, struct user_regs_struct *registers,
		  bool faulted, struct native_stop *stop);
/* The general register that has a number in machine code. */
unsigned long long *native_register(struct user_regs_struct *registers, unsigned number);
/* Sets the arithmetic flags from what emit_save_flags left in ax. */
void native_restore_flags(struct user_regs_struct *registers, uint16_t ax);
/* The program address that is `offset` bytes into a path. An offset between two segments is the
 * start of the second. */
address_t native_address(const struct path_segment *segments, size_t count, uint32_t offset);

/* Whether the thread has branched to an address that is not canonical. Natively that faults at the
 * branch, and not at its target. Only a client can know which branch it was. */
bool native_branch_is_wild(const struct native_stop *stop);
/* Takes back the indirect branch that ends `end` bytes into a path, or at the path's end if that
 * comes first. Returns false if no such branch is there. */
bool native_undo_branch(struct native_stop *stop, const struct path *path, uint32_t end);
