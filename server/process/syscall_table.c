#include "server/process/syscall_table.h"

#include <assert.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include "base/util.h"

#define ADVICE_DONTNEED_LOCKED 24

#define CALL(name, ...) [SYS_##name] = {.signature = __VA_ARGS__}

/* clang-format off */
static const struct syscall_info table[] = {
	/* Memory */
	CALL(mmap, "pzxxil:", SYSCALL_UNMAPS),
	CALL(munmap, "pz:", SYSCALL_UNMAPS),
	CALL(mremap, "pzzx:", SYSCALL_UNMAPS),
	CALL(remap_file_pages, NULL, SYSCALL_UNMAPS),
	CALL(shmat, NULL, SYSCALL_UNMAPS),
	CALL(shmdt, NULL, SYSCALL_UNMAPS),
	CALL(mprotect, "pzx:", SYSCALL_ALTERS_PAGES),
	CALL(pkey_mprotect, NULL, SYSCALL_ALTERS_PAGES),
	CALL(madvise, "pzi:", SYSCALL_ALTERS_PAGES),
	CALL(brk, "p:", SYSCALL_MOVES_BREAK),

	/* Threads and programs */
	CALL(clone, "xpppp:", SYSCALL_SPAWNS),
	CALL(clone3, "pz:", SYSCALL_SPAWNS),
	CALL(fork, ":", SYSCALL_SPAWNS),
	CALL(vfork, ":", SYSCALL_SPAWNS),
	CALL(execve, "spp:", SYSCALL_EXECS, .path_argument = 1),
	CALL(execveat, "isppx:", SYSCALL_EXECS, .directory_argument = 1, .path_argument = 2),
	CALL(arch_prctl, "xp:", SYSCALL_CONTROLS_THREAD),
	CALL(prctl, "ip:", SYSCALL_CONTROLS_THREAD),
	CALL(ptrace, NULL, SYSCALL_CONTROLS_THREAD),
	CALL(rseq, "puxx:", SYSCALL_CONTROLS_THREAD),
	CALL(seccomp, NULL, SYSCALL_CONTROLS_THREAD),

	/* Opening files */
	CALL(open, "sxo:", SYSCALL_OPENS, .path_argument = 1, .open_flags_argument = 2),
	CALL(openat, "isxo:", SYSCALL_OPENS, .directory_argument = 1, .path_argument = 2,
	     .open_flags_argument = 3),
	CALL(openat2, NULL, SYSCALL_OPENS, .directory_argument = 1, .path_argument = 2),

	/* Signals and timers */
	CALL(rt_sigreturn, ":", SYSCALL_RESTORES_CONTEXT),
	CALL(rt_sigaction, "ippz:", SYSCALL_SIGNAL_STATE),
	CALL(rt_sigprocmask, "ippz:", SYSCALL_SIGNAL_STATE),
	CALL(rt_sigpending, NULL, SYSCALL_SIGNAL_STATE),
	CALL(sigaltstack, "pp:", SYSCALL_SIGNAL_STATE),
	CALL(kill, "ii:", SYSCALL_SENDS_SIGNAL, .signal_argument = 2),
	CALL(tkill, NULL, SYSCALL_SENDS_SIGNAL, .signal_argument = 2),
	CALL(rt_sigqueueinfo, NULL, SYSCALL_SENDS_SIGNAL, .signal_argument = 2),
	CALL(pidfd_send_signal, NULL, SYSCALL_SENDS_SIGNAL, .signal_argument = 2),
	CALL(tgkill, "iii:", SYSCALL_SENDS_SIGNAL, .signal_argument = 3),
	CALL(rt_tgsigqueueinfo, NULL, SYSCALL_SENDS_SIGNAL, .signal_argument = 3),
	CALL(alarm, "u:", SYSCALL_SETS_TIMER),
	CALL(setitimer, "ipp:", SYSCALL_SETS_TIMER),
	CALL(timer_settime, NULL, SYSCALL_SETS_TIMER),
	CALL(timer_delete, NULL, SYSCALL_SETS_TIMER),

	/* Waiting */
	CALL(rt_sigsuspend, "pz:", .sigset_argument = 1),
	CALL(ppoll, "pzpp:", .sigset_argument = 4),
	CALL(pselect6, "ippppp:", .sigset_argument = 6),
	CALL(io_pgetevents, NULL, .sigset_argument = 6),
	CALL(rt_sigtimedwait, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_TIMESPEC, 3, .sigset_argument = 1),
	CALL(epoll_wait, "ipii:", SYSCALL_EINTR_AT_STOP, TIMEOUT_MILLISECONDS, 4),
	CALL(epoll_pwait, "ipiip:", SYSCALL_EINTR_AT_STOP, TIMEOUT_MILLISECONDS, 4,
	     .sigset_argument = 5),
	CALL(epoll_pwait2, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_TIMESPEC, 4, .sigset_argument = 5),
	CALL(io_uring_enter, NULL, SYSCALL_EINTR_AT_STOP, .sigset_argument = 5),
	CALL(io_getevents, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_TIMESPEC, 5),
	CALL(semtimedop, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_TIMESPEC, 4),
	CALL(semop, NULL, SYSCALL_EINTR_AT_STOP),
	CALL(poll, "pzi:", SYSCALL_RESTART_BLOCK, TIMEOUT_MILLISECONDS, 3),
	CALL(nanosleep, "pp:", SYSCALL_RESTART_BLOCK, TIMEOUT_TIMESPEC, 1),
	CALL(clock_nanosleep, "ixpp:", SYSCALL_RESTART_BLOCK, TIMEOUT_TIMESPEC, 3),
	CALL(futex, "pxup:", SYSCALL_RESTART_BLOCK, TIMEOUT_TIMESPEC, 4),

	/* Input and output that may be on a socket */
	CALL(accept, "ipp:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE),
	CALL(accept4, "ippx:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE),
	CALL(read, "irz:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE),
	CALL(readv, "ipi:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE),
	CALL(recvmsg, "ipx:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE),
	CALL(recvmmsg, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE),
	CALL(splice, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE),
	CALL(recvfrom, "irzxpp:", SYSCALL_EINTR_AT_STOP | SYSCALL_TRANSFERS_ALL, TIMEOUT_SOCKET_RECEIVE),
	CALL(connect, "ipu:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND),
	CALL(sendmsg, "ipx:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND),
	CALL(sendmmsg, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND),
	CALL(sendfile, "iipz:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND),
	CALL(write, "ibz:", SYSCALL_EINTR_AT_STOP | SYSCALL_TRANSFERS_ALL, TIMEOUT_SOCKET_SEND),
	CALL(writev, "ipi:", SYSCALL_EINTR_AT_STOP | SYSCALL_TRANSFERS_ALL, TIMEOUT_SOCKET_SEND),
	CALL(sendto, "ibzxpu:", SYSCALL_EINTR_AT_STOP | SYSCALL_TRANSFERS_ALL, TIMEOUT_SOCKET_SEND),

	/* Calls of which only the signature is known */
	CALL(pread64, "irzl:"), CALL(pwrite64, "ibzl:"), CALL(creat, "so:"), CALL(close, "i:"),
	CALL(close_range, "uux:"), CALL(lseek, "ili:"), CALL(dup, "i:"), CALL(dup2, "ii:"),
	CALL(dup3, "iix:"), CALL(pipe, "p:"), CALL(pipe2, "px:"), CALL(fcntl, "iip:"),
	CALL(ioctl, "ixp:"), CALL(flock, "ii:"), CALL(fsync, "i:"), CALL(fdatasync, "i:"),
	CALL(truncate, "sl:"), CALL(ftruncate, "il:"), CALL(fadvise64, "illi:"),
	CALL(copy_file_range, "ipipzx:"), CALL(stat, "sp:"), CALL(lstat, "sp:"), CALL(fstat, "ip:"),
	CALL(newfstatat, "ispx:"), CALL(statx, "isxxp:"), CALL(statfs, "sp:"), CALL(fstatfs, "ip:"),
	CALL(access, "si:"), CALL(faccessat, "isi:"), CALL(faccessat2, "isix:"),
	CALL(getdents64, "ipz:"), CALL(getcwd, "pz:"), CALL(chdir, "s:"), CALL(fchdir, "i:"),
	CALL(rename, "ss:"), CALL(renameat, "isis:"), CALL(renameat2, "isisx:"), CALL(mkdir, "so:"),
	CALL(mkdirat, "iso:"), CALL(rmdir, "s:"), CALL(link, "ss:"), CALL(symlink, "ss:"),
	CALL(unlink, "s:"), CALL(unlinkat, "isx:"), CALL(readlink, "srz:"),
	CALL(readlinkat, "isrz:"), CALL(chmod, "so:"), CALL(fchmod, "io:"), CALL(chown, "sii:"),
	CALL(fchown, "iii:"), CALL(umask, "o:"), CALL(utimensat, "ispx:"), CALL(getxattr, "sspz:"),
	CALL(lgetxattr, "sspz:"), CALL(msync, "pzx:"), CALL(memfd_create, "sx:"),
	CALL(select, "ipppp:"), CALL(epoll_create1, "x:"), CALL(epoll_ctl, "iiip:"),
	CALL(eventfd2, "ux:"), CALL(timerfd_create, "ix:"), CALL(socket, "iii:"),
	CALL(socketpair, "iiip:"), CALL(bind, "ipu:"), CALL(listen, "ii:"), CALL(shutdown, "ii:"),
	CALL(getsockname, "ipp:"), CALL(getpeername, "ipp:"), CALL(setsockopt, "iiipu:"),
	CALL(getsockopt, "iiipp:"), CALL(exit, "i:"), CALL(exit_group, "i:"), CALL(wait4, "ipxp:"),
	CALL(waitid, "iipx:"), CALL(pause, ":"), CALL(getpid, ":"), CALL(getppid, ":"),
	CALL(gettid, ":"), CALL(getuid, ":"), CALL(geteuid, ":"), CALL(getgid, ":"),
	CALL(getegid, ":"), CALL(getpgrp, ":"), CALL(setsid, ":"), CALL(setpgid, "ii:"),
	CALL(setuid, "u:"), CALL(setgid, "u:"), CALL(uname, "p:"), CALL(sysinfo, "p:"),
	CALL(prlimit64, "iipp:"), CALL(getrusage, "ip:"), CALL(getrandom, "pzx:"),
	CALL(set_tid_address, "p:"), CALL(set_robust_list, "pz:"), CALL(sched_yield, ":"),
	CALL(sched_getaffinity, "izp:"), CALL(sched_setaffinity, "izp:"),
	CALL(clock_gettime, "ip:"), CALL(gettimeofday, "pp:"), CALL(restart_syscall, ":"),
};
/* clang-format on */

static const char *const names[] = {
#include <syscall_list.inc> /* The build makes this file from the kernel's headers. */
};

static_assert(ARRAY_SIZE(names) <= SYSCALL_NUMBERS, "SYSCALL_NUMBERS is too small");

struct syscall syscall_of(const struct user_regs_struct *registers)
{
	/* The kernel ignores the upper half of the number. */
	return (struct syscall){(uint32_t)registers->rax,
				{registers->rdi, registers->rsi, registers->rdx, registers->r10,
				 registers->r8, registers->r9}};
}

struct syscall syscall_entered(const struct user_regs_struct *registers)
{
	struct syscall call = syscall_of(registers);
	call.number = (uint32_t)registers->orig_rax;
	return call;
}

unsigned long long *syscall_register(struct user_regs_struct *registers, unsigned position)
{
	unsigned long long *all[] = {&registers->rdi, &registers->rsi, &registers->rdx,
				     &registers->r10, &registers->r8,  &registers->r9};
	assert(position >= 1 && position <= ARRAY_SIZE(all));
	return all[position - 1];
}

const struct syscall_info *syscall_info(uint64_t number)
{
	static const struct syscall_info unknown;
	return number < ARRAY_SIZE(table) ? &table[number] : &unknown;
}

const char *syscall_name_of(uint64_t number)
{
	return number < ARRAY_SIZE(names) ? names[number] : NULL;
}

static bool discards_pages(uint64_t advice)
{
	return advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE ||
	       advice == ADVICE_DONTNEED_LOCKED;
}

/* The pages that hold `size` bytes from an address. */
static struct range pages(address_t address, uint64_t size)
{
	return range_sized(address,
			   size > UINT64_MAX - PAGE_BYTES ? size : align_up(size, PAGE_BYTES));
}

size_t syscall_ranges(const struct syscall *call, struct range ranges[SYSCALL_MAX_RANGES])
{
	const uint64_t *argument = call->arguments;
	ranges[0] = pages(argument[0], argument[1]);
	switch (call->number) {
	case SYS_mmap:
		return argument[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE) ? 1 : 0;
	case SYS_munmap:
	case SYS_mprotect:
	case SYS_pkey_mprotect:
	case SYS_remap_file_pages:
		return 1;
	case SYS_madvise:
		return discards_pages(argument[2]);
	case SYS_mremap:
		ranges[1] = pages(argument[4], argument[2]);
		return argument[3] & MREMAP_FIXED ? 2 : 1;
	case SYS_shmat:
		ranges[0] = (struct range){argument[1], UINT64_MAX};
		return argument[2] & SHM_REMAP ? 1 : 0;
	case SYS_shmdt:
		ranges[0] = pages(argument[0], 1);
		return 1;
	default:
		return 0;
	}
}
