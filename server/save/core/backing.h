/* Where the contents are of pages that a process has mapped, but that are not in its page tables.
 *
 * Reading such a page through the process faults it in. For shared memory that allocates a page
 * that nobody had touched, and for a file that the process itself serves it waits for ever. */
#pragma once

#include "server/process/modules.h"
#include "server/process/pagemap.h"

enum backing_kind {
	BACKING_ZEROS,    /* The memory is private and anonymous. */
	BACKING_DISK,     /* The pages can be read through the process at no harm. */
	BACKING_MEMORY,   /* They are in a file that is kept in memory, with holes. */
	BACKING_RESIDENT, /* The same, but the file is out of our reach; see backing_find_resident.
			   */
	BACKING_SERVED,   /* They are in a FUSE file system that a paused process may be serving. */
};

/* What backing_of needs to know about a process. */
struct backings {
	struct process *process;
	dev_t shared_memory;  /* the device of anonymous shared memory, memfds and System V segments
			       */
	struct buffer mounts; /* the text of mountinfo */
	bool serves_files;
};

void backings_init(struct backings *backings, struct process *process);
void backings_deinit(struct backings *backings);

/* `huge` says that the mapping is of hugetlbfs. */
enum backing_kind backing_of(struct backings *backings, const struct mapping *mapping, bool huge);
/* Opens the file of a mapping with BACKING_MEMORY. Returns -1 if it cannot. */
int backing_open(struct process *process, const struct mapping *mapping);
/* Appends the parts of a range that have pages in memory, whichever process touched them. It has a
 * paused thread call mincore, and returns false if none can. */
bool backing_find_resident(struct process *process, struct range range, range_set *resident);
