/* Calls that the recorder's own mappings could make fail, and calls that fail by themselves. */
#include <linux/capability.h>

#include "cases.h"

#define MEBIBYTE (1L << 20)

static long status_kibibytes(const char *field)
{
	char text[4096] = "";
	int fd = open("/proc/self/status", O_RDONLY);
	CHECK(read(fd, text, sizeof(text) - 1) > 0 && close(fd) == 0);
	return atol(strstr(text, field) + strlen(field));
}

static void drop_capability(int capability)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[2];
	CHECK(syscall(SYS_capget, &header, sets) == 0);
	sets[0].effective &= ~(1 << capability);
	CHECK(syscall(SYS_capset, &header, sets) == 0);
}

static void limit_locked_memory(void)
{
	drop_capability(CAP_IPC_LOCK);
	NEED(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){8 * MEBIBYTE, 8 * MEBIBYTE}) == 0);
}

static void *do_work(void *unused)
{
	return (void *)work(1000);
}

static void lock_and_go_on(void)
{
	CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
	pthread_attr_t small;
	pthread_t thread;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 16 * PAGE);
	CHECK(pthread_create(&thread, &small, do_work, NULL) == 0);
	SHOW(join(thread));
	map_pages(4 * MEBIBYTE / PAGE, PROT_READ | PROT_WRITE);
	CHECK(status_kibibytes("VmLck:") < 8 * 1024);
}

CASE(all_is_locked_within_a_limit)
{
	limit_locked_memory();
	lock_and_go_on();
}

CASE(all_is_locked_by_root)
{
	NEED(geteuid() == 0);
	lock_and_go_on();
}

CASE(too_much_to_lock)
{
	limit_locked_memory();
	map_pages(8 * MEBIBYTE / PAGE, PROT_NONE);
	CHECK(mlockall(MCL_CURRENT) < 0 && errno == ENOMEM);
}

static void limit_addresses(void)
{
	CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){64 * MEBIBYTE, 64 * MEBIBYTE}) == 0);
}

static void show_limit(void)
{
	struct rlimit limit;
	CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
	SHOW(limit.rlim_cur);
	SHOW(limit.rlim_max);
	SHOW(mmap(NULL, 8 * MEBIBYTE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
	limit.rlim_max++;
	SHOW(setrlimit(RLIMIT_AS, &limit));
}

CASE(all_of_the_address_space_is_mapped)
{
	limit_addresses();
	map_pages(58 * MEBIBYTE / PAGE, PROT_NONE);
	show_limit();
}

CASE(all_of_the_address_space_is_heap)
{
	limit_addresses();
	CHECK(sbrk(58 * MEBIBYTE) != (void *)-1);
	show_limit();
}

CASE(more_than_the_address_space)
{
	limit_addresses();
	CHECK(!malloc(63 * MEBIBYTE) && sbrk(63 * MEBIBYTE) == (void *)-1);
}

CASE_NOTICED(as_many_mappings_as_there_can_be)
{
	long most = 0, count = 0;
	FILE *setting = fopen("/proc/sys/vm/max_map_count", "r");
	NEED(setting && fscanf(setting, "%ld", &most) == 1 && most < 100000);
	while (mmap(NULL, PAGE, count % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		    0) != MAP_FAILED)
		count++;
	/* The first may have merged with a neighbour, so the count is not the same in each run. */
	char text[PAGE];
	int fd = open("/proc/self/maps", O_RDONLY);
	for (ssize_t got; (got = read(fd, text, sizeof(text))) > 0;)
		CHECK(!memmem(text, got, "memfd:", strlen("memfd:")));
}

CASE(calls_over_all_memory_fail)
{
	const size_t all = (1L << 47) - 2 * PAGE;
	CHECK(munmap(NULL, -1) < 0 && munmap((void *)1, all) < 0 && munmap(NULL, 1L << 60) < 0);
	CHECK(mprotect(NULL, all, PROT_READ) < 0);
	CHECK(mmap((void *)PAGE, all, PROT_READ, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
	SHOW(join(spawn(do_work, NULL)));
}

CASE(rseq_fails)
{
	if (!getenv("GLIBC_TUNABLES")) {
		setenv("GLIBC_TUNABLES", "glibc.pthread.rseq=0", 1);
		become("rseq_fails");
	}
	static _Alignas(32) uint64_t area[4] = {1, 2, 3, 4};
	CHECK(syscall(SYS_rseq, area, 1, 0, 0) < 0);
	SHOW(work(10));
	SHOW(area[1]);
}

CASE(child_of_vfork_limits_only_itself)
{
	pid_t child = vfork();
	if (!child) {
		limit_addresses();
		_exit(0);
	}
	SHOW(reap(child));
	show_limit();
}

static void limit_softly(rlim_t bytes)
{
	struct rlimit limit;
	CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
	limit.rlim_cur = bytes;
	CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
}

static int use_stack(int pages)
{
	volatile char page[PAGE];
	page[0] = 1;
	return pages ? use_stack(pages - 1) + page[0] : 0;
}

CASE(stack_grows_under_a_soft_limit)
{
	limit_softly(12 * MEBIBYTE);
	SHOW(use_stack(500));
	become("stack_grows");
}

CASE(stack_grows)
{
	SHOW(use_stack(1000));
}

static pthread_barrier_t together;

static void *map_when_limited(void *unused)
{
	pthread_barrier_wait(&together);
	pthread_barrier_wait(&together);
	return map_pages(MEBIBYTE / PAGE, PROT_READ | PROT_WRITE);
}

CASE(threads_map_together_under_a_limit)
{
	pthread_t threads[4];
	pthread_barrier_init(&together, NULL, COUNT(threads) + 1);
	for (size_t i = 0; i < COUNT(threads); i++)
		threads[i] = spawn(map_when_limited, NULL);
	pthread_barrier_wait(&together);
	limit_softly(48 * MEBIBYTE);
	pthread_barrier_wait(&together);
	for (size_t i = 0; i < COUNT(threads); i++)
		join(threads[i]);
}

CASE(limit_is_changed_by_another_process)
{
	limit_addresses();
	pid_t child = fork();
	if (!child)
		_exit(prlimit(getppid(), RLIMIT_AS, &(struct rlimit){40 * MEBIBYTE, 50 * MEBIBYTE},
			      NULL));
	SHOW(reap(child));
	show_limit();
}
