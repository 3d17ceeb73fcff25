/* Text from outside, made safe for a terminal and valid as UTF-8. */
#pragma once

#include "base/buffer.h"

/* Returns the length in bytes of the UTF-8 character at `text`. Returns 0 for bytes that are not
 * UTF-8, for a character below the space, and for one that XML forbids. */
size_t utf8_length(const uint8_t *text);
/* Appends the text, with \xNN in place of control characters and of bytes that are not UTF-8. */
void printable_append(struct buffer *out, const char *text);
/* Returns the text escaped as by printable_append, in a string that the caller frees. */
char *printable(const char *text) __attribute__((returns_nonnull));
/* Escapes the text into `out` without allocating, and cuts it to fit `size`, which is at least 5.
 * With `keep_lines`, newlines are not escaped. */
void printable_copy(char *out, size_t size, const char *text, bool keep_lines);
/* Returns whether printable_append would leave the text as it is. */
bool is_printable(const char *text);
