/* The program's code, for decoding PT and BTS, which say only where branches went.
 *
 * Code is copied from a source in windows, as it is first needed. The copies lie in one nameless
 * file, because libipt caches blocks only for sections of files. A cache follows one thread
 * forwards in time, over any number of pieces of its trace. Times are in ticks of the time stamp
 * counter. */
#pragma once

#include "base/error.h"
#include "decoder/flow/insn.h"

struct pt_image;

/* One mapping, for as long as it held its addresses. */
struct code_region {
	struct range range;
	uint64_t until;      /* when another next took any of them, or UINT64_MAX */
	const void *mapping; /* the source's own */
};

/* An implementation embeds this in its own state. */
struct code_source {
	/* Returns false if nothing is known to have been at the address then. */
	bool (*find)(struct code_source *source, address_t address, uint64_t time,
		     struct code_region *region);
	/* Returns how many bytes could be had. */
	size_t (*read)(struct code_source *source, const struct code_region *region,
		       address_t address, void *bytes, size_t size);
};

struct code_insn {
	struct insn insn;
	const uint8_t *bytes;
	address_t window_begin; /* the bytes before these are valid back to here */
};

struct code_store;

/* Borrows the source. */
struct error *code_store_create(struct code_source *source, struct code_store **store) MUST_CHECK;
void code_store_destroy(struct code_store **store);

/* What follows ran between these times. Code that was replaced in between is unknown, since either
 * version may have run. Bytes that were handed out stay valid. */
void code_store_advance(struct code_store *store, uint64_t earliest, uint64_t latest);
/* The last `earliest`. */
uint64_t code_store_time(const struct code_store *store);
/* Valid until the next call. NULL if the code is unknown, or is no instruction. */
const struct code_insn *code_store_insn(struct code_store *store, address_t address);
/* The bytes of a range, which last as long as the cache; NULL if some are unknown. */
const uint8_t *code_store_bytes(struct code_store *store, struct range range);
/* The same code, for libipt's decoders. */
struct pt_image *code_store_image(struct code_store *store);
