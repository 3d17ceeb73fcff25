/* libiberty's header declares allocators that clash with base/alloc.h, so this file does without
 * base/. */
#include "decoder/symbols/demangle.h"

#include <ctype.h>
#include <string.h>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

/* Returns the length of an operator's name whose brackets are not those of a template, or 0. */
static size_t operator_length(const char *text)
{
	static const char *const operators[] = {
		"operator<=>", "operator<<=", "operator>>=", "operator<<",
		"operator>>",  "operator<=",  "operator>=",  "operator->",
		"operator<",   "operator>",   "operator()"};
	for (size_t i = 0; i < ARRAY_SIZE(operators); i++)
		if (!strncmp(text, operators[i], strlen(operators[i])))
			return strlen(operators[i]);
	return 0;
}

/* Returns the position just past the bracket that closes the one at `text`. */
static const char *skip_brackets(const char *text)
{
	int depth = 0;
	do {
		size_t length = operator_length(text);
		if (length || !strncmp(text, "->", 2)) {
			text += length ? length : 2;
			continue;
		}
		depth += (strchr("<([", *text) != NULL) - (strchr(">)]", *text) != NULL);
		text++;
	} while (*text && depth > 0);
	return text;
}

/* Drops the brackets that follow a name. Brackets that start a name stay: (anonymous namespace),
 * and Rust's <Type as Trait>. */
static void shorten(char *name)
{
	char *out = name;
	bool after_operator = false;
	for (const char *in = name; *in;) {
		size_t length = operator_length(in);
		bool after_name =
			after_operator ||
			(out > name && (isalnum((unsigned char)out[-1]) || out[-1] == '_' ||
					strchr("=+-*/%^|!~]", out[-1])));
		if (length) {
			memmove(out, in, length);
			out += length;
			in += length + !strncmp(in + length, " <", 2);
		} else if (!strncmp(in, "::<", 3) && strncmp(in, "::<impl ", 8) != 0) {
			in = skip_brackets(in + 2);
		} else if (!strncmp(in, "[abi:", 5) || (after_name && strchr("<(", *in))) {
			in = skip_brackets(in);
			in += strncmp(in, " const::", 8) ? 0 : 6;
		} else {
			*out++ = *in++;
		}
		after_operator = length;
	}
	*out = 0;
}

/* gfortran writes grid::relax as __grid_MOD_relax. */
static char *demangle_fortran(const char *symbol)
{
	const char *middle = !strncmp(symbol, "__", 2) ? strstr(symbol + 2, "_MOD_") : NULL;
	if (!middle)
		return NULL;
	char *module = xstrndup(symbol + 2, middle - symbol - 2);
	return reconcat(module, module, "::", middle + strlen("_MOD_"), NULL);
}

static char *demangle_cxx(const char *symbol, enum demangle mode)
{
	if (mode == DEMANGLE_FULL)
		return cplus_demangle_v3(symbol, DMGL_ANSI | DMGL_PARAMS);
	char *name = cplus_demangle_v3(symbol, DMGL_ANSI);
	if (!name)
		return NULL;
	shorten(name);
	/* libiberty drops a suffix with the parameters, but f.resume is not f. In GCC's coroutines,
	 * the first dot is in the type of a parameter. */
	const char *suffix = strchr(symbol, '.');
	if (suffix && !strncasecmp(suffix, ".frame", 6))
		suffix = strchr(suffix + 1, '.');
	return suffix && !strchr(name, '.') ? reconcat(name, name, suffix, NULL) : name;
}

char *demangle(const char *symbol, enum demangle mode)
{
	if (mode == DEMANGLE_NO)
		return xstrdup(symbol);
	/* Rust's older names are valid as C++ too. */
	char *name = rust_demangle(symbol, DMGL_ANSI | (mode == DEMANGLE_FULL ? DMGL_PARAMS : 0));
	if (name && mode == DEMANGLE_SIMPLE)
		shorten(name);
	return name ?: demangle_cxx(symbol, mode) ?: demangle_fortran(symbol) ?: xstrdup(symbol);
}
