/* Translates DWARF's descriptions of where variables are into agent expressions. */
#pragma once

#include "server/probe/compile/binary.h"

enum variable_storage {
	STORAGE_ABSENT,     /* optimized out, or described in a way that is not supported */
	STORAGE_AT_ADDRESS, /* the code leaves the variable's address */
	STORAGE_VALUE,      /* the code leaves the variable's value */
};

/* These flags say what a translated location relies on. */
struct location_needs {
	bool prologue; /* a slot of the stack frame, which the function's prologue fills */
	bool entry;    /* an argument register as it was at the entry: OP_GETV N reads the Nth */
};

/* What the debug information says of a parameter at its function's first instruction. */
struct entry_location {
	enum {
		ENTRY_NOWHERE,
		ENTRY_UNLISTED,       /* it has locations, but only for later code */
		ENTRY_AFTER_PROLOGUE, /* its one location is filled by the prologue */
		ENTRY_CALLERS_FRAME,  /* it is `number` bytes above the CFA */
		ENTRY_REGISTER,       /* it starts in register `number` */
		ENTRY_COMPUTED,
	} kind;
	uint64_t number;
	bool is_tracked;  /* the location comes from an optimizer, and is right at the entry */
	bool is_indirect; /* the location holds a pointer to the parameter */
	bool is_register;
};

struct entry_location location_at_entry(const struct scope *scope, Dwarf_Die *parameter);
/* Returns the character after -O with which GCC compiled a DIE's unit, which is '0' by default.
 * Returns 0 for another compiler, or if the unit does not list its options. */
char gcc_optimization_level(Dwarf_Die *die);
/* Returns whether the function's frame base is the CFA, as it is with GCC and not with Clang. */
bool location_base_is_cfa(const struct scope *scope);

/* Appends code for `size` bytes at `offset` in a variable. If the result is STORAGE_ABSENT, the
 * code is useless. */
enum variable_storage location_of_variable(struct buffer *code, const struct scope *scope,
					   Dwarf_Die *variable, uint64_t offset, uint64_t size,
					   struct location_needs *needs);
/* Appends code for the address of the function's return address. Without unwind information, the
 * return address is taken to be on top of the stack. */
void location_of_return_address(struct buffer *code, const struct scope *scope);
