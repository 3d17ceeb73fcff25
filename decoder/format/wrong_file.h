/* Says what a file is, when it is neither a core nor a trace. */
#pragma once

#include "decoder/format/source.h"

/* Returns the error "it is KIND, and a core or a trace file was expected", with advice on how to
 * get one. */
struct error *wrong_file(const char *kind) __attribute__((returns_nonnull));
/* Works like wrong_file, and tells the kind from the file's first bytes. */
struct error *wrong_file_contents(const struct source *source) __attribute__((returns_nonnull));
