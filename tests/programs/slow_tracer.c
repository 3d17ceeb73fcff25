/* A library to preload into trstub, so that it handles stops as a slower machine would. Each ptrace
 * call, and each wait that finds a stop, takes STOP_DELAY microseconds longer. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/types.h>
#include <time.h>

static long delay_nanoseconds;
static long (*real_ptrace)(int, pid_t, void *, void *);
static pid_t (*real_waitpid)(pid_t, int *, int);

__attribute__((constructor)) static void start(void)
{
	delay_nanoseconds = 1000 * atol(getenv("STOP_DELAY"));
	real_ptrace = dlsym(RTLD_NEXT, "ptrace");
	real_waitpid = dlsym(RTLD_NEXT, "waitpid");
	unsetenv("LD_PRELOAD"); /* The traced program runs without this library. */
}

static long nanoseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A sleep could not be as short as a few microseconds. */
static void dawdle(void)
{
	for (long end = nanoseconds() + delay_nanoseconds; nanoseconds() < end;)
		;
}

long ptrace(int request, pid_t tid, void *address, void *data)
{
	dawdle();
	return real_ptrace(request, tid, address, data);
}

pid_t waitpid(pid_t pid, int *status, int options)
{
	pid_t found = real_waitpid(pid, status, options);
	if (found > 0)
		dawdle();
	return found;
}
