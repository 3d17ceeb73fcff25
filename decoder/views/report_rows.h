/* The rows of `trview report`, before they are sorted and written. */
#pragma once

#include "decoder/calls/totals.h"
#include "decoder/views/common/view.h"
#include "decoder/views/output/columns.h"

/* The columns are in the order in which they are shown. REPORT_TOTAL and REPORT_SELF each have the
 * same five columns after them. */
enum report_column {
	REPORT_TOTAL,
	REPORT_TOTAL_AVERAGE,
	REPORT_TOTAL_LEAST,
	REPORT_TOTAL_MOST,
	REPORT_TOTAL_MEDIAN,
	REPORT_TOTAL_P99,
	REPORT_SELF,
	REPORT_SELF_AVERAGE,
	REPORT_SELF_LEAST,
	REPORT_SELF_MOST,
	REPORT_SELF_MEDIAN,
	REPORT_SELF_P99,
	REPORT_INSTRUCTIONS, /* From here on the columns are counts, even in a timed trace. */
	REPORT_SELF_INSTRUCTIONS,
	REPORT_SIZE,
	REPORT_CALLS,
	REPORT_COLUMNS,
};

#define REPORT_EXTREMES                                                                            \
	(COLUMN_BIT(REPORT_TOTAL_LEAST) | COLUMN_BIT(REPORT_TOTAL_MOST) |                          \
	 COLUMN_BIT(REPORT_SELF_LEAST) | COLUMN_BIT(REPORT_SELF_MOST))
#define REPORT_QUANTILES                                                                           \
	(COLUMN_BIT(REPORT_TOTAL_MEDIAN) | COLUMN_BIT(REPORT_TOTAL_P99) |                          \
	 COLUMN_BIT(REPORT_SELF_MEDIAN) | COLUMN_BIT(REPORT_SELF_P99))

enum report_key {
	REPORT_BY_FUNCTION = TOTALS_BY_FUNCTION,
	REPORT_BY_MODULE = TOTALS_BY_MODULE,
	REPORT_BY_THREAD = TOTALS_BY_THREAD,
	REPORT_BY_LINE
};

struct report_row {
	char *name;
	char *source; /* a function's line if it was asked for, a line's function, or NULL */
	const char *module;
	int64_t values[REPORT_COLUMNS]; /* nanoseconds or counts; after a diff, their changes */
	int64_t before[REPORT_COLUMNS]; /* after a diff */
};

typedef VECTOR(struct report_row) report_rows;

/* Only the `wanted` columns are sure to be filled. A line has its instructions, and as its calls
 * how often it ran. */
void report_rows_read(report_rows *rows, const struct view *view, enum report_key key,
		      uint32_t wanted);
/* Leaves in `rows` what has changed in `later`, and frees `later`. Rows are matched by name. */
void report_rows_diff(report_rows *rows, report_rows *later);
void report_rows_deinit(report_rows *rows);
