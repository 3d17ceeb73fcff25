/* One thread's block log on its way into a trace.
 *
 * A piece of a trace must end at a known pc, and what a path did is known only from the word after
 * it. So the newest path is held back, and a piece can be ended at its start at any time, without
 * stopping the thread. Nothing here has a lock. */
#pragma once

#include "decoder/format/block_writer.h"

struct shared_paths {
	const struct path_table *table;
	struct path_writer *writer;
	size_t users;
};

/* What the strands of one trace share. */
struct loom {
	struct trace_writer *writer;
	VECTOR(struct shared_paths) tables;
};

/* Set the first two fields, and zero the rest. */
struct strand {
	struct loom *loom;
	pid_t tid;
	const struct path_table *table; /* that `blocks` was opened with */
	struct block_writer *blocks;
	VECTOR(uint32_t) held;
	address_t pc;         /* to which the words given to `blocks` lead; 0 if unknown */
	bool pending;         /* some have been given since the last piece */
	address_t after_call; /* if not 0, the next path is a system call that leads here */
};

/* The table's ids are about to change meaning; call strand_let_go for its strands first. */
void loom_forget_ids(struct loom *loom, const struct path_table *table);

/* Needs the table's lock, as strand_let_go does. */
void strand_append(struct strand *strand, const struct path_table *table, const uint32_t *words,
		   size_t count);
void strand_let_go(struct strand *strand, const struct path_table *table);
/* Ends a piece, if there is anything to put in it. */
void strand_flush(struct strand *strand);
/* The same, and lets go of the trace writer. More words may follow, for the loom's next one. */
void strand_close(struct strand *strand);
/* Closes the old program's history, and starts the new one's with an exec. */
void strand_exec(struct strand *strand);
/* Words have been dropped since the last seal. */
void strand_gap(struct strand *strand);
void strand_deinit(struct strand *strand);
