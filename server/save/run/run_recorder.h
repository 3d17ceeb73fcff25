/* A whole run, written as it goes: every process and thread that is recorded, into one trace. */
#pragma once

#include "decoder/calls/record_filter.h"
#include "server/record/sink.h"
#include "server/save/chunks.h"

struct run_recorder_options {
	bool timed_calls;
	const struct record_filter_rules *filter; /* NULL to keep everything */
	const char *left_out;                     /* the filter in words */
	const char *threads;                      /* the threads asked for, or NULL for all */
	bool values;                              /* keep the logs of capture.h, and no history */
	/* Unless it is NULL, this may change each chunk but those of history, and returns false to
	 * drop it. A thread's history is then that of the thread that its CHUNK_THREAD names. */
	bool (*rewrite)(void *context, struct chunk *chunk);
	void *context;
};

struct run_recorder;

/* Creates a run recorder, which borrows what the options point to. */
struct run_recorder *run_recorder_create(const struct run_recorder_options *options);
/* Returns the sink to put in recording_options. */
struct sink *run_recorder_sink(struct run_recorder *run);
/* Starts the trace in `fd`, which the caller keeps. Call this before any thread is recorded. */
void run_recorder_begin(struct run_recorder *run, struct tracer *tracer,
			struct recording *recording, int fd);

/* Takes note of each of the tracer's events. */
void run_recorder_observe(struct run_recorder *run, const struct event *event);
/* Writes out, now and then, what would be lost if we were killed. Returns the time for the next
 * call, in CLOCK_MONOTONIC nanoseconds. Call it also whenever the tracer has woken. */
uint64_t run_recorder_tick(struct run_recorder *run);
/* Returns a sink in which other parts of the server put chunks of their own, from the tracer's
 * thread. */
struct chunk_sink run_recorder_chunks(struct run_recorder *run);
/* Stops or resumes keeping the history of all threads, which it pauses. What is left out is a gap.
 * This may be called before run_recorder_begin too. */
void run_recorder_keep_history(struct run_recorder *run, bool keep);
/* Returns the errno with which writing has failed, or 0. */
int run_recorder_failure(struct run_recorder *run);
/* Says that the remaining threads are about to be detached, so that the trace does not show them as
 * ending. */
void run_recorder_leave(struct run_recorder *run);
/* Completes the file and frees the run recorder. The tracer must have been destroyed first. */
struct error *run_recorder_finish(struct run_recorder *run) MUST_CHECK;
