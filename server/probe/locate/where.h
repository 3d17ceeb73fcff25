/* Parses the WHERE of a probe, and finds the locations that it names in a file. */
#pragma once

#include "decoder/calls/pattern.h"
#include "server/probe/locate/usdt.h"

enum where_kind {
	WHERE_FUNCTION,
	WHERE_OFFSET, /* an offset into a function, or else into a module */
	WHERE_LINE,
	WHERE_MARKER,
};

struct where {
	enum where_kind kind;
	char *module;    /* a glob for the file's name, or NULL for any */
	char *name;      /* the name of the function, the source file or the marker */
	char *provider;  /* the marker's provider, or NULL for any */
	uint64_t number; /* the offset or the line */
	pattern_list pattern;
	bool is_pattern;   /* `name` is a glob or a regular expression */
	bool only_symbols; /* demangled names do not count */
	/* Only addresses are wanted, and no scopes. The local functions of system libraries count
	 * too. */
	bool for_trigger;
	bool at_return;
	bool only_calls; /* inlined copies do not count */
};

/* A location is one address in a file at which a probe stands. The address is `scope.pc`. */
struct probe_location {
	struct scope scope;
	char *name;
	uint64_t function; /* where the enclosing function starts, or 0 if that is unknown */
	bool is_entry;     /* the location is the entry of a function, and not of an inlined copy */
	bool is_stub;      /* the location is an entry of the PLT */
	struct marker marker;
};

typedef VECTOR(struct probe_location) location_list;

/* Call where_deinit even after a failure. */
struct error *where_parse(struct where *where, const char *text) MUST_CHECK;
/* Sets up a search `for_trigger`. The pattern has none of where_parse's prefixes and suffixes. Call
 * where_deinit even after a failure. */
struct error *where_init_function(struct where *where, const char *pattern) MUST_CHECK;
void where_deinit(struct where *where);
bool where_includes_file(const struct where *where, const struct binary *binary);

typedef bool symbol_filter(void *context, const struct binary *binary,
			   const struct binary_symbol *symbol);

/* Appends the locations in a file, if there are any. `filter`, which may be NULL, can turn down
 * functions that match. An offset at which no instruction starts is an error. */
struct error *where_find(const struct where *where, struct binary *binary, symbol_filter *filter,
			 void *context, location_list *locations) MUST_CHECK;
/* Whether a symbol is an indirect function that `where` means, and whose implementations are not
 * known. Such a function can be probed only in the PLTs of its callers. */
bool where_needs_stubs(const struct where *where, struct binary *binary,
		       const struct binary_symbol *symbol);
/* Appends the locations of a function's entries in the file's PLT. */
void where_find_stubs(struct binary *binary, const char *name, location_list *locations);
/* Offers `nearest` the file's names of the kind that `where` looks for. */
void where_offer_names(const struct where *where, struct binary *binary, struct nearest *nearest);
void location_list_deinit(location_list *locations);

/* The following functions are in lines.c. */

void lines_find(const struct where *where, struct binary *binary, location_list *locations);
void lines_offer_files(struct binary *binary, struct nearest *nearest);
/* Returns the first address at which a function's parameters are in their stack slots. */
uint64_t lines_end_of_prologue(const struct scope *entry);

/* The following functions are in instructions.c. */

typedef VECTOR(uint64_t) function_starts;

/* Returns the functions among which the resolver of an indirect function chooses, or none if its
 * code does not show them. The caller frees the vector. */
function_starts instructions_choices(struct binary *binary, uint64_t resolver);
/* A Go function starts again from its entry after growing its stack. This returns the address that
 * each call passes once, which for any other function is the entry. */
uint64_t instructions_after_stack_check(const struct binary *binary, uint64_t function);
/* Returns the addresses of a function's `ret` instructions, or none if it may also end by a jump.
 * The caller frees the vector. */
function_starts instructions_returns(const struct binary *binary, uint64_t function);
/* Returns whether a branch of the function leads back to `address`. */
bool instructions_loop_to(const struct binary *binary, uint64_t function, uint64_t address);
/* Returns whether decoding from `from` arrives at an instruction that starts at `to`. With
 * `always`, no instruction on the way may return or jump past `to`. */
bool instructions_reach(const struct binary *binary, uint64_t from, uint64_t to, bool always);
