/* Finding the pages that a process has touched, without touching any others. */
#pragma once

#include <sys/ioctl.h>

#include "base/range_set.h"

/* Bits of an entry in /proc/PID/pagemap */
#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_OF_FILE (UINT64_C(1) << 61)
#define PAGE_IN_USE (PAGE_PRESENT | PAGE_SWAPPED)

/* Linux 6.7 has PAGEMAP_SCAN, which passes over empty address space at once. Older headers lack its
 * structures. */
struct scan_request {
	uint64_t size, flags, start, end, walk_end, runs, most_runs, most_pages;
	uint64_t inverted, all_of, any_of, returned;
};

struct scanned_run {
	struct range range;
	uint64_t categories;
};

#define SCAN_PAGEMAP _IOWR('f', 16, struct scan_request)

/* Appends the parts of a range that are in the page tables or in swap. `pagemap` is the process's
 * open file of that name. Returns false if that cannot be read. */
bool pagemap_find_mapped(int pagemap, struct range range, range_set *mapped);
/* The same for a private mapping of a file, and for the pages that are no longer the file's. */
bool pagemap_find_copied(int pagemap, struct range range, range_set *copied);
