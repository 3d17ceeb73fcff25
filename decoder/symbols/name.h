/* What a function is called, and whether a user's text names it. Probes, snapshots, filters and
 * views all ask here, so that a name means the same in each. */
#pragma once

#include "decoder/symbols/module.h"

enum name_match {
	NAME_DIFFERS,
	NAME_LAST_PARTS, /* as `parse` names ns::parse and main.parse */
	NAME_WHOLE,
};

/* Returns the name that is shown for the symbol of the function at an address; the caller frees it.
 * With DEMANGLE_SIMPLE that is the source's name, which a clone shares with its original. `address`
 * is 0 for an inlined copy or an import. */
char *name_of(struct module *module, uint64_t address, const char *symbol, enum demangle mode);

/* Whether a user's text is a regular expression, which its user matches against the shown name. A
 * dot makes one only where it parts no two words, since Go's names hold dots. */
bool name_is_regex(const char *text);
/* Whether a text that is no regular expression is a glob. The star in Go's (*T).Area is not one. */
bool name_is_glob(const char *text);

/* Whether a function is in a package of Go's runtime or library. */
bool name_is_in_go_library(const char *name);

/* Says whether a name or a glob names a function: by its symbol, by its shown name, or by the last
 * parts of that, with or without C++'s parameters. `shown` is from name_of in any mode, or is a
 * label. `symbol` may be NULL, but then the text cannot choose one overload or one clone. Several
 * threads may call this at once. */
enum name_match name_matches(const char *text, const char *symbol, const char *shown);
