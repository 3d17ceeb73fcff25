/* The target that is a saved process: a core, with our notes or without, or a trace file. */
#pragma once

#include "server/target/target.h"

struct saved_options {
	const char *path;    /* NULL unless a saved process is to be served */
	const char *sysroot; /* or NULL */
	pid_t tid;           /* of a trace file, the thread whose process to serve; or 0 */
	const char *window;  /* of a trace file, a range of time in place of the tail; or NULL */
	uint64_t size; /* of a trace file's tail, in bytes for each thread; 0 for the default */
	bool no_auto_record;
};

struct error *saved_target_open(const struct saved_options *options, struct target **target)
	MUST_CHECK;

bool saved_target_has_history(struct target *target);
/* The program's file on this machine, or NULL. */
const char *saved_target_program(struct target *target);
/* Appends the folders of the libraries that are not the system's, with colons between them. */
void saved_target_library_folders(struct target *target, struct buffer *folders);
