/* Where cores and traces go. They hold a program's secrets, so each is a new, private file that is
 * renamed into place: a link that was planted at the name is never followed. */
#pragma once

#include <sys/types.h>

#include "base/staged_file.h"

/* A zeroed output is closed. */
struct output {
	char *name;      /* as the user gave it; NULL to name each core after its process */
	char *folder;    /* empty, or with a final slash */
	int stream;      /* the device or pipe that `name` is, or -1 */
	uint64_t keep;   /* how many cores to keep in the folder; 0 for all */
	bool hurried;    /* trstub has had SIGTERM, so it gives up on a stream that nothing reads */
	bool name_taken; /* an earlier file of this run has taken `name` */
};

/* `path` is a file, a folder, which is made if it ends in a slash, or NULL for the current folder.
 * Fails at once if nothing could be written there. Call output_deinit after a failure too. */
struct error *output_init(struct output *output, const char *path) MUST_CHECK;
void output_deinit(struct output *output);

/* Opens a new file to write. If the output is a stream, the file is that stream, and has no
 * temporary name. */
struct error *output_begin(const struct output *output, struct staged_file *file) MUST_CHECK;
/* Gives the file its final name, and stores that in `path`, which the caller frees. Only the first
 * file to take the user's name replaces another. Then removes the cores that `keep` has no room
 * for. */
struct error *output_name(struct output *output, struct staged_file *file, pid_t pid, char **path)
	MUST_CHECK;
