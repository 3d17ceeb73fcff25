/* What in a fragment's code depends on where things lie, so that a copy of the code can run at
 * another place and in another process. */
#pragma once

#include "server/translate/layout.h"

/* Emitted code has shorter forms for addresses under 4 GiB. No operand of a module that lies above
 * this address reaches so low, so such a module can move without a change of form. */
#define LOWEST_MOVABLE (UINT64_C(1) << 33)

/* In a guess, the second half of the address comes this many bytes after the first. */
#define GUESS_HIGH_OFFSET 13

enum relocation_kind {
	RELOCATE_ADDRESS,         /* 64 bits: an address of the program's */
	RELOCATE_NEGATED,         /* 64 bits: minus such an address */
	RELOCATE_GUESS,           /* twice 32 bits: such an address, as guess_halves gives it */
	RELOCATE_TO_PROGRAM,      /* 32 bits: the distance from the code to such an address */
	RELOCATE_REGION,          /* 64 bits: an address in the region */
	RELOCATE_REGION_IN_WORDS, /* 64 bits: an address in the region, divided by 8 */
	RELOCATE_TO_REGION,       /* 32 bits: the distance from the code to a place in the region */
	RELOCATE_TO_LOOKUP, /* 32 bits: the distance to the lookup table's entry for an address of
			       the program's */
	RELOCATE_TAG,       /* 32 bits: the fragment's tag, shifted left by one */
	RELOCATION_KINDS,
};

struct relocation {
	uint16_t site; /* from the fragment's start */
	uint16_t kind;
};

/* How far each thing has moved since the code was emitted. All four wrap around. */
struct movement {
	uint64_t module;
	uint64_t region;
	uint64_t code; /* within the region; a multiple of FRAGMENT_ALIGNMENT */
	uint32_t tag;
};

/* Adding `low` to an address, swapping its halves and adding `high` gives 0. */
struct guess_halves {
	int32_t low;
	int32_t high;
};

static inline struct guess_halves guess_halves(address_t address)
{
	int32_t low = (int32_t)-address;
	return (struct guess_halves){low, (int32_t) - ((address + low) >> 32)};
}

static inline cache_offset lookup_entry(address_t address)
{
	return REGION_LOOKUP + address % LOOKUP_ENTRIES * sizeof(cache_address);
}

/* `place` is where the code has moved to. Returns false, with the code half changed, if some
 * distance no longer fits. */
bool relocate(uint8_t *code, cache_offset place, const struct relocation *relocations, size_t count,
	      const struct movement *moved);
