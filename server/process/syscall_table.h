/* Facts about the system calls of x86-64 Linux, with one row for each call. A row says what the
 * call does in the kernel. What follows from that is for each user of the table to decide. */
#pragma once

#include <stddef.h>
#include <sys/user.h>

#include "base/address.h"

/* Every call that has a name or a row has a number below this one. */
#define SYSCALL_NUMBERS 1024
#define SYSCALL_MAX_RANGES 2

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
	/* The call blocks until all of its bytes have moved. */
	SYSCALL_TRANSFERS_ALL = 1 << 13,
};

/* Where a blocking call gets its timeout from. */
enum syscall_timeout {
	TIMEOUT_NONE,
	TIMEOUT_MILLISECONDS,   /* an int in `timeout_argument` */
	TIMEOUT_TIMESPEC,       /* a struct timespec that `timeout_argument` points to */
	TIMEOUT_SOCKET_RECEIVE, /* SO_RCVTIMEO of the socket in the first argument */
	TIMEOUT_SOCKET_SEND,    /* SO_SNDTIMEO of the socket in the first argument */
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
