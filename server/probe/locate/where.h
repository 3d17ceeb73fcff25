/* From the WHERE of a probe to addresses in a file. */
#pragma once

#include "decoder/calls/pattern.h"
#include "server/probe/locate/usdt.h"

enum where_kind {
	WHERE_FUNCTION,
	WHERE_OFFSET, /* into a function, or else into a module */
	WHERE_LINE,
	WHERE_MARKER,
};

struct where {
	enum where_kind kind;
	char *module;    /* a glob for the file's name, or NULL for any */
	char *name;      /* of the function, the source file or the marker */
	char *provider;  /* of the marker, or NULL for any */
	uint64_t number; /* the offset or the line */
	pattern_list pattern;
	bool is_pattern;   /* and not just a name */
	bool only_symbols; /* and not their demangled names */
	/* The pattern must match a whole symbol, or its demangled name with or without parameters.
	 * The local functions of system libraries count too. */
	bool whole_names;
	bool at_return;
	bool only_calls; /* leave out inlined copies */
};

/* One address that a probe stands at. */
struct probe_location {
	struct scope scope;
	char *name;
	uint64_t function; /* where the function around it starts, or 0 if that is unknown */
	bool is_entry;     /* of a real function */
	bool is_stub;      /* in the PLT */
	struct marker marker;
};

typedef VECTOR(struct probe_location) location_list;

/* Call where_deinit even after a failure. */
struct error *where_parse(struct where *where, const char *text) MUST_CHECK;
/* As where_parse, for a pattern with `whole_names` in which no character has another meaning. */
struct error *where_init_function(struct where *where, const char *pattern) MUST_CHECK;
void where_deinit(struct where *where);
bool where_includes_file(const struct where *where, const struct binary *binary);
/* Whether a symbol, or its demangled name, is one of the functions meant. */
bool where_matches(const struct where *where, const struct binary *binary,
		   const struct binary_symbol *symbol);

typedef bool symbol_filter(void *context, const struct binary *binary,
			   const struct binary_symbol *symbol);

/* Appends the spots in a file, if any. `filter` may be NULL, or turn down functions that match.
 * Fails for an offset that starts no instruction. */
struct error *where_find(const struct where *where, struct binary *binary, symbol_filter *filter,
			 void *context, location_list *locations) MUST_CHECK;
/* Appends the file's entries of the PLT for a function. */
void where_find_stubs(struct binary *binary, const char *name, location_list *locations);
/* Offers the file's names of the right kind. */
void where_offer_names(const struct where *where, struct binary *binary, struct nearest *nearest);
void location_list_deinit(location_list *locations);

/* In lines.c. */

void lines_find(const struct where *where, struct binary *binary, location_list *locations);
void lines_offer_files(struct binary *binary, struct nearest *nearest);
/* The first address at which a function's parameters are in their slots. */
uint64_t lines_end_of_prologue(const struct scope *entry);

/* In shape.c. */

/* Whether a branch of the function leads back to an address in it. */
bool instructions_loop_to(const struct binary *binary, uint64_t function, uint64_t address);
/* Whether an instruction starts at `to`, going by those from `from` on. With `always`, also whether
 * every way from there leads to it. */
bool instructions_reach(const struct binary *binary, uint64_t from, uint64_t to, bool always);
