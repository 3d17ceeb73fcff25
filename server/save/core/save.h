/* Saving a paused process as a core, and the report that goes with it. */
#pragma once

#include "server/save/core/core_trace.h"
#include "server/save/core/dump.h"
#include "server/save/output.h"

/* A saved_core is the result of save_core. A zeroed one is empty. */
struct saved_core {
	struct buffer trace; /* present even if the core could not be written */
	char *path;          /* NULL unless the core was written */
	struct dump_result file;
	bool has_values;
};

struct error *save_core(struct saved_core *saved, struct core_trace *core_trace,
			const struct recording *recording, const struct snapshot *snapshot,
			struct output *output) MUST_CHECK;
/* Returns what the core lacks or has beyond the usual, as words to follow its size in a message, or
 * "". */
const char *saved_core_lack(const struct saved_core *saved, const struct snapshot *snapshot);
void saved_core_deinit(struct saved_core *saved);

/* Prints the crash report on stderr. If the core was not written, the caller then says why. */
void save_report(const struct saved_core *saved, const struct snapshot *snapshot);
