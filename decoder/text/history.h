/* Writes the last calls of threads as text, for `trview history`, the crash report and GDB's
 * `trstub history`. Each function appends whole lines. */
#pragma once

#include "decoder/calls/last_calls.h"

#define HISTORY_DEFAULT_LINES 30

struct history_options {
	const struct call_rules *rules; /* NULL for the default */
	size_t lines;                   /* of finished calls for each thread; 0 for the default */
	bool no_inlines;
};

/* Writes a heading, with the thread's signal if it took one; then its last calls; and then where it
 * stands. */
void history_write_thread(struct buffer *text, struct symbols *symbols,
			  const struct trace_thread *thread, const struct history_options *options);
/* Writes one line that says where in the program the thread is, and what it waits in. */
void history_write_whereabouts(struct buffer *text, struct symbols *symbols,
			       const struct trace_thread *thread);
/* Writes the crash report: the signalled thread, or else the first, in full, and then the
 * whereabouts of the others that are alive. */
void history_write_report(struct buffer *text, struct symbols *symbols);
/* Writes the last calls of several threads, in the order that the times of their system calls
 * give. */
void history_write_merged(struct buffer *text, struct symbols *symbols,
			  const struct trace_thread *const *threads, size_t count,
			  const struct history_options *options);
/* Writes the open calls, innermost first, as a debugger lists them. Unless `limit` is 0, frames in
 * the middle are left out so that `limit` remain. `real` is as for last_calls_read. */
void history_write_backtrace(struct buffer *text, struct symbols *symbols,
			     const struct trace_thread *thread, size_t limit,
			     const core_frames *real);
