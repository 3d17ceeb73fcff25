/* Addresses in the traced program. They are numbers here, never host pointers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef uint64_t address_t;

#define PAGE_BYTES UINT64_C(4096)

/* A range runs from `begin` up to, but not including, `end`. */
struct range {
	address_t begin;
	address_t end;
};

static inline bool range_contains(struct range range, address_t address)
{
	return range.begin <= address && address < range.end;
}

static inline bool range_overlaps(struct range a, struct range b)
{
	return a.begin < b.end && b.begin < a.end;
}

/* Returns the part that two overlapping ranges have in common. */
static inline struct range range_intersection(struct range a, struct range b)
{
	return (struct range){a.begin > b.begin ? a.begin : b.begin, a.end < b.end ? a.end : b.end};
}

/* Makes a range whose end saturates at the top of the address space, so that a hostile size cannot
 * wrap. */
static inline struct range range_sized(address_t begin, uint64_t size)
{
	return (struct range){begin, begin + size < begin ? UINT64_MAX : begin + size};
}
