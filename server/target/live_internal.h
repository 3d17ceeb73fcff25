/* The state behind live.h. */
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
	VECTOR(struct event) deferred; /* came from other processes during a launch */
	pid_t newest;                  /* the last program launched */
	pid_t has_terminal;            /* the process group that we gave it to, or 0 */
};

static inline struct live *live_of(struct target *target)
{
	return CONTAINER_OF(target, struct live, target);
}

/* live_launch.c */
struct error *live_launch(struct target *target, const struct target_launch *launch, pid_t *pid)
	MUST_CHECK;
struct error *live_attach(struct target *target, pid_t pid) MUST_CHECK;
/* A program in a background process group would be stopped when it reads the terminal. */
void live_lend_terminal(struct live *live);
void live_reclaim_terminal(struct live *live, pid_t from);

/* live_core.c */
struct error *live_read_trace(struct target *target, pid_t pid, struct buffer *trace) MUST_CHECK;
struct error *live_save_core(struct target *target, pid_t tid, const char *path,
			     struct buffer *text) MUST_CHECK;
