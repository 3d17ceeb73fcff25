/* The names that are most like one that was mistyped. */
#pragma once

#include "base/buffer.h"

#define NEAREST_NAMES 4

/* Start with `typed` and zeros. */
struct nearest {
	const char *typed;
	char *names[NEAREST_NAMES]; /* the best first */
	size_t distances[NEAREST_NAMES];
	struct buffer text;
};

void nearest_deinit(struct nearest *nearest);
/* `name` may be NULL. */
void nearest_offer(struct nearest *nearest, const char *name);
/* Whether some name is near enough to make a slip likely. */
bool nearest_is_close(const struct nearest *nearest);
/* "; did you mean a or b?", or with `always` and none close, "; there is a, b and c". It may be
 * empty, and lasts until nearest_deinit. */
const char *nearest_advice(struct nearest *nearest, bool always);
