/* Turns the symbols of C++, Rust and Fortran functions into the names that their source has. */
#pragma once

#include <stdbool.h>

enum demangle {
	DEMANGLE_SIMPLE, /* without template arguments and parameters */
	DEMANGLE_FULL,
	DEMANGLE_NO,
	DEMANGLE_MODES,
};

/* Whether a symbol has the form of a C++ or Rust one. */
static inline bool symbol_is_mangled(const char *symbol)
{
	return symbol[0] == '_' && (symbol[1] == 'Z' || symbol[1] == 'R');
}

/* Returns the symbol of a C++ or Rust function, or of a procedure in a Fortran module, as its
 * source has it, and any other symbol as it is. The caller frees the result. */
char *demangle(const char *symbol, enum demangle mode);
