#include "base/last_resort.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "base/error.h"
#include "base/shortage.h"

#define SUMMONS SIGRTMAX
#define SUMMONS_MICROSECONDS 1000

static const int crash_signals[] = {SIGSEGV, SIGABRT};

/* There is one for the whole process, as there is one of each signal handler. */
static struct {
	last_resort_fn *_Atomic function;
	void *context;
	pthread_t thread;
	pid_t pid;
	bool hooked;
	_Atomic bool running;
	struct sigaction before[ARRAY_SIZE(crash_signals)];
	char stack[128 << 10]; /* A stack that cannot grow is one way to run out. */
} resort;

static bool is_set(void)
{
	return resort.function && resort.pid == getpid();
}

/* A second failure, inside the function, ends the process. */
static _Noreturn void run_here(void)
{
	if (is_set() && !resort.running) {
		resort.running = true;
		resort.function(resort.context);
	}
	notice("out of memory");
	_exit(EXIT_FAILURE);
}

/* Anywhere but in a blocking call, the thread may be halfway through changing what the function
 * reads. The summons is repeated until it finds the thread in one. */
static void on_summons(int number, siginfo_t *info, void *context)
{
	(void)number;
	(void)info;
	const greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	bool after_syscall = registers[REG_RCX] == registers[REG_RIP];
	if (after_syscall && registers[REG_RAX] == -EINTR && !resort.running)
		run_here();
}

void last_resort_take(void)
{
	if (!is_set() || pthread_equal(pthread_self(), resort.thread))
		run_here();
	sigaction(SUMMONS, &(struct sigaction){.sa_sigaction = on_summons, .sa_flags = SA_SIGINFO},
		  NULL);
	for (; is_set() && !resort.running; usleep(SUMMONS_MICROSECONDS))
		pthread_kill(resort.thread, SUMMONS);
	while (resort.running)
		pause();
	run_here();
}

static void take_if_out_of_memory(void)
{
	if (is_set() && (errno == ENOMEM || shortage_reached()))
		last_resort_take();
}

/* A crash with any other cause comes again, with the action that there was before. */
static void on_crash(int number)
{
	take_if_out_of_memory();
	sigaction(number, &resort.before[number != crash_signals[0]], NULL);
	raise(number);
}

static void hook_failures(void)
{
	atexit(take_if_out_of_memory);
	sigaltstack(&(stack_t){resort.stack, .ss_size = sizeof(resort.stack)}, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(crash_signals); i++)
		sigaction(crash_signals[i],
			  &(struct sigaction){.sa_handler = on_crash, .sa_flags = SA_ONSTACK},
			  &resort.before[i]);
	sigset_t summons;
	sigemptyset(&summons);
	sigaddset(&summons, SUMMONS);
	pthread_sigmask(SIG_UNBLOCK, &summons, NULL);
}

void last_resort_set(last_resort_fn *function, void *context)
{
	resort.context = context;
	resort.thread = pthread_self();
	resort.pid = getpid();
	resort.function = function;
	if (function && !resort.hooked)
		hook_failures();
	resort.hooked |= function != NULL;
}
