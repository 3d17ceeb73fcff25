/* Computes for some milliseconds of CPU time, and prints a value every 25. It spoils a pointer 50
 * ms before the end, and then follows it.
 *
 *   long_run MILLISECONDS [secret|waits|alone|caught [MILLISECONDS IN THE HANDLER]] */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

static volatile unsigned long state = 1;
static volatile unsigned long *target = &state;

__attribute__((noinline)) static void seen(unsigned long value)
{
	dprintf(1, "seen %lu\n", value);
}

__attribute__((noinline)) static void spoil(void)
{
	target = NULL;
}

static void compute(long milliseconds, const volatile char *mixed)
{
	for (; milliseconds > 0; milliseconds -= 25) {
		for (clock_t began = clock(); clock() - began < CLOCKS_PER_SEC / 40;)
			for (int i = 0; i < 100000; i++)
				state = state * 6364136223846793005 + 1;
		seen(state + !*mixed);
	}
}

/* The secret is made and printed in parts, so that it is whole only in the marked page. */
static char *make_secret(void)
{
	unsigned *halves =
		mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	madvise(halves, 8, MADV_DONTDUMP);
	halves[0] = __rdtsc() * 2654435761U;
	halves[1] = __rdtsc() * 40503U;
	dprintf(1, "secret %08x%08x\n", halves[1], halves[0]);
	return (char *)halves;
}

static long lingering;

static void give_up(int signal)
{
	compute(lingering, "");
	abort();
}

/* In a new pid namespace, the next id shows whether any process or thread has been made there. */
static void look_for_others(void)
{
	sigset_t pending;
	sigpending(&pending);
	int waited = waitpid(-1, NULL, WNOHANG | __WALL), next = fork();
	if (!next)
		_exit(0);
	dprintf(1, "pid %d, waited %d, SIGCHLD %d, next %d\n", getpid(), waited,
		sigismember(&pending, SIGCHLD), next);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 2 ? argv[2] : "";
	lingering = argc > 3 ? atol(argv[3]) : 0;
	if (!strcmp(mode, "caught"))
		signal(SIGSEGV, give_up);
	if (!strcmp(mode, "waits") && dprintf(1, "ready\n"))
		getchar();
	sigset_t children;
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, NULL);
	compute(atol(argv[1]) - 50, strcmp(mode, "secret") ? "" : make_secret());
	if (!strcmp(mode, "alone"))
		look_for_others();
	spoil();
	compute(50, "");
	return (int)*target;
}
