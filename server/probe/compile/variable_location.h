/* DWARF's locations as agent expressions. */
#pragma once

#include "server/probe/compile/binary.h"

enum variable_storage {
	STORAGE_ABSENT, /* optimized out, or described in a way that we cannot follow */
	STORAGE_MEMORY, /* its address is on the stack */
	STORAGE_VALUE,
};

/* What an expression turned out to rely on. */
struct location_needs {
	bool prologue; /* a slot of the frame, which the function's first instructions fill */
	bool entry;    /* OP_GETV N for the Nth of argument_registers as the function was entered */
};

/* Appends code for `size` bytes at `offset` in a variable. After STORAGE_ABSENT the code is
 * useless. */
enum variable_storage location_of_variable(struct buffer *code, const struct scope *scope,
					   Dwarf_Die *variable, uint64_t offset, uint64_t size,
					   struct location_needs *needs);
/* Appends code for the stack pointer as it was before the call. Returns false if it is unknown. */
bool location_of_frame(struct buffer *code, const struct scope *scope);
