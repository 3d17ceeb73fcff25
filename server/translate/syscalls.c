#include "server/translate/syscalls.h"

#include <asm/prctl.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#define TABLE_ENTRIES 0x10000

/* When a system call must be stepped natively. The value is also a row of REGION_ASK. */
enum interest {
	INTEREST_NONE,
	INTEREST_MEMORY,  /* if its ranges hold translated code, or our own mappings */
	INTEREST_OPTION,  /* if its arguments ask for something that matters */
	INTEREST_OPENING, /* if the file may be /proc/PID/mem */
	INTEREST_WRITING, /* as INTEREST_OPENING, if also its third argument asks for writing */
	INTEREST_ALWAYS,
	INTEREST_OF_CLIENT, /* never, but a client is told of the call */
};

static enum interest interest_in(const struct cache *cache, size_t number)
{
	const struct syscall_info *info = syscall_info(number);
	/* A new thread or process must be born native, and the other calls set the pc. */
	if (info->flags & (SYSCALL_SPAWNS | SYSCALL_EXECS | SYSCALL_RESTORES_CONTEXT))
		return INTEREST_ALWAYS;
	if (info->flags & (SYSCALL_UNMAPS | SYSCALL_ALTERS_PAGES) ||
	    (info->flags & SYSCALL_MOVES_BREAK && cache->options.watches_brk))
		return INTEREST_MEMORY;
	if (info->flags & SYSCALL_OPENS)
		return info->open_flags_argument == 3 && !cache->options.watches_syscalls
			       ? INTEREST_WRITING
			       : INTEREST_OPENING;
	if (info->flags & (SYSCALL_CONTROLS_THREAD | SYSCALL_SENDS_SIGNAL))
		return INTEREST_OPTION;
	return cache->options.watches_syscalls ? INTEREST_OF_CLIENT : INTEREST_NONE;
}

void syscalls_publish(struct cache *cache, const struct tracer_policy *policy)
{
	uint8_t *table = cache->region.data + REGION_SYSCALLS;
	const size_t known = 8 * sizeof(policy->syscalls);
	for (size_t number = 0; number < known; number++) {
		bool caught =
			policy->all_syscalls || policy->syscalls[number / 64] >> number % 64 & 1;
		table[number] = caught ? INTEREST_ALWAYS : interest_in(cache, number);
	}
	uint8_t(*ask)[256] = (void *)(cache->region.data + REGION_ASK);
	for (int interest = INTEREST_NONE + 1; interest <= INTEREST_OF_CLIENT; interest++)
		for (size_t third = 0; third < sizeof(*ask); third++)
			ask[interest][third] = interest != INTEREST_WRITING || third & O_ACCMODE;
	/* Touching the table's other pages costs memory, so they are written only when they change.
	 */
	uint8_t rest = policy->all_syscalls ? INTEREST_ALWAYS : interest_in(cache, known);
	if (table[known] != rest)
		memset(table + known, rest, TABLE_ENTRIES - known);
}

bool syscall_stops_us(const struct syscall *call)
{
	return (int)syscall_argument(call, syscall_info(call->number)->signal_argument) ==
		       SIGSTOP &&
	       (pid_t)call->arguments[0] == getpid() && call->number != SYS_pidfd_send_signal;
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

/* Besides what the translator must know of, observers get to see each call that changes a thread's
 * name or its tracer. */
static bool option_matters(const struct syscall *call)
{
	int option = (int)call->arguments[0];
	switch (call->number) {
	case SYS_ptrace:
		return option == PTRACE_TRACEME || option == PTRACE_ATTACH ||
		       option == PTRACE_SEIZE;
	case SYS_arch_prctl:
		return option != ARCH_SET_FS && option != ARCH_GET_FS;
	case SYS_prctl:
		return option == PR_SET_SECCOMP || option == PR_SET_TSC || option == PR_SET_NAME ||
		       option == PR_SET_SYSCALL_USER_DISPATCH;
	default:
		return call->number == SYS_seccomp || syscall_stops_us(call);
	}
}

static bool may_open_memory(const struct cache *cache, const struct syscall *call)
{
	char path[64] = "";
	address_t address = syscall_argument(call, syscall_info(call->number)->path_argument);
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
		return interest != INTEREST_NONE && interest != INTEREST_OF_CLIENT;
	struct range ranges[SYSCALL_MAX_RANGES];
	size_t count = syscall_ranges(call, ranges);
	return count > 1 || (count && (program_code_overlaps(&cache->program, ranges[0]) ||
				       region_overlaps(&cache->region, ranges[0])));
}

bool syscall_result_needs_stop(const struct thread_context *context)
{
	return (int64_t)context->rax == -EINTR;
}
