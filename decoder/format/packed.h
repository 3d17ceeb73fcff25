/* The programs, libraries and debug files that `trstub pack` has added to a core or a trace. They
 * are unpacked into memory, so no name that the trace gives is ever created. */
#pragma once

#include "decoder/format/trace.h"

/* Returns a whole file that has a role for the module of this path and build id, or NULL. `trace`
 * may be NULL. */
const struct trace_file *packed_find(const struct trace *trace, const char *path,
				     struct bytes build_id, enum file_role role);
/* Returns a descriptor of the file's contents, which the caller closes. Returns -1 if `file` is
 * NULL, and after a notice if it is damaged. */
int packed_open(const struct trace *trace, const struct trace_file *file);
