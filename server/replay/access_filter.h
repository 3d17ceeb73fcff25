/* Having a thread leave the cache before each instruction that may touch some memory.
 *
 * Translated code looks each address up in a table of two levels at REGION_FILTER, and takes an
 * EXIT_STEP if it finds it there. The table knows only 32 bits of a byte's or a page's number, so
 * the client must still ask accesses.h whether the instruction touches the memory. */
#pragma once

#include "base/range_set.h"
#include "server/translate/client.h"

enum filter_kind {
	FILTER_OFF,
	/* Accesses that begin in these pages, other than to the stack, to thread-local variables
	 * and to fixed addresses. The ranges may change without new code. */
	FILTER_PAGES,
	/* With these two, no access is missed, and the ranges are built into the code. */
	FILTER_WRITES,
	FILTER_READS_AND_WRITES,
};

struct access_filter {
	enum filter_kind kind;
	range_set ranges;
};

/* Writes the table, while no thread runs in the cache. Returns false if the ranges are so scattered
 * that it has to hold far more than them. */
bool access_filter_publish(const struct access_filter *filter, struct cache *cache);
/* These two are for the client's `limit_path` and `emit_instruction`. */
size_t access_filter_limit(const struct access_filter *filter, const struct plan *plan);
void access_filter_emit(const struct access_filter *filter, struct emitter *emitter,
			const struct operation *operation);
