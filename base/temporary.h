/* Temporary files. */
#pragma once

#include "base/error.h"

/* Returns $TMPDIR, or /tmp if that is unset or empty. */
const char *temporary_folder(void) __attribute__((returns_nonnull));
/* Opens an empty file in the temporary folder. The file has no name, and so disappears with its
 * last descriptor. */
struct error *temporary_open(int *fd) MUST_CHECK;
