/* The routines for every file that any process has mapped. Each file is read once. */
#pragma once

#include "server/probe/build.h"
#include "server/process/modules.h"

/* A function that the loader chooses for this CPU, such as strlen. Its symbol is not the function,
 * so it is probed where the program calls it: in the PLT. */
struct indirect_function {
	struct probe *probe;
	const char *name;
};

/* Start with `probes` and zeros. */
struct probed_files {
	probe_list probes;
	routine_list routines; /* by id */
	VECTOR(struct probed_file *) opened;
	VECTOR(struct indirect_function) indirects;
};

void probed_files_deinit(struct probed_files *files);
/* The file that a process maps. */
struct probed_file *probed_files_open(struct probed_files *files, struct process *process,
				      const struct code_map *map);
/* Brings the routines of the files opened so far up to date. Returns the first error, and goes on
 * as far as it can. */
struct error *probed_files_compile(struct probed_files *files) MUST_CHECK;
/* For a first process, with its files open. Refuses a probe that cannot work, or that matches
 * nothing and has nothing to wait for. */
struct error *probed_files_check(struct probed_files *files, struct process *process) MUST_CHECK;
/* Gives a notice for each probe that has matched nothing. */
void probed_files_report(struct probed_files *files);
