/* Prints how often the thread had slept when it reached main, and how often it sleeps for each of
 * many handled faults. Each ptrace stop is one sleep. */
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <ucontext.h>

enum {
	FAULTS = 500
};

static long sleeps(void)
{
	struct rusage usage;
	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_nvcsw;
}

static void skip(int number, siginfo_t *info, void *context)
{
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
}

int main(void)
{
	long at_start = sleeps();
	sigaction(SIGILL, &(struct sigaction){.sa_sigaction = skip, .sa_flags = SA_SIGINFO}, NULL);
	for (int i = 0; i < FAULTS; i++)
		__asm__ volatile("ud2");
	printf("%ld %f\n", at_start, (double)(sleeps() - at_start) / FAULTS);
}
