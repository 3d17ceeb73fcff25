/* One thread's block log on its way into a trace.
 *
 * A piece of a trace must end at a known pc, and what a path did is known only from the word after
 * it. So the newest path is held back, and a piece can be ended at its start at any time, without
 * stopping the thread. Nothing here has a lock. */
#pragma once

#include "decoder/format/block_writer.h"

/* The streams whose logs name one path table share one path writer. */
struct shared_paths {
	const struct path_table *table;
	struct path_writer *writer;
	size_t users;
};

/* A stream_set holds what the streams of one trace share. */
struct stream_set {
	struct trace_writer *writer;
	VECTOR(struct shared_paths) tables;
};

/* To make a stream, set `set` and `tid` and zero the other fields. */
struct thread_stream {
	struct stream_set *set;
	pid_t tid;
	const struct path_table *table; /* the table that `blocks` was opened with */
	struct block_writer *blocks;
	VECTOR(uint32_t) held;
	address_t pc;         /* where the words given to `blocks` lead; 0 if unknown */
	bool pending;         /* `blocks` has had words since the last piece */
	address_t after_call; /* if not 0, the next path is a system call that leads here */
	bool hardware; /* the latest history was PT or BTS, in which an exec needs no event */
};

/* Call this when the table's ids are about to change meaning, after thread_stream_write_held for
 * each stream that uses the table. */
void stream_set_forget_ids(struct stream_set *set, const struct path_table *table);

/* Takes the next words of the thread's log. The caller must hold the table's lock. */
void thread_stream_append(struct thread_stream *stream, const struct path_table *table,
			  const uint32_t *words, size_t count);
/* Passes on the words that are held back, while their ids are still valid. The caller must hold the
 * table's lock. */
void thread_stream_write_held(struct thread_stream *stream, const struct path_table *table);
/* Ends a piece, if there is anything to put in it. */
void thread_stream_flush(struct thread_stream *stream);
/* Ends a piece, and stops using the set's trace writer. More words may follow, and go to the writer
 * that the set has by then. */
void thread_stream_close(struct thread_stream *stream);
/* Closes the old program's history, and starts the new one's with an exec. */
void thread_stream_exec(struct thread_stream *stream);
/* Adds a gap, to say that words have been dropped since the last seal. */
void thread_stream_gap(struct thread_stream *stream);
void thread_stream_deinit(struct thread_stream *stream);
