/* Growable arrays. A zeroed vector is empty. Growing moves the items, and the macros evaluate their
 * arguments more than once. */
#pragma once

#include <string.h>

#include "base/alloc.h"

#define VECTOR(type)                                                                               \
	struct {                                                                                   \
		type *items;                                                                       \
		size_t count;                                                                      \
		size_t capacity;                                                                   \
	}

static inline void *vector_grown(void *items, size_t *capacity, size_t needed, size_t item_size)
{
	if (needed <= *capacity && items)
		return items;
	*capacity = MAX(MAX(needed, 8), 2 * *capacity);
	return xreallocarray(items, *capacity, item_size);
}

static inline void *vector_grown_huge(void *items, size_t count, size_t *capacity, size_t needed,
				      size_t item_size)
{
	if (needed <= *capacity || needed * item_size < HUGE_PAGE_BYTES / 2)
		return vector_grown(items, capacity, needed, item_size);
	size_t size = align_up(MAX(needed, 2 * *capacity) * item_size, HUGE_PAGE_BYTES);
	void *grown = xmalloc_huge(size);
	if (count)
		memcpy(grown, items, count * item_size);
	free(items);
	*capacity = size / item_size;
	return grown;
}

/* Frees a vector's items when it leaves scope. The pointer to them is the vector's first field. */
#define AUTO_VECTOR AUTO_FREE

#define vector_item_size(v) sizeof(__typeof__(*(v)->items))

/* Makes room for `extra` more items. */
#define vector_reserve(v, extra)                                                                   \
	((v)->items = vector_grown((v)->items, &(v)->capacity, (v)->count + (extra),               \
				   vector_item_size(v)))

/* As vector_reserve, for a table that may fill megabytes in milliseconds: once it is large, it
 * moves to huge pages. */
#define vector_reserve_huge(v, extra)                                                              \
	((v)->items = vector_grown_huge((v)->items, (v)->count, &(v)->capacity,                    \
					(v)->count + (extra), vector_item_size(v)))

#define vector_push(v, ...) (vector_reserve(v, 1), (v)->items[(v)->count++] = (__VA_ARGS__))

#define vector_append(v, source, n)                                                                \
	(vector_reserve(v, n),                                                                     \
	 (n) ? (void)memcpy((v)->items + (v)->count, source, (n)*vector_item_size(v)) : (void)0,   \
	 (v)->count += (n))

/* Puts an item at `index`, and moves those from there on up by one. */
#define vector_insert(v, index, ...)                                                               \
	(vector_reserve(v, 1),                                                                     \
	 memmove((v)->items + (index) + 1, (v)->items + (index),                                   \
		 ((v)->count++ - (index)) * vector_item_size(v)),                                  \
	 (v)->items[index] = (__VA_ARGS__))

/* Removes the item at `index`, and keeps the other items in order. */
#define vector_remove(v, index)                                                                    \
	(memmove((v)->items + (index), (v)->items + (index) + 1,                                   \
		 ((v)->count - (index)-1) * vector_item_size(v)),                                  \
	 (v)->count--)

#define vector_deinit(v) (free((v)->items), (v)->items = NULL, (v)->count = (v)->capacity = 0)

/* Declares `item`, which points to each item in turn. The body must not grow or shrink the vector.
 */
#define vector_each(item, v)                                                                       \
	for (__typeof__(*(v)->items) *item = (v)->items; item && item < (v)->items + (v)->count;   \
	     item++)
