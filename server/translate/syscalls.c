#include "server/translate/syscalls.h"

#include <asm/prctl.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "server/process/driver.h"
#include "server/process/transfer_call.h"
#include "server/translate/call_buffer.h"
#include "server/translate/client.h"
#include "server/translate/open_files.h"
#include "server/translate/rseq.h"

#define TABLE_ENTRIES 0x10000
#define ADVICE_GUARD_INSTALL 102
/* A call to brk does not say how far the heap shrinks. */
#define MOST_SHRINKING (UINT64_C(1) << 32)

/* When a system call must be stepped natively. The value is also a row of REGION_ASK. */
enum interest {
	INTEREST_NONE,
	INTEREST_MEMORY,  /* if its ranges hold translated code, or our own mappings */
	INTEREST_OPTION,  /* if its arguments ask for something that matters */
	INTEREST_RESULT,  /* never, but the stub may need to see the call's result */
	INTEREST_WRITING, /* as INTEREST_RESULT, if its third argument asks for writing */
	INTEREST_ALWAYS,
	INTEREST_OF_CLIENT, /* never, but a client is told of the call */
	INTEREST_PLACED,    /* as INTEREST_MEMORY, if the flags of mmap insist on an address */
	ROW_FIXED,          /* These two rows are the rest of that test. */
	ROW_NOREPLACE,
	ROWS,
};

/* Translated code takes three steps through REGION_ASK: by the low byte of the third argument, and
 * by the first and the third byte of the fourth. It asks for the stub unless that ends at row 0. */
static enum interest next_row(enum interest row, uint8_t byte)
{
	switch (row) {
	case INTEREST_NONE:
		return INTEREST_NONE;
	case INTEREST_WRITING:
		return byte & O_ACCMODE ? INTEREST_ALWAYS : INTEREST_NONE;
	case INTEREST_PLACED:
		return ROW_FIXED;
	case ROW_FIXED:
		return byte & MAP_FIXED ? INTEREST_ALWAYS : ROW_NOREPLACE;
	case ROW_NOREPLACE:
		return byte & MAP_FIXED_NOREPLACE >> 16 ? INTEREST_ALWAYS : INTEREST_NONE;
	default:
		return INTEREST_ALWAYS;
	}
}

static bool is_about_limits(uint64_t number)
{
	return number == SYS_getrlimit || number == SYS_setrlimit || number == SYS_prlimit64;
}

static bool client_sees_first(const struct cache *cache, uint64_t number)
{
	clients_each(i, client, cache->clients, sees_first)
		if (client->sees_first(number))
			return true;
	return false;
}

static bool all_ignore_sigreturn(const struct client_list *clients)
{
	for (size_t i = 0; i < clients->count; i++)
		if (!clients->items[i]->ignores_sigreturn)
			return false;
	return true;
}

static enum interest interest_in(const struct cache *cache, size_t number)
{
	const struct syscall_info *info = syscall_info(number);
	if (number == SYS_rt_sigreturn && all_ignore_sigreturn(cache->clients))
		return INTEREST_NONE;
	/* A new thread or process must be born native, and the other calls set the pc. */
	if (info->flags & (SYSCALL_SPAWNS | SYSCALL_EXECS | SYSCALL_RESTORES_CONTEXT))
		return INTEREST_ALWAYS;
	/* These can fail because of our mappings, in ways that runtime.S does not report. */
	if (number == SYS_mlockall || (number == SYS_brk && cache->addresses_are_limited))
		return INTEREST_ALWAYS;
	if (number == SYS_mmap && !cache->options.watches_brk)
		return INTEREST_PLACED;
	if (info->flags & (SYSCALL_UNMAPS | SYSCALL_ALTERS_PAGES) ||
	    number == SYS_process_madvise ||
	    (info->flags & SYSCALL_MOVES_BREAK && cache->options.watches_brk))
		return INTEREST_MEMORY;
	if (info->flags & SYSCALL_OPENS)
		return info->open_flags_argument == 3 ? INTEREST_WRITING : INTEREST_RESULT;
	if (number == SYS_rseq || number == SYS_perf_event_open)
		return INTEREST_RESULT;
	if (info->flags & (SYSCALL_CONTROLS_THREAD | SYSCALL_SENDS_SIGNAL) ||
	    is_about_limits(number))
		return INTEREST_OPTION;
	return client_sees_first(cache, number) ? INTEREST_OF_CLIENT : INTEREST_NONE;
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
	for (int row = 0; row < ROWS; row++)
		for (size_t byte = 0; byte < sizeof(*ask); byte++)
			ask[row][byte] = next_row(row, byte);
	if (cache->options.watches_syscalls)
		call_buffer_publish(cache);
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

void syscall_list_ranges(int memory_fd, const struct syscall *call, range_list *list)
{
	struct syscall one = *call;
	struct iovec all[IOV_MAX];
	size_t count = 1;
	all[0] = (struct iovec){(void *)(uintptr_t)call->arguments[0], call->arguments[1]};
	if (call->number == SYS_process_madvise) {
		one = (struct syscall){SYS_madvise, {0, 0, call->arguments[3]}};
		ssize_t size =
			pread(memory_fd, all, MIN(call->arguments[2], IOV_MAX) * sizeof(*all),
			      (off_t)call->arguments[1]);
		count = MAX(size, 0) / sizeof(*all);
	}
	/* Paging out discards the pages that MADV_FREE has given up. */
	if (one.number == SYS_madvise && (int)one.arguments[2] == MADV_PAGEOUT)
		one.arguments[2] = MADV_FREE;
	for (size_t i = 0; i < count; i++) {
		struct range ranges[SYSCALL_MAX_RANGES];
		one.arguments[0] = (uintptr_t)all[i].iov_base;
		one.arguments[1] = all[i].iov_len;
		size_t found = syscall_ranges(&one, ranges);
		vector_append(list, ranges, found);
	}
}

/* Whether the call may leave memory executable, and some thread unable to read it. */
static bool may_hide_code(const struct syscall *call)
{
	return call->number == SYS_pkey_mprotect ||
	       ((call->number == SYS_mprotect || call->number == SYS_mmap) &&
		(call->arguments[2] & (PROT_READ | PROT_EXEC)) == PROT_EXEC);
}

bool syscall_installs_guards(const struct syscall *call)
{
	return (call->number == SYS_madvise && (int)call->arguments[2] == ADVICE_GUARD_INSTALL) ||
	       (call->number == SYS_process_madvise &&
		(int)call->arguments[3] == ADVICE_GUARD_INSTALL);
}

void syscall_expect(struct cache *cache, uint32_t slot, const struct syscall *call)
{
	struct range ranges[SYSCALL_MAX_RANGES];
	size_t count = call ? syscall_ranges(call, ranges) : 0;
	if (call && cache->options.watches_brk && syscall_is(call, SYSCALL_MOVES_BREAK) &&
	    call->arguments[0])
		ranges[count++] =
			range_sized(align_up(call->arguments[0], PAGE_BYTES), MOST_SHRINKING);
	cache->program.has_guards |= call && syscall_installs_guards(call);
	for (size_t i = 0; i < SYSCALL_MAX_RANGES; i++) {
		struct unsettled_range range = {0};
		if (i < count)
			range = (struct unsettled_range){ranges[i], may_hide_code(call)};
		program_code_unsettle(&cache->program, (size_t)slot * SYSCALL_MAX_RANGES + i,
				      range);
	}
	if (count && call->number == SYS_pkey_mprotect && (int)call->arguments[3] > 0)
		cache->program.keys = KEYS_USED;
}

bool syscall_names_address_limit(const struct syscall *call)
{
	return is_about_limits(call->number) &&
	       (int)call->arguments[call->number == SYS_prlimit64] == RLIMIT_AS;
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
		return call->number == SYS_seccomp || syscall_names_address_limit(call) ||
		       syscall_stops_us(call);
	}
}

bool syscall_needs_step(const struct cache *cache, const struct syscall *call)
{
	uint8_t interest = cache->region.data[REGION_SYSCALLS + call->number % TABLE_ENTRIES];
	if (interest == INTEREST_OPTION)
		return option_matters(call);
	if (interest != INTEREST_MEMORY && interest != INTEREST_PLACED)
		return interest == INTEREST_ALWAYS;
	AUTO_VECTOR range_list ranges = {0};
	syscall_list_ranges(cache->program.memory_fd, call, &ranges);
	vector_each(range, &ranges)
		if (program_code_overlaps(&cache->program, *range) ||
		    region_overlaps(&cache->region, *range) ||
		    (may_hide_code(call) && call->arguments[2] & PROT_EXEC))
			return true;
	return call->number == SYS_mremap && ranges.count > 1;
}

/* The flags of openat2 are in memory, and creat has none. */
static bool may_open_for_writing(const struct syscall *call)
{
	unsigned flags = syscall_info(call->number)->open_flags_argument;
	return syscall_is(call, SYSCALL_OPENS) &&
	       (!flags || syscall_argument(call, flags) & O_ACCMODE);
}

bool syscall_result_matters(const struct cache *cache, const struct syscall *call)
{
	/* A client that reads memory keeps away from unsettled ranges, so it must hear when they
	 * settle. */
	struct range ranges[SYSCALL_MAX_RANGES];
	if (cache->options.watches_brk &&
	    (syscall_ranges(call, ranges) || syscall_is(call, SYSCALL_MOVES_BREAK)))
		return true;
	return may_open_for_writing(call) || call->number == SYS_rseq ||
	       call->number == SYS_perf_event_open;
}

bool syscall_returned(struct cache *cache, const struct thread_slot *slot,
		      const struct syscall *call)
{
	struct thread_context *context = slot_context(&cache->region, slot);
	int64_t result = (int64_t)context->rax;
	if (result < 0)
		return result != -EINTR &&
		       (result != -ENOMEM ||
			!syscall_is(call, SYSCALL_UNMAPS | SYSCALL_ALTERS_PAGES));
	if (context->has_company &&
	    transfer_call_may_be_cut(call, cache->program.memory_fd, slot->thread, result))
		return false;
	if (call->number == SYS_rseq)
		rseq_note_call(cache, context, call->arguments[0], (int)call->arguments[2]);
	if (call->number == SYS_perf_event_open) /* It may have set a uprobe. */
		code_watch_round(cache);
	return !may_open_for_writing(call) || !open_files_note(&cache->program, (int)result);
}
