/* Recording of a tracer's threads, whichever recorder does it. Threads and children that a recorded
 * thread creates are recorded from their first instruction, with the same size. Each call works on
 * running threads too. */
#pragma once

#include "decoder/flow/hardware.h"
#include "server/record/program_choice.h"

#define RECORDING_MIN_SIZE UINT64_C(4096)
#define RECORDING_MAX_SIZE (UINT64_C(1) << 30)

struct chunk_recording;
struct recording;
struct sink;
struct thread_choice;

enum recorder_capability {
	RECORDER_TRANSLATES = 1, /* it runs probes inline, and can stamp each call and return */
	RECORDER_HAS_CLOCK = 2,  /* its history says when things happened */
	RECORDER_KEEPS_CODE = 4, /* its history holds the instructions that it names */
};

struct recording_options {
	const char *recorder;   /* a name; NULL or "auto" to choose */
	unsigned needs;         /* the capabilities that "auto" looks for */
	uint64_t size;          /* bytes of history for each thread; 0: the recorder's default */
	const char *stats_path; /* where to append a line as each process ends, or NULL */
	bool no_cache;          /* translations are neither read from files nor kept in them */
	uint64_t cache_size;    /* the bytes that those files may take; 0: the default */
	struct sink *sink;      /* borrowed; may be NULL */
	struct program_choice programs; /* its words are borrowed */
};

/* A point in one thread's history. A zeroed mark comes before all of it. */
struct history_mark {
	uint64_t generation;
	uint64_t position;
};

/* Returns the name of a recorder, in order of preference, or NULL past the last. */
const char *recording_recorder_at(size_t index);
/* Returns NULL if that recorder works on this machine, and otherwise why it does not. */
struct error *recording_check(size_t index) MUST_CHECK;
/* Whether `auto` may choose that recorder. */
bool recording_is_automatic(size_t index);
/* Returns false if the options name a recorder that lacks the capability. */
bool recording_allows(const struct recording_options *options, enum recorder_capability capability);

/* Fails if a named recorder is unknown or cannot work here. Destroy the tracer first. */
struct error *recording_create(struct tracer *tracer, const struct recording_options *options,
			       struct recording **recording) MUST_CHECK;
void recording_destroy(struct recording *recording);
/* Under `auto`, a process that can write its code is handed over from PT to another recorder. With
 * `process` NULL, these two describe the recorder with which each process starts. */
const char *recording_recorder_name(const struct recording *recording,
				    const struct process *process);
bool recording_keeps_code(const struct recording *recording, const struct process *process);
bool recording_can(const struct recording *recording, enum recorder_capability capability);
/* Fills in the CPU, if decoding depends on it. */
void recording_describe_cpu(const struct recording *recording, struct chunk_recording *about);

/* `size` is in bytes, and 0 for no preference. It is rounded up to a power of two within the limits
 * above. A thread that is recorded already keeps its history, and takes the new size if any. */
struct error *recording_start(struct recording *recording, struct thread *thread, uint64_t size)
	MUST_CHECK;
/* Whether the options leave out the program that the process now runs. Starting one of its threads
 * then takes effect only when that thread, or a child of it, starts a program that they take. */
bool recording_skips(struct recording *recording, struct process *process);
/* Whether the options have taken any program so far. */
bool recording_took_any(const struct recording *recording);
/* Drops the thread's history. */
void recording_stop(struct recording *recording, struct thread *thread);
/* The size really used, or 0 if the thread is not recorded. */
uint64_t recording_size(const struct thread *thread);

/* Packets as a CPU made them. */
struct raw_pt {
	const uint8_t *packets;
	size_t size;
	const struct pt_origin *origin;
};

/* What recording_read hands to its callback. */
struct history {
	struct flow *flow;
	struct history_mark end; /* equal to an earlier `end` if nothing ran in between */
	bool continues;          /* the flow starts at `since`; otherwise it is all there is */
	struct raw_pt raw_pt; /* the same history, if it is PT and all its code is still in place */
};

typedef struct error *history_fn(void *context, struct history *history);

/* Lends the history of a recorded thread to `use`, with the thread paused. `use` may read the
 * program's memory, and may take history->flow, leaving NULL, if it closes it before returning.
 * With `since` NULL, or no longer in the history, the flow starts at the oldest instruction. */
struct error *recording_read(struct recording *recording, struct thread *thread,
			     const struct history_mark *since, history_fn *use, void *context)
	MUST_CHECK;

/* Appends lines for `monitor status`: the recorder, and each process's threads and counts. */
void recording_describe(struct recording *recording, const struct thread_choice *choice,
			struct buffer *text);
