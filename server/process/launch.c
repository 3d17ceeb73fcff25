/* Starting a program under ptrace. */
#include <errno.h>
#include <fcntl.h>
#include <sys/personality.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "server/process/internal.h"
#include "server/process/program.h"

#define KILLED_AT_START "it was killed as it started"

#define QUERY_PERSONALITY 0xffffffff

static void restore_inherited(const struct inherited_state *inherited)
{
	for (int number = 1; number < NSIG; number++)
		signal(number, sigismember(&inherited->ignored, number) ? SIG_IGN : SIG_DFL);
	sigprocmask(SIG_SETMASK, &inherited->mask, NULL);
	setrlimit(RLIMIT_NOFILE, &inherited->descriptors);
}

static bool redirect(const int wanted[3])
{
	/* The descriptors are copied out of the way first, since one may be the target of
	 * another. */
	int copies[3];
	for (int fd = 0; fd < 3; fd++)
		copies[fd] = wanted[fd] < 0 ? -1 : fcntl(wanted[fd], F_DUPFD_CLOEXEC, 3);
	for (int fd = 0; fd < 3; fd++)
		if (wanted[fd] >= 0 && dup2(copies[fd], fd) < 0)
			return false;
	return true;
}

/* Runs in the child, which waits on `channel` until it is traced, and sends errno there if it
 * fails. */
static _Noreturn void become_program(const struct tracer *tracer, const struct launch *launch,
				     const char *path, int channel)
{
	char go;
	if (read(channel, &go, 1) != 1)
		_exit(EXIT_FAILURE);
	if (launch->own_process_group)
		setpgid(0, 0);
	if (launch->no_randomization)
		personality(personality(QUERY_PERSONALITY) | ADDR_NO_RANDOMIZE);
	if (redirect(launch->stdio) && (!launch->directory || chdir(launch->directory) == 0)) {
		restore_inherited(&tracer->inherited);
		execvpe(path, launch->argv, launch->envp ? launch->envp : environ);
	}
	int cause = errno;
	_exit(write(channel, &cause, sizeof(cause)) < 0 ? EXIT_FAILURE : 127);
}

static struct error *explain_failure(int channel)
{
	int cause;
	if (read(channel, &cause, sizeof(cause)) != sizeof(cause))
		return error_new(KILLED_AT_START);
	if (cause == ENOENT)
		return error_errno(cause, "its interpreter is missing (see its #! line, or the "
					  "dynamic loader that `file` names)");
	return error_errno(cause, "exec failed");
}

/* Runs the child to the end of its exec. Returns false if it ended instead. */
static bool run_to_first_instruction(struct tracer *tracer, pid_t pid)
{
	bool executed = false;
	for (int status; wait_for_thread(tracer, pid, &status) && WIFSTOPPED(status);) {
		if (WSTOPSIG(status) == SYSCALL_STOP)
			return true;
		executed |= status >> 16 == PTRACE_EVENT_EXEC;
		trace(executed ? PTRACE_SYSCALL : PTRACE_CONT, pid, 0,
		      status >> 16 ? 0 : WSTOPSIG(status));
	}
	return false;
}

static struct error *start(struct tracer *tracer, const struct launch *launch, pid_t *pid)
{
	AUTO_FREE char *path = NULL;
	TRY(program_find(launch->argv[0], launch->directory, &path));
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return error_errno(errno, "cannot make a socket");
	AUTO_CLOSE int channel = ends[0];
	*pid = fork();
	if (*pid == 0) {
		close(channel);
		become_program(tracer, launch, path, ends[1]);
	}
	int cause = errno;
	close(ends[1]);
	if (*pid < 0)
		return error_errno(cause, "cannot fork");

	struct error *error = seize(*pid, launch->dies_with_tracer);
	if (error) {
		kill(*pid, SIGKILL);
		waitpid(*pid, NULL, 0);
		return error;
	}
	send(channel, "", 1, MSG_NOSIGNAL);
	return run_to_first_instruction(tracer, *pid) ? NULL : explain_failure(channel);
}

struct error *tracer_launch(struct tracer *tracer, const struct launch *launch,
			    struct process **result)
{
	pid_t pid = 0;
	struct error *error = start(tracer, launch, &pid);
	if (!error) {
		struct process *process = process_create(tracer, pid, space_create(tracer, pid));
		process->dies_with_tracer = launch->dies_with_tracer;
		struct thread *thread = thread_create(process, pid);
		thread->stopped_at = STOPPED_AT_RETURN;
		if (thread_is_64_bit(thread)) {
			*result = process;
			return NULL;
		}
		bool has_registers = thread_registers(thread)->cs;
		process_kill(process);
		error = error_new(has_registers ? "its interpreter is a 32-bit program, and trstub "
						  "handles x86-64 only; use gdbserver for it"
						: KILLED_AT_START);
	}
	return error_wrap(error, "cannot run %s", launch->argv[0]);
}
