/* Finds `main`, and the code that the compiler links in around it, in a file with no symbols. */
#pragma once

#include "decoder/symbols/module.h"

/* Calls `take` for each function that it recognises. */
void startup_find(const struct module *module,
		  void (*take)(void *context, uint64_t address, const char *name), void *context);
