#include "server/supervise/relay.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "base/clock.h"

/* Two copies of one signal, trstub's and the program's, may arrive this far apart. */
#define GRACE_MS 20
#define GRACE_NS (GRACE_MS * UINT64_C(1000000))
#define MEMORY_NS (10 * GRACE_NS)

static const int relayed[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM,
			      SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT, SIGWINCH};

struct error *relay_init(struct relay *relay, struct tracer *tracer)
{
	sigset_t set;
	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(relayed); i++)
		sigaddset(&set, relayed[i]);
	*relay = (struct relay){.tracer = tracer,
				.handled = set,
				.fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC)};
	if (relay->fd < 0)
		return error_errno(errno, "cannot make a descriptor for signals");
	sigprocmask(SIG_BLOCK, &set, NULL);
	signal(SIGPIPE, SIG_IGN);
	return NULL;
}

void relay_reserve(struct relay *relay, int number)
{
	sigaddset(&relay->reserved, number);
	sigaddset(&relay->handled, number);
	sigprocmask(SIG_BLOCK, &relay->handled, NULL);
	signalfd(relay->fd, &relay->handled, 0);
}

int relay_take(struct relay *relay)
{
	for (int number = 1; !sigisemptyset(&relay->received) && number < NSIG; number++) {
		if (sigismember(&relay->received, number) == 1) {
			sigdelset(&relay->received, number);
			return number;
		}
	}
	return 0;
}

uint64_t relay_unobserved_signals(void)
{
	uint64_t signals = UINT64_MAX;
	for (size_t i = 0; i < ARRAY_SIZE(relayed); i++)
		signals &= ~(UINT64_C(1) << (relayed[i] - 1));
	return signals;
}

static void raise_unhandled(int number)
{
	sigset_t set, before;
	sigemptyset(&set);
	sigaddset(&set, number);
	signal(number, SIG_DFL);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &set, &before);
	sigprocmask(SIG_SETMASK, &before, NULL);
}

void relay_observe(struct relay *relay, const struct event *event)
{
	siginfo_t info;
	if (event->pid != relay->pid)
		return;
	if (event->kind == EVENT_JOB_STOPPED) {
		/* The shell waits to see trstub stop. But if someone stopped the program alone,
		 * only the program will be continued, and trstub must be awake to let it run. */
		relay_receive(relay);
		if (relay->told_to_stop || relay->signals[event->signal].seen_sender == relay->pid)
			raise_unhandled(event->signal);
		relay->told_to_stop = false;
	} else if (!error_report(thread_read_siginfo(event->thread, &info))) {
		relay->signals[event->signal].seen_sender = info.si_pid;
		relay->signals[event->signal].seen = clock_nanoseconds();
	}
}

static void hold(struct relay *relay, const struct signalfd_siginfo *info)
{
	int number = (int)info->ssi_signo;
	pid_t sender = (pid_t)info->ssi_pid;
	relay->terminated |= number == SIGTERM;
	if (sigismember(&relay->reserved, number)) {
		sigaddset(&relay->received, number);
		return;
	}
	if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU || number == SIGCONT)
		relay->told_to_stop = number != SIGCONT;
	/* The terminal signals the whole group, except that a hang-up goes to the session's leader.
	 * An alarm can only have been set before trstub was executed, and so is meant for the
	 * program. */
	bool ours_alone = number == SIGALRM || (number == SIGHUP && getsid(0) == getpid());
	if ((info->ssi_code == SI_KERNEL && !ours_alone) ||
	    tracer_find_process(relay->tracer, sender) || relay->signals[number].due)
		return;
	relay->signals[number].sender = sender;
	relay->signals[number].due = clock_nanoseconds() + GRACE_NS;
}

int relay_receive(struct relay *relay)
{
	for (struct signalfd_siginfo info; read(relay->fd, &info, sizeof(info)) > 0;)
		hold(relay, &info);

	int timeout = -1;
	for (size_t i = 0; i < ARRAY_SIZE(relayed); i++) {
		__typeof__(&relay->signals[0]) held = &relay->signals[relayed[i]];
		if (!held->due)
			continue;
		if (clock_nanoseconds() < held->due) {
			timeout = GRACE_MS / 2;
			continue;
		}
		if (relay->pid &&
		    (held->seen_sender != held->sender || held->seen + MEMORY_NS < held->due))
			kill(relay->pid, relayed[i]);
		held->due = 0;
	}
	return timeout;
}

int relay_end_like(int status)
{
	if (!WIFSIGNALED(status))
		return WEXITSTATUS(status);
	prctl(PR_SET_DUMPABLE, 0); /* A core of trstub would only mislead. */
	raise_unhandled(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}
