/* The symbol table of a module, and what the suffixes of a symbol's name mean. */
#pragma once

#include "decoder/symbols/module.h"

struct elf_symbol {
	int index;          /* in the table */
	const char *text;   /* the whole name, such as f.constprop.0@V1; the module owns it */
	int plain_length;   /* of the name without its version or the compiler's suffixes: f */
	struct range range; /* in the file's own addresses; empty if the size is not known */
	uint8_t type;       /* STT_FUNC and so on */
	bool defined;       /* false for a symbol that the module imports */
	bool exported;      /* global or weak */
	/* The symbol starts code: it is a function, the resolver of an indirect function, or an
	 * exported label with no type, as assembly often has. */
	bool is_function;
	bool piece; /* a part that was split off a function, such as f.cold or f.part.0 */
	bool clone; /* a copy whose arguments the compiler may have changed, such as f.isra.0 */
};

/* Steps through the named symbols of an opened module, data and imports included, starting from a
 * zeroed `symbol`. Returns false after the last. */
bool elf_symbol_next(const struct module *module, struct elf_symbol *symbol);

/* For the name of a cold part, such as f.part.0.cold, returns the length of the name of the
 * function that jumps to it (f.part.0). Returns 0 for any other name. */
size_t elf_symbol_cold_parent(const char *text);
