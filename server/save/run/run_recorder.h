/* A whole run, written as it goes: every process and thread that is recorded, into one trace. */
#pragma once

#include "decoder/calls/record_filter.h"
#include "server/record/sink.h"
#include "server/save/chunks.h"

struct run_recorder_options {
	bool timed_calls;
	const struct record_filter_rules *filter; /* NULL to keep everything */
	const char *left_out;                     /* the filter in words */
	const char *threads;                      /* those asked for, or NULL for all */
};

struct run_recorder;

/* Borrows what the options point to. */
struct run_recorder *run_recorder_create(const struct run_recorder_options *options);
/* For recording_options. */
struct sink *run_recorder_sink(struct run_recorder *run);
/* Comes before any thread is recorded. The caller keeps `fd`. */
void run_recorder_begin(struct run_recorder *run, struct tracer *tracer,
			struct recording *recording, int fd);

/* Takes note of each of the tracer's events. */
void run_recorder_observe(struct run_recorder *run, const struct event *event);
/* Writes out, now and then, what would be lost if we were killed. Returns when to be called again,
 * in CLOCK_MONOTONIC ns; call it also whenever the tracer has woken. */
uint64_t run_recorder_tick(struct run_recorder *run);
/* Where other parts of the server put chunks of their own, from the tracer's thread. */
struct chunk_sink run_recorder_chunks(struct run_recorder *run);
/* Stops or resumes keeping the history of all threads, which it pauses. What is left out is a gap.
 * It may be called before run_recorder_begin too. */
void run_recorder_keep_history(struct run_recorder *run, bool keep);
/* The errno with which writing has failed, or 0. */
int run_recorder_failure(struct run_recorder *run);
/* The threads that are left are about to be detached, and do not end. */
void run_recorder_leave(struct run_recorder *run);
/* Completes the file and frees the journal. Destroy the tracer first. */
struct error *run_recorder_finish(struct run_recorder *run) MUST_CHECK;
