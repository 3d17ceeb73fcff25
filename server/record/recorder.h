/* What each recorder provides. recording.c chooses one, and keeps what is common to all: which
 * threads are recorded, at what size, and the counts for --stats. */
#pragma once

#include "decoder/flow/block_log.h"
#include "decoder/format/trace_writer.h"
#include "server/process/driver.h"
#include "server/record/sink.h"

struct recorder {
	const char *name;
	unsigned capabilities; /* a set of enum recorder_capability */
	uint64_t default_size;
	bool only_by_name; /* `auto` never chooses it */
	/* Returns NULL if the recorder works here, and otherwise why not. The hook may be NULL. */
	struct error *(*check)(void);
	/* Readies the tracer, before the recording starts to observe it. The hook may be NULL. */
	void (*open)(struct tracer *tracer, const struct recording_options *options);
	/* Starts a paused thread's history, or gives a new size to the history that it has. */
	struct error *(*start)(struct thread *thread, uint64_t size);
	/* Drops the history of a thread that is paused or gone. */
	void (*stop)(struct thread *thread);
	/* Frees what the recorder keeps at recorder_state, if anything. */
	void (*destroy)(void *state);
	/* Fills in the history of a paused thread, and calls `use`. */
	struct error *(*read)(struct thread *thread, const struct history_mark *since,
			      history_fn *use, void *context);
	/* A recorder that makes no block log serves history_range.h through `mark`, `oldest`,
	 * `hold` and `write`. `hold` may be NULL. */
	uint64_t (*mark)(struct thread *thread);
	uint64_t (*oldest)(struct thread *thread);
	void (*hold)(struct thread *thread, bool held);
	void (*write)(struct thread *thread, struct trace_writer *writer, uint64_t from,
		      uint64_t to);
	/* As recording_describe_cpu. May be NULL. */
	void (*describe_cpu)(struct chunk_recording *about);
	/* As recording_drain, for what is not in the thread's block log. May be NULL. */
	void (*drain)(struct thread *thread);
	/* A recorder that keeps no code has `must_hand_over`, for handover.h. It returns whether
	 * the thread's process can write its code, or is enabled to by `call`, which may be NULL.
	 * `holds` returns whether a hold of the thread's history is in force. */
	bool (*must_hand_over)(struct thread *thread, const struct syscall *call);
	bool (*holds)(struct thread *thread);
	const struct driver *driver; /* NULL if threads run natively, or `open` sets one */
	struct observer observer;
};

extern const struct recorder bts_recorder;
extern const struct recorder pt_recorder;
extern const struct recorder soft_recorder;
extern const struct recorder step_recorder;

/* These are the reasons for which a thread that runs natively may stop at its system calls. */
enum watch_reason {
	WATCH_CODE = 1,   /* see handover.h */
	WATCH_PTRACE = 2, /* see untraceable.h, for this one and the next */
	WATCH_PRIVILEGES = 4,
	WATCH_START = 8, /* it has started a program that is to be recorded */
};

/* What is kept for each thread. */
struct thread_recording {
	uint64_t size;         /* 0 unless the thread is recorded */
	uint64_t granted;      /* the size that the recorder gave instead, or 0 */
	struct logger *logger; /* its block log, if the recorder makes one */
	void *state;           /* the recorder's own */
	uint64_t deferred;     /* the size to record with after a program that is skipped, or 0 */
	unsigned watched;      /* a set of enum watch_reason */

	VECTOR(struct block_log) held; /* logs that history_range_hold has set aside */
	void *stream;                  /* the sink's own */
	uint64_t handed;               /* the position in the block log that the sink has reached */
};

/* What is counted and kept for each process. */
struct process_stats {
	bool recorded;       /* some thread of the process has been recorded */
	uint64_t blocks;     /* fragments that have been put into its caches */
	uint64_t reused;     /* those of them that had been translated before */
	uint64_t unrecorded; /* times that a thread ran on without the recorder */
	bool handed_over;    /* the recording's successor records it, and its later children */
	enum {
		PROGRAM_UNDECIDED,
		PROGRAM_TAKEN,
		PROGRAM_SKIPPED,
	} program;                 /* as of the latest exec */
	uint64_t started_as;       /* for program_choice_takes */
	uint64_t watch_paid_until; /* see handover.c; in CLOCK_MONOTONIC ns */
};

/* A thread's recording and a process's counts are made on first use. */
struct thread_recording *thread_recording_of(struct thread *thread);
struct process_stats *process_stats_of(struct process *process);
void thread_recording_watch(struct thread *thread, enum watch_reason reason, bool watched);
void thread_recording_drop_held(struct thread_recording *recorded);

/* Pointers that a software and a hardware recorder may each keep with the whole recording. */
void **recorder_state(const struct tracer *tracer);
void **recorder_hardware_state(const struct tracer *tracer);
/* Returns the recorder to which a process is handed over, or NULL if none ever is. */
const struct recorder *recorder_successor(const struct tracer *tracer);
/* Returns the descriptor that handover_begin made. */
int recorder_timer(const struct tracer *tracer);
const struct recorder *recorder_of(const struct thread *thread);
/* Returns the recording's sink, or NULL if it has none. */
struct sink *sink_of(const struct thread *thread);
/* Gives a sink that keeps everything the new words of the thread's block log. Call it, with the
 * lock of the paths held, before the log can wrap. */
void sink_hand_over(struct thread *thread, const struct path_table *paths);
