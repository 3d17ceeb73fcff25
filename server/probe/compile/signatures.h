/* The types of common functions of the C library, which has no debug information to give them. The
 * table of system calls uses the same letters. A signature is a letter for each argument, a colon,
 * and a letter for the result:
 *
 *	i int       u unsigned  l long    z size_t   x flags   o mode   c char
 *	p pointer   s string    f function  d double  v nothing
 *	b bytes, as many as the next argument says      r the same, as many as the result says */
#pragma once

#include "base/buffer.h"
#include "decoder/format/hit.h"

/* Returns NULL for an unknown function. The signature ends at a space or a NUL. */
const char *signature_of_function(const char *name);

/* Returns the field for a letter, without a name. */
struct site_field signature_field(char letter);
/* The next two functions append expressions in the probe language for a signature's values. */
void signature_append_arguments(struct buffer *text, const char *signature);
void signature_append_result(struct buffer *text, const char *signature);
