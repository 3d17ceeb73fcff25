/* Counts hits and sums their fields, by key. Rows hold text, so they outlast the trace that they
 * came from. */
#pragma once

#include "decoder/views/hit_walk.h"

struct histogram;

/* `keys` and `sums` are lists with commas. With `sums` NULL, every other number is summed. Sets
 * `*histogram` even on failure. */
struct error *histogram_create(const char *keys, const char *sums, struct histogram **histogram)
	MUST_CHECK;
void histogram_destroy(struct histogram **histogram);
bool histogram_needs_stacks(const struct histogram *histogram);
/* Fails if a key or a sum is no field of any site in the trace. */
struct error *histogram_check(const struct histogram *histogram, const struct trace *trace)
	MUST_CHECK;
/* Leaves out a hit that lacks one of the keys. */
void histogram_add(struct histogram *histogram, struct symbols *symbols, const struct hit *hit,
		   const struct hit_context *around);
void histogram_write(const struct histogram *histogram, struct buffer *text, bool as_json);
