/* Words as a POSIX shell writes and reads them. */
#pragma once

#include "base/buffer.h"

/* Appends `word` so that a shell reads it back unchanged, with no quotes if it needs none. */
void shell_quote(struct buffer *text, const char *word);
/* Quotes `word` for a person to copy from a terminal. A word that is not printable is written in
 * the form $'\x1b'. */
void shell_quote_printable(struct buffer *text, const char *word);
