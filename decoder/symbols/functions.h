/* Finds the functions of a module from its symbols, its PLT and, where it is stripped, its unwind
 * tables. */
#pragma once

#include "decoder/symbols/module.h"

/* Fills module->functions, if that has not been done. */
void functions_load(struct module *module);
/* Returns the function that holds an address, or NULL. */
struct function *functions_find(struct module *module, uint64_t address);
/* Returns a FUNCTION_UNKNOWN to stand for code at an address that is in no function. */
struct function *functions_unknown(struct module *module, uint64_t address);
/* Returns a stub with the name of what a slot of the GOT leads to, or NULL. */
struct function *functions_import(struct module *module, uint64_t slot);
/* Makes a function outside module->functions, which lasts as long as the module. */
struct function *functions_make(struct module *module, const char *symbol, unsigned roles);

/* Returns the bits of enum function_role that a function has by its name. */
unsigned function_roles(const char *symbol);
