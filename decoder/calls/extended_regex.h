/* POSIX extended regular expressions, with glibc's extensions such as \w and \< but with no
 * back-references. glibc takes time and memory without bound for some expressions, so they are
 * rewritten in Perl's syntax and given to PCRE2, which has limits. As in glibc, the locale at the
 * time of compiling says whether a character is one byte or may be several. */
#pragma once

#include "base/error.h"

struct extended_regex;

/* The message of a failure gives the cause alone. The caller frees `*regex`. */
struct error *extended_regex_compile(const char *text, struct extended_regex **regex) MUST_CHECK;
void extended_regex_free(struct extended_regex *regex);
/* Finds whether the expression matches anywhere in `subject`, and fails if that takes more time or
 * memory than the limits allow. Several threads may match at once. */
struct error *extended_regex_match(const struct extended_regex *regex, const char *subject,
				   bool *matches) MUST_CHECK;
