/* Reads and writes the files of tracefs, through libtracefs. Paths are relative to its top folder.
 * The functions that return bool set errno when they return false. */
#pragma once

#include "base/error.h"

/* Must come before the other functions. `root` is a descriptor of the top folder, and stays open.
 * Fails in a build without libtracefs, whatever `root` is. */
struct error *tracing_files_init(int root) MUST_CHECK;
/* Returns the error of tracing_files_init for such a build, or else NULL. */
struct error *tracing_files_check_build(void) MUST_CHECK;

bool tracing_file_exists(const char *path);
/* Returns the text without its last newline, or NULL. The caller frees it. */
char *tracing_file_read(const char *path);
/* Replaces a file's setting or list. Empty text clears a list. */
bool tracing_file_write(const char *path, const char *text);
bool tracing_file_append(const char *path, const char *text);
/* Returns a descriptor that does not block, or -1. */
int tracing_file_open(const char *path);
/* An instance is a folder under instances/ that has rings and events of its own. */
bool tracing_instance_create(const char *name);
bool tracing_instance_remove(const char *name);
/* Returns the names of all instances, with a space after each. The caller frees the text. */
char *tracing_instance_names(void);
