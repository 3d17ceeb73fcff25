/* What one probe does at one address of a file. interpret.c runs it on a stopped thread, and `soft`
 * turns it into inline code that does the same.
 *
 * Returns are caught without touching the program's stack. A routine that `opens` notes the call in
 * a frame of our own, and the return address becomes a probed address too. That follows tail calls,
 * and needs no knowledge of where a function ends. */
#pragma once

#include "decoder/format/hit.h"
#include "server/probe/compile/bytecode.h"

#define FRAME_SLOTS 6
/* A frame's key is its return address, with its routine's id mixed in above this bit. */
#define FRAME_ID_SHIFT 47
#define MAX_ROUTINES (1 << (64 - FRAME_ID_SHIFT))
/* No pointer below this is tried. */
#define NULL_REACH 4096

struct frame {
	address_t sp; /* where the return address is */
	uint64_t key;
	uint64_t slots[FRAME_SLOTS]; /* what OP_GETV reads */
};

/* How to get one field. The code leaves the value, or the address of a counted one. */
struct fetch {
	struct buffer code; /* empty for a field that is absent */
	uint16_t limit;     /* in bytes; 0 unless it is counted */
	bool until_nul;
	bool is_span; /* the code leaves a span, in place of the address */
};

struct routine {
	uint64_t address;
	struct hit_site site; /* its id is the routine's; with no name, there are no hits */
	struct buffer condition;
	VECTOR(struct fetch) fetches; /* for the first fields of the site */
	_Atomic bool stops;           /* a hit needs the stub, and not just inline code */

	struct buffer
		opens; /* gives the address of the return address; empty if it opens no frame */
	struct buffer slots[FRAME_SLOTS];
	size_t slot_count;
	bool once;                   /* the address heads a loop: run only if the frame is new */
	struct routine *at_return;   /* runs as that frame closes; may be NULL */
	const struct routine *entry; /* whose frame OP_GETV reads, except at a return */

	struct probe *probe; /* that has the actions, or NULL */
	uint64_t semaphore;  /* of a static probe, or 0 */
	bool site_written;   /* its site has been written */
	bool stopped;        /* `stops` has been true */
	VECTOR(char *) texts;
};

typedef VECTOR(struct routine *) routine_list;

static inline uint64_t frame_key(const struct routine *routine, address_t return_address)
{
	return return_address ^ (uint64_t)routine->site.about.id << FRAME_ID_SHIFT;
}

static inline address_t frame_return_address(const struct frame *frame)
{
	return frame->key & ((UINT64_C(1) << FRAME_ID_SHIFT) - 1);
}

/* Adds a routine to `all`, which owns it and gives it its id. */
struct routine *routine_create(routine_list *all, uint64_t address);
/* Takes back those made since there were `count`. */
void routines_truncate(routine_list *all, size_t count);
/* Keeps the text as long as the routine, and returns it. */
char *routine_keep(struct routine *routine, char *text);
/* Takes the fetch's code, and copies the field's name. */
void routine_add_field(struct routine *routine, struct site_field field, struct fetch fetch);
