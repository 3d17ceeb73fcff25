/* Finds the names that are most like a mistyped one, for "did you mean" in messages. */
#pragma once

#include "base/buffer.h"

#define NEAREST_NAMES 4

/* A search starts with `typed` set, which it borrows, and with zeros in the other fields. */
struct nearest {
	const char *typed;
	char *names[NEAREST_NAMES];      /* owned copies, the best first */
	size_t distances[NEAREST_NAMES]; /* in edits */
	struct buffer text;
};

void nearest_deinit(struct nearest *nearest);
/* Keeps `name` if it is among the best so far. `name` may be NULL. */
void nearest_offer(struct nearest *nearest, const char *name);
/* Returns whether the best name is so near that the typed one is very likely a mistake for it. */
bool nearest_is_close(const struct nearest *nearest);
/* Returns "; did you mean a or b?". If no name is near, it returns "; the nearest: a, b, c" with
 * `always`, and otherwise "". The text lasts until the next call or nearest_deinit. */
const char *nearest_advice(struct nearest *nearest, bool always);
