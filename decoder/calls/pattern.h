/* Patterns for the names of functions. A pattern is a name, a glob such as `parse_*`, or an
 * extended regular expression that may match anywhere in the name. name_is_regex tells them apart.
 */
#pragma once

#include "base/error.h"
#include "base/vector.h"

struct pattern {
	char *text;
	bool is_regex;
	struct pcre2_real_code_32 *regex;
	_Atomic bool matched; /* Some name has matched so far. */
	_Atomic bool failed;  /* Matching has reached a limit, and is not tried again. */
};

/* A list owns its patterns. A zeroed list is empty, and matches nothing. */
typedef VECTOR(struct pattern *) pattern_list;

struct error *pattern_list_add(pattern_list *list, const char *text) MUST_CHECK;
void pattern_list_deinit(pattern_list *list);
/* Whether any pattern matches the name. If a regular expression reaches a limit of time or memory,
 * a notice says so, and the expression matches nothing from then on. Several threads may call this
 * at once. */
bool pattern_list_matches(const pattern_list *list, const char *name);
struct function;
/* Does as pattern_list_matches, but takes names and globs as name_matches does. `shown` is the text
 * of a label, and `function`, which may be NULL, is the function under that label. */
bool pattern_list_names(const pattern_list *list, const struct function *function,
			const char *shown);
/* Fails if a pattern has reached a limit, so that the answers of the list cannot be trusted. */
struct error *pattern_list_check(const pattern_list *list) MUST_CHECK;
