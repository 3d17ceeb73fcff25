/* What ring_reader.c and ring_hits.c share. */
#pragma once

#include "server/probe/kernel/ring_reader.h"

struct ring_reader {
	struct ring_reader_options options;
	ring_pages pages;
	struct ring_log *log;
	struct map followed;      /* a recorded thread's id, to its struct thread */
	struct map syscall_sites; /* a system call's number, to its routine */
	VECTOR(pid_t) waiting;    /* threads with hits that may be waiting for their stacks */
	pid_t own_pid;
	uint64_t read_to;
	uint64_t next_read; /* this and the next are in CLOCK_MONOTONIC ns */
	uint64_t next_flush;
};

/* These two are the hooks `take` and `forget` of the log, whose context is the reader. */
void ring_hits_take(void *context, struct ring_task *task, const struct ring_record *record);
void ring_hits_forget(void *context, struct ring_task *task);
/* Gives up on the stacks of the hits from before `time`. */
void ring_hits_stop_waiting(struct ring_reader *reader, uint64_t time);
