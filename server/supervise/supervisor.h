/* What `run`, `record` and `live` share: one recorded program or attached process, with all its
 * children, that no debugger looks at. A command embeds `struct supervisor` in its own state. */
#pragma once

#include "base/command.h"
#include "server/record/thread_choice.h"
#include "server/supervise/crash_monitor.h"
#include "server/supervise/relay.h"

#define NO_DEADLINE UINT64_MAX

struct supervision {
	struct recording_options recording;
	pid_t pid;           /* to attach to, or 0 */
	const char *threads; /* a glob of those to record, or NULL */
	uint64_t duration;   /* in ns; 0 for no limit */
	struct probe_options probes;
};

/* -p and --duration, over a struct supervision. */
extern const struct option_spec attach_option_specs[];

struct supervisor;

/* Each may be NULL. */
struct supervisor_hooks {
	/* The first process is halted, and is about to be recorded. */
	struct error *(*begin)(struct supervisor *supervisor, struct process *process);
	/* Returns false to have the event's thread go on as it would alone. */
	bool (*handle)(struct supervisor *supervisor, const struct event *event);
	/* Does what is due, and returns when to be called again at the latest, in CLOCK_MONOTONIC
	 * ns. */
	uint64_t (*tick)(struct supervisor *supervisor);
	/* We were sent `own_signal`. */
	void (*requested)(struct supervisor *supervisor);
	/* Every process that is left is about to be detached. `why` is NULL if the first has ended,
	 * or must not be saved. */
	void (*leave)(struct supervisor *supervisor, const char *why);
};

struct supervisor {
	/* From the command. */
	const struct supervisor_hooks *hooks;
	int own_signal;          /* that is not passed on, or 0 */
	bool awaits_others;      /* give other processes a moment to end with the first */
	const char *stop_reason; /* set it to end an attach */

	struct run_recorder *run_recorder; /* one of these two takes the hits of probes */
	struct crash_monitor *monitor;

	struct probes *probes;
	/* Without a monitor from the command, this one saves the cores for `do snapshot`. */
	struct crash_monitor *own_monitor;
	struct crash_monitor_options own_options;
	struct tracer *tracer;
	struct recording *recording;
	struct thread_choice *choice;
	struct relay relay;
	pid_t pid; /* of the first process */
	bool ended;
	int status; /* its wait status; 0 if it runs on */
};

/* Returns a usage error unless there is exactly one of a program and a pid. */
struct error *supervision_check(const struct supervision *options,
				const struct invocation *invocation) MUST_CHECK;
/* Returns when the first process has ended or been left, with nothing traced any more. */
struct error *supervise(struct supervisor *supervisor, const struct supervision *options,
			char *const *argv) MUST_CHECK;
