/* Vectors kept in order of address. Each item must start with its address, or with a range. */
#pragma once

#include "base/address.h"
#include "base/vector.h"

static inline int sorted_compare(const void *left, const void *right)
{
	address_t a = *(const address_t *)left;
	address_t b = *(const address_t *)right;
	return (a > b) - (a < b);
}

static inline size_t sorted_count_up_to(const void *items, size_t count, size_t item_size,
					address_t address)
{
	size_t low = 0;
	while (low < count) {
		size_t middle = low + (count - low) / 2;
		if (*(const address_t *)((const char *)items + middle * item_size) <= address)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

#define SORT_VECTOR(v, compare)                                                                    \
	((v)->count ? qsort((v)->items, (v)->count, vector_item_size(v), compare) : (void)0)
#define SORT_BY_ADDRESS(v) SORT_VECTOR(v, sorted_compare)
/* Gives the number of items that start at or before `address`. */
#define COUNT_UP_TO(v, address)                                                                    \
	sorted_count_up_to((v)->items, (v)->count, vector_item_size(v), address)
