/* Results that have been gathered from a file, which the shell keeps for later commands. */
#pragma once

#include "base/buffer.h"
#include "base/vector.h"

struct view;

/* A result_kind says how to handle the results of one type. */
struct result_kind {
	size_t size;
	void (*copy)(void *to, const void *from);
	void (*deinit)(void *result);
};

struct kept_result {
	const struct result_kind *kind;
	struct buffer key;     /* all that the result depends on */
	struct buffer matched; /* a flag for each pattern of the filters */
	void *value;
};

/* A zeroed one is empty. The most recently used result is last. */
typedef VECTOR(struct kept_result) kept_results;

void kept_results_deinit(kept_results *results);
/* If the view's file has a result for the same threads, filters and `variant`, this copies it to
 * `result` and returns true. */
bool results_find(const struct view *view, const struct result_kind *kind, unsigned variant,
		  void *result);
/* Keeps a copy of a result, if the view's file keeps results and the reading was not cut short. */
void results_keep(const struct view *view, const struct result_kind *kind, unsigned variant,
		  const void *result);
