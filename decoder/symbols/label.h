/* The names that views show. Functions that look alike share one label, and so one row. */
#pragma once

#include "base/map.h"
#include "base/vector.h"
#include "decoder/symbols/demangle.h"

struct label {
	uint32_t id; /* from 0, without holes */
	char text[];
};

/* A set owns its labels. A zeroed set is empty. */
struct label_set {
	VECTOR(struct label *) labels;
	struct map by_hash;
};

/* Returns the label with this text, and adds the label if it is new. */
const struct label *label_set_add(struct label_set *set, const char *text);
void label_set_deinit(struct label_set *set);
