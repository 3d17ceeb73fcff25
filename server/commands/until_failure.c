#include "server/commands/until_failure.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "server/supervise/relay.h"

/* Passes the signals that are sent to us on to the child, and returns its wait status. Those of the
 * terminal reach it by themselves. Stores any signal that asks for an end. */
static int await(pid_t child, const sigset_t *awaited, int *ending)
{
	int status = 0;
	for (siginfo_t info; waitpid(child, &status, WNOHANG) == 0;) {
		if (sigwaitinfo(awaited, &info) < 0 || info.si_signo == SIGCHLD)
			continue;
		if (info.si_code != SI_KERNEL)
			kill(child, info.si_signo);
		if (info.si_signo != SIGUSR1 && info.si_signo != SIGUSR2)
			*ending = info.si_signo;
	}
	return status;
}

struct error *until_failure(uint64_t most, uint64_t *run, int *exit_status)
{
	static const int passed[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};
	sigset_t awaited, before;
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGCHLD);
	for (size_t i = 0; i < ARRAY_SIZE(passed); i++) {
		struct sigaction action;
		if (sigaction(passed[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&awaited, passed[i]);
	}
	sigprocmask(SIG_BLOCK, &awaited, &before);
	sighandler_t for_children = signal(SIGCHLD, SIG_DFL);
	off_t input = lseek(STDIN_FILENO, 0, SEEK_CUR);
	int status = 0, ending = 0;
	for (*run = 0; *run < most && !status && !ending;) {
		++*run;
		if (input >= 0) /* Each run reads the same input, if that is a file. */
			lseek(STDIN_FILENO, input, SEEK_SET);
		pid_t child = fork();
		if (child < 0)
			return error_errno(errno, "cannot fork");
		if (child == 0) {
			prctl(PR_SET_PDEATHSIG, SIGKILL);
			signal(SIGCHLD, for_children);
			sigprocmask(SIG_SETMASK, &before, NULL);
			return NULL;
		}
		status = await(child, &awaited, &ending);
	}
	if (!status)
		notice("no run failed, of %" PRIu64 "; nothing is kept", *run);
	*run = 0;
	*exit_status = relay_end_like(status ? status : ending);
	return NULL;
}
