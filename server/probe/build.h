/* Compiles a probe, for one location in a file, into the routines that go there. */
#pragma once

#include "decoder/format/build_id.h"
#include "server/probe/request.h"

/* A program or library, and the routines that have been made for it. */
struct probed_file {
	struct binary *binary; /* NULL if the file cannot be read */
	char *path;
	uint64_t inode;
	struct build_id build_id; /* empty if it is not known */
	bool compiled;
	size_t stubs_compiled;        /* how many of the indirect functions have been looked for */
	routine_list placed_routines; /* the routines that have an address; borrowed */
	struct map arguments;         /* a function's address, to its routine for -A */
	struct map results;           /* a function's address, to its routine for -R */
	struct map entries; /* a function's address, to the routine that saves its arguments */

	/* The following fields are filled in only under --leaks malloc:free. */
	struct map heap_sites; /* the set of probed functions, each with its kind of site */
	bool has_malloc;
	bool has_exit;
};

/* Adds the routines to `all`, which owns them, and to the file's `placed_routines`. It is no error
 * that a location has no value to keep, unless the probe names that function. */
struct error *build_routines(routine_list *all, struct probed_file *file, struct probe *probe,
			     const struct probe_location *location) MUST_CHECK;
