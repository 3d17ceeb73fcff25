/* Reads the kernel's rings into a trace. A ring log does most of that; this part adds the hits of
 * kernel probes and of -E, fires their actions, and tells the log what the recorder has caused. */
#pragma once

#include "server/probe/kernel/kernel.h"
#include "server/save/chunks.h"

/* The rings are read this often, in ns. */
#define RING_READ_INTERVAL 10000000

struct ring_reader_options {
	struct kernel *kernel;
	struct chunk_sink sink; /* `take` is NULL if nothing is to be written */
	uint64_t start_time;    /* when the rings were switched on */
	bool after_the_fact;    /* the flight recorder is saving, and so no action fires */
	bool *tracing;          /* what `traceon` and `traceoff` set */
	void *context;
	/* If it is set, this gets each hit whose `snapshot` has fired. */
	void (*snapshot)(void *context, pid_t tid, const struct routine *routine);
	/* If it is set, this gets the hits of recorded threads, in place of the sink. */
	void (*keep)(struct thread *thread, const struct raw_hit *hit);
};

struct ring_reader;

/* Writes the first chunk of a trace that has no program. `reason` says why the rings' last records
 * are saved, and is empty for a whole recording. */
void ring_reader_describe_machine(struct chunk_sink sink, const char *reason);
/* The functions after this one do nothing if the reader is NULL. */
struct ring_reader *ring_reader_create(const struct ring_reader_options *options);
/* Takes the rest of the pages that it was given, up to the time `end`, and frees the reader. */
void ring_reader_finish(struct ring_reader **reader, uint64_t end);
/* Frees the reader, and writes nothing more. */
void ring_reader_discard(struct ring_reader **reader);
/* This is an ftrace_page_fn, whose context is the reader. */
void ring_reader_add_page(void *context, unsigned cpu, const uint8_t page[RING_PAGE_BYTES]);
/* Reads a folder's rings up to now. */
void ring_reader_drain(struct ring_reader *reader, struct ftrace_folder *folder);
/* Does that if it is due, and now and then writes the hits out. Returns when to be called again, in
 * CLOCK_MONOTONIC ns. */
uint64_t ring_reader_tick(struct ring_reader *reader, struct ftrace_folder *folder);

/* Says that a thread is halted and its records are all read, so that no stack is still to come. */
void ring_reader_settle(struct ring_reader *reader, pid_t tid);
/* Says that a halted thread is recorded, and has been described in the trace. */
void ring_reader_follow(struct ring_reader *reader, struct thread *thread);
/* The rings should have been drained first. */
void ring_reader_unfollow(struct ring_reader *reader, pid_t tid);
/* Notes that a ptrace stop of the thread has begun or, with `held` false, is about to end. */
void ring_reader_note_stop(struct ring_reader *reader, pid_t tid, bool held);
