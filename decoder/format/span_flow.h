/* A flow over a chunk of a block log, parts of which its user may know about already. The user is
 * asked as the flow comes to each such span, and the flow goes past those that it has dealt
 * with. */
#pragma once

#include "decoder/format/block_reader.h"

/* A block_span is a series of plain passages (passage.h), and then maybe some blocks of another. */
struct block_span {
	struct block_cursor from, to; /* each is before an ENTER */
	/* These are where those paths start. `to_pc` is 0 after a system call, since the kernel may
	 * yet move the thread. */
	address_t from_pc, to_pc;
	uint32_t last_blocks; /* how many blocks of the path at `to` the span has */
};

struct spanned_blocks {
	struct stored_blocks blocks;     /* loaded */
	VECTOR(struct block_span) spans; /* in order, and each before the next one's first word */
};

/* A span_skip_fn is called when every item before a span has been given out. It returns true to
 * leave the span's items out of the flow. */
typedef bool span_skip_fn(void *context, size_t span);

/* The words lead to `pc`. The flow borrows all that it is given. */
struct flow *span_flow_open(struct spanned_blocks *piece, address_t pc, struct path_blocks *paths,
			    span_skip_fn *skip, void *context);
