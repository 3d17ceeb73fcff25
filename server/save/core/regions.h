/* What a core holds of each mapping, by the kernel's own rules: see core(5). */
#pragma once

#include "server/process/modules.h"

struct core_region {
	struct mapping mapping;
	uint64_t dumped; /* bytes, from its start */
};

struct core_regions {
	VECTOR(struct core_region) all;
	struct buffer text; /* that the names lie in */
};

/* Without memory, only the vDSO and the files' headers are dumped. That is also what a process gets
 * that has made itself undumpable, unless we have the right to look all the same. */
struct error *regions_read(struct core_regions *regions, struct process *process,
			   bool without_memory) MUST_CHECK;
void regions_deinit(struct core_regions *regions);
