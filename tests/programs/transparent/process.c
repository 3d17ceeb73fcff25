/* The rest of the process: threads, children, stacks, limits and the address space. */
#include <asm/prctl.h>
#include <dirent.h>
#include <execinfo.h>
#include <linux/sched.h>
#include <spawn.h>
#include <sys/auxv.h>

#include "cases.h"

#define RW (PROT_READ | PROT_WRITE)

static char stack[1 << 18] __attribute__((aligned(64)));

static void *short_work(void *rounds)
{
	return (void *)work((long)rounds);
}

static void *work_for_ever(void *unused)
{
	for (;;)
		work(1000);
	return unused;
}

static void run_threads(size_t count)
{
	pthread_t threads[count];
	for (size_t i = 0; i < count; i++)
		threads[i] = spawn(short_work, (void *)1000);
	for (size_t i = 0; i < count; i++)
		CHECK(join(threads[i]) == (long)work(1000));
}

CASE(plain_work)
{
	SHOW(work(100000));
}

static void list(const char *path, bool names)
{
	struct dirent **entries;
	int count = scandir(path, &entries, NULL, alphasort);
	SHOW(count);
	for (int i = 0; names && i < count; i++)
		dprintf(1, "%s\n", entries[i]->d_name);
}

CASE(sees_nothing_extra)
{
	list("/proc/self/fd", true);
	list("/proc/self/task", false);
	for (char **variable = environ; *variable; variable++)
		dprintf(1, "%s\n", *variable);
	for (int number = 1; number < NSIG; number++) {
		struct sigaction action = {0};
		sigaction(number, NULL, &action);
		CHECK(!is_blocked(number));
		if (action.sa_handler)
			SHOW(number);
	}
	for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
		struct rlimit limit;
		getrlimit(resource, &limit);
		SHOW(limit.rlim_cur);
	}
	cpu_set_t cpus;
	sched_getaffinity(0, sizeof(cpus), &cpus);
	SHOW(CPU_COUNT(&cpus));
	SHOW(syscall(SYS_personality, 0xffffffff));
	SHOW(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
	SHOW(prctl(PR_GET_SECCOMP));
	SHOW(wait(NULL) < 0 ? errno : 0);
}

CASE(child_sees_nothing_extra)
{
	pid_t child = fork();
	if (!child) {
		list("/proc/self/fd", true);
		become("sees_nothing_extra");
	}
	SHOW(reap(child));
}

__attribute__((noinline)) static int show_return_addresses(int depth)
{
	void *frames[32];
	if (depth)
		return show_return_addresses(depth - 1) ^ *(volatile char *)stack;
	for (int i = backtrace(frames, 4); i-- > 0;)
		SHOW((char *)frames[i] - (char *)show_return_addresses);
	return 0;
}

CASE(return_addresses_are_its_own)
{
	show_return_addresses(4);
	long after, number = SYS_getpid;
	register long flags __asm__("r11");
	__asm__ volatile("cmp %%eax, %%eax; syscall; 1: lea 1b(%%rip), %%rax; sub %%rax, %%rcx"
			 : "=c"(after), "=r"(flags), "+a"(number));
	CHECK(flags == 0x246 && after == 0);
}

CASE(posix_spawn_and_system)
{
	pid_t child;
	char *arguments[] = {own_path, "plain_work", NULL};
	CHECK(posix_spawn(&child, own_path, NULL, NULL, arguments, environ) == 0);
	SHOW(reap(child));
	SHOW(posix_spawn(&child, "/no/such/program", NULL, NULL, arguments, environ));
	SHOW(system("exit 3"));
}

CASE(vfork_shares_memory)
{
	static volatile long shared;
	spawn(work_for_ever, NULL);
	for (int i = 0; i < 20; i++) {
		pid_t child = vfork();
		if (!child) {
			shared += work(i) & 0xff;
			_exit(i);
		}
		CHECK(reap(child) == i << 8);
	}
	SHOW(shared);
}

static int set_and_end(void *word)
{
	*(long *)word = (long)work(1000);
	return 5;
}

CASE(raw_clone)
{
	static const int kinds[] = {0,
				    SIGCHLD,
				    CLONE_VM,
				    CLONE_VM | SIGCHLD,
				    CLONE_VFORK | SIGCHLD,
				    CLONE_VM | CLONE_VFORK,
				    CLONE_FILES | CLONE_FS | SIGCHLD};
	for (size_t i = 0; i < COUNT(kinds); i++) {
		long word = 0;
		SHOW(reap(clone(set_and_end, stack + sizeof(stack), kinds[i], &word)));
		SHOW(word);
	}
}

CASE(raw_clone3)
{
	struct clone_args arguments = {.exit_signal = SIGCHLD};
	pid_t child = syscall(SYS_clone3, &arguments, sizeof(arguments));
	NEED(child >= 0);
	if (!child)
		_exit(work(1000) & 0x7f);
	SHOW(reap(child));
}

CASE_NOTICED(clone_that_refuses_tracing)
{
	static const int kinds[] = {SIGCHLD, CLONE_VM | SIGCHLD};
	for (size_t i = 0; i < COUNT(kinds); i++) {
		long word = 0;
		SHOW(reap(clone(set_and_end, stack + sizeof(stack), kinds[i] | CLONE_UNTRACED,
				&word)));
		SHOW(word);
	}
}

CASE(new_namespaces)
{
	NEED(unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWIPC) == 0);
	pid_t child = fork();
	if (!child) {
		SHOW(getpid());
		run_threads(3);
		become("plain_work");
	}
	SHOW(reap(child));
}

static void *churn(void *rounds)
{
	for (long i = 0; i < (long)rounds; i++)
		run_threads(4);
	return NULL;
}

CASE(thread_churn)
{
	pthread_t others[] = {spawn(churn, (void *)50), spawn(churn, (void *)50)};
	churn((void *)50);
	join(others[0]);
	join(others[1]);
}

static pthread_barrier_t barrier;

static void *meet(void *unused)
{
	pthread_barrier_wait(&barrier);
	return unused;
}

CASE(hundreds_of_threads_at_once)
{
	pthread_t threads[300];
	pthread_barrier_init(&barrier, NULL, COUNT(threads));
	for (size_t i = 0; i < COUNT(threads); i++)
		threads[i] = spawn(meet, NULL);
	for (size_t i = 0; i < COUNT(threads); i++)
		join(threads[i]);
}

static void *exec_plain_work(void *unused)
{
	become("plain_work");
	return unused;
}

CASE(exec_from_a_thread)
{
	spawn(work_for_ever, NULL);
	spawn(exec_plain_work, NULL);
	work_for_ever(NULL);
}

static void *outlive_main(void *main_thread)
{
	join((pthread_t)main_thread);
	run_threads(3);
	pid_t child = fork();
	if (!child)
		_exit(work(1000) & 0x7f);
	SHOW(reap(child));
	return exec_plain_work(NULL);
}

CASE(main_thread_ends_first)
{
	spawn(outlive_main, (void *)pthread_self());
	pthread_exit(NULL);
}

/* Makes the recorder pause every thread and move its mappings, over and over. */
static void *unsettle(void *unused)
{
	for (;;) {
		FILE *maps = fopen("/proc/self/maps", "r");
		char line[512];
		while (maps && fgets(line, sizeof(line), maps))
			if (strstr(line, "trstub"))
				munmap((void *)strtoul(line, NULL, 16), PAGE);
		if (maps)
			fclose(maps);
	}
	return unused;
}

/* No thread can be made while another is in exec. */
static void *churn_for_ever(void *unused)
{
	for (pthread_t thread;;)
		if (pthread_create(&thread, NULL, short_work, NULL) == 0)
			join(thread);
	return unused;
}

static void *end_soon(void *way)
{
	usleep((long)way * 300);
	if ((long)way % 3 == 0)
		execl("/bin/true", "true", NULL);
	if ((long)way % 3 == 1)
		_exit(0);
	raise(SIGKILL);
	return NULL;
}

CASE(ends_while_other_threads_are_busy)
{
	for (long way = 0; way < 12; way++) {
		pid_t child = fork();
		if (!child) {
			spawn(churn_for_ever, NULL);
			spawn(end_soon, (void *)way);
			(way % 2 ? unsettle : churn_for_ever)(NULL);
		}
		CHECK(reap(child) == (way % 3 == 2 ? SIGKILL : 0));
	}
}

static void *fork_often(void *unused)
{
	for (int i = 0; i < 8; i++) {
		pid_t child = fork();
		if (!child)
			_exit(work(1000) & 0x7f);
		CHECK(reap(child) >> 8 == (int)(work(1000) & 0x7f));
	}
	return unused;
}

CASE(forks_from_threads)
{
	pthread_t others[] = {spawn(fork_often, NULL), spawn(fork_often, NULL)};
	churn((void *)10);
	join(others[0]);
	join(others[1]);
}

CASE(children_killed_at_birth)
{
	for (int i = 0; i < 30; i++) {
		pid_t child = fork();
		if (!child)
			for (;;)
				pause();
		usleep(i * 50);
		kill(child, SIGKILL);
		CHECK(reap(child) == SIGKILL);
	}
}

static ucontext_t first, second;
static long passed;

static void generate(void)
{
	for (long i = 0;; i++) {
		passed = (long)work(i % 7);
		swapcontext(&second, &first);
	}
}

CASE(stack_switching)
{
	getcontext(&second);
	second.uc_stack = (stack_t){stack, 0, sizeof(stack)};
	makecontext(&second, generate, 0);
	long sum = 0;
	for (int i = 0; i < 20000; i++, sum += passed & 0xffff)
		swapcontext(&first, &second);
	SHOW(sum);
}

CASE(runs_with_no_stack)
{
	long laps = 100000;
	__asm__ volatile("mov %%rsp, %%rbx; xor %%esp, %%esp; lea 2f(%%rip), %%rdx;"
			 "1: jmp *%%rdx; 2: dec %0; jnz 1b; mov %%rbx, %%rsp"
			 : "+r"(laps)
			 :
			 : "rbx", "rdx");
}

static long through_gs(void)
{
	long value;
	__asm__ volatile("incq %%gs:8; mov %%gs:8, %%r11; mov %%r11, %0" : "=r"(value) : : "r11");
	return value;
}

static void on_signal_use_gs(int signal, siginfo_t *info, void *context)
{
	through_gs();
}

static void *use_gs(void *start)
{
	long block[3] = {0, (long)start, (long)through_gs}, base, value;
	CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, block) == 0);
	for (int i = 0; i < 200; i++)
		through_gs();
	raise(SIGUSR1);
	__asm__ volatile("lea -128(%%rsp), %%rsp; call *%%gs:16; lea 128(%%rsp), %%rsp"
			 : "=a"(value)
			 :
			 : "r11", "memory");
	CHECK(syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0 && base == (long)block);
	return (void *)value;
}

CASE(own_gs)
{
	long base = -1;
	CHECK(syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0 && base == 0);
	handle(SIGUSR1, on_signal_use_gs, 0);
	pthread_t other = spawn(use_gs, (void *)1000);
	SHOW(use_gs(NULL));
	SHOW(join(other));
}

CASE(own_gs_by_instruction)
{
	NEED(getauxval(AT_HWCAP2) & 2);
	long blocks[2][2] = {{0}}, base;
	for (int i = 0; i < 100; i++) {
		__asm__ volatile("wrgsbase %0" : : "r"(blocks[i % 2]) : "memory");
		through_gs();
		__asm__ volatile("rdgsbase %0" : "=r"(base) : : "memory");
		CHECK(base == (long)blocks[i % 2]);
	}
	SHOW(blocks[0][1] + blocks[1][1]);
}

CASE_DIES(gs_is_null_unless_set, SIGSEGV)
{
	through_gs();
}

CASE(closes_every_descriptor)
{
	NEED(close_range(3, ~0U, 0) == 0);
	run_threads(3);
	SHOW(open("/dev/null", O_RDONLY));
	become("plain_work");
}

static void limit(int resource, rlim_t most)
{
	CHECK(setrlimit(resource, &(struct rlimit){most, most}) == 0);
}

static void fork_plain_work(void)
{
	pid_t child = fork();
	if (!child)
		_exit(work(1000) & 0x7f);
	SHOW(reap(child));
}

CASE(no_descriptor_to_spare)
{
	limit(RLIMIT_NOFILE, 3);
	run_threads(3);
	fork_plain_work();
}

CASE(limit_on_file_size)
{
	limit(RLIMIT_FSIZE, 0);
	fork_plain_work();
	become("plain_work");
}

CASE(limit_on_address_space)
{
	limit(RLIMIT_AS, 96 << 20);
	run_threads(3);
	fork_plain_work();
	become("plain_work");
}

CASE(address_space_used_up)
{
	limit(RLIMIT_AS, 128 << 20);
	for (size_t size = 64 << 20; size >= PAGE; size /= 2)
		while (mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
		       MAP_FAILED)
			;
	fork_plain_work();
}

/* Calls `take` on each shared mapping, since the program has none of its own; or alone, where there
 * is none, on some free pages. */
static void each_foreign_mapping(void (*take)(uint8_t *start, size_t size))
{
	struct {
		uint8_t *start, *end;
	} found[64];
	size_t count = 0;
	char line[512], sharing;
	FILE *maps = fopen("/proc/self/maps", "r");
	while (count < COUNT(found) && fgets(line, sizeof(line), maps))
		count += sscanf(line, "%p-%p %*3c%c", &found[count].start, &found[count].end,
				&sharing) == 3 &&
			 sharing == 's';
	fclose(maps);
	take((uint8_t *)0x7000000000, PAGE);
	for (size_t i = 0; i < count; i++)
		take(found[i].start, found[i].end - found[i].start);
}

static int fixed_flag;

static void map_over(uint8_t *start, size_t size)
{
	uint8_t *got = mmap(start, size, RW, MAP_PRIVATE | MAP_ANONYMOUS | fixed_flag, -1, 0);
	CHECK(got == start);
	got[0] = got[size - 1] = 0xcc;
	run_threads(1);
	CHECK(got[0] == 0xcc && got[size / 2] == 0 && got[size - 1] == 0xcc);
	munmap(got, size);
}

CASE(maps_over_the_recorder)
{
	spawn(work_for_ever, NULL);
	fixed_flag = MAP_FIXED;
	each_foreign_mapping(map_over);
	fixed_flag = MAP_FIXED_NOREPLACE;
	each_foreign_mapping(map_over);
}

static void unmap_and_protect(uint8_t *start, size_t size)
{
	CHECK(mprotect(start, size, PROT_NONE) < 0 && errno == ENOMEM);
	CHECK(munmap(start, size) == 0);
}

CASE(unmaps_the_recorder)
{
	each_foreign_mapping(unmap_and_protect);
	run_threads(2);
}

/* As a sanitizer or an emulator does, with all that lies below the program. */
CASE(reserves_terabytes)
{
	extern char __executable_start[];
	uintptr_t start = 1ULL << 32, end = (uintptr_t)__executable_start;
	NEED(end > start);
	CHECK(mmap((void *)start, end - start, PROT_NONE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1,
		   0) == (void *)start);
	run_threads(3);
	fork_plain_work();
}

CASE(forbids_the_time_stamp_counter)
{
	NEED(prctl(PR_SET_TSC, PR_TSC_SIGSEGV) == 0);
	SHOW(getppid() > 0);
	fork_plain_work();
}

CASE(makes_itself_undumpable)
{
	CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
	run_threads(3);
	SHOW(prctl(PR_GET_DUMPABLE));
}

CASE(drops_privileges)
{
	spawn(work_for_ever, NULL);
	NEED(getuid() == 0 && chroot(".") == 0 && setuid(65534) == 0);
	run_threads(3);
	fork_plain_work();
}
