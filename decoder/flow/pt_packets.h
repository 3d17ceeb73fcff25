/* Intel PT packets without the code: finding sync points, and listing. */
#pragma once

#include <intel-pt.h>
#include <stdio.h>

#include "decoder/flow/hardware.h"

/* Returns libipt's configuration for these packets, which it borrows. An unknown CPU gets no
 * workarounds. */
struct pt_config pt_configure(const uint8_t *packets, size_t size, const struct pt_origin *origin);
/* Returns whether libipt knows the CPU. If GDB is told of a CPU that libipt does not know, it
 * decodes nothing. */
bool pt_origin_is_known(const struct pt_origin *origin);

/* Returns the offset of the first PSB from `offset` on, or `size` if there is none. */
size_t pt_find_sync(const uint8_t *packets, size_t size, size_t offset);
/* Finds the first PSB from `offset` on that says where the thread stands, and so can separate two
 * pieces that decode by themselves. Returns its offset and stores the pc, or returns `size`. */
size_t pt_find_cut(const uint8_t *packets, size_t size, size_t offset, address_t *pc);

/* Prints a line for each packet from the first PSB on, and for each stretch that makes no sense.
 * Returns the number of packets. */
uint64_t pt_list_packets(const uint8_t *packets, size_t size, const struct pt_origin *origin,
			 FILE *out);
