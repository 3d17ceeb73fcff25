/* The auxiliary vector, in which the kernel tells a new program about itself. /proc/PID/auxv and
 * the NT_AUXV note of a core hold the same bytes. */
#pragma once

#include "base/buffer.h"

/* The value of the first entry of a type, such as AT_ENTRY, or 0 if there is none. */
uint64_t auxv_get(struct bytes auxv, uint64_t type);
