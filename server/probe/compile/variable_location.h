/* Translates DWARF's descriptions of where variables are into agent expressions. */
#pragma once

#include "server/probe/compile/binary.h"

enum variable_storage {
	STORAGE_ABSENT, /* optimized out, or described in a way that is not supported */
	STORAGE_MEMORY, /* the code leaves the variable's address */
	STORAGE_VALUE,  /* the code leaves the variable's value */
};

/* These flags say what a translated location relies on. */
struct location_needs {
	bool prologue; /* a slot of the stack frame, which the function's prologue fills */
	bool entry;    /* an argument register as it was at the entry: OP_GETV N reads the Nth */
};

/* Appends code for `size` bytes at `offset` in a variable. If the result is STORAGE_ABSENT, the
 * code is useless. */
enum variable_storage location_of_variable(struct buffer *code, const struct scope *scope,
					   Dwarf_Die *variable, uint64_t offset, uint64_t size,
					   struct location_needs *needs);
/* Appends code for the address of the function's return address. Without unwind information, the
 * return address is taken to be on top of the stack. */
void location_of_return_address(struct buffer *code, const struct scope *scope);
