/* The program's code, for decoding PT and BTS, which say only where branches went.
 *
 * Code is copied from a source in windows, as it is first needed. The copies lie in one nameless
 * file, because libipt caches blocks only for sections of files. A store follows one thread
 * forwards in time, over any number of pieces of its trace. Times are in ticks of the time stamp
 * counter. */
#pragma once

#include "base/error.h"
#include "decoder/flow/insn.h"

struct pt_image;

/* A region is one mapping, for as long as it held its addresses. */
struct code_region {
	struct range range;
	uint64_t until;      /* when another mapping next took any of them, or UINT64_MAX */
	const void *mapping; /* the source's own */
};

/* A source supplies the code. An implementation embeds this structure in its own state. */
struct code_source {
	/* Finds the region that held an address at a time. Returns false if none is known. */
	bool (*find)(struct code_source *source, address_t address, uint64_t time,
		     struct code_region *region);
	/* Reads code from a region, and returns how many bytes could be had. */
	size_t (*read)(struct code_source *source, const struct code_region *region,
		       address_t address, void *bytes, size_t size);
};

struct code_insn {
	struct insn insn;
	const uint8_t *bytes;
	address_t window_begin; /* `bytes` may be read backwards as far as this address */
};

struct code_store;

/* Creates a store, which borrows the source. */
struct error *code_store_create(struct code_source *source, struct code_store **store) MUST_CHECK;
void code_store_destroy(struct code_store **store);

/* Says that the code to be asked for next ran between these times. Code that was replaced in
 * between is unknown, since either version may have run. Bytes that were handed out stay valid. */
void code_store_advance(struct code_store *store, uint64_t earliest, uint64_t latest);
/* Returns the greatest `earliest` that code_store_advance has been given. */
uint64_t code_store_time(const struct code_store *store);
/* Returns the instruction at an address, which is valid until the next call. Returns NULL if the
 * code is unknown, or is not an instruction. */
const struct code_insn *code_store_insn(struct code_store *store, address_t address);
/* Returns the bytes of a range, which last as long as the store, or NULL if some are unknown. */
const uint8_t *code_store_bytes(struct code_store *store, struct range range);
/* Returns an image through which libipt's decoders read the store's code. */
struct pt_image *code_store_image(struct code_store *store);
