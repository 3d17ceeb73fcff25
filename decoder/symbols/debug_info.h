/* Source lines and inlined functions, from a module's DWARF. Addresses are the file's own. Each
 * unit is read when it is first needed. Only one thread at a time may call these functions.
 *
 * What describes code that the linker dropped is left out. Where it merged functions from different
 * places in the source, nothing tells which of them ran, so their code has no lines. */
#pragma once

#include "decoder/symbols/line_program.h"
#include "decoder/symbols/module.h"

struct source_line {
	const char *file; /* NULL if unknown; it may be relative to `directory` */
	const char *directory;
	int line;
};

/* An inline_site is one inlined copy of a function. The module owns it. */
struct inline_site {
	const struct inline_site *parent; /* NULL if the copy is directly in a real function */
	struct function *function;
	struct source_line call;
	uint32_t depth; /* from 1 */
};

struct unit_function {
	struct range range;
	Dwarf_Die die;
};

typedef VECTOR(struct inline_range) inline_ranges;

/* A debug_unit is a unit of DWARF. Only its first three fields are for other files. */
struct debug_unit {
	Dwarf_Die top;  /* the entry with the addresses and the lines */
	Dwarf_Die body; /* the entry with all else; `top`, unless the DWARF is split */
	const char *directory;
	bool has_code;          /* false for a unit of types, or one that dwz has made */
	bool indexed;           /* `functions` is filled. */
	bool scanned;           /* `inlines` and `sites` are filled. */
	bool has_rows;          /* `rows` and `files` are filled. */
	uint64_t dropped_bytes; /* the size of the longest range that the linker dropped */
	line_rows rows;
	Dwarf_Files *files;
	VECTOR(struct unit_function) functions;
	inline_ranges inlines;
	VECTOR(struct inline_site *) sites;
};

typedef VECTOR(struct debug_unit) debug_units;

/* Returns the module's units, which the module owns. */
const debug_units *debug_info_units(struct module *module);
/* Finds the function whose code holds an address, and returns its unit or NULL. */
struct debug_unit *debug_info_function(struct module *module, uint64_t address,
				       Dwarf_Die *function);
/* Does as debug_info_function for the start of the function that has a given symbol, which tells
 * merged functions apart. */
struct debug_unit *debug_info_symbol(struct module *module, uint64_t address, const char *symbol,
				     Dwarf_Die *function);
/* Whether the linker has made functions from different lines share the code at an address. */
bool debug_info_is_merged(struct module *module, uint64_t address);
/* Returns the unit whose rows describe an address, or NULL. */
struct debug_unit *debug_info_unit_at(struct module *module, uint64_t address);
/* Returns a unit's rows, in order of address. The unit owns them. */
const line_rows *debug_info_rows(struct module *module, struct debug_unit *unit);
/* Returns the line of one of those rows. */
struct source_line debug_info_row_line(const struct debug_unit *unit, const struct line_row *row);
struct source_line debug_info_line(struct module *module, uint64_t address);
/* Returns where the function at an address is declared, or else the line of that address. */
struct source_line debug_info_declaration(struct module *module, uint64_t address);
/* Returns the innermost inlined copy at an address, or NULL. The answer holds up to `*end`. */
const struct inline_site *debug_info_inline(struct module *module, uint64_t address, uint64_t *end);

/* debug_info_visit_lines calls `visit` for each range of code that the line tables give to one
 * line. */
typedef void line_visitor(void *context, struct range code, struct source_line line,
			  bool is_statement);
void debug_info_visit_lines(struct module *module, line_visitor *visit, void *context);

bool debug_info_present(struct module *module);
void debug_info_close(struct module *module);

/* Returns the whole path of a line's file, printable. The caller frees it. */
char *source_line_path(struct source_line line);
/* Appends "name.c:12", or nothing if the line is unknown. */
void source_line_append(struct buffer *text, struct source_line line);
/* Whether a file is one of the system's headers, or of a language's own library. */
bool source_is_system(const char *file);
