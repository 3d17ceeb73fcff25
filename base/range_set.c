#include "base/range_set.h"

#include "base/sorted.h"

/* The index of the first range that ends after an address. */
static size_t first_after(const range_set *set, address_t address)
{
	size_t index = COUNT_UP_TO(set, address);
	return index && set->items[index - 1].end > address ? index - 1 : index;
}

void range_set_remove(range_set *set, struct range range)
{
	size_t index = first_after(set, range.begin);
	while (range.begin < range.end && index < set->count &&
	       set->items[index].begin < range.end) {
		struct range old = set->items[index];
		vector_remove(set, index);
		if (old.end > range.end)
			vector_insert(set, index, (struct range){range.end, old.end});
		if (old.begin < range.begin) {
			vector_insert(set, index, (struct range){old.begin, range.begin});
			index++;
		}
	}
}

void range_set_add(range_set *set, struct range range)
{
	if (range.begin >= range.end)
		return;
	size_t index = first_after(set, range.begin ? range.begin - 1 : 0);
	while (index < set->count && set->items[index].begin <= range.end) {
		range.begin = MIN(range.begin, set->items[index].begin);
		range.end = MAX(range.end, set->items[index].end);
		vector_remove(set, index);
	}
	vector_insert(set, index, range);
}

struct range range_set_first_in(const range_set *set, struct range range)
{
	size_t index = first_after(set, range.begin);
	return index < set->count && range.begin < range.end && set->items[index].begin < range.end
		       ? range_intersection(set->items[index], range)
		       : (struct range){range.end, range.end};
}
