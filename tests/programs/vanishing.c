/* Passes a probed function pointers that it never follows, to memory that cannot be read or that
 * another thread is taking away. A fault would reset the handlers, since their signals are blocked.
 */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096
#define RW (PROT_READ | PROT_WRITE)
#define ADVICE_GUARD_INSTALL 102

static atomic_bool finished;

__attribute__((noipa)) void look(const long *pointer)
{
}

static char *map(int flags, int fd)
{
	return mmap(NULL, 2 * PAGE, RW, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
}

static void look_at_both(char *pages)
{
	for (int i = 0; i < 6; i++)
		look((long *)(pages + i % 2 * PAGE));
}

static void *take_away(void *pages)
{
	for (int i = 0; i < 300; i++) {
		mprotect(pages, PAGE, PROT_NONE);
		mprotect(pages, PAGE, RW);
		usleep(200);
	}
	finished = 1;
	return NULL;
}

static void on_fault(int signal)
{
}

int main(void)
{
	signal(SIGSEGV, on_fault);
	signal(SIGBUS, on_fault);
	sigblock(sigmask(SIGSEGV) | sigmask(SIGBUS));

	int fd = memfd_create("short", 0);
	ftruncate(fd, PAGE);
	look_at_both(map(MAP_SHARED, fd));
	char *guarded = map(MAP_PRIVATE, -1), *keyed = map(MAP_PRIVATE, -1);
	madvise(guarded + PAGE, PAGE, ADVICE_GUARD_INSTALL);
	look_at_both(guarded);
	pkey_mprotect(keyed + PAGE, PAGE, RW, pkey_alloc(0, PKEY_DISABLE_ACCESS));
	look_at_both(keyed);

	pthread_t taker;
	char *taken = map(MAP_PRIVATE, -1);
	pthread_create(&taker, NULL, take_away, taken);
	for (volatile int delay = 0; !finished; look((long *)taken))
		for (delay = 0; delay < 100; delay++)
			;
	printf("handlers kept %d %d\n", signal(SIGSEGV, SIG_DFL) == on_fault,
	       signal(SIGBUS, SIG_DFL) == on_fault);
}
