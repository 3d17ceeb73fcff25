/* Finds the programs that a user names, and trstub's own parts. The caller frees the paths. */
#pragma once

#include <stdbool.h>

/* Returns `name` if it is a file, or else the program of that name in PATH, or else `name`. */
char *program_file_locate(const char *name) __attribute__((returns_nonnull));
/* Returns the program that runs a script: the one on its #! line, or the shell for an executable
 * text without such a line. With `past_env`, the program that env would start takes env's place.
 * Returns NULL if the file is no script. */
char *program_file_interpreter(const char *path, bool past_env);
/* Returns the file at a path relative to trstub's own folder, or NULL if there is none. */
char *program_file_beside_us(const char *name);
