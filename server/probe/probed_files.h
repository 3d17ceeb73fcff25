/* Holds a list of probes, and their routines for every file that any process has mapped. Each file
 * is read once. */
#pragma once

#include "server/probe/build.h"
#include "server/process/modules.h"

/* An indirect function is one that the loader chooses, such as `time`. If its resolver does not
 * show the implementations, the function is probed where the program calls it: in the PLT. */
struct indirect_function {
	struct probe *probe;
	const char *name;
};

/* This structure starts with `probes` filled and zeros elsewhere, and owns all that it lists. */
struct probed_files {
	probe_list probes;
	routine_list routines; /* by id */
	VECTOR(struct probed_file *) opened;
	VECTOR(struct indirect_function) indirects;
};

void probed_files_deinit(struct probed_files *files);
/* Returns the file behind a mapping of the process, and reads it if it is new. */
struct probed_file *probed_files_open(struct probed_files *files, struct process *process,
				      const struct code_map *map);
/* Brings the routines of the files opened so far up to date. Goes on after an error, and returns
 * the first. */
struct error *probed_files_compile(struct probed_files *files) MUST_CHECK;
/* Compiles the probes for the first process, whose files must be open. Refuses a probe that cannot
 * work, or that matches nothing in a program that can load nothing more. */
struct error *probed_files_check(struct probed_files *files, struct process *process) MUST_CHECK;
/* Gives a notice for each probe that has matched nothing. */
void probed_files_report(struct probed_files *files);
