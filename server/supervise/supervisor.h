/* The supervisor records one program, or attached processes, with all their children, when there is
 * no debugger. The commands `run`, `record` and `live` share it. */
#pragma once

#include "base/command.h"
#include "base/map.h"
#include "server/record/thread_choice.h"
#include "server/save/run/run_recorder.h"
#include "server/supervise/crash_monitor.h"
#include "server/supervise/relay.h"

#define NO_DEADLINE UINT64_MAX

struct supervision {
	struct recording_options recording;
	word_list pids;      /* the processes to attach to, if any */
	bool no_children;    /* leave out the children that those have already */
	const char *threads; /* globs for the threads to record, or NULL for all */
	uint64_t duration;   /* in ns; 0 for no limit */
	struct probe_options probes;
	bool values;
	bool chaos;      /* vary the turns of the threads at random; needs `values` */
	uint64_t window; /* the ns of running time that a core's values cover at least */
};

/* This table has -p, --no-children, --duration, --only and --skip, and fills a struct supervision.
 */
extern const struct option_spec attach_option_specs[];

struct supervisor {
	/* The command sets the fields down to `tick`, and zeros the others. */
	struct run_recorder *run_recorder; /* keeps the whole run; or NULL */
	struct crash_monitor *monitor;     /* saves cores; or NULL */
	int own_signal;                    /* a signal that asks the monitor for a snapshot, or 0 */
	const char *stop_reason;           /* `tick` may set this to end an attach */
	/* If it is set, `begin` comes when the first process is halted, and about to be recorded.
	 */
	struct error *(*begin)(struct supervisor *supervisor);
	/* If it is set, `end` comes when nothing is recorded any more, and before the kernel's
	 * tracer is put back, which takes a while. */
	void (*end)(struct supervisor *supervisor);
	/* If it is set, `signalled` gets `own_signal` in place of the monitor. */
	void (*signalled)(struct supervisor *supervisor);
	/* If it is set, `tick` does what is due, and returns when to be called again at the latest,
	 * in CLOCK_MONOTONIC ns. */
	uint64_t (*tick)(struct supervisor *supervisor);

	struct probes *probes;
	/* Without a monitor from the command, this one saves the cores for `do snapshot`. */
	struct crash_monitor *own_monitor;
	struct crash_monitor_options own_options;
	struct tracer *tracer;
	struct recording *recording;
	struct capturer *capturer; /* or NULL */
	struct thread_choice *choice;
	struct relay relay;
	struct map awaited; /* the pids of the program, or of those named with -p, that still run */
	bool attached;
	bool ended; /* all the awaited processes have ended */
	int status; /* the wait status of the first of them that failed, or 0 */
};

/* Returns a usage error unless there is exactly one of a program and a pid, or else --system. */
struct error *supervision_check(const struct supervision *options,
				const struct invocation *invocation) MUST_CHECK;
/* Runs the program or attaches, and returns when the awaited processes have ended or been detached.
 * Nothing is traced any more by then. */
struct error *supervise(struct supervisor *supervisor, const struct supervision *options,
			char *const *argv) MUST_CHECK;
/* Returns the exit status for trstub once `ended` is set. For an attached process that died of
 * signal N, that is 128 + N. If a program that trstub started did, trstub dies of the same signal,
 * since it stands in for the program. */
int supervisor_end_like(const struct supervisor *supervisor);
