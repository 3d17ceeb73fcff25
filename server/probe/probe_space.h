/* Keeps the points of an address space in step with the files that it maps. */
#pragma once

#include "server/probe/points/points.h"
#include "server/probe/probed_files.h"
#include "server/process/unwind.h"

/* A loaded file says where the code of a probed file is in one address space. */
struct loaded_file {
	const struct probed_file *file;
	struct range code;
	uint64_t bias; /* what to add to the file's own addresses */
	size_t bound;  /* how many of the file's placed routines have been bound here */
};

struct probe_space {
	struct points points;
	VECTOR(struct loaded_file) loaded_files;
	struct unwinder *unwinder;     /* made when needed */
	size_t threads;                /* how many hit collectors are in the space */
	struct leak_check *leak_check; /* NULL without --leaks */
};

/* `parent` is the space that the new one was forked from, or NULL. */
struct probe_space *probe_space_create(struct space *address_space, bool inlined,
				       const struct probe_space *parent);
void probe_space_destroy(struct probe_space *space);
/* Opens the files that a process maps now. */
void probed_files_open_mapped(struct probed_files *files, struct process *process);
/* Binds the routines of the files that have been mapped since the last call, and forgets the files
 * that have gone. */
void probe_space_update(struct probe_space *space, struct probed_files *files,
			struct process *process);
/* Lowers the semaphores of static probes again, before the process is detached. */
void probe_space_release(struct probe_space *space, struct process *process);
/* Returns whether the address is in the code of one of the system's libraries. */
bool probe_space_is_system(const struct probe_space *space, address_t address);
