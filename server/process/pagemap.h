/* Finding the pages that a process has touched, without touching any others. */
#pragma once

#include "base/range_set.h"

/* Appends the parts of a range that are in the page tables or in swap. `pagemap` is the process's
 * open file of that name. Returns false if that cannot be read. */
bool pagemap_find_mapped(int pagemap, struct range range, range_set *mapped);
/* The same for a private mapping of a file, and for the pages that are no longer the file's. */
bool pagemap_find_copied(int pagemap, struct range range, range_set *copied);
