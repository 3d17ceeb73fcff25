#include "server/process/syscall_table.h"

#include <asm/ldt.h>
#include <assert.h>
#include <linux/aio_abi.h>
#include <mqueue.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/timex.h>
#include <sys/utsname.h>
#include <time.h>

#include "base/util.h"
#include "server/process/syscall_outputs_rules.h"

#define ADVICE_DONTNEED_LOCKED 24
#define ADVICE_GUARD_INSTALL 102

/* The sizes of the kernel's structures that the C library lacks, or defines differently. */
#define SIGSET_BYTES 8
#define SIGACTION_BYTES 32
#define USTAT_BYTES 32
#define STATX_BYTES 256
#define IO_URING_PARAMS_BYTES 120

#define CALL(name, ...) [SYS_##name] = {.listed = true, .signature = __VA_ARGS__}
#define NEWER(name, ...) [NUMBER_##name] = {.listed = true, .signature = __VA_ARGS__}
#define QUICK(name, signature) CALL(name, signature, SYSCALL_NEVER_BLOCKS)
#define WRITES(...) .outputs = {__VA_ARGS__}

/* clang-format off */
static const struct syscall_info table[] = {
	/* Memory */
	CALL(mmap, "pzxxil:", SYSCALL_UNMAPS | SYSCALL_NEVER_BLOCKS),
	CALL(munmap, "pz:", SYSCALL_UNMAPS | SYSCALL_NEVER_BLOCKS),
	CALL(mremap, "pzzx:", SYSCALL_UNMAPS | SYSCALL_NEVER_BLOCKS),
	CALL(remap_file_pages, NULL, SYSCALL_UNMAPS),
	CALL(shmat, NULL, SYSCALL_UNMAPS),
	CALL(shmdt, NULL, SYSCALL_UNMAPS),
	CALL(mprotect, "pzx:", SYSCALL_ALTERS_PAGES | SYSCALL_NEVER_BLOCKS),
	CALL(pkey_mprotect, NULL, SYSCALL_ALTERS_PAGES | SYSCALL_NEVER_BLOCKS),
	CALL(madvise, "pzi:", SYSCALL_ALTERS_PAGES | SYSCALL_NEVER_BLOCKS),
	CALL(brk, "p:", SYSCALL_MOVES_BREAK | SYSCALL_NEVER_BLOCKS),
	CALL(mincore, NULL, SYSCALL_NEVER_BLOCKS, WRITES(IRREGULAR)),
	CALL(get_mempolicy, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(1, int), IRREGULAR)),
	CALL(move_pages, NULL, WRITES(ARRAY_ON(ON_ANY_RESULT, 5, 2, sizeof(int)))),
	CALL(process_vm_readv, NULL, WRITES(IOVECS(2, 3))),
	CALL(process_madvise, NULL, WRITES(IRREGULAR)),
	NEWER(map_shadow_stack, NULL, WRITES(UNNAMED)),
	CALL(uselib, NULL, WRITES(UNNAMED)),

	/* Threads and programs */
	CALL(clone, "xpppp:", SYSCALL_SPAWNS, WRITES(IRREGULAR)),
	CALL(clone3, "pz:", SYSCALL_SPAWNS, WRITES(IRREGULAR)),
	CALL(fork, ":", SYSCALL_SPAWNS),
	CALL(vfork, ":", SYSCALL_SPAWNS),
	CALL(execve, "spp:", SYSCALL_EXECS, .path_argument = 1),
	CALL(execveat, "isppx:", SYSCALL_EXECS, .directory_argument = 1, .path_argument = 2),
	CALL(arch_prctl, "xp:", SYSCALL_CONTROLS_THREAD | SYSCALL_NEVER_BLOCKS, WRITES(IRREGULAR)),
	CALL(prctl, "ip:", SYSCALL_CONTROLS_THREAD, WRITES(IRREGULAR)),
	CALL(ptrace, NULL, SYSCALL_CONTROLS_THREAD, WRITES(IRREGULAR)),
	CALL(rseq, "puxx:", SYSCALL_CONTROLS_THREAD | SYSCALL_NEVER_BLOCKS),
	CALL(seccomp, NULL, SYSCALL_CONTROLS_THREAD, WRITES(IRREGULAR)),
	CALL(wait4, "ipxp:", WRITES(OBJECT(2, int), OBJECT(4, struct rusage))),
	CALL(waitid, "iipx:",
	     WRITES(OBJECT_ON(ON_ANY_RESULT, 3, siginfo_t), OBJECT(5, struct rusage))),
	CALL(get_robust_list, NULL, SYSCALL_NEVER_BLOCKS,
	     WRITES(OBJECT(2, address_t), OBJECT(3, size_t))),
	CALL(get_thread_area, NULL, WRITES(OBJECT(1, struct user_desc))),
	CALL(set_thread_area, NULL, WRITES(OBJECT(1, struct user_desc))),
	CALL(modify_ldt, NULL, WRITES(FILLED(2, 3, 1))),

	/* Opening files */
	CALL(open, "sxo:", SYSCALL_OPENS, .path_argument = 1, .open_flags_argument = 2),
	CALL(openat, "isxo:", SYSCALL_OPENS, .directory_argument = 1, .path_argument = 2,
	     .open_flags_argument = 3),
	CALL(creat, "so:", SYSCALL_OPENS, .path_argument = 1),
	CALL(openat2, NULL, SYSCALL_OPENS, .directory_argument = 1, .path_argument = 2),
	CALL(name_to_handle_at, NULL, WRITES(IRREGULAR)),

	/* Signals and timers */
	CALL(rt_sigreturn, ":", SYSCALL_RESTORES_CONTEXT | SYSCALL_NEVER_BLOCKS),
	CALL(rt_sigaction, "ippz:", SYSCALL_SIGNAL_STATE | SYSCALL_NEVER_BLOCKS,
	     WRITES(BYTES(3, SIGACTION_BYTES))),
	CALL(rt_sigprocmask, "ippz:", SYSCALL_SIGNAL_STATE | SYSCALL_NEVER_BLOCKS,
	     WRITES(BYTES(3, SIGSET_BYTES))),
	CALL(rt_sigpending, NULL, SYSCALL_SIGNAL_STATE | SYSCALL_NEVER_BLOCKS,
	     WRITES(ARRAY_ON(ON_SUCCESS, 1, 2, 1))),
	CALL(sigaltstack, "pp:", SYSCALL_SIGNAL_STATE | SYSCALL_NEVER_BLOCKS,
	     WRITES(OBJECT(2, stack_t))),
	CALL(kill, "ii:", SYSCALL_SENDS_SIGNAL | SYSCALL_NEVER_BLOCKS, .signal_argument = 2),
	CALL(tkill, NULL, SYSCALL_SENDS_SIGNAL | SYSCALL_NEVER_BLOCKS, .signal_argument = 2),
	CALL(rt_sigqueueinfo, NULL, SYSCALL_SENDS_SIGNAL | SYSCALL_NEVER_BLOCKS,
	     .signal_argument = 2),
	CALL(pidfd_send_signal, NULL, SYSCALL_SENDS_SIGNAL | SYSCALL_NEVER_BLOCKS,
	     .signal_argument = 2),
	CALL(tgkill, "iii:", SYSCALL_SENDS_SIGNAL | SYSCALL_NEVER_BLOCKS, .signal_argument = 3),
	CALL(rt_tgsigqueueinfo, NULL, SYSCALL_SENDS_SIGNAL | SYSCALL_NEVER_BLOCKS,
	     .signal_argument = 3),
	CALL(alarm, "u:", SYSCALL_SETS_TIMER | SYSCALL_NEVER_BLOCKS),
	CALL(setitimer, "ipp:", SYSCALL_SETS_TIMER | SYSCALL_NEVER_BLOCKS,
	     WRITES(OBJECT(3, struct itimerval))),
	CALL(timer_settime, NULL, SYSCALL_SETS_TIMER | SYSCALL_NEVER_BLOCKS,
	     WRITES(OBJECT(4, struct itimerspec))),
	CALL(timer_delete, NULL, SYSCALL_SETS_TIMER | SYSCALL_NEVER_BLOCKS),
	CALL(getitimer, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct itimerval))),
	CALL(timer_create, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT_ON(ON_ANY_RESULT, 3, int))),
	CALL(timer_gettime, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct itimerspec))),
	CALL(timerfd_settime, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(4, struct itimerspec))),
	CALL(timerfd_gettime, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct itimerspec))),

	/* Waiting */
	CALL(rt_sigsuspend, "pz:", .sigset_argument = 1),
	CALL(ppoll, "pzpp:", .sigset_argument = 4,
	     WRITES(ARRAY_ON(ON_SUCCESS | ON_INTERRUPTION, 1, 2, sizeof(struct pollfd)),
	            OBJECT_ON(ON_ANY_RESULT, 3, struct timespec))),
	CALL(pselect6, "ippppp:", .sigset_argument = 6,
	     WRITES(FD_BITS(2), FD_BITS(3), FD_BITS(4),
	            OBJECT_ON(ON_ANY_RESULT, 5, struct timespec))),
	CALL(io_pgetevents, NULL, .sigset_argument = 6,
	     WRITES(FILLED(4, 3, sizeof(struct io_event)))),
	CALL(rt_sigtimedwait, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_TIMESPEC, 3,
	     .sigset_argument = 1, WRITES(OBJECT(2, siginfo_t))),
	CALL(epoll_wait, "ipii:", SYSCALL_EINTR_AT_STOP, TIMEOUT_MILLISECONDS, 4,
	     WRITES(FILLED(2, 3, sizeof(struct epoll_event)))),
	CALL(epoll_pwait, "ipiip:", SYSCALL_EINTR_AT_STOP, TIMEOUT_MILLISECONDS, 4,
	     .sigset_argument = 5, WRITES(FILLED(2, 3, sizeof(struct epoll_event)))),
	CALL(epoll_pwait2, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_TIMESPEC, 4, .sigset_argument = 5,
	     WRITES(FILLED(2, 3, sizeof(struct epoll_event)))),
	CALL(io_uring_enter, NULL, SYSCALL_EINTR_AT_STOP, .sigset_argument = 5,
	     WRITES(LATER, UNNAMED)),
	CALL(io_getevents, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_TIMESPEC, 5,
	     WRITES(FILLED(4, 3, sizeof(struct io_event)))),
	CALL(semtimedop, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_TIMESPEC, 4),
	CALL(semop, NULL, SYSCALL_EINTR_AT_STOP),
	CALL(poll, "pzi:", SYSCALL_RESTART_BLOCK, TIMEOUT_MILLISECONDS, 3,
	     WRITES(ARRAY_ON(ON_SUCCESS | ON_INTERRUPTION, 1, 2, sizeof(struct pollfd)))),
	CALL(nanosleep, "pp:", SYSCALL_RESTART_BLOCK, TIMEOUT_TIMESPEC, 1,
	     WRITES(OBJECT_ON(ON_INTERRUPTION, 2, struct timespec))),
	CALL(clock_nanosleep, "ixpp:", SYSCALL_RESTART_BLOCK, TIMEOUT_TIMESPEC, 3,
	     WRITES(OBJECT_ON(ON_INTERRUPTION, 4, struct timespec))),
	CALL(futex, "pxup:", SYSCALL_RESTART_BLOCK, TIMEOUT_TIMESPEC, 4, WRITES(IRREGULAR)),
	CALL(select, "ipppp:",
	     WRITES(FD_BITS(2), FD_BITS(3), FD_BITS(4),
	            OBJECT_ON(ON_ANY_RESULT, 5, struct timeval))),
	NEWER(futex_waitv, NULL, WRITES(IRREGULAR)),
	NEWER(futex_wait, NULL, WRITES(IRREGULAR)),
	NEWER(futex_wake, NULL, SYSCALL_NEVER_BLOCKS, WRITES(IRREGULAR)),
	NEWER(futex_requeue, NULL, SYSCALL_NEVER_BLOCKS, WRITES(IRREGULAR)),
	CALL(restart_syscall, ":", WRITES(UNNAMED)),

	/* Input and output that may be on a socket */
	CALL(accept, "ipp:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE,
	     WRITES(SOCKET_ADDRESS(2, 3))),
	CALL(accept4, "ippx:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE,
	     WRITES(SOCKET_ADDRESS(2, 3))),
	CALL(read, "irz:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE, WRITES(FILLED(2, 3, 1))),
	CALL(readv, "ipi:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE, WRITES(IOVECS(2, 3))),
	CALL(recvmsg, "ipx:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE, WRITES(IRREGULAR)),
	CALL(recvmmsg, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE,
	     WRITES(IRREGULAR, OBJECT(5, struct timespec))),
	CALL(splice, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_RECEIVE,
	     WRITES(OBJECT(2, off_t), OBJECT(4, off_t))),
	CALL(recvfrom, "irzxpp:", SYSCALL_EINTR_AT_STOP,
	     TIMEOUT_SOCKET_RECEIVE, WRITES(FILLED(2, 3, 1), SOCKET_ADDRESS(5, 6))),
	CALL(connect, "ipu:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND),
	CALL(sendmsg, "ipx:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND),
	CALL(sendmmsg, NULL, SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND,
	     WRITES(FILLED(2, 3, sizeof(struct mmsghdr)))),
	CALL(sendfile, "iipz:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND,
	     WRITES(OBJECT_ON(ON_ANY_RESULT, 3, off_t))),
	CALL(write, "ibz:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND),
	CALL(writev, "ipi:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND),
	CALL(sendto, "ibzxpu:", SYSCALL_EINTR_AT_STOP, TIMEOUT_SOCKET_SEND),

	/* Other input and output */
	CALL(pread64, "irzl:", WRITES(FILLED(2, 3, 1))),
	CALL(preadv, NULL, WRITES(IOVECS(2, 3))),
	CALL(preadv2, NULL, WRITES(IOVECS(2, 3))),
	/* vmsplice writes memory only if its descriptor is the end of a pipe that is read. */
	CALL(vmsplice, NULL, WRITES(IOVECS(2, 3))),
	CALL(copy_file_range, "ipipzx:", WRITES(OBJECT(2, off_t), OBJECT(4, off_t))),
	CALL(pipe, "p:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(1, int[2]))),
	CALL(pipe2, "px:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(1, int[2]))),
	CALL(fcntl, "iip:", WRITES(IRREGULAR)),
	CALL(ioctl, "ixp:", WRITES(IRREGULAR)),
	/* The kernel stores the descriptors before it tries to make the sockets. */
	CALL(socketpair, "iiip:", SYSCALL_NEVER_BLOCKS,
	     WRITES(OBJECT_ON(ON_ANY_RESULT, 4, int[2]))),
	CALL(getsockname, "ipp:", SYSCALL_NEVER_BLOCKS, WRITES(SOCKET_ADDRESS(2, 3))),
	CALL(getpeername, "ipp:", SYSCALL_NEVER_BLOCKS, WRITES(SOCKET_ADDRESS(2, 3))),
	CALL(getsockopt, "iiipp:", WRITES(IRREGULAR)),
	CALL(setsockopt, "iiipu:", WRITES(IRREGULAR)),

	/* Input and output that completes later */
	CALL(io_setup, NULL, WRITES(OBJECT(2, aio_context_t), LATER)),
	CALL(io_submit, NULL, WRITES(LATER, UNNAMED)),
	CALL(io_cancel, NULL, WRITES(OBJECT(3, struct io_event))),
	CALL(io_uring_setup, NULL,
	     WRITES(BYTES_ON(ON_ANY_RESULT, 2, IO_URING_PARAMS_BYTES), LATER)),
	CALL(io_uring_register, NULL, WRITES(LATER, UNNAMED)),
	CALL(userfaultfd, NULL, WRITES(LATER)),

	/* Facts about files */
	CALL(stat, "sp:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct stat))),
	CALL(lstat, "sp:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct stat))),
	CALL(fstat, "ip:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct stat))),
	CALL(newfstatat, "ispx:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(3, struct stat))),
	CALL(statx, "isxxp:", SYSCALL_NEVER_BLOCKS, WRITES(BYTES(5, STATX_BYTES))),
	CALL(statfs, "sp:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct statfs))),
	CALL(fstatfs, "ip:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct statfs))),
	CALL(ustat, NULL, WRITES(BYTES(2, USTAT_BYTES))),
	CALL(sysfs, NULL, WRITES(IRREGULAR)),
	NEWER(statmount, NULL, WRITES(ARRAY_ON(ON_ANY_RESULT, 2, 3, 1))),
	NEWER(listmount, NULL, WRITES(FILLED(2, 3, sizeof(uint64_t)))),
	NEWER(cachestat, NULL, WRITES(OBJECT(3, uint64_t[5]))),
	NEWER(file_getattr, NULL, WRITES(ARRAY_ON(ON_SUCCESS, 3, 4, 1))),
	CALL(getdents, NULL, WRITES(FILLED(2, 3, 1))),
	CALL(getdents64, "ipz:", WRITES(FILLED(2, 3, 1))),
	CALL(getcwd, "pz:", SYSCALL_NEVER_BLOCKS, WRITES(FILLED(1, 2, 1))),
	CALL(readlink, "srz:", SYSCALL_NEVER_BLOCKS, WRITES(FILLED(2, 3, 1))),
	CALL(readlinkat, "isrz:", SYSCALL_NEVER_BLOCKS, WRITES(FILLED(3, 4, 1))),
	CALL(getxattr, "sspz:", WRITES(FILLED(3, 4, 1))),
	CALL(lgetxattr, "sspz:", WRITES(FILLED(3, 4, 1))),
	CALL(fgetxattr, NULL, WRITES(FILLED(3, 4, 1))),
	NEWER(getxattrat, NULL, WRITES(IRREGULAR)),
	CALL(listxattr, NULL, WRITES(FILLED(2, 3, 1))),
	CALL(llistxattr, NULL, WRITES(FILLED(2, 3, 1))),
	CALL(flistxattr, NULL, WRITES(FILLED(2, 3, 1))),
	NEWER(listxattrat, NULL, WRITES(FILLED(4, 5, 1))),
	CALL(quotactl, NULL, WRITES(IRREGULAR)),
	NEWER(quotactl_fd, NULL, WRITES(IRREGULAR)),
	CALL(lookup_dcookie, NULL, WRITES(FILLED(2, 3, 1))),

	/* Message queues, semaphores and shared memory */
	CALL(msgrcv, NULL, WRITES(IRREGULAR)),
	CALL(msgctl, NULL, WRITES(IRREGULAR)),
	CALL(semctl, NULL, WRITES(IRREGULAR)),
	CALL(shmctl, NULL, WRITES(IRREGULAR)),
	CALL(mq_timedreceive, NULL, WRITES(FILLED(2, 3, 1), OBJECT(4, unsigned))),
	CALL(mq_getsetattr, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(3, struct mq_attr))),

	/* Clocks */
	CALL(clock_gettime, "ip:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct timespec))),
	CALL(clock_getres, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct timespec))),
	CALL(gettimeofday, "pp:", SYSCALL_NEVER_BLOCKS,
	     WRITES(OBJECT(1, struct timeval), OBJECT(2, struct timezone))),
	CALL(time, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(1, time_t))),
	CALL(times, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT_ON(ON_ANY_RESULT, 1, struct tms))),
	CALL(adjtimex, NULL, WRITES(OBJECT_ON(ON_ANY_RESULT, 1, struct timex))),
	CALL(clock_adjtime, NULL, WRITES(OBJECT(2, struct timex))),

	/* Calls that store the version or size that they expect in a structure that they refuse */
	CALL(capget, NULL, SYSCALL_NEVER_BLOCKS,
	     WRITES(OBJECT_ON(ON_ANY_RESULT, 1, uint32_t), IRREGULAR)),
	CALL(capset, NULL, WRITES(OBJECT_ON(ON_FAILURE, 1, uint32_t[2]))),
	CALL(sched_setattr, NULL, WRITES(OBJECT_ON(ON_FAILURE, 2, uint32_t))),
	CALL(perf_event_open, NULL, WRITES(OBJECT_ON(ON_FAILURE, 1, uint32_t[2]))),

	/* Facts about the process and the system */
	CALL(uname, "p:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(1, struct utsname))),
	CALL(getrlimit, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct rlimit))),
	CALL(getrusage, "ip:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct rusage))),
	CALL(sysinfo, "p:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(1, struct sysinfo))),
	CALL(syslog, NULL, WRITES(FILLED(2, 3, 1))),
	CALL(getgroups, NULL, SYSCALL_NEVER_BLOCKS, WRITES(FILLED(2, 1, sizeof(gid_t)))),
	CALL(getresuid, NULL, SYSCALL_NEVER_BLOCKS,
	     WRITES(OBJECT(1, uid_t), OBJECT(2, uid_t), OBJECT(3, uid_t))),
	CALL(getresgid, NULL, SYSCALL_NEVER_BLOCKS,
	     WRITES(OBJECT(1, gid_t), OBJECT(2, gid_t), OBJECT(3, gid_t))),
	CALL(sched_getparam, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, int))),
	CALL(sched_rr_get_interval, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(2, struct timespec))),
	CALL(_sysctl, NULL, WRITES(UNNAMED)),
	CALL(sched_getaffinity, "izp:", SYSCALL_NEVER_BLOCKS, WRITES(FILLED(3, 2, 1))),
	CALL(keyctl, NULL, WRITES(IRREGULAR)),
	CALL(prlimit64, "iipp:", SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(4, struct rlimit))),
	CALL(getcpu, NULL, SYSCALL_NEVER_BLOCKS, WRITES(OBJECT(1, int), OBJECT(2, int))),
	CALL(sched_getattr, NULL, SYSCALL_NEVER_BLOCKS, WRITES(ARRAY_ON(ON_SUCCESS, 2, 3, 1))),
	CALL(getrandom, "pzx:", SYSCALL_NEVER_BLOCKS, WRITES(FILLED(1, 2, 1))),
	CALL(bpf, NULL, WRITES(IRREGULAR)),
	NEWER(uretprobe, NULL, WRITES(UNNAMED)),
	NEWER(uprobe, NULL, WRITES(UNNAMED)),
	NEWER(lsm_get_self_attr, NULL,
	      WRITES(MEASURED_ON(ON_ANY_RESULT, 2, 3, UINT16_MAX),
	             OBJECT_ON(ON_ANY_RESULT, 3, uint32_t))),
	NEWER(lsm_list_modules, NULL,
	      WRITES(FILLED(1, 0, sizeof(uint64_t)), OBJECT_ON(ON_ANY_RESULT, 2, uint32_t))),
	NEWER(listns, NULL, WRITES(FILLED(2, 3, sizeof(uint64_t)))),

	/* Other calls that write no memory and never block */
	QUICK(lseek, "ili:"), QUICK(access, "si:"), QUICK(dup, "i:"), QUICK(getpid, ":"),
	QUICK(listen, "ii:"), QUICK(umask, "o:"), QUICK(getuid, ":"), QUICK(getgid, ":"),
	QUICK(geteuid, ":"), QUICK(getegid, ":"), QUICK(setpgid, "ii:"), QUICK(getppid, ":"),
	QUICK(getpgrp, ":"), QUICK(setsid, ":"), QUICK(getpgid, NULL), QUICK(getsid, NULL),
	QUICK(personality, NULL), QUICK(getpriority, NULL), QUICK(setpriority, NULL),
	QUICK(sched_getscheduler, NULL), QUICK(sched_get_priority_max, NULL),
	QUICK(sched_get_priority_min, NULL), QUICK(setrlimit, NULL), QUICK(gettid, ":"),
	QUICK(epoll_create, NULL), QUICK(set_tid_address, "p:"), QUICK(timer_getoverrun, NULL),
	QUICK(epoll_ctl, "iiip:"), QUICK(ioprio_get, NULL), QUICK(inotify_init, NULL),
	QUICK(faccessat, "isi:"), QUICK(set_robust_list, "pz:"), QUICK(signalfd, NULL),
	QUICK(timerfd_create, "ix:"), QUICK(eventfd, NULL), QUICK(signalfd4, NULL),
	QUICK(eventfd2, "ux:"), QUICK(epoll_create1, "x:"), QUICK(inotify_init1, NULL),
	QUICK(memfd_create, "sx:"), QUICK(pkey_alloc, NULL), QUICK(pkey_free, NULL),
	QUICK(pidfd_open, NULL), QUICK(faccessat2, "isix:"),
	NEWER(mseal, NULL, SYSCALL_NEVER_BLOCKS),

	/* Other calls that write no memory */
	CALL(close, "i:"), CALL(pwrite64, "ibzl:"), CALL(sched_yield, ":"), CALL(msync, "pzx:"),
	CALL(shmget, NULL), CALL(dup2, "ii:"), CALL(pause, ":"), CALL(socket, "iii:"),
	CALL(shutdown, "ii:"), CALL(bind, "ipu:"), CALL(exit, "i:"), CALL(semget, NULL),
	CALL(msgget, NULL), CALL(msgsnd, NULL), CALL(flock, "ii:"), CALL(fsync, "i:"),
	CALL(fdatasync, "i:"), CALL(truncate, "sl:"), CALL(ftruncate, "il:"), CALL(chdir, "s:"),
	CALL(fchdir, "i:"), CALL(rename, "ss:"), CALL(mkdir, "so:"), CALL(rmdir, "s:"),
	CALL(link, "ss:"), CALL(unlink, "s:"), CALL(symlink, "ss:"),
	CALL(chmod, "so:"), CALL(fchmod, "io:"), CALL(chown, "sii:"), CALL(fchown, "iii:"),
	CALL(lchown, NULL), CALL(setuid, "u:"), CALL(setgid, "u:"), CALL(setreuid, NULL),
	CALL(setregid, NULL), CALL(setgroups, NULL), CALL(setresuid, NULL), CALL(setresgid, NULL),
	CALL(setfsuid, NULL), CALL(setfsgid, NULL), CALL(utime, NULL), CALL(mknod, NULL),
	CALL(sched_setparam, NULL), CALL(sched_setscheduler, NULL), CALL(mlock, NULL),
	CALL(munlock, NULL), CALL(mlockall, NULL), CALL(munlockall, NULL), CALL(vhangup, NULL),
	CALL(pivot_root, NULL), CALL(chroot, NULL), CALL(sync, NULL), CALL(acct, NULL),
	CALL(settimeofday, NULL), CALL(mount, NULL), CALL(umount2, NULL), CALL(swapon, NULL),
	CALL(swapoff, NULL), CALL(reboot, NULL), CALL(sethostname, NULL), CALL(setdomainname, NULL),
	CALL(iopl, NULL), CALL(ioperm, NULL), CALL(init_module, NULL), CALL(delete_module, NULL),
	CALL(readahead, NULL), CALL(setxattr, NULL), CALL(lsetxattr, NULL), CALL(fsetxattr, NULL),
	CALL(removexattr, NULL), CALL(lremovexattr, NULL), CALL(fremovexattr, NULL),
	CALL(sched_setaffinity, "izp:"), CALL(io_destroy, NULL), CALL(fadvise64, "illi:"),
	CALL(clock_settime, NULL), CALL(exit_group, "i:"), CALL(utimes, NULL), CALL(mbind, NULL),
	CALL(set_mempolicy, NULL), CALL(mq_open, NULL), CALL(mq_unlink, NULL),
	CALL(mq_timedsend, NULL), CALL(mq_notify, NULL), CALL(kexec_load, NULL),
	CALL(add_key, NULL), CALL(request_key, NULL), CALL(ioprio_set, NULL),
	CALL(inotify_add_watch, NULL), CALL(inotify_rm_watch, NULL), CALL(migrate_pages, NULL),
	CALL(mkdirat, "iso:"), CALL(mknodat, NULL), CALL(fchownat, NULL), CALL(futimesat, NULL),
	CALL(unlinkat, "isx:"), CALL(renameat, "isis:"), CALL(linkat, NULL), CALL(symlinkat, NULL),
	CALL(fchmodat, NULL), CALL(unshare, NULL), CALL(tee, NULL), CALL(sync_file_range, NULL),
	CALL(utimensat, "ispx:"), CALL(fallocate, NULL), CALL(dup3, "iix:"), CALL(pwritev, NULL),
	CALL(fanotify_init, NULL), CALL(fanotify_mark, NULL), CALL(open_by_handle_at, NULL),
	CALL(syncfs, NULL), CALL(setns, NULL), CALL(process_vm_writev, NULL), CALL(kcmp, NULL),
	CALL(finit_module, NULL), CALL(renameat2, "isisx:"), CALL(kexec_file_load, NULL),
	CALL(membarrier, NULL), CALL(mlock2, NULL), CALL(pwritev2, NULL), CALL(open_tree, NULL),
	CALL(move_mount, NULL), CALL(fsopen, NULL), CALL(fsconfig, NULL), CALL(fsmount, NULL),
	CALL(fspick, NULL), CALL(close_range, "uux:"), CALL(pidfd_getfd, NULL),
	NEWER(mount_setattr, NULL), NEWER(landlock_create_ruleset, NULL),
	NEWER(landlock_add_rule, NULL), NEWER(landlock_restrict_self, NULL),
	NEWER(memfd_secret, NULL), NEWER(process_mrelease, NULL),
	NEWER(set_mempolicy_home_node, NULL), NEWER(fchmodat2, NULL),
	NEWER(lsm_set_self_attr, NULL), NEWER(setxattrat, NULL), NEWER(removexattrat, NULL),
	NEWER(open_tree_attr, NULL), NEWER(file_setattr, NULL), NEWER(rseq_slice_yield, NULL),
	NEWER(fchroot, NULL),

	/* Numbers that are reserved, and that the kernel does not implement */
	CALL(create_module, NULL), CALL(get_kernel_syms, NULL), CALL(query_module, NULL),
	CALL(nfsservctl, NULL), CALL(getpmsg, NULL), CALL(putpmsg, NULL), CALL(afs_syscall, NULL),
	CALL(tuxcall, NULL), CALL(security, NULL), CALL(epoll_ctl_old, NULL),
	CALL(epoll_wait_old, NULL), CALL(vserver, NULL),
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

static bool discards_pages(int advice)
{
	return advice == MADV_DONTNEED || advice == MADV_FREE || advice == MADV_REMOVE ||
	       advice == ADVICE_DONTNEED_LOCKED || advice == ADVICE_GUARD_INSTALL ||
	       advice == MADV_HWPOISON;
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
	/* The kernel refuses a range that is not aligned, or that runs past the end of memory. */
	if (call->number != SYS_shmat && call->number != SYS_shmdt &&
	    call->number != SYS_remap_file_pages &&
	    (argument[0] % PAGE_BYTES || ranges[0].end == UINT64_MAX))
		return 0;
	switch (call->number) {
	case SYS_mmap:
		return argument[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE) ? 1 : 0;
	case SYS_munmap:
	case SYS_mprotect:
	case SYS_pkey_mprotect:
	case SYS_remap_file_pages:
		return 1;
	case SYS_madvise:
		return discards_pages((int)argument[2]);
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
