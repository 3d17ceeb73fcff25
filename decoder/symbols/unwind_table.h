/* Reads the extents of functions and their landing pads from a module's unwind tables, which even a
 * stripped file has. */
#pragma once

#include "decoder/symbols/module.h"

/* Indexes .eh_frame if the file has no .eh_frame_hdr, as a static program has not. module_open
 * calls this once. */
void unwind_table_index(struct module *module);

/* Returns how many functions have an entry. */
size_t unwind_table_count(const struct module *module);
/* Returns the extent of one function, which is empty if its entry cannot be read. */
struct range unwind_table_range(const struct module *module, size_t index);
/* Whether the function that holds an address catches exceptions or cleans up after them. */
bool unwind_table_has_landing_pads(const struct module *module, uint64_t address);
/* Returns where an exception goes that passes the call at an address, or 0 if it goes on
 * unwinding. */
uint64_t unwind_table_landing_pad(const struct module *module, uint64_t call);
