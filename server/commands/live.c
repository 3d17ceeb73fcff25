/* trstub live records into a file with no name, and has `trview replay` show that file. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/temporary.h"
#include "server/commands/commands.h"
#include "server/commands/program_file.h"
#include "server/commands/record.h"
#include "server/process/program.h"

struct live_settings {
	struct supervision supervision;
	bool no_time;
};

/* The viewer starts with the output and the signal mask that trstub had before recording changed
 * them. */
struct viewer {
	char *path;
	int out;
	sigset_t mask;
};

static void viewer_deinit(struct viewer *viewer)
{
	free(viewer->path);
	cleanup_close(&viewer->out);
}

static struct error *viewer_init(struct viewer *viewer)
{
	*viewer = (struct viewer){.out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
	sigprocmask(SIG_BLOCK, NULL, &viewer->mask);
	AUTO_FREE char *beside = program_file_beside_us("trview");
	return error_wrap(program_find(beside ? beside : "trview", NULL, &viewer->path),
			  "trstub live needs trview");
}

/* Runs `trview replay OPTION... FILE` with the trace as its input, and gives its wait status. If
 * `trace` is -1, the viewer only checks the options, because --help follows them. */
static struct error *replay(const struct viewer *viewer, const word_list *options, int trace,
			    int *status)
{
	AUTO_VECTOR word_list words = {0};
	vector_push(&words, "trview");
	vector_push(&words, "replay");
	vector_append(&words, options->items, options->count);
	vector_push(&words, trace < 0 ? "--help" : "/dev/stdin");
	vector_push(&words, NULL);
	posix_spawn_file_actions_t actions;
	posix_spawn_file_actions_init(&actions);
	if (trace >= 0)
		posix_spawn_file_actions_adddup2(&actions, trace, STDIN_FILENO);
	if (trace >= 0 && viewer->out >= 0)
		posix_spawn_file_actions_adddup2(&actions, viewer->out, STDOUT_FILENO);
	else
		posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	posix_spawnattr_t attributes;
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &viewer->mask);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	pid_t child;
	int cause = posix_spawn(&child, viewer->path, &actions, &attributes, words.items, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	if (cause)
		return error_errno(cause, "cannot run %s", viewer->path);
	while (waitpid(child, status, 0) < 0 && errno == EINTR)
		;
	return NULL;
}

/* The program follows `--`, or comes first if there are no options for the replay. */
static void split_operands(const struct invocation *invocation, word_list *options,
			   struct invocation *rest)
{
	size_t count = 0;
	bool has_options = invocation->count && invocation->operands[0][0] == '-';
	while (has_options && count < invocation->count &&
	       strcmp(invocation->operands[count], "--") != 0)
		count++;
	*options = (word_list){invocation->operands, count};
	count += has_options && count < invocation->count;
	*rest = (struct invocation){.operands = invocation->operands + count,
				    .count = invocation->count - count};
}

static struct error *run_live(struct invocation *invocation)
{
	struct live_settings *settings = invocation->settings;
	word_list options;
	struct invocation program;
	split_operands(invocation, &options, &program);
	if (options.count && !program.count && !settings->supervision.pids.count)
		return usage_error("put -- before the program, as in 'trstub live -D 3 -- ./prog'");
	TRY(supervision_check(&settings->supervision, &program));
	CLEANUP(viewer_deinit) struct viewer viewer;
	TRY(viewer_init(&viewer));
	int status = 0;
	if (options.count)
		TRY(replay(&viewer, &options, -1, &status));
	if (status) { /* The viewer has said what is wrong. */
		invocation->status = 2;
		return NULL;
	}
	AUTO_CLOSE int trace = -1;
	TRY(temporary_open(&trace));
	struct record_job job = {&settings->supervision,
				 program.operands,
				 {!settings->no_time},
				 trace,
				 "the trace in TMPDIR"};
	TRY(record_whole_run(&job));
	TRY(replay(&viewer, &options, trace, &status));
	invocation->status = record_end_like(&job);
	if (!invocation->status && WIFEXITED(status))
		invocation->status = WEXITSTATUS(status);
	return NULL;
}

static const struct option_spec specs[] = {
	{"no-time", 0, NULL, option_set, offsetof(struct live_settings, no_time),
	 "show instructions in place of times, for speed"},
	{0},
};

static const struct option_group groups[] = {
	{"Recording", specs},
	{NULL, attach_option_specs, offsetof(struct live_settings, supervision)},
	{NULL, recorder_option_specs, offsetof(struct live_settings, supervision.recording)},
	{"Probes and events", probe_record_option_specs,
	 offsetof(struct live_settings, supervision.probes)},
	{NULL, probe_option_specs, offsetof(struct live_settings, supervision.probes)},
	{"The kernel", probe_kernel_option_specs,
	 offsetof(struct live_settings, supervision.probes)},
	{0},
};

const struct command live_command = {
	.name = "live",
	.usage = "[OPTION...] [FILTER...] -- PROG [ARG...]\n"
		 "[OPTION...] [FILTER...] -p PID",
	.summary = "record a whole run, and then show its calls",
	.details =
		"Record as 'trstub record' does, show the calls as 'trview replay' does, and keep\n"
		"no file. Options that are not listed here, such as -F, -N, -D and -t, go to\n"
		"'trview replay'.",
	.groups = groups,
	.order = OPTIONS_FORWARD,
	.settings_size = sizeof(struct live_settings),
	.run = run_live,
};
