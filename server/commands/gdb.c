/* Implements `trstub gdb`. This process becomes GDB, so that the shell sees GDB's status and job
 * control works, and a child of it serves over a private unix socket. The program shares their
 * terminal. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/temporary.h"
#include "server/commands/commands.h"
#include "server/commands/program_file.h"
#include "server/commands/serve.h"
#include "server/process/program.h"
#include "server/save/chunks.h"

#define SCRIPTS "trstub_gdb.py"

struct gdb_settings {
	struct serve_settings serve;
	const char *gdb;
	pid_t pid;
};

/* The socket on which GDB reaches the stub, in a folder that only the user can enter. */
struct private_socket {
	char *folder;
	char *path;
	int ready; /* the stub writes a byte here when GDB can connect */
};

static void private_socket_deinit(struct private_socket *socket)
{
	if (socket->folder)
		rmdir(socket->folder);
	free(socket->folder);
	free(socket->path);
}

/* Falls back to /tmp from an awkward temporary folder: GDB's `target` takes no quotes, and a
 * socket's path must be short. */
static struct error *private_socket_init(struct private_socket *socket)
{
	const char *base = temporary_folder();
	if (base[0] != '/' || strlen(base) > 80 || strpbrk(base, ": \t\n"))
		base = "/tmp";
	socket->folder = xasprintf("%s/trstub-XXXXXX", base);
	if (!mkdtemp(socket->folder))
		return error_errno(
			errno, "cannot make a folder for GDB's socket in %s (set TMPDIR)", base);
	socket->path = xasprintf("%s/socket", socket->folder);
	return NULL;
}

static struct error *run_stub(struct gdb_settings *settings, struct private_socket *socket,
			      struct serve_subject subject)
{
	prctl(PR_SET_PDEATHSIG, SIGTERM); /* GDB may end without ever connecting. */
	struct server_options *server = &settings->serve.server;
	server->once = server->quiet = server->shares_terminal = true;
	server->multi = !subject.saved;
	settings->serve.live.record = true;
	AUTO_FREE char *comm = xasprintf("unix:%s", socket->path);
	return serve(&settings->serve, comm, subject, socket->ready);
}

/* This GDB command starts recording again in each new process. GDB stops recording when a process
 * ends, and `run` gives no chance to start again. The stub has recorded all along, so asking at the
 * first stop loses nothing. A GDB without Python refuses the command, and the user types `record
 * btrace`. */
static const char record_each_run[] =
	"python exec('''def trstub_record_each_run(event, seen={gdb.selected_inferior().pid}):\\n"
	"  pid = gdb.selected_inferior().pid\\n"
	"  if pid and pid not in seen:\\n"
	"    seen.add(pid)\\n"
	"    if not gdb.current_recording(): gdb.execute('record btrace')\\n"
	"gdb.events.stop.connect(trstub_record_each_run)''')";

static bool ends_options(const char *word)
{
	return !strcmp(word, "--") || !strcmp(word, "--args");
}

/* Returns the path of trstub's GDB scripts, in a build tree or as installed, or NULL. The caller
 * frees it. */
static char *find_scripts(void)
{
	char *found = program_file_beside_us("gdb-scripts/" SCRIPTS)
			      ?: program_file_beside_us("../lib/" PACKAGE "/" SCRIPTS);
	if (!found && access(PKGLIBDIR "/" SCRIPTS, R_OK) == 0)
		found = xstrdup(PKGLIBDIR "/" SCRIPTS);
	return found;
}

/* Appends two words to GDB's argv, which owns them: `option`, and `command` joined to
 * `argument`. */
static void add_command(word_list *words, const char *option, const char *command,
			const char *argument)
{
	vector_push(words, xstrdup(option));
	vector_push(words, xasprintf("%s%s", command, argument));
}

/* GDB reads a container's files through the stub, and any others faster by itself. trstub's scripts
 * always read files by themselves, and are told where the container's are. */
static void add_live_commands(word_list *words, const struct private_socket *socket, pid_t pid,
			      bool values)
{
	AUTO_FREE char *root = pid ? foreign_root(pid) : NULL;
	if (root)
		setenv("TRSTUB_SYSROOT", root, false);
	else
		add_command(words, "-iex", "set sysroot", "");
	add_command(words, "-ex", "target extended-remote ", socket->path);
	if (values) /* With `record btrace` on, GDB would go backwards by itself, with no values. */
		return;
	add_command(words, "-ex", "record btrace", "");
	add_command(words, "-ex", record_each_run, "");
}

/* With a sysroot GDB reads files through the stub, which knows where each of them is. GDB starts
 * replay by itself. */
static void add_saved_commands(word_list *words, const struct private_socket *socket,
			       const struct saved_options *options, struct target *saved)
{
	CLEANUP(buffer_deinit) struct buffer folders = {0};
	saved_target_library_folders(saved, &folders);
	if (!options->sysroot && !saved_target_is_packed(saved))
		add_command(words, "-iex", "set sysroot", "");
	else if (options->sysroot)
		setenv("TRSTUB_SYSROOT", options->sysroot, true);
	if (folders.size)
		add_command(words, "-iex", "set solib-search-path ", buffer_text(&folders));
	if (saved->runs_backwards) /* A function call in a core waits for the replay to get there.
				    */
		add_command(words, "-iex", "set remotetimeout ", "600");
	add_command(words, "-ex", "target remote ", socket->path);
	/* GDB follows the links in a program's path, and /proc/PID/root would lead it to /. */
	if (saved_target_program(saved) && !saved_path_is_in_proc(saved_target_program(saved)))
		add_command(words, "-se", saved_target_program(saved), "");
}

/* GDB only reads the program's file, so for a script it is given the interpreter. The stub knows
 * what to run. */
static void add_program(word_list *words, char *const *argv)
{
	AUTO_FREE char *program = program_file_locate(argv[0]);
	vector_push(words, xstrdup("--args"));
	vector_push(words, program_file_interpreter(program, false) ?: xstrdup(program));
	while (*++argv)
		vector_push(words, xstrdup(*argv));
}

/* Executes GDB, and returns only on failure. The user's own commands come after ours, so they find
 * GDB connected. GDB is given the program's arguments so that `run` uses them again. */
static struct error *become_gdb(const char *gdb, const struct gdb_settings *settings,
				const struct private_socket *socket, char *const *options,
				struct serve_subject subject)
{
	AUTO_VECTOR word_list words = {0};
	add_command(&words, gdb, "-q", "");
	AUTO_FREE char *scripts = find_scripts();
	if (scripts)
		add_command(&words, "-iex", "source ", scripts);
	if (subject.saved)
		add_saved_commands(&words, socket, &settings->serve.saved, *subject.saved);
	else
		add_live_commands(&words, socket, subject.pid, settings->serve.live.values);
	if (scripts &&
	    (subject.saved ? (*subject.saved)->runs_backwards : settings->serve.live.values))
		add_command(&words, "-ex", "python use_values()", "");
	else if (scripts && subject.saved)
		add_command(&words, "-ex", "python widen_on_demand()", "");
	for (; *options && options != subject.argv && !ends_options(*options); options++)
		vector_push(&words, xstrdup(*options));
	if (subject.argv)
		add_program(&words, subject.argv);
	vector_push(&words, NULL);
	execvp(gdb, words.items);
	int cause = errno;
	vector_each(word, &words)
		free(*word);
	return error_errno(cause, "cannot run %s", gdb);
}

/* The program follows `--`, or comes first if GDB is given no options. */
static char *const *find_program(char *const *words)
{
	if (*words && **words != '-')
		return words;
	for (; *words; words++)
		if (ends_options(*words))
			return words[1] ? words + 1 : NULL;
	return NULL;
}

/* Values are the default, unless an option asks for what goes only without them. */
static bool wants_values(const struct gdb_settings *settings)
{
	const struct live_options *live = &settings->serve.live;
	return !settings->serve.saved.no_values &&
	       (live->values || live->chaos ||
		(!live->threads && !settings->serve.saved.no_auto_record &&
		 recording_allows(&live->recording, RECORDER_TRANSLATES)));
}

static struct error *run_gdb(struct invocation *invocation)
{
	struct gdb_settings *settings = invocation->settings;
	char *const *argv = find_program(invocation->operands);
	const char *core = settings->serve.saved.path;
	if (core ? settings->pid : !argv == !settings->pid)
		return usage_error(
			"give one of a program, as in 'trstub gdb -- ./prog', --pid and --core");
	if (settings->serve.live.chaos && (core || settings->serve.saved.no_values))
		return usage_error("--chaos needs a live program with values; leave out %s",
				   core ? "--core" : "--no-values");
	settings->serve.live.values = !core && wants_values(settings);
	CLEANUP(target_destroy) struct target *saved = NULL;
	if (core)
		TRY(serve_open_saved(&settings->serve, &saved));
	struct serve_subject subject = {argv, settings->pid, core ? &saved : NULL};
	AUTO_FREE char *gdb = NULL;
	TRY(error_wrap(program_find(settings->gdb, NULL, &gdb),
		       "cannot run %s (install GDB, or name one with --gdb)", settings->gdb));
	CLEANUP(private_socket_deinit) struct private_socket socket = {0};
	TRY(private_socket_init(&socket));
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_errno(errno, "cannot make a pipe");
	AUTO_CLOSE int waiting = ends[0];
	socket.ready = ends[1];
	pid_t stub = fork();
	if (stub == 0)
		return run_stub(settings, &socket,
				core ? (struct serve_subject){.saved = &saved} : subject);
	int cause = errno;
	close(socket.ready);
	if (stub < 0)
		return error_errno(cause, "cannot fork");
	char byte;
	if (read(waiting, &byte, 1) == 1)
		return become_gdb(gdb, settings, &socket, invocation->operands, subject);
	waitpid(stub, NULL, 0); /* The stub has said why it failed. */
	invocation->status = 1;
	return NULL;
}

#define FIELD(name) .offset = offsetof(struct gdb_settings, name)

static const struct option_spec specs[] = {
	{"gdb", 0, "PROGRAM", option_text, FIELD(gdb), "the GDB to start", "TRSTUB_GDB"},
	{"values", 0, NULL, option_set, FIELD(serve.live.values),
	 "record values, so that GDB has variables and watchpoints in the past (the default)",
	 "TRSTUB_VALUES"},
	{"no-values", 0, NULL, option_set, FIELD(serve.saved.no_values),
	 "record branches alone, with threads in parallel; --threads, --no-auto-record and any "
	 "recorder but soft imply this. Of a core, serve the branches, and run none of its code"},
	{"pid", 'p', "PID", option_pid, FIELD(pid), "attach to a running process"},
	{0},
};

static const struct option_group groups[] = {
	{"Options", specs},
	{NULL, chaos_option_specs, offsetof(struct gdb_settings, serve.live.chaos)},
	{NULL, recorder_option_specs, offsetof(struct gdb_settings, serve.live.recording)},
	{NULL, thread_option_specs, offsetof(struct gdb_settings, serve.live.threads)},
	{"Saved processes", saved_option_specs, offsetof(struct gdb_settings, serve)},
	{"Starting programs", launch_option_specs, offsetof(struct gdb_settings, serve)},
	{0},
};

const struct command gdb_command = {
	.name = "gdb",
	.usage = "[OPTION...] [GDB-OPTION...] -- PROG [ARG...]\n"
		 "[OPTION...] [GDB-OPTION...] --pid PID\n"
		 "[OPTION...] [GDB-OPTION...] --core FILE",
	.summary = "start GDB on a program, connected and recording",
	.details =
		"PROG stands at its first instruction, with its input and output on the\n"
		"terminal. Type 'continue' to go on, and 'run' to start again. With --core, GDB\n"
		"starts where the process was saved, and can step back from there. Options that\n"
		"are not listed here go to GDB.",
	.groups = groups,
	.order = OPTIONS_FORWARD,
	.settings_size = sizeof(struct gdb_settings),
	.defaults = &(const struct gdb_settings){.gdb = "gdb"},
	.run = run_gdb,
};
