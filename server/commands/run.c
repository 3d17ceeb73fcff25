/* trstub run records a program's last instructions, and saves them in a core when it crashes. */
#include <stdio.h>
#include <strings.h>

#include "base/units.h"
#include "server/commands/commands.h"
#include "server/supervise/supervisor.h"

#define DEFAULT_WINDOW UINT64_C(5000000000)

struct run_settings {
	struct supervision supervision;
	struct crash_monitor_options monitor;
	int snapshot_signal;
};

static struct error *run_program(struct invocation *invocation)
{
	struct run_settings *settings = invocation->settings;
	settings->supervision.values |= settings->supervision.chaos;
	TRY(supervision_check(&settings->supervision, invocation));
	if (settings->supervision.window && !settings->supervision.values)
		return usage_error("--window goes with --values");
	settings->supervision.window = settings->supervision.window ?: DEFAULT_WINDOW;
	CLEANUP(crash_monitor_destroy) struct crash_monitor *monitor = NULL;
	TRY(crash_monitor_create(&settings->monitor, &monitor));
	settings->supervision.recording.sink =
		core_trace_sink(crash_monitor_taker(monitor)->core_trace);
	struct supervisor supervisor = {.own_signal = settings->snapshot_signal,
					.monitor = monitor};
	TRY(supervise(&supervisor, &settings->supervision, invocation->operands));
	invocation->status = supervisor.ended ? supervisor_end_like(&supervisor)
					      : crash_monitor_has_failed(monitor);
	return NULL;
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
	{"Recording", attach_option_specs, offsetof(struct run_settings, supervision)},
	{NULL, thread_option_specs, offsetof(struct run_settings, supervision.threads)},
	{NULL, recorder_option_specs, offsetof(struct run_settings, supervision.recording)},
	{0},
};

const struct command run_command = {
	.name = "run",
	.usage = "[OPTION...] -- PROG [ARG...]\n"
		 "[OPTION...] -p PID",
	.summary = "keep each thread's last instructions, and save them on a crash",
	.details =
		"Record a program and its children. When one crashes, print its last calls and\n"
		"save a core in which GDB can step backwards. With -p, Ctrl-C saves and detaches.\n"
		"\n"
		"trstub ends as the program does, with its exit status or its signal. Processes\n"
		"that outlive it are detached and carry on. If an attached process dies of\n"
		"signal N, trstub exits with 128+N.",
	.groups = groups,
	.order = OPTIONS_FIRST,
	.settings_size = sizeof(struct run_settings),
	.defaults = &(const struct run_settings){.monitor.max_snapshots = DEFAULT_MAX_SNAPSHOTS},
	.run = run_program,
};
