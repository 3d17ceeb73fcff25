/* Reads the pieces of a block log as coarse flow, for a user that wants only counts and times.
 *
 * In coarse flow, one FLOW_BLOCK may stand for a tally (block_summary.h) of many blocks. Only its
 * `count` and `time` mean anything, and whether its `class` is INSN_SYSCALL. Gaps and execs are all
 * there. A piece that has a summary is not decompressed. */
#pragma once

#include "decoder/format/block_summary.h"
#include "decoder/format/span_flow.h"

/* This describes tallies that the reader offers in place of blocks. */
struct coarse_offer {
	uint64_t instructions;
	uint64_t last_time; /* No stamp among the blocks is later. */
	uint64_t spacing;
};

struct coarse_user {
	uint64_t spacing; /* of the tallies that the reader makes itself, from a piece's words */
	/* `accepts` is called once all earlier items have been given out. If it refuses a stored
	 * summary, the reader makes its own; if it refuses those, it gets real blocks. NULL accepts
	 * everything. */
	bool (*accepts)(void *context, const struct coarse_offer *offer);
	void *context;
};

/* The user sets the first two fields, and zeroes the others. */
struct coarse_reader {
	const struct trace *trace;
	struct coarse_user user;

	uint64_t words; /* in the pieces that have been decompressed */
	struct block_counter counter;
	uint32_t table; /* that `counter` is for */
	struct spanned_blocks piece;
	tallies tallies;
	VECTOR(uint32_t) span_ends; /* for each span, the index after its last tally */
	struct buffer bytes;
};

/* Opens a CHUNK_BLOCKS that leads to `pc`. `paths` is for the piece's table. The flow must be
 * closed before the next is opened. */
struct error *coarse_reader_open(struct coarse_reader *reader, const struct trace_piece *piece,
				 address_t pc, struct path_blocks *paths, struct flow **flow)
	MUST_CHECK;
void coarse_reader_deinit(struct coarse_reader *reader);
