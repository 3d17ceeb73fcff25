/* A fragment is the translation of one path through the program's code (decoder/flow/path_table.h).
 * A thread enters it only at its start, and leaves through one of its exits or by an indirect
 * branch. Its marks say, for each of its instructions, where the program stands. */
#pragma once

#include "decoder/flow/path_table.h"
#include "server/translate/relocation.h"

#define FRAGMENT_MAX_BYTES 32768
#define FRAGMENT_MAX_EXITS 64
#define FRAGMENT_MAX_SEGMENTS 256
/* Jumps are padded to lie inside aligned words, so a fragment moves only by whole words. */
#define FRAGMENT_ALIGNMENT 8
#define NO_REGISTER 0xff

/* Where the program stands when a thread is at some instruction of a fragment. */
enum mark_place {
	MARK_OUTSIDE,  /* at the path's start, which the thread has not yet entered */
	MARK_LOOKUP,   /* at the address in rax, to which an indirect branch has gone */
	MARK_AT,       /* `offset` bytes into the path */
	MARK_COPIED,   /* as MARK_AT, plus however far the thread is past the mark */
	MARK_MIDWAY,   /* as MARK_AT, with part of the instruction done, which leaves no trace */
	MARK_EXITING,  /* at the target of `exit`, having run `offset` bytes of the path */
	MARK_BRANCHED, /* at the address in rax, having run `offset` bytes of the path */
};

/* How a thread's registers differ from the program's, apart from r11 being in the context. */
enum mark_state {
	STATE_PROGRAM_R11 = 1, /* r11 is the program's, and the ring pointer is in the context */
	STATE_ROTATED = 2,     /* r11 is in the middle of a fold */
	STATE_RAX_SPILLED = 4, /* rax is at SPILL_SECOND */
	STATE_FLAGS_IN_AX = 8,
	STATE_SPILLED_AHEAD = 16, /* the spills are one word further on */
	STATE_IN_CONTEXT =
		32, /* the context has rax, rcx, the ring pointer and, as rdx, `spilled` */
	/* This one is not about registers. A client that counts once for a whole path has done so.
	 */
	STATE_TALLIED = 128,
};

/* A mark holds from `code` up to the next mark. Where a jump of the program's needs no code, two
 * marks share a place: the first stands before the jump, and the last after it. */
struct mark {
	uint16_t code; /* from the fragment's start */
	uint16_t offset;
	uint8_t place;
	uint8_t state;
	uint8_t spilled; /* the register at SPILL_FIRST, or NO_REGISTER */
	union {
		uint8_t exit;       /* at MARK_EXITING: its number within the fragment, from 0 */
		uint8_t unfinished; /* elsewhere: a bit for each client; see emit_unfinished */
	};
};

/* Any exit but a branch always leads to its stub. From EXIT_STALE on, an exit comes before the
 * path, and its target is the fragment's own start. */
enum exit_kind {
	EXIT_BRANCH,
	EXIT_STEP,    /* a client wants the instruction at the target stepped */
	EXIT_TELL,    /* the path has run, and `client` must hear of that before the next does */
	EXIT_STALE,   /* the fragment found that the program's code has changed */
	EXIT_COMPARE, /* the fragment cannot read the program's code, so the stub must compare it */
	EXIT_ON_STACK, /* the stack is so near the code that a push could change it */
	EXIT_UNSAFE,  /* the first instruction would make our own code fault, and must be stepped */
	EXIT_SYSCALL, /* the stub must look at the system call that comes next */
	EXIT_FULL,    /* the ring must be drained */
	EXIT_CLIENT,  /* the code of `client` asks for the stub */
};

struct fragment_exit {
	address_t target;
	cache_offset site; /* of the jump's displacement */
	uint32_t fragment;
	uint32_t next;   /* another exit with the same target */
	uint16_t offset; /* the bytes of the path that have run */
	uint8_t kind;
	uint8_t client : 2;
	bool folds : 1;       /* it leads to its target's `folding_entry` */
	bool conditional : 1; /* it is a conditional branch, taken */
	bool retired : 1;     /* its fragment is no longer live */
};

struct fragment {
	address_t start;
	cache_offset code;
	uint32_t tag; /* a small number by which a client's words in the ring name it, or 0 */
	uint32_t client_words[MAX_CLIENTS];
	uint32_t first_mark;
	uint32_t first_exit;
	uint32_t first_segment;
	uint32_t next_indirect; /* in its chain from the lookup table */
	uint32_t heat;          /* how often samples of the rings have shown it */
	uint16_t size;
	uint16_t mark_count;
	uint16_t segment_count;
	uint16_t path_size;
	/* The places from `entry` to `cleared` count from `code`. */
	uint16_t entry; /* for a jump that needs no fold; the others use `folding_entry` */
	uint16_t folding_entry;
	uint16_t chain_site; /* of the jump to `next_indirect` */
	uint16_t cleared;    /* where a system call goes on once the stub has looked at it, or 0 */
	uint8_t exit_count;
	bool indirect : 1; /* indirect branches arrive at it */
	bool live : 1;
	bool trace : 1;
	bool final : 1; /* it will not be translated again as a trace */
};

/* A fragment that has been made and is in no cache. Its code will run only at `fragment.code`, and
 * the jumps of its exits lead nowhere yet. */
struct draft {
	struct fragment fragment;
	const struct path_segment *segments;
	VECTOR(struct mark) marks;
	VECTOR(struct relocation) relocations;
	bool pinned; /* the code holds an address that no relocation names, and so cannot move */
	struct fragment_exit exits[FRAGMENT_MAX_EXITS];
	uint8_t code[FRAGMENT_MAX_BYTES];
};
