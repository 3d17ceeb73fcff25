/* The columns of a view, and the -f option that chooses among them. */
#pragma once

#include "base/buffer.h"

struct column {
	const char *name; /* NULL ends a table, which has at most 32 rows. */
	const char *heading;
	const char *untimed_heading; /* the heading where instructions stand for time, or NULL */
	const char *alias;
};

#define COLUMN_BIT(index) (UINT32_C(1) << (index))

/* Applies a list such as "total,self", "+module", "all" or "none" to a set of bits. NULL changes
 * nothing. */
struct error *columns_choose(const struct column *table, const char *list, uint32_t *chosen)
	MUST_CHECK;
struct error *columns_find(const struct column *table, const char *name, unsigned *index)
	MUST_CHECK;

static inline const char *column_heading(const struct column *column, bool timed)
{
	return !timed && column->untimed_heading ? column->untimed_heading : column->heading;
}
