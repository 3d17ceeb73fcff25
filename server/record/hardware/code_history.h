/* The executable mappings that an address space has had, and when.
 *
 * PT and BTS are decoded long after the code ran, and the tracer gets no stop when a mapping
 * changes. So the kernel's records of new mappings are kept here with their times, and the trace's
 * own clock chooses among those that have held one address. Code that is still mapped is read from
 * memory; code that is not is read from its file, if that has not changed; any other code is
 * unknown, and becomes a gap. So does code that may have been overwritten in place. */
#pragma once

#include <sys/types.h>

#include "base/map.h"
#include "base/vector.h"
#include "decoder/flow/code_store.h"
#include "decoder/flow/gdb_trace.h"

struct code_mapping {
	struct range range;
	uint64_t offset;
	uint64_t inode;     /* 0 unless a file is behind it */
	char *path;         /* NULL: something unknown may have been here */
	uint64_t seen;      /* the TSC when it was made, or first noticed */
	uint64_t seen_date; /* that moment, in CLOCK_REALTIME ns */
	bool changeable;    /* its bytes may change, or have changed, with no new mapping */
	uint64_t since;     /* the TSC from which it counts: 0 unless something was here before */
	/* If not 0, this is the TSC when the kernel reported the mapping again. That means either a
	 * library that was loaded again, or one that was writable for a while. */
	uint64_t repeated;
	pid_t saved_for; /* the process under which it was last given to a sink */
};

typedef VECTOR(struct code_mapping) code_mappings;

/* A zeroed history is empty. */
struct code_history {
	code_mappings mappings; /* in order of `seen` */
	code_mappings present;  /* as of the last refresh */
	uint64_t refreshed;     /* the TSC at the last refresh */
	uint64_t
		clock_lag; /* the most ticks by which the trace's time can be behind the true one */
	bool writes_code;  /* the process has generated code, or has had changeable code */

	/* These fields are for code_changes.c. */
	uint64_t compared;           /* the TSC when memory was last compared with the files */
	struct map breakpoint_pages; /* the pages that trstub itself has written to */
};

void code_history_deinit(struct code_history *history);
/* Adds a mapping that the kernel reported, with a copy of its path. */
void code_history_add(struct code_history *history, struct code_mapping mapping);
/* Notes that the present code in a range may have been changing since a time. */
void code_history_add_change(struct code_history *history, struct range range, uint64_t since);
/* Returns whether code in such a mapping can change with no call that the kernel reports. */
bool code_is_changeable(bool writable, bool shared, const char *path);
/* Reads /proc/PID/maps, for what is there now and for mappings of which no record came. */
void code_history_refresh(struct code_history *history, int maps_fd);
/* Returns whether there has ever been code in a range. */
bool code_history_overlaps(const struct code_history *history, struct range range);
/* Returns whether the mapping was still in place at the last refresh. */
bool code_history_still_has(const struct code_history *history, const struct code_mapping *mapping);
/* Returns whether the mapping is all that there has been at its addresses, and is still there. */
bool code_history_only_has(const struct code_history *history, const struct code_mapping *mapping);
/* Returns whether all the code that there has ever been is still in place. */
bool code_history_is_intact(const struct code_history *history);
/* Returns whether the file at the mapping's path is still the one that was mapped. */
bool code_mapping_file_is_intact(const struct code_mapping *mapping);

/* This adapts a history to the decoder's code_source. `read_memory` reads code that is still
 * mapped. */
struct code_history_source {
	struct code_source source;
	const struct code_history *history;
	flow_memory_fn *read_memory;
	void *context;
};

struct code_history_source code_history_source(const struct code_history *history,
					       flow_memory_fn *read_memory, void *context);
