/* Keeping the points of an address space in step with the files that it maps. */
#pragma once

#include "server/probe/catalog.h"
#include "server/probe/points/points.h"
#include "server/process/unwind.h"

struct placement {
	const struct probed_file *file;
	struct range code;
	uint64_t bias;
	size_t armed; /* how many of the file's routines */
};

struct armed_space {
	struct points points;
	VECTOR(struct placement) placements;
	struct unwinder *unwinder; /* made when needed */
	size_t threads;
	struct audit *audit; /* NULL unless double releases are looked for */
};

/* `parent` is NULL, or the space that it was forked from. */
struct armed_space *armed_space_create(struct space *space, bool inlined,
				       const struct armed_space *parent);
void armed_space_destroy(struct armed_space *armed);
/* Opens the files that a process maps now. */
void arming_open_files(struct catalog *catalog, struct process *process);
/* Arms what has been mapped since the last call, and forgets what has gone. */
void armed_space_update(struct armed_space *armed, struct catalog *catalog,
			struct process *process);
/* Takes back what the program could see, before it is detached. */
void armed_space_release(struct armed_space *armed, struct process *process);
/* Whether the address is in the code of one of the system's libraries. */
bool armed_space_is_system(const struct armed_space *armed, address_t address);
