/* Facts about the system calls of x86-64 Linux, with one row for each call. A row says what the
 * call does in the kernel. What follows from that is for each user of the table to decide. */
#pragma once

#include <stddef.h>
#include <sys/user.h>

#include "base/address.h"

/* Every call that has a name or a row has a number below this one. */
#define SYSCALL_NUMBERS 1024
#define SYSCALL_MAX_RANGES 2
#define SYSCALL_MAX_OUTPUTS 4

/* The calls, up to Linux 7.3, that the kernel's headers may be too old to name. */
enum newer_syscall {
	NUMBER_uretprobe = 335,
	NUMBER_uprobe = 336,
	NUMBER_mount_setattr = 442,
	NUMBER_quotactl_fd = 443,
	NUMBER_landlock_create_ruleset = 444,
	NUMBER_landlock_add_rule = 445,
	NUMBER_landlock_restrict_self = 446,
	NUMBER_memfd_secret = 447,
	NUMBER_process_mrelease = 448,
	NUMBER_futex_waitv = 449,
	NUMBER_set_mempolicy_home_node = 450,
	NUMBER_cachestat = 451,
	NUMBER_fchmodat2 = 452,
	NUMBER_map_shadow_stack = 453,
	NUMBER_futex_wake = 454,
	NUMBER_futex_wait = 455,
	NUMBER_futex_requeue = 456,
	NUMBER_statmount = 457,
	NUMBER_listmount = 458,
	NUMBER_lsm_get_self_attr = 459,
	NUMBER_lsm_set_self_attr = 460,
	NUMBER_lsm_list_modules = 461,
	NUMBER_mseal = 462,
	NUMBER_setxattrat = 463,
	NUMBER_getxattrat = 464,
	NUMBER_listxattrat = 465,
	NUMBER_removexattrat = 466,
	NUMBER_open_tree_attr = 467,
	NUMBER_file_getattr = 468,
	NUMBER_file_setattr = 469,
	NUMBER_listns = 470,
	NUMBER_rseq_slice_yield = 471,
	NUMBER_fchroot = 472,
};

/* One use of a system call. */
struct syscall {
	uint64_t number;
	uint64_t arguments[6];
};

/* A flag means that the call can do the thing, given suitable arguments. */
enum syscall_flag {
	/* The call removes or replaces the mappings in syscall_ranges. */
	SYSCALL_UNMAPS = 1 << 0,
	/* The call protects or discards the pages in syscall_ranges, and leaves them mapped. */
	SYSCALL_ALTERS_PAGES = 1 << 1,
	SYSCALL_MOVES_BREAK = 1 << 2,
	/* The call makes a thread or a process. */
	SYSCALL_SPAWNS = 1 << 3,
	SYSCALL_EXECS = 1 << 4,
	/* The call loads every register, and the signal mask, from a signal frame. */
	SYSCALL_RESTORES_CONTEXT = 1 << 5,
	/* The call opens the file that is named by `path_argument`. */
	SYSCALL_OPENS = 1 << 6,
	/* The call changes how the kernel treats a thread, in a way that its arguments choose. */
	SYSCALL_CONTROLS_THREAD = 1 << 7,
	/* The call reads or changes the signal mask, the pending signals, an action or the signal
	 * stack, and does not block. */
	SYSCALL_SIGNAL_STATE = 1 << 8,
	/* The call sends the signal in `signal_argument`. */
	SYSCALL_SENDS_SIGNAL = 1 << 9,
	/* The call starts or stops a timer that raises signals. */
	SYSCALL_SETS_TIMER = 1 << 10,
	/* The call fails with EINTR at any ptrace stop, even if no handler runs. A call on a socket
	 * does so only if the socket has a timeout. */
	SYSCALL_EINTR_AT_STOP = 1 << 11,
	/* The kernel continues the call, after an interruption, through restart_syscall. */
	SYSCALL_RESTART_BLOCK = 1 << 12,
	/* Whatever its arguments, the call never waits for another thread or process. It may still
	 * wait for a page of memory, or for a file system to look up a file. */
	SYSCALL_NEVER_BLOCKS = 1 << 13,
};

/* Where a blocking call gets its timeout from. */
enum syscall_timeout {
	TIMEOUT_NONE,
	TIMEOUT_MILLISECONDS,   /* an int in `timeout_argument` */
	TIMEOUT_TIMESPEC,       /* a struct timespec that `timeout_argument` points to */
	TIMEOUT_SOCKET_RECEIVE, /* SO_RCVTIMEO of the socket in the first argument */
	TIMEOUT_SOCKET_SEND,    /* SO_SNDTIMEO of the socket in the first argument */
};

/* How to find the memory that a call writes. `pointer` and `count` stand for the arguments that a
 * struct syscall_output names, and `size` for its field. */
enum output_rule {
	RULE_NONE,
	/* The call writes `size` bytes at `pointer`. */
	RULE_FIXED,
	/* The call writes `count` items of `size` bytes. */
	RULE_ARRAY,
	/* The result is the number of items of `size` bytes, but no more than `count`, if the call
	 * has such an argument, are written. */
	RULE_FILLED,
	/* The result is the number of bytes, which are spread over `count` iovecs. */
	RULE_IOVECS,
	/* The call writes `count` bits, in whole longs. */
	RULE_BITS,
	/* `count` points to 32 bits, where the call stores the length in bytes of what it had to
	 * write. The call writes no more than `size` bytes. */
	RULE_MEASURED,
	/* Code in syscall_outputs_irregular.c finds the memory. */
	RULE_IRREGULAR,
	/* The call writes memory that its arguments and result do not reveal. */
	RULE_UNNAMED,
	/* The call arranges for memory to be written after it has returned. */
	RULE_LATER,
};

/* The results with which a call writes an output. Any output may be written with EFAULT. */
enum output_moment {
	ON_SUCCESS = 1 << 0,
	ON_INTERRUPTION = 1 << 1, /* EINTR or a restart code */
	ON_FAILURE = 1 << 2,      /* any other error */
	ON_ANY_RESULT = ON_SUCCESS | ON_INTERRUPTION | ON_FAILURE,
};

/* One piece of the caller's memory that a call writes, unless the pointer is NULL. */
struct syscall_output {
	uint8_t rule;    /* an enum output_rule */
	uint8_t moments; /* a set of enum output_moment */
	uint8_t pointer_argument;
	uint8_t count_argument;
	uint16_t size;
};

/* The fields named `..._argument` are positions, counted from 1. They are 0 for a call that has no
 * such argument. */
struct syscall_info {
	/* The types of the arguments, in the letters of probe/compile/signatures.h and ending in a
	 * colon, or NULL if they are not known. */
	const char *signature;
	unsigned flags;
	/* A timeout is given only with SYSCALL_EINTR_AT_STOP or SYSCALL_RESTART_BLOCK. */
	enum syscall_timeout timeout;
	uint8_t timeout_argument;
	uint8_t path_argument;       /* the file to open or execute */
	uint8_t directory_argument;  /* the descriptor that a relative path starts from */
	uint8_t open_flags_argument; /* O_RDWR and the like */
	uint8_t signal_argument;     /* the receiver is named by the argument before this one */
	uint8_t sigset_argument;     /* signals to wait for or a mask to wait under; may be NULL */
	bool listed;                 /* whether the table has a row for the call */
	struct syscall_output outputs[SYSCALL_MAX_OUTPUTS]; /* for syscall_outputs.h to apply */
};

/* The call that a thread at a `syscall` instruction is about to make. */
struct syscall syscall_of(const struct user_regs_struct *registers);
/* The call that a stopped thread has entered, or has just come out of. */
struct syscall syscall_entered(const struct user_regs_struct *registers);
/* The register that carries the argument at a position, counted from 1. */
unsigned long long *syscall_register(struct user_regs_struct *registers, unsigned position);

/* The row of a call. A call of which nothing is known has a row of zeros. */
const struct syscall_info *syscall_info(uint64_t number);
/* The name that the kernel's headers give to a call, or NULL. */
const char *syscall_name_of(uint64_t number);

/* Whether the call has any of the flags. */
static inline bool syscall_is(const struct syscall *call, unsigned flags)
{
	return syscall_info(call->number)->flags & flags;
}

/* The argument at a position from the call's row, or 0 if the position is 0. */
static inline uint64_t syscall_argument(const struct syscall *call, unsigned position)
{
	return position ? call->arguments[position - 1] : 0;
}

/* Gives the pages whose mappings or contents the call may change, and returns the number of ranges.
 * shmat and shmdt take no size: the range of shmat runs to the top of memory, and the range of
 * shmdt is the segment's first page. An exec gives no range, although it replaces everything. */
size_t syscall_ranges(const struct syscall *call, struct range ranges[SYSCALL_MAX_RANGES]);
