#include "server/translate/syscalls.h"

#include <asm/prctl.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#define TABLE_ENTRIES 0x10000

enum interest {
	INTEREST_NONE,
	INTEREST_MEMORY,  /* if its ranges hold translated code, or our own mappings */
	INTEREST_OPTION,  /* depending on its arguments */
	INTEREST_WRITING, /* if its third argument opens a file for writing, and as for: */
	INTEREST_OPENING, /* if the file may be /proc/PID/mem */
	INTEREST_ALWAYS,
};

static const uint8_t interests[] = {
	[SYS_mmap] = INTEREST_MEMORY,
	[SYS_munmap] = INTEREST_MEMORY,
	[SYS_mremap] = INTEREST_MEMORY,
	[SYS_mprotect] = INTEREST_MEMORY,
	[SYS_pkey_mprotect] = INTEREST_MEMORY,
	[SYS_madvise] = INTEREST_MEMORY,
	[SYS_remap_file_pages] = INTEREST_MEMORY,
	[SYS_shmat] = INTEREST_MEMORY,
	[SYS_shmdt] = INTEREST_MEMORY,
	[SYS_arch_prctl] = INTEREST_OPTION,
	[SYS_prctl] = INTEREST_OPTION,
	[SYS_rseq] = INTEREST_OPTION,
	[SYS_ptrace] = INTEREST_OPTION,
	[SYS_kill] = INTEREST_OPTION,
	[SYS_tkill] = INTEREST_OPTION,
	[SYS_tgkill] = INTEREST_OPTION,
	[SYS_open] = INTEREST_OPENING,
	[SYS_openat] = INTEREST_WRITING,
	[SYS_openat2] = INTEREST_OPENING,
	[SYS_seccomp] = INTEREST_ALWAYS,
	/* A new thread or process must be born native, and these others set the pc. */
	[SYS_clone] = INTEREST_ALWAYS,
	[SYS_clone3] = INTEREST_ALWAYS,
	[SYS_fork] = INTEREST_ALWAYS,
	[SYS_vfork] = INTEREST_ALWAYS,
	[SYS_execve] = INTEREST_ALWAYS,
	[SYS_execveat] = INTEREST_ALWAYS,
	[SYS_rt_sigreturn] = INTEREST_ALWAYS,
};

void syscalls_publish(struct cache *cache, const struct tracer_policy *policy)
{
	uint8_t *table = cache->region.data + REGION_SYSCALLS;
	const size_t known = 8 * sizeof(policy->syscalls);
	for (size_t number = 0; number < known; number++) {
		bool caught =
			policy->all_syscalls || policy->syscalls[number / 64] >> number % 64 & 1;
		uint8_t interest =
			number < ARRAY_SIZE(interests) ? interests[number] : INTEREST_NONE;
		if (number == SYS_brk && cache->options.watches_brk)
			interest = INTEREST_MEMORY;
		table[number] = caught ? INTEREST_ALWAYS : interest;
	}
	uint8_t(*ask)[256] = (void *)(cache->region.data + REGION_ASK);
	for (int interest = INTEREST_NONE + 1; interest <= INTEREST_ALWAYS; interest++)
		for (size_t third = 0; third < sizeof(*ask); third++)
			ask[interest][third] = interest != INTEREST_WRITING || third & O_ACCMODE;
	/* Touching the rest costs memory, so leave it alone unless it changes. */
	uint8_t rest = policy->all_syscalls ? INTEREST_ALWAYS : INTEREST_NONE;
	if (table[known] != rest)
		memset(table + known, rest, TABLE_ENTRIES - known);
}

bool syscall_stops_us(const struct syscall *call)
{
	bool kills =
		call->number == SYS_kill || call->number == SYS_tkill || call->number == SYS_tgkill;
	return kills && (int)call->arguments[call->number == SYS_tgkill ? 2 : 1] == SIGSTOP &&
	       (pid_t)call->arguments[0] == getpid();
}

void syscall_expect(struct cache *cache, uint32_t slot, const struct syscall *call)
{
	struct range ranges[SYSCALL_MAX_RANGES];
	size_t count = call ? syscall_ranges(call, ranges) : 0;
	for (size_t i = 0; i < SYSCALL_MAX_RANGES; i++) {
		/* With an address that is not aligned, the call fails. */
		bool changes = i < count && ranges[i].begin % PAGE_BYTES == 0;
		program_code_unsettle(&cache->program, (size_t)slot * SYSCALL_MAX_RANGES + i,
				      changes ? ranges[i] : (struct range){0});
	}
}

static bool option_matters(const struct syscall *call)
{
	int option = (int)call->arguments[0];
	if (call->number == SYS_ptrace)
		return option == PTRACE_TRACEME || option == PTRACE_ATTACH ||
		       option == PTRACE_SEIZE;
	if (call->number != SYS_arch_prctl && call->number != SYS_prctl)
		return syscall_stops_us(call);
	if (call->number == SYS_arch_prctl)
		return option != ARCH_SET_FS && option != ARCH_GET_FS;
	return option == PR_SET_SECCOMP || option == PR_SET_TSC || option == PR_SET_NAME ||
	       option == PR_SET_SYSCALL_USER_DISPATCH;
}

bool syscall_opens(const struct syscall *call)
{
	return call->number == SYS_open || call->number == SYS_openat ||
	       call->number == SYS_openat2;
}

static bool may_open_memory(const struct cache *cache, const struct syscall *call)
{
	char path[64] = "";
	address_t address = call->arguments[call->number != SYS_open];
	if (pread(cache->program.memory_fd, path, sizeof(path) - 1, (off_t)address) < 0)
		return false;
	const char *slash = strrchr(path, '/');
	return strcmp(slash ? slash + 1 : path, "mem") == 0;
}

bool syscall_needs_step(const struct cache *cache, const struct syscall *call)
{
	uint8_t interest = cache->region.data[REGION_SYSCALLS + call->number % TABLE_ENTRIES];
	if (interest == INTEREST_OPTION)
		return option_matters(call);
	if (interest == INTEREST_WRITING || interest == INTEREST_OPENING)
		return may_open_memory(cache, call);
	if (interest != INTEREST_MEMORY)
		return interest != INTEREST_NONE;
	struct range ranges[SYSCALL_MAX_RANGES];
	size_t count = syscall_ranges(call, ranges);
	return count > 1 || (count && (program_code_overlaps(&cache->program, ranges[0]) ||
				       region_overlaps(&cache->region, ranges[0])));
}
