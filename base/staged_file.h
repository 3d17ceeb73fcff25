/* A new file that gets its name only once it is whole, and that only its owner can read. Where the
 * file system allows, it has no name at all until then, so that a kill leaves nothing behind. The
 * functions that return bool set errno when they return false. */
#pragma once

#include "base/error.h"

struct staged_file {
	int fd;
	char *temporary; /* its hidden name; NULL once it has been moved */
	bool nameless;   /* the file does not have the hidden name yet */
};

/* Creates the file in `folder`, which is either empty, for the current folder, or ends in a
 * slash. */
bool staged_file_begin(struct staged_file *file, const char *folder) MUST_CHECK;
/* Moves the file to `path`, in place of any file or link that is there. */
bool staged_file_replace(struct staged_file *file, const char *path) MUST_CHECK;
/* Moves the file to `path`, and fails with EEXIST if that name is taken. */
bool staged_file_add(struct staged_file *file, const char *path) MUST_CHECK;
/* Closes the file, and removes it unless it has been moved to its final name. */
void staged_file_close(struct staged_file *file);
