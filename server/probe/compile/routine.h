/* A routine is what one probe does at one address of a file. interpret.c runs it on a stopped
 * thread, and the `soft` recorder turns it into inline code that does the same.
 *
 * Returns are caught without touching the program's stack. A routine that has `opens` code notes
 * the call in a frame that trstub keeps, and the return address becomes a probed address too. This
 * method follows tail calls, and need not know where a function ends. */
#pragma once

#include "decoder/format/hit.h"
#include "server/probe/compile/bytecode.h"

#define FRAME_SLOTS 6
/* A frame's key is its return address, with its routine's id mixed in above this bit. */
#define FRAME_ID_SHIFT 47
#define MAX_ROUTINES (1 << (64 - FRAME_ID_SHIFT))
/* An address below NULL_REACH counts as a null pointer, and is never read. */
#define NULL_REACH 4096

struct frame {
	address_t sp; /* where the return address is */
	uint64_t key;
	uint64_t slots[FRAME_SLOTS]; /* what OP_GETV reads */
};

/* A fetch gets one field of a hit. Its code leaves the value on the stack, or the address of the
 * bytes if the field is a string or another counted kind. */
struct fetch {
	struct buffer code; /* empty for a field that is absent */
	uint16_t limit;     /* in bytes; 0 unless the field is counted */
	bool until_nul;
	bool is_span; /* the code leaves a span, in place of the address */
	bool is_pair; /* the code leaves the field's two words themselves, the second on top */
};

struct routine {
	uint64_t address;
	/* The site's id is the routine's id. A routine whose site has no name makes no hits. */
	struct hit_site site;
	struct buffer condition;
	VECTOR(struct fetch) fetches; /* one for each of the site's first fields */
	_Atomic bool stops;           /* a hit needs the stub, and not just inline code */

	/* This code leaves the address of the return address. It is empty if no frame is opened. */
	struct buffer opens;
	struct buffer slots[FRAME_SLOTS];
	size_t slot_count;
	/* The address is also the head of a loop, so the routine runs only if its frame is new. */
	bool once;
	struct routine *at_return; /* runs as the frame closes; may be NULL */
	/* OP_GETV reads the frame that this other routine opened, except at a return. */
	const struct routine *entry;

	/* The routine is in a Go function, whose frames cannot be kept by thread; see goroutine.h.
	 * A frame that it opens is kept by the stub, and its return address is not probed. Each of
	 * the function's `ret` instructions has a routine instead, which `closes` for the one that
	 * opens. */
	bool in_go;
	const struct routine *closes;

	struct probe *probe; /* the probe whose actions fire, or NULL */
	uint64_t semaphore;  /* the address of a static probe's counter, or 0 */
	bool site_written;   /* the site has had a hit, and traces must describe it */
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
/* Destroys every routine but the first `count`. */
void routines_truncate(routine_list *all, size_t count);
/* Takes over `text`, which then lasts as long as the routine, and returns it. */
char *routine_keep(struct routine *routine, char *text);
/* Takes over the fetch's code, and copies the field's name. */
void routine_add_field(struct routine *routine, struct site_field field, struct fetch fetch);
