/* The executable mappings that an address space has had, and when.
 *
 * PT and BTS are decoded long after the code ran, and no stop tells of a mapping. So the kernel's
 * records of new mappings are kept here with their times, and the trace's own clock chooses among
 * those that have held one address. Code that is still mapped is read from memory; code that is not
 * is read from its file, if that has not changed; the rest is unknown, and becomes a gap. */
#pragma once

#include <sys/types.h>

#include "base/vector.h"
#include "decoder/flow/code_store.h"
#include "decoder/flow/gdb_trace.h"

struct code_mapping {
	struct range range;
	uint64_t offset;
	uint64_t inode; /* 0 unless a file is behind it */
	char *path;     /* NULL: something unknown may have been here */
	uint64_t seen;  /* the TSC when it was made, or first noticed */
	time_t seen_date;
	bool replaces;   /* something else was here before `seen` */
	pid_t saved_for; /* the process under which it was last given to a sink */
};

typedef VECTOR(struct code_mapping) code_mappings;

/* A zeroed one is empty. */
struct code_history {
	code_mappings mappings; /* by `seen` */
	code_mappings present;  /* as of the last look */
	uint64_t refreshed;     /* the TSC then */
};

void code_history_deinit(struct code_history *history);
/* Copies the path. */
void code_history_add(struct code_history *history, struct code_mapping mapping);
/* Reads /proc/PID/maps, for what is there now and for mappings of which no record came. */
void code_history_refresh(struct code_history *history, int maps_fd);
bool code_history_still_has(const struct code_history *history, const struct code_mapping *mapping);
/* Whether all the code that there has been is still in place. */
bool code_history_is_intact(const struct code_history *history);
/* Whether the file at the mapping's path is still the one that was mapped. */
bool code_mapping_file_is_intact(const struct code_mapping *mapping);

struct code_history_source {
	struct code_source source;
	const struct code_history *history;
	flow_memory_fn *read_memory;
	void *context;
};

struct code_history_source code_history_source(const struct code_history *history,
					       flow_memory_fn *read_memory, void *context);
