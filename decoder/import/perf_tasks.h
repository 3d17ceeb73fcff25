/* The processes and threads of a perf.data file, as its records tell of them one after another. */
#pragma once

#include "decoder/format/trace_writer.h"
#include "decoder/import/perf_records.h"

/* A program is one process, from its start or an exec to its end or the next exec. */
struct perf_program {
	size_t index;
	struct chunk_process about;
	const struct perf_program *previous; /* before the exec that began it, or NULL */
	VECTOR(struct perf_mapping) mappings;
	bool written;
};

struct perf_thread {
	size_t index;
	pid_t pid;
	pid_t tid;
	const char *name;
	uint64_t end_time; /* or 0 */

	/* These fields are for the user. */
	const struct perf_program *last_program;
	bool written;
};

/* A zeroed set is empty. */
struct perf_tasks {
	VECTOR(struct perf_program *) programs;
	VECTOR(struct perf_thread *) threads;
	struct map program_by_pid;
	struct map thread_by_tid;
};

void perf_tasks_deinit(struct perf_tasks *tasks);
void perf_tasks_apply(struct perf_tasks *tasks, const struct task_change *change);
/* These return the present one with that id, and add it if it is new. `pid` may be 0 if unknown. */
struct perf_program *perf_tasks_program(struct perf_tasks *tasks, pid_t pid);
struct perf_thread *perf_tasks_thread(struct perf_tasks *tasks, pid_t pid, pid_t tid);

/* Writes the program's CHUNK_PROCESS and mappings, unless that has been done. `time` is when its
 * history starts. */
void perf_program_write(struct perf_program *program, const struct perf_file *file, uint64_t time,
			struct trace_writer *writer);
