/* A program or library as probes see it: its symbols and its DWARF. All addresses here are the
 * file's own, before the loader's bias is added. */
#pragma once

#include "decoder/symbols/debug_info.h"

struct binary_symbol {
	struct range range;
	char *name;       /* the symbol without its version or a suffix such as .constprop.0 */
	char *simple;     /* the name that views show, or NULL if that is `name` */
	const char *text; /* the whole symbol */
	uint8_t type;     /* STT_FUNC and so on; STT_NOTYPE only for a label in code */
	bool exported;
	bool piece; /* a part that was split off a function, such as f.cold */
};

struct binary {
	struct module module;
	char *path;
	bool is_program;
	VECTOR(struct binary_symbol) symbols; /* the defined symbols, by address */
	VECTOR(const char *) imports;
	debug_units units; /* the module's own; empty until some scope has needed the DWARF */
};

/* A scope says where code stands in the source: in which function, and in which blocks and inlined
 * copies inside that function. */
struct scope {
	struct binary *binary;
	uint64_t pc;
	struct debug_unit *unit; /* NULL if there is no debug information here */
	VECTOR(Dwarf_Die) dies;  /* outermost first */
};

/* `sysroot` may be NULL, and so may `trace`, whose packed files come first. Sets `*binary` even on
 * failure. */
struct error *binary_open(const char *path, const char *sysroot, const struct trace *trace,
			  struct bytes build_id, struct binary **binary) MUST_CHECK;
void binary_close(struct binary **binary);

static inline bool symbol_is_code(const struct binary_symbol *symbol)
{
	return symbol->type != STT_OBJECT;
}

static inline const char *symbol_shown_name(const struct binary_symbol *symbol)
{
	return symbol->simple ? symbol->simple : symbol->name;
}

/* The next two functions return NULL if they find nothing. */
const struct binary_symbol *binary_symbol_named(const struct binary *binary, const char *name);
const struct binary_symbol *binary_function_at(const struct binary *binary, uint64_t address);
bool binary_imports(const struct binary *binary, const char *name);

struct scope scope_at(struct binary *binary, uint64_t pc);
/* Returns a scope that holds only the function at `pc`. `symbol`, which may be NULL, chooses among
 * functions that the linker has merged. */
struct scope scope_of_symbol(struct binary *binary, const char *symbol, uint64_t pc);
/* Returns a scope that ends at a given inlined copy, whose code need not hold the pc. */
struct scope scope_of_copy(struct binary *binary, Dwarf_Die *copy, uint64_t pc);
void scope_deinit(struct scope *scope);

/* Finds the address at which a function or an inlined copy is entered. */
bool die_entry(Dwarf_Die *die, uint64_t *pc);
/* Returns whether the DIE is a member or a base class that has a fixed place in each object. */
bool die_is_field(Dwarf_Die *die);
bool die_is_rust(Dwarf_Die *die);
