/* Turns the symbols of C++ and Rust functions into the names that their source has. */
#pragma once

enum demangle {
	DEMANGLE_SIMPLE, /* without template arguments and parameters */
	DEMANGLE_FULL,
	DEMANGLE_NO,
	DEMANGLE_MODES,
};

/* Returns a C++ or Rust symbol as its source has it, and any other symbol as it is. The caller
 * frees the result. */
char *demangle(const char *symbol, enum demangle mode);
