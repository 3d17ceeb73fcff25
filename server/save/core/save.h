/* Saving a paused process as a core, and the report that goes with it. */
#pragma once

#include "server/save/core/core_trace.h"
#include "server/save/core/dump.h"
#include "server/save/output.h"

/* A zeroed one is empty. */
struct saved_core {
	struct buffer trace; /* there even if the core could not be written */
	char *path;          /* NULL unless it was */
	struct dump_result file;
};

struct error *save_core(struct saved_core *saved, struct core_trace *core_trace,
			const struct recording *recording, const struct snapshot *snapshot,
			struct output *output) MUST_CHECK;
/* What the core lacks, as words to follow its size; or "". */
const char *saved_core_lack(const struct saved_core *saved, const struct snapshot *snapshot);
void saved_core_deinit(struct saved_core *saved);

/* Prints the crash report on stderr. `failure` is from save_core, and is borrowed. */
void save_report(const struct saved_core *saved, const struct snapshot *snapshot,
		 const struct error *failure);
