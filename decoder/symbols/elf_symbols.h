/* The symbol table of a module, and what the suffixes of a symbol's name mean. */
#pragma once

#include "decoder/symbols/module.h"

struct elf_symbol {
	int index;          /* in the table */
	const char *text;   /* the whole name, such as f.constprop.0@V1; the module owns it */
	int plain_length;   /* as in struct symbol_suffixes */
	int parent_length;  /* as in struct symbol_suffixes */
	struct range range; /* in the file's own addresses; empty if the size is not known */
	uint8_t type;       /* STT_FUNC and so on */
	bool defined;       /* false for a symbol that the module imports */
	bool exported;      /* global or weak */
	/* The symbol starts code: it is a function, the resolver of an indirect function, or a
	 * label with no type that is exported, as assembly often has, or that starts a piece. */
	bool is_function;
	bool piece; /* a part that was split off a function, such as f.cold or f.part.0 */
	bool clone; /* a copy whose arguments the compiler may have changed, such as f.isra.0 */
};

/* Steps through the named symbols of an opened module, data and imports included, starting from a
 * zeroed `symbol`. Returns false after the last. */
bool elf_symbol_next(const struct module *module, struct elf_symbol *symbol);

/* What the compiler has added to the name of a function. A suffix that marks another function, as
 * in f._omp_fn.0, f.resolver or f.resume, counts as part of the name. */
struct symbol_suffixes {
	int plain_length; /* of the name without its version and the suffixes: f */
	/* For a piece that is only jumped to, such as f.part.0.cold, the length of the name of the
	 * function that jumps to it (f.part.0); otherwise 0. */
	int parent_length;
	int part_length; /* of the suffixes up to the end of any .part.N, or 0 */
	bool piece;
	bool clone;
};

/* With `is_go`, words that may be the names of Go functions, as in main.cold, are not suffixes. */
struct symbol_suffixes elf_symbol_suffixes(const char *text, bool is_go);
