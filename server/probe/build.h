/* From a probe and a spot to the routines that go there. */
#pragma once

#include "decoder/format/build_id.h"
#include "server/probe/request.h"

/* A file, and what has been made for it. */
struct probed_file {
	struct binary *binary; /* NULL if it cannot be read */
	char *path;
	uint64_t inode;
	struct build_id build_id; /* empty if it is not known */
	bool compiled;
	size_t stubs_compiled;
	routine_list placed_routines; /* those that have an address; borrowed */
	struct map arguments;         /* a function, to its routine of that kind */
	struct map results;
	struct map entries; /* to the one that keeps its argument registers */
};

/* Adds to `all` and to the file's own. Finding nothing to keep at a spot is no error, unless the
 * probe names it. */
struct error *build_routines(routine_list *all, struct probed_file *file, struct probe *probe,
			     const struct probe_location *location) MUST_CHECK;
