/* Whole files that are compressed with zstd or gzip. */
#pragma once

#include "decoder/format/source.h"

/* Replaces a source that is compressed with a nameless temporary file of its contents. What comes
 * before any damage reads as a file that was cut, and a notice says so, calling the file `name`. */
struct error *source_expand(struct source *source, const char *name) MUST_CHECK;
