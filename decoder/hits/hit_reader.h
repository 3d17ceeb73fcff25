/* The hits of one thread or of many, in order of time. */
#pragma once

#include "decoder/format/trace.h"

#define KERNEL_CALL_KINDS                                                                          \
	(1U << SITE_KERNEL_FUNCTION | 1U << SITE_KERNEL_RETURN | 1U << SITE_KERNEL_STALL |         \
	 1U << SITE_KERNEL_GAP)
/* Lost blocks, kernel calls and turns on a CPU are not events to list, and are read only when they
 * are asked for. */
#define ALL_SITE_KINDS (~(1U << SITE_LOST_BLOCKS | KERNEL_CALL_KINDS | 1U << SITE_ON_CPU))

struct hit {
	const struct hit_site *site;
	const struct raw_hit *raw;
	const struct trace_thread *thread;
	const struct trace_image *image; /* with `epoch`, what its addresses are in */
	uint32_t epoch;
};

struct hit_reader;

/* Opens a reader over `count` threads. `kinds` has a bit for each enum site_kind that is wanted.
 * Damage is reported in a notice, and skipped. */
struct hit_reader *hit_reader_open(const struct trace *trace,
				   const struct trace_thread *const *threads, size_t count,
				   uint32_t kinds);
void hit_reader_close(struct hit_reader **reader);
/* Returns the next hit, which is valid until hit_reader_skip, or NULL at the end. */
const struct hit *hit_reader_peek(struct hit_reader *reader);
void hit_reader_skip(struct hit_reader *reader);

/* Returns whether the trace has a site of one of these kinds. */
bool trace_has_sites(const struct trace *trace, uint32_t kinds);
