#include "decoder/calls/pattern.h"

#include <fnmatch.h>
#include <stdatomic.h>

#include "base/command.h"
#include "decoder/calls/extended_regex.h"

/* In `parse_*` the star is a glob's. As a regular expression, the text would match every name that
 * holds "parse". */
static bool looks_like_regex(const char *text)
{
	return !strstr(text, "operator") &&
	       (strpbrk(text, "^$|\\") || strstr(text, ".*") || strstr(text, ".+") ||
		strstr(text, "]+") || (strchr(text, '.') && !strpbrk(text, "*?+({")));
}

struct error *pattern_list_add(pattern_list *list, const char *text)
{
	struct extended_regex *regex = NULL;
	if (looks_like_regex(text) || text[0] == '^') {
		struct error *error = extended_regex_compile(text, &regex);
		if (error) {
			error->number = ERROR_USAGE;
			return error_wrap(error, "'%s' is not a valid regular expression", text);
		}
	}
	struct pattern pattern = {xstrdup(text), regex != NULL, regex};
	vector_push(list, xmemdup(&pattern, sizeof(pattern)));
	return NULL;
}

void pattern_list_deinit(pattern_list *list)
{
	vector_each(pattern, list) {
		extended_regex_free((*pattern)->regex);
		free((*pattern)->text);
		free(*pattern);
	}
	vector_deinit(list);
}

static bool pattern_matches(struct pattern *pattern, const char *name)
{
	if (!strcmp(pattern->text, name))
		return true;
	if (!pattern->is_regex)
		return !fnmatch(pattern->text, name, 0);
	bool matches = false;
	struct error *error =
		pattern->failed ? NULL : extended_regex_match(pattern->regex, name, &matches);
	if (error && !atomic_exchange(&pattern->failed, true))
		notice("cannot tell whether '%s' matches %s: %s; it matches nothing from here on",
		       pattern->text, name, error->message);
	error_free(error);
	return matches;
}

bool pattern_list_matches(const pattern_list *list, const char *name)
{
	bool any = false;
	vector_each(pattern, list)
		if (pattern_matches(*pattern, name))
			(*pattern)->matched = any = true;
	return any;
}

struct error *pattern_list_check(const pattern_list *list)
{
	vector_each(pattern, list)
		if ((*pattern)->failed)
			return error_new(
				"the regular expression '%s' is too costly to match; write it "
				"with fewer repeats inside repeats",
				(*pattern)->text);
	return NULL;
}
