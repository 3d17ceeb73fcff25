/* The path tables of a trace. Each is loaded when it is first needed, and may be dropped when
 * nobody holds it, so that a run of thousands of processes does not need them all at once. Taking
 * and releasing are safe from several threads. */
#pragma once

#include "decoder/flow/path_table.h"
#include "decoder/format/trace.h"

struct path_store *path_store_create(const struct trace *trace);
void path_store_destroy(struct path_store *store);
/* Notes where a CHUNK_PATHS lies, without reading its body. */
void path_store_add(struct path_store *store, const struct chunk_paths *paths,
		    const struct stored_body *body);

/* Returns a table, which stays loaded until path_store_release. This never fails: damage is
 * reported, and the damaged paths are missing from the table. */
const struct path_table *path_store_take(struct path_store *store, uint32_t table);
void path_store_release(const struct path_table *table);
/* Whether a table that is held was loaded with no sign of damage. */
bool path_store_is_whole(const struct path_table *table);
