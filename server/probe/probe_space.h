/* Keeping the points of an address space in step with the files that it maps. */
#pragma once

#include "server/probe/points/points.h"
#include "server/probe/probed_files.h"
#include "server/process/unwind.h"

struct loaded_file {
	const struct probed_file *file;
	struct range code;
	uint64_t bias;
	size_t bound; /* how many of the file's routines */
};

struct probe_space {
	struct points points;
	VECTOR(struct loaded_file) loaded_files;
	struct unwinder *unwinder; /* made when needed */
	size_t threads;
	struct leak_check *leak_check; /* NULL unless double releases are looked for */
};

/* `parent` is NULL, or the space that it was forked from. */
struct probe_space *probe_space_create(struct space *address_space, bool inlined,
				       const struct probe_space *parent);
void probe_space_destroy(struct probe_space *space);
/* Opens the files that a process maps now. */
void probed_files_open_mapped(struct probed_files *files, struct process *process);
/* Arms what has been mapped since the last call, and forgets what has gone. */
void probe_space_update(struct probe_space *space, struct probed_files *files,
			struct process *process);
/* Takes back what the program could see, before it is detached. */
void probe_space_release(struct probe_space *space, struct process *process);
/* Whether the address is in the code of one of the system's libraries. */
bool probe_space_is_system(const struct probe_space *space, address_t address);
