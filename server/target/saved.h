/* The saved target: one process from a core, with our notes or without, or from a trace file. It
 * has none of the capabilities in target.h, unless the file holds values, which past.h then shows.
 */
#pragma once

#include "server/target/target.h"

struct saved_options {
	const char *path;    /* NULL unless a saved process is to be served */
	const char *sysroot; /* the folder under which to look for its files, or NULL */
	pid_t tid;           /* the thread to start in, whose process is served; or 0 */
	const char *window;  /* a range of a trace file to serve in place of its end, or NULL */
	uint64_t size; /* bytes of each thread's history from a trace file; 0 for the default */
	bool no_cache; /* these two are as in struct recording_options */
	uint64_t cache_size;
	bool no_auto_record;
	bool no_values; /* serve only a core's branches, and run none of its code */
};

/* Borrows options->sysroot. target_destroy frees the target. */
struct error *saved_target_open(const struct saved_options *options, struct target **target)
	MUST_CHECK;
/* Begins to replay the file's values, if it has any. Call this in the process that will serve. */
struct error *saved_target_start(struct target *target) MUST_CHECK;

bool saved_target_has_history(struct target *target);
/* Returns the path of the program's file on this machine, or NULL. The target owns the string. */
const char *saved_target_program(struct target *target);
/* Whether the file holds its program or libraries, which GDB then has to read through the stub. */
bool saved_target_is_packed(struct target *target);
bool saved_path_is_in_proc(const char *path);
/* Appends the folders of the libraries that are not the system's, with colons between them. */
void saved_target_library_folders(struct target *target, struct buffer *folders);
