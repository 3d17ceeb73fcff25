/* A set of addresses, as ranges that are in order and do not touch. A zeroed set is empty. */
#pragma once

#include "base/address.h"
#include "base/vector.h"

typedef VECTOR(struct range) range_set;

void range_set_add(range_set *set, struct range range);
void range_set_remove(range_set *set, struct range range);
/* Returns the lowest part of `range` that is in the set. It is empty, at the range's end, if there
 * is none. */
struct range range_set_first_in(const range_set *set, struct range range);

static inline bool range_set_overlaps(const range_set *set, struct range range)
{
	return range_set_first_in(set, range).begin < range.end;
}
