/* The values of hits as text, which is always printable. */
#pragma once

#include "decoder/hits/hit_reader.h"
#include "decoder/symbols/symbols.h"

void hit_append_value(struct buffer *text, struct symbols *symbols, const struct hit *hit,
		      const struct hit_value *value);
/* Appends those of a hit's values that fit on a line. For arguments that is `10, "abc"`, for a
 * result `55`, for a system call `1, "hi", 2) = 2` after its opening bracket, and otherwise `n=10
 * s="abc"`. */
void hit_append_values(struct buffer *text, struct symbols *symbols, const struct hit *hit);
/* Appends the site's name and the values: `parse port=80`, `fib(10)`, `write(1, "hi", 2) = 2`. */
void hit_append(struct buffer *text, struct symbols *symbols, const struct hit *hit);
/* Appends the place of an address, as in `main (x.c:12)`. For a return address it is the place of
 * the call. */
void hit_append_place(struct buffer *text, struct symbols *symbols, const struct hit *hit,
		      address_t address, bool is_return);

/* Returns whether a value is a list of addresses, which takes lines of its own. */
static inline bool hit_value_is_list(const struct hit_value *value)
{
	return value->field->format == FORMAT_STACK || value->field->format == FORMAT_CALLS;
}
