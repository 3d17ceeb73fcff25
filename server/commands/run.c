/* trstub run records a program's last instructions, and saves them in a core when it crashes. */
#include <stdio.h>
#include <strings.h>
#include <sys/wait.h>

#include "base/units.h"
#include "server/commands/commands.h"
#include "server/commands/system.h"

#define DEFAULT_WINDOW UINT64_C(5000000000)

struct run_settings {
	struct supervision supervision;
	struct crash_monitor_options monitor;
	int snapshot_signal;
};

struct run_job {
	struct supervisor supervisor;
	struct flight_job machine; /* zeros without --system */
};

static struct flight *flight_of(struct supervisor *supervisor)
{
	return CONTAINER_OF(supervisor, struct run_job, supervisor)->machine.flight;
}

static struct error *start_flight(struct supervisor *supervisor)
{
	return flight_start(flight_of(supervisor));
}

static void save_flight(struct supervisor *supervisor)
{
	flight_save(flight_of(supervisor), "snapshot, as a signal to trstub asked");
}

static uint64_t tick_flight(struct supervisor *supervisor)
{
	return flight_tick(flight_of(supervisor));
}

/* -o then names the machine's trace, and any core of the program goes beside it. */
static struct error *prepare_flight(struct run_settings *settings, struct run_job *job)
{
	struct crash_monitor_options *monitor = &settings->monitor;
	TRY(flight_job_init(
		&job->machine, &settings->supervision.probes,
		&(struct flight_options){monitor->output, monitor->keep, monitor->max_snapshots}));
	monitor->output = flight_folder(job->machine.flight);
	job->supervisor = (struct supervisor){.own_signal = settings->snapshot_signal ?: SIGUSR1,
					      .begin = start_flight,
					      .signalled = save_flight,
					      .tick = tick_flight};
	return NULL;
}

static struct error *run_supervised(struct invocation *invocation, struct run_job *job)
{
	struct run_settings *settings = invocation->settings;
	struct supervisor *supervisor = &job->supervisor;
	CLEANUP(crash_monitor_destroy) struct crash_monitor *monitor = NULL;
	TRY(crash_monitor_create(&settings->monitor, &monitor));
	settings->supervision.recording.sink =
		core_trace_sink(crash_monitor_taker(monitor)->core_trace);
	supervisor->monitor = monitor;
	TRY(supervise(supervisor, &settings->supervision, invocation->operands));
	invocation->status = crash_monitor_has_failed(monitor);
	if (!job->machine.flight)
		return NULL;
	flight_finish_watching(job->machine.flight);
	if (!supervisor->ended)
		flight_save(job->machine.flight, supervisor->stop_reason ?: "--duration is over");
	else if (WIFSIGNALED(supervisor->status) ||
		 (supervisor->status && settings->monitor.on_exit))
		flight_save(job->machine.flight, "the program failed");
	return NULL;
}

static struct error *run_program(struct invocation *invocation)
{
	struct run_settings *settings = invocation->settings;
	const struct probe_options *probes = &settings->supervision.probes;
	settings->supervision.values |= settings->supervision.chaos;
	TRY(supervision_check(&settings->supervision, invocation));
	if (settings->supervision.window && !settings->supervision.values)
		return usage_error("--window goes with --values");
	settings->supervision.window = settings->supervision.window ?: DEFAULT_WINDOW;
	if (!probes->kernel.system && (probes->events.count || probes->kernel.depth))
		return usage_error("a core holds nothing of -E or -K; add --system, or use trstub "
				   "record");
	struct run_job job = {.supervisor.own_signal = settings->snapshot_signal};
	struct error *error = probes->kernel.system ? prepare_flight(settings, &job) : NULL;
	if (!error && (invocation->count || settings->supervision.pids.count))
		error = run_supervised(invocation, &job);
	else if (!error)
		error = flight_job_run_alone(&job.machine, &settings->supervision,
					     job.supervisor.own_signal);
	invocation->status |= job.machine.flight && flight_has_failed(job.machine.flight);
	/* The kernel is put back first, since trstub may now die as the program did. */
	flight_job_deinit(&job.machine);
	if (!error && job.supervisor.ended)
		invocation->status = supervisor_end_like(&job.supervisor);
	return error;
}

static int signal_named(const char *name)
{
	name += strncasecmp(name, "SIG", 3) ? 0 : 3;
	for (int number = 1; number < NSIG; number++) {
		char realtime[24];
		snprintf(realtime, sizeof(realtime), number == SIGRTMIN ? "RTMIN" : "RTMIN+%d",
			 number - SIGRTMIN);
		const char *known = number >= SIGRTMIN ? realtime : sigabbrev_np(number);
		if (known && !strcasecmp(name, known))
			return number;
	}
	uint64_t number = 0;
	error_free(units_parse_count(name, &number));
	return number < NSIG ? (int)number : 0;
}

static struct error *option_signal(const char *text, void *field)
{
	int number = *(int *)field = signal_named(text);
	if (!number)
		return error_new("'%s' is no signal; give one such as USR1", text);
	if (number == SIGKILL || number == SIGSTOP || number == SIGCHLD ||
	    (number > SIGSYS && number < SIGRTMIN))
		return error_new("trstub cannot take %s as a request; use USR1 or USR2", text);
	return NULL;
}

static struct error *option_positive(const char *text, void *field)
{
	TRY(option_count(text, field));
	return *(uint64_t *)field ? NULL : error_new("give 1 or more");
}

static struct error *option_window(const char *text, void *field)
{
	TRY(option_time(text, field));
	return *(uint64_t *)field ? NULL
				  : error_new("give a time above zero, such as 500ms or 10s");
}

#define FIELD(name) .offset = offsetof(struct run_settings, name)

static const struct option_spec saving_specs[] = {
	{"output", 'o', "FILE|DIR/", option_text, FIELD(monitor.output),
	 "where to save; by default trstub.PID.core"},
	{"keep", 0, "N", option_positive, FIELD(monitor.keep),
	 "remove all but the newest N cores in the folder"},
	{"kernel-core", 0, NULL, option_set, FIELD(monitor.kernel_core),
	 "let the kernel dump its core too"},
	{0},
};

static const struct option_spec snapshot_specs[] = {
	{"on-exit", 0, NULL, option_set, FIELD(monitor.on_exit),
	 "save at a non-zero exit too, and at any fatal signal"},
	{"snapshot-on", 0, "FUNC", option_list, FIELD(supervision.probes.snapshot_on),
	 "save and go on at each call to FUNC"},
	{"slower-than", 0, "FUNC=T", option_list, FIELD(supervision.probes.slower_than),
	 "save and go on when a call to FUNC has taken T"},
	{"snapshot-on-signal", 0, "SIG", option_signal, FIELD(snapshot_signal),
	 "save and go on when trstub gets SIG"},
	{"max-snapshots", 0, "N", option_positive, FIELD(monitor.max_snapshots),
	 "take no more than N; by default 10"},
	{0},
};

static const struct option_spec value_specs[] = {
	{"values", 0, NULL, option_set, FIELD(supervision.values),
	 "record values too, so that GDB can run a core backwards with variables and watchpoints"},
	{"window", 0, "T", option_window, FIELD(supervision.window),
	 "with --values: replay at least the last T of running time; by default 5s"},
	{0},
};

static const struct option_group groups[] = {
	{"Saving", saving_specs},
	{"Values", value_specs},
	{NULL, chaos_option_specs, offsetof(struct run_settings, supervision.chaos)},
	{"Snapshots", snapshot_specs},
	{"Probes (a core keeps the latest hits)", probe_option_specs,
	 offsetof(struct run_settings, supervision.probes)},
	{"The whole machine (-E and -K go with --system)", probe_kernel_option_specs,
	 offsetof(struct run_settings, supervision.probes)},
	{"Recording", attach_option_specs, offsetof(struct run_settings, supervision)},
	{NULL, thread_option_specs, offsetof(struct run_settings, supervision.threads)},
	{NULL, recorder_option_specs, offsetof(struct run_settings, supervision.recording)},
	{0},
};

const struct command run_command = {
	.name = "run",
	.usage = "[OPTION...] -- PROG [ARG...]\n"
		 "[OPTION...] -p PID\n"
		 "[OPTION...] --system",
	.summary = "keep each thread's last instructions, and save them on a crash",
	.details =
		"Record a program and its children. When one crashes, print its last calls and\n"
		"save a core in which GDB can step backwards. With -p, Ctrl-C saves and detaches.\n"
		"\n"
		"trstub ends as the program does, with its exit status or its signal. Processes\n"
		"that outlive it are detached and carry on. If an attached process dies of\n"
		"signal N, trstub exits with 128+N.\n"
		"\n"
		"With --system, keep the whole machine's latest events in the kernel's rings,\n"
		"and save them as a trace on SIGUSR1, on Ctrl-C, or at a probe's snapshot.",
	.groups = groups,
	.order = OPTIONS_FIRST,
	.settings_size = sizeof(struct run_settings),
	.defaults = &(const struct run_settings){.monitor.max_snapshots = DEFAULT_MAX_SNAPSHOTS},
	.run = run_program,
};
