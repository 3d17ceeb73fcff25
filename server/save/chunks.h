/* The chunks that describe a live process, for the trace in a core and for a whole run alike. */
#pragma once

#include "decoder/format/trace_writer.h"
#include "server/process/modules.h"
#include "server/process/unwind.h"
#include "server/record/recording.h"

struct thread_name {
	char text[32];
};

/* These are the fields of /proc/TID/stat, numbered as in proc(5). */
enum {
	STAT_PARENT = 4,
	STAT_GROUP = 5,
	STAT_SESSION = 6,
	STAT_FLAGS = 9,
	STAT_USER_TIME = 14,
	STAT_SYSTEM_TIME = 15,
	STAT_NICE = 19,
	STAT_STACK_START = 28,
	STAT_PENDING = 31,
	STAT_BLOCKED = 32,
	STAT_CPU = 39,
	STAT_FIELDS,
};

struct stat_fields {
	char name[64];
	int64_t at[STAT_FIELDS];
};

/* If the thread is gone, the name is empty, STAT_CPU is -1 and the other fields are 0. */
struct stat_fields thread_read_stat(pid_t tid);
/* Empty if the thread is gone. */
struct thread_name thread_read_name(pid_t tid);
/* Appends the path of the process's executable, or nothing if that cannot be had. */
void process_read_program(const struct process *process, struct buffer *path);

/* Returns the folder through which to find the files of a thread in a container, or NULL if it sees
 * the files that we see. The caller frees the path. */
char *foreign_root(pid_t tid);

/* Returns how a process came to be recorded. `parent` made its first thread, or is NULL. */
enum process_origin process_origin_of(const struct process *process, const struct thread *parent);
/* Unwinds a thread whose history is about to start. An attach starts a process's threads in turn,
 * so they share `*unwinder`, which is made for the first of them and destroyed after the last. */
struct backtrace thread_unwind_at_start(struct thread *thread, struct unwinder **unwinder);

/* A chunk_sink is where chunks go. `take` borrows the chunk only for the call. */
struct chunk_sink {
	void (*take)(void *context, const struct chunk *chunk);
	void *context;
};

struct chunk_sink chunk_sink_to_writer(struct trace_writer *writer);

static inline void chunk_sink_take(struct chunk_sink sink, const struct chunk *chunk)
{
	sink.take(sink.context, chunk);
}

/* Each chunk_for_ function makes one chunk and gives it to `sink`. chunk_for_recording adds the
 * writer and the CPU to what `about` says, and the recorder if it names none. */
void chunk_for_recording(struct chunk_sink sink, const struct recording *recording,
			 struct chunk_recording about);
void chunk_for_process(struct chunk_sink sink, const struct process *process,
		       enum process_origin origin, uint64_t time);
/* Where the trace needs the mapping's contents, they are read from `process`. Pass NULL for a
 * mapping that has gone. */
void chunk_for_code(struct chunk_sink sink, const struct recording *recording, pid_t pid,
		    const struct code_map *map, struct process *process);
void chunk_for_unmapping(struct chunk_sink sink, pid_t pid, struct range range);
void chunk_for_signal(struct chunk_sink sink, pid_t tid, const siginfo_t *info, uint64_t time);
void chunk_for_stack(struct chunk_sink sink, pid_t tid, const struct backtrace *stack);
