/* A whole run, written as it goes: every process and thread that is recorded, into one trace. */
#pragma once

#include "decoder/calls/call_sieve.h"
#include "server/record/sink.h"
#include "server/save/chunks.h"

struct journal_options {
	bool timed_calls;
	const struct sieve_rules *filter; /* NULL to keep everything */
	const char *left_out;             /* the filter in words */
	const char *threads;              /* those asked for, or NULL for all */
};

struct journal;

/* Borrows what the options point to. */
struct journal *journal_create(const struct journal_options *options);
/* For recording_options. */
struct sink *journal_sink(struct journal *journal);
/* Comes before any thread is recorded. The caller keeps `fd`. */
void journal_begin(struct journal *journal, struct tracer *tracer, struct recording *recording,
		   int fd);

/* Takes note of each of the tracer's events. */
void journal_observe(struct journal *journal, const struct event *event);
/* Writes out, now and then, what would be lost if we were killed. Returns when to be called again,
 * in CLOCK_MONOTONIC ns; call it also whenever the tracer has woken. */
uint64_t journal_tick(struct journal *journal);
/* Where other parts of the server put chunks of their own, from the tracer's thread. */
struct chunk_sink journal_chunks(struct journal *journal);
/* Stops or resumes keeping the history of all threads, which it pauses. What is left out is a gap.
 * It may be called before journal_begin too. */
void journal_keep_history(struct journal *journal, bool keep);
/* The errno with which writing has failed, or 0. */
int journal_failure(struct journal *journal);
/* The threads that are left are about to be detached, and do not end. */
void journal_leave(struct journal *journal);
/* Completes the file and frees the journal. Destroy the tracer first. */
struct error *journal_finish(struct journal *journal) MUST_CHECK;
