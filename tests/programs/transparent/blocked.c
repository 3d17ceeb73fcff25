/* Threads that are blocked while the recorder keeps its cache. None may be woken. */
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>

#include "cases.h"

#define RWX (PROT_READ | PROT_WRITE | PROT_EXEC)

static int first, second;
static atomic_int waiter_tid;

static void *wait_on_first(void *operation)
{
	work(3000000); /* This wraps the thread's ring. */
	waiter_tid = gettid();
	long result = syscall(SYS_futex, &first, operation, 0, NULL, NULL, FUTEX_BITSET_MATCH_ANY);
	work(1000);
	pthread_exit((void *)result);
}

static long sleeps_of_waiter(void)
{
	char path[64], text[4096] = "";
	sprintf(path, "/proc/self/task/%d/status", waiter_tid);
	int fd = open(path, O_RDONLY);
	CHECK(read(fd, text, sizeof(text) - 1) > 0 && close(fd) == 0);
	return atol(strchr(strstr(text, "\nvoluntary_ctxt_switches"), ':') + 1);
}

/* A waiter that has been moved to another futex goes back to the first if it is interrupted. */
static void around_a_moved_waiter(void (*meanwhile)(void), long operation)
{
	pthread_t waiter = spawn(wait_on_first, (void *)operation);
	while (syscall(SYS_futex, &first, FUTEX_CMP_REQUEUE, 0, 1, &second, 0) != 1)
		usleep(1000);
	usleep(20000);
	long sleeps = sleeps_of_waiter();
	meanwhile();
	usleep(20000);
	bool undisturbed = sleeps_of_waiter() == sleeps;
	undisturbed &= syscall(SYS_futex, &second, FUTEX_WAKE, 1) == 1;
	SHOW(undisturbed);
	SHOW(join(waiter));
}

static void run_and_unmap_code(void)
{
	for (int i = 0; i < 20; i++) {
		uint8_t *code = map_pages(1, RWX);
		*code = 0xc3;
		((void (*)(void))code)();
		munmap(code, PAGE);
	}
}

CASE(code_is_unmapped)
{
	around_a_moved_waiter(run_and_unmap_code, FUTEX_WAIT);
	around_a_moved_waiter(run_and_unmap_code, FUTEX_WAIT_BITSET);
}

/* Each version is new code, and together they fill the cache twice. */
static void fill_the_cache(void)
{
	enum {
		NOPS = 90
	};
	uint8_t *code = map_pages(1, RWX);
	for (int nop = 0; nop < NOPS; nop++)
		memcpy(code + 8 * nop, "\x0f\x1f\x84\0\0\0\0", 8);
	code[8 * NOPS] = 0xc3;
	for (int version = 0; version < 3200; version++) {
		memcpy(code + 4, &version, sizeof(version));
		((void (*)(void))code)();
	}
}

CASE(cache_is_flushed)
{
	around_a_moved_waiter(fill_the_cache, FUTEX_WAIT);
}

static void filter_every_thread(void)
{
	struct sock_fprog program = {1, &(struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	NEED(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) ==
	     0);
}

CASE(filter_is_put_on_every_thread)
{
	around_a_moved_waiter(filter_every_thread, FUTEX_WAIT);
}
