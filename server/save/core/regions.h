/* What a core holds of each mapping, by the kernel's own rules: see core(5). */
#pragma once

#include "server/save/core/backing.h"

/* A region is a mapping, or a part of one whose other parts cannot be read without harm. */
struct core_region {
	struct mapping mapping;
	uint64_t dumped; /* how many bytes from its start are in the core */
	enum backing_kind backing;
	range_set resident;     /* with BACKING_RESIDENT, the parts that are not holes */
	bool intercepts_faults; /* It is registered with a userfaultfd. */
};

struct core_regions {
	VECTOR(struct core_region) all;
	uint64_t left_out;  /* the bytes of the parts that are no region */
	struct buffer text; /* holds the mappings' names */
};

/* Lists the process's mappings, leaving out the recorder's own. With `without_memory`, only the
 * vDSO and the files' ELF headers are dumped. The same goes for a process that has made itself
 * undumpable, unless we have the right to read it anyway. */
struct error *regions_read(struct core_regions *regions, struct process *process,
			   bool without_memory) MUST_CHECK;
void regions_deinit(struct core_regions *regions);
