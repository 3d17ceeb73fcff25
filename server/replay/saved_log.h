/* A value_log.h in a core or a trace file: which of its blocks can be replayed, where its snapshots
 * are, and where it ends. */
#pragma once

#include "decoder/format/trace.h"

/* A replay that starts at `block` has made `ticks` ticks once it has applied the event there. */
struct value_snapshot {
	uint64_t ticks;
	size_t block;
};

/* A program's values come in several *parts* if its log was begun afresh, or if blocks have been
 * lost. A saved_log is one part. It borrows from the trace. */
struct saved_log {
	const struct trace *trace;
	const struct trace_value_block *blocks; /* the trace's, with none missing between them */
	size_t count;
	VECTOR(struct value_snapshot) snapshots; /* oldest first, and at least one */
	uint64_t end_ticks;                      /* events from this count on are left out */
	bool omits_memory;                       /* see VALUES_OMIT_MEMORY */
	bool is_stopped;                         /* a VALUES_STOP has set `end_ticks` */
	bool is_last;                            /* the program has no blocks after these */
};

typedef VECTOR(struct saved_log) saved_logs;

/* Appends the parts that can be replayed, oldest first. Fails if there is none. */
struct error *saved_logs_find(saved_logs *parts, const struct trace *trace,
			      const struct trace_image *image) MUST_CHECK;
void saved_logs_deinit(saved_logs *parts);

/* Has the log leave out the events from a count of ticks on, unless its first snapshot is later. */
void saved_log_end_before(struct saved_log *log, uint64_t ticks);
/* Has the log begin at the last snapshot before a time, if there is one. */
void saved_log_begin_at(struct saved_log *log, uint64_t time);
/* Has the log end at its first event after a time. If `tid` is not 0, it ends before that thread
 * does, which was at about that time. */
void saved_log_end_at(struct saved_log *log, uint64_t time, pid_t tid);

/* Returns the block with which a replay goes on. */
size_t saved_log_block_after(const struct saved_log *log, size_t block);
/* Returns the last snapshot that has made fewer ticks than this, or else the first. */
const struct value_snapshot *saved_log_snapshot_before(const struct saved_log *log, uint64_t ticks);
/* Adds to the error with which a replay has failed what the file says of likely causes. NULL passes
 * through. */
struct error *saved_log_explain(const struct saved_log *log, struct error *error);
