/* The live target's capability to start, attach to, kill and detach from processes.
 *
 * A program starts as under gdbserver: through a wrapper or a shell if asked, and with the
 * terminal. The shell is used only when it has something to do, since it changes the
 * environment. */
#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/options.h"
#include "base/printable.h"
#include "base/shell.h"
#include "server/process/program.h"
#include "server/target/live_internal.h"

void live_lend_terminal(struct live *live)
{
	pid_t group = live->newest;
	live->newest = 0;
	if (!group || !live->options.own_process_group || live->options.stdio[0] >= 0)
		return;
	pid_t owner = tcgetpgrp(STDIN_FILENO);
	if ((owner == getpgrp() || owner == live->has_terminal) &&
	    tcsetpgrp(STDIN_FILENO, group) == 0)
		live->has_terminal = group;
}

void live_reclaim_terminal(struct live *live, pid_t from)
{
	if (!from || from != live->has_terminal)
		return;
	tcsetpgrp(STDIN_FILENO, getpgrp());
	live->has_terminal = 0;
}

static struct error *record_if_asked(struct live *live, struct process *process)
{
	for (struct thread *thread = NULL;
	     live->options.record && (thread = process_next_thread(process, thread));)
		TRY(thread_choice_start(live->choice, thread, 0));
	return NULL;
}

static struct error *attach_process(struct target *target, pid_t pid)
{
	struct live *live = live_of(target);
	struct process *process = NULL;
	TRY(tracer_attach(live->tracer, pid, &process));
	struct error *error = record_if_asked(live, process);
	if (!error && process_pid(process) != pid)
		error = error_new("%d is a thread of process %d; attach to that", pid,
				  process_pid(process));
	if (error)
		process_detach(process);
	return error;
}

/* Waits for an event of process `pid`, and keeps those of other processes for later. */
static struct event next_event_of(struct live *live, pid_t pid)
{
	for (struct event event;;) {
		if (!tracer_next_event(live->tracer, &event))
			poll(&(struct pollfd){tracer_fd(live->tracer), POLLIN}, 1, -1);
		else if (event.pid != pid)
			vector_push(&live->deferred, event);
		else
			return event;
	}
}

/* Runs a shell or a wrapper through `execs` calls of exec, to the end of the one that starts the
 * program. */
static struct error *run_through(struct live *live, struct process *process, int execs)
{
	pid_t pid = process_pid(process);
	thread_resume(process_next_thread(process, NULL), &(struct resume){0});
	for (;;) {
		struct event event = next_event_of(live, pid);
		if (event.kind == EVENT_EXITED && WIFSIGNALED(event.status))
			return error_new("During startup program terminated with signal %d, %s.",
					 WTERMSIG(event.status), strsignal(WTERMSIG(event.status)));
		if (event.kind == EVENT_EXITED)
			return error_new("During startup program exited with code %d.",
					 WEXITSTATUS(event.status));
		if (!execs && event.kind != EVENT_SIGNAL)
			return NULL;
		if (event.kind == EVENT_FORK || event.kind == EVENT_VFORK) {
			struct process *child = tracer_find_process(live->tracer, event.child);
			if (child)
				process_detach(child);
		}
		execs -= event.kind == EVENT_EXEC;
		struct thread *thread = tracer_find_thread(live->tracer, event.tid);
		if (thread)
			thread_resume(thread,
				      &(struct resume){.step = !execs, .signal = event.signal});
	}
}

/* Returns the path to run. A bare name is looked for in the current folder before PATH, and a
 * relative path does not follow GDB's `set cwd`. */
static char *locate(const struct launch_request *launch)
{
	const char *name = launch->argv[0];
	struct stat status;
	if (name[0] == '/' || (strchr(name, '/') && !launch->directory) ||
	    stat(name, &status) < 0 || !S_ISREG(status.st_mode))
		return xstrdup(name);
	AUTO_FREE char *here = getcwd(NULL, 0);
	return xasprintf("%s/%s", here ? here : ".", name);
}

static char *shell_command(const struct launch_request *launch, const char *program)
{
	struct buffer command = {0};
	buffer_append_text(&command, "exec ");
	for (char *const *word = launch->wrapper; word && *word; word++)
		buffer_printf(&command, "%s ", *word); /* unquoted, as under gdbserver */
	shell_quote(&command, program);
	for (char *const *word = launch->argv + 1; *word; word++) {
		buffer_append_byte(&command, ' ');
		shell_quote(&command, *word);
	}
	if (launch->shell_arguments)
		buffer_printf(&command, " %s", launch->shell_arguments);
	return buffer_text(&command);
}

/* Builds the argv for a launch without a shell. `words` is a copy of the shell arguments, which
 * this function splits at spaces and which argv then points into. */
static void direct_command(const struct launch_request *launch, char *program, char *words,
			   word_list *argv)
{
	for (char *const *word = launch->wrapper; word && *word; word++)
		vector_push(argv, *word);
	vector_push(argv, program);
	for (char *const *word = launch->argv + 1; *word; word++)
		vector_push(argv, *word);
	for (char *word; (word = strsep(&words, " \t"));)
		if (*word)
			vector_push(argv, word);
	vector_push(argv, NULL);
}

/* Decides whether to go through the shell. Fails if the program is missing, unless a wrapper may
 * yet find it or the shell is to report that. */
static struct error *choose_shell(const struct live *live, const struct launch_request *launch,
				  const char *program, bool *shell)
{
	const char *arguments = launch->shell_arguments;
	*shell = launch->with_shell &&
		 (launch->wrapper || (arguments && strpbrk(arguments, "\n!\"#$&'()*;<>?[\\`{|~")));
	AUTO_FREE char *path = NULL;
	struct error *error = error_wrap(program_find(program, launch->directory, &path),
					 "cannot run %s", program);
	if (!error || error->number != ENOENT || !launch->with_shell || launch->directory ||
	    !(live->options.asks_shell || launch->wrapper))
		return error;
	if (!launch->wrapper && !is_printable(program)) /* The shell would echo the name raw. */
		return error;
	*shell = true;
	if (launch->wrapper) /* The wrapper may have a PATH or a root of its own. */
		error_free(error);
	else
		error_report(error);
	return NULL;
}

static struct error *start(struct live *live, const struct launch_request *request, pid_t *pid)
{
	AUTO_FREE char *program = locate(request);
	bool shell = false;
	TRY(choose_shell(live, request, program, &shell));
	AUTO_FREE char *text =
		shell ? shell_command(request, program) : xstrdup(request->shell_arguments ?: "");
	const char *named = getenv("SHELL");
	char *shell_argv[] = {named && *named ? (char *)named : "/bin/sh", "-c", text, NULL};
	AUTO_VECTOR word_list argv = {0};
	if (!shell)
		direct_command(request, program, text, &argv);
	struct launch launch = {
		.argv = shell ? shell_argv : argv.items,
		.envp = request->envp,
		.directory = request->directory,
		.no_randomization = request->no_randomization,
		.own_process_group = live->options.own_process_group,
		.dies_with_tracer = true,
	};
	memcpy(launch.stdio, live->options.stdio, sizeof(launch.stdio));
	struct process *process = NULL;
	TRY(tracer_launch(live->tracer, &launch, &process));
	*pid = process_pid(process);
	int execs = shell + (request->wrapper != NULL);
	return execs ? run_through(live, process, execs) : NULL;
}

static struct error *launch_process(struct target *target, const struct launch_request *launch,
				    pid_t *pid)
{
	struct live *live = live_of(target);
	TRY(start(live, launch, pid));
	live->options.asks_shell = false;
	struct process *process = tracer_find_process(live->tracer, *pid);
	struct thread *thread = process ? process_next_thread(process, NULL) : NULL;
	if (!thread)
		return error_new("%s was killed as it started", launch->argv[0]);
	struct error *error =
		thread_is_64_bit(thread)
			? record_if_asked(live, process)
			: error_new("the wrapper started a 32-bit program, and trstub "
				    "handles x86-64 only; use gdbserver for it");
	if (error)
		process_kill(process);
	else
		live->newest = *pid;
	return error;
}

static bool was_attached(struct target *target, pid_t pid)
{
	struct process *process = live_process(target, pid);
	return process && process_was_attached(process);
}

/* Kills or detaches from a process and its guests. */
static void release(struct target *target, pid_t pid, void (*how)(struct process *process))
{
	struct live *live = live_of(target);
	struct process *process = tracer_find_process(live->tracer, pid);
	if (process)
		how(process);
	while ((process = live_find_guest(live, pid)))
		how(process);
	live_reclaim_terminal(live, pid);
}

static void kill_process(struct target *target, pid_t pid)
{
	release(target, pid, process_kill);
}

static void detach_process(struct target *target, pid_t pid)
{
	release(target, pid, process_detach);
}

const struct target_launch live_launch_ops = {
	.start = launch_process,
	.attach = attach_process,
	.was_attached = was_attached,
	.kill = kill_process,
	.detach = detach_process,
};
