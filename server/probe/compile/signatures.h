/* The types of common functions of the C library, and of system calls, which have no debug
 * information to give them. A signature is a letter for each argument, a colon, and one for the
 * result:
 *
 *	i int       u unsigned  l long    z size_t   x flags   o mode   c char
 *	p pointer   s string    f function  d double  v nothing
 *	b bytes, as many as the next argument says      r the same, as many as the result says */
#pragma once

#include "base/buffer.h"
#include "decoder/format/hit.h"

/* Each returns NULL for one that it does not know. A signature ends at a space or a NUL. */
const char *signature_of_function(const char *name);
const char *signature_of_syscall(const char *name);
const char *syscall_name(int number);

/* The field for a letter, without a name. */
struct site_field signature_field(char letter);
/* Appends the arguments, or the result, in the probe language. */
void signature_append_arguments(struct buffer *text, const char *signature);
void signature_append_result(struct buffer *text, const char *signature);
