/* The state of the live target, which the live*.c files share. */
#pragma once

#include "server/record/thread_choice.h"
#include "server/save/core/core_trace.h"
#include "server/target/live.h"

struct live {
	struct target target;
	struct live_options options;
	struct tracer *tracer;
	struct recording *recording;
	struct core_trace *core_trace;
	struct thread_choice *choice;
	struct live_past *past;        /* NULL without values */
	VECTOR(struct event) deferred; /* events of other processes that came during a launch */
	pid_t newest;                  /* the last program launched, until the next resume */
	pid_t has_terminal;            /* the process group that has the terminal from us, or 0 */
};

static inline struct live *live_of(struct target *target)
{
	return CONTAINER_OF(target, struct live, target);
}

extern const struct target_ops live_ops;
extern const struct target_write live_write_ops;
extern const struct target_run live_run_ops;
extern const struct target_launch live_launch_ops;
extern const struct target_record live_record_ops;

/* live_thread and live_process return NULL for an id that is gone; live_get_thread fails. */
#define live_thread(target, tid) tracer_find_thread(live_of(target)->tracer, tid)
#define live_process(target, pid) tracer_find_process(live_of(target)->tracer, pid)
struct error *live_get_thread(struct target *target, pid_t tid, struct thread **thread) MUST_CHECK;

/* Returns a guest of process `host`, or NULL. A guest is a process that shares its host's memory
 * without being a thread or a vfork child, and the client sees it as a thread of the host. */
struct process *live_find_guest(struct live *live, pid_t host);

/* Gives the terminal to the program that was just launched, if any. In a background process group
 * the program would be stopped when it read the terminal. */
void live_lend_terminal(struct live *live);
/* Takes the terminal back, if process group `from` has it. */
void live_reclaim_terminal(struct live *live, pid_t from);

/* Starts to capture values, and gives the target hooks that can show the past. Destroy the tracer
 * before the result. */
struct error *live_past_create(struct live *live) MUST_CHECK;
void live_past_destroy(struct live *live);

/* Implements target_ops.read_trace. */
struct error *live_read_trace(struct target *target, pid_t pid, struct buffer *trace) MUST_CHECK;
