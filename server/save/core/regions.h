/* What a core holds of each mapping, by the kernel's own rules: see core(5). */
#pragma once

#include "server/process/modules.h"

struct core_region {
	struct mapping mapping;
	uint64_t dumped; /* how many bytes from its start are in the core */
};

struct core_regions {
	VECTOR(struct core_region) all;
	struct buffer text; /* holds the mappings' names */
};

/* Lists the process's mappings, leaving out the recorder's own. With `without_memory`, only the
 * vDSO and the files' ELF headers are dumped. The same goes for a process that has made itself
 * undumpable, unless we have the right to read it anyway. */
struct error *regions_read(struct core_regions *regions, struct process *process,
			   bool without_memory) MUST_CHECK;
void regions_deinit(struct core_regions *regions);
