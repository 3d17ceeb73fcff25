/* Tests syscall_outputs against the running kernel. Every call acts on this process, on its
 * children or on objects that it made, or else only asks a question. */
#include <asm/prctl.h>
#include <asm/termbits.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/fiemap.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <linux/keyctl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <mqueue.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/timex.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <time.h>

#include "tests/unit/syscall_arena.h"

#define TEXT "twenty bytes of text"
#define TEXT_BYTES 20

typedef struct iovec three_iovecs[3];

static void put_text(int fd)
{
	assert_int_equal(write(fd, TEXT, TEXT_BYTES), TEXT_BYTES);
}

/* The file has no name. Its file system is that of the build, which likely has extents. */
static int file_with_text(void)
{
	char name[] = "syscall_outputs.XXXXXX";
	int fd = mkstemp(name);
	if (fd >= 0)
		unlink(name);
	else
		fd = memfd_create("text", 0);
	put_text(fd);
	return fd;
}

static struct iovec *scattered(size_t first, size_t last)
{
	return IN(three_iovecs, {out(first), first}, {NULL, 0}, {out(last), last});
}

static int loopback_socket(int type, struct sockaddr_in *address)
{
	int fd = socket(AF_INET, type, 0);
	*address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	assert_return_code(bind(fd, (void *)address, sizeof(*address)), errno);
	assert_return_code(getsockname(fd, (void *)address, &(socklen_t){sizeof(*address)}), errno);
	return fd;
}

TEST(every_call_in_the_kernels_headers_has_a_row)
{
	static const struct {
		const char *name;
		uint64_t number;
	} newer[] = {{"futex_waitv", NUMBER_futex_waitv},
		     {"statmount", NUMBER_statmount},
		     {"mseal", NUMBER_mseal},
		     {"listns", NUMBER_listns}};
	for (uint64_t number = 0; number < SYSCALL_NUMBERS; number++) {
		const char *name = syscall_name_of(number);
		bool assigned = number <= NUMBER_uprobe ||
				(number >= SYS_pidfd_send_signal && number <= NUMBER_fchroot);
		if ((name || assigned) != syscall_info(number)->listed)
			fail_msg("the row of call %d (%s)", (int)number, name ? name : "no name");
		for (size_t i = 0; name && i < ARRAY_SIZE(newer); i++)
			assert_int_equal(!strcmp(name, newer[i].name), number == newer[i].number);
	}
}

TEST(no_call_both_waits_and_never_blocks)
{
	for (uint64_t number = 0; number < SYSCALL_NUMBERS; number++) {
		const struct syscall_info *info = syscall_info(number);
		if (info->flags & SYSCALL_NEVER_BLOCKS)
			assert_false(info->sigset_argument ||
				     info->flags & (SYSCALL_EINTR_AT_STOP | SYSCALL_RESTART_BLOCK |
						    SYSCALL_SPAWNS | SYSCALL_EXECS));
	}
}

/* No call is made here. The arguments point at the pattern, or are absurd. */
TEST(any_arguments_give_ranges_that_are_not_empty)
{
	static const int64_t results[] = {0, 1, INT64_MAX, -EFAULT, -EINTR, -EINVAL, -516};
	const uint64_t values[] = {0, 1, UINT64_MAX, (uint64_t)out(PAGE_BYTES)};
	range_list written = {0};
	uint64_t seed = 1;
	for (uint64_t round = 0; round < 100 * SYSCALL_NUMBERS; round++) {
		struct syscall call = {round % SYSCALL_NUMBERS};
		seed = seed * 6364136223846793005 + 1;
		for (size_t i = 0; i < ARRAY_SIZE(call.arguments); i++)
			call.arguments[i] = values[seed >> (40 + 2 * i) & 3];
		written.count = 0;
		syscall_outputs(&call, results[(seed >> 56) % ARRAY_SIZE(results)],
				(struct memory_reader){arena_read}, &written);
		vector_each(range, &written)
			assert_true(range->begin < range->end);
	}
	vector_deinit(&written);
}

TEST(reading)
{
	AUTO_CLOSE int file = file_with_text();
	int *ends = OUT(int[2]);
	TIGHT(8, SYS_pipe2, ends, O_NONBLOCK);
	FAILS(EAGAIN, 0, SYS_read, ends[0], out(100), 100);
	TIGHT(0, SYS_write, ends[1], out(30), 30);
	TIGHT(30, SYS_read, ends[0], out(100), 100);
	put_text(ends[1]);
	TIGHT(20, SYS_readv, ends[0], scattered(7, 100), 3);
	put_text(ends[1]);
	TIGHT(20, SYS_vmsplice, ends[0], scattered(7, 100), 3);
	TIGHT(15, SYS_pread64, file, out(100), 100, 5);
	TIGHT(0, SYS_pread64, file, out(100), 100, 20);
	TIGHT(5, SYS_preadv, file, scattered(7, 100), 3, 15);
	TIGHT(9, SYS_preadv2, file, scattered(7, 2), 3);
	struct iovec *many = OUT(struct iovec[70]);
	for (size_t i = 0; i < 70; i++)
		many[i] = (struct iovec){out(1), i % 4 == 0};
	TIGHT(18, SYS_preadv, file, many, 70);
	TIGHT(8, SYS_sendfile, ends[1], file, IN(off_t, 2), 5);
	TIGHT(8, SYS_splice, file, IN(off_t, 2), ends[1], NULL, 5);
	TIGHT(8, SYS_splice, ends[0], NULL, file, IN(off_t, 30), 5);
	KNOWN(SYS_copy_file_range, file, IN(off_t, 0), file, IN(off_t, 50), 5);
	KNOWN(SYS_process_vm_readv, getpid(), scattered(7, 100), 3, IN(struct iovec, TEXT, 20), 1);
	TIGHT(33, SYS_getrandom, out(33), 33);
	TIGHT(4, SYS_ioctl, ends[0], FIONREAD, OUT(int));
	FAILS(EFAULT, 3, SYS_read, ends[0], out_before_fault(3), 100);
	FAILS(EFAULT, 0, SYS_readv, ends[0], out_before_fault(3), 2);
	FAILS(EFAULT, 50, SYS_fstat, file, out_before_fault(50));
	close(ends[0]), close(ends[1]);
}

TEST(facts_about_files)
{
	AUTO_CLOSE int file = file_with_text();
	AUTO_CLOSE int folder = open("/proc/self", O_DIRECTORY);
	char path[40];
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	TIGHT(144, SYS_stat, path, OUT(struct stat));
	TIGHT(144, SYS_lstat, path, OUT(struct stat));
	TIGHT(144, SYS_fstat, file, OUT(struct stat));
	TIGHT(144, SYS_newfstatat, folder, "fd", OUT(struct stat));
	FAILS(ENOENT, 0, SYS_newfstatat, folder, "absent", OUT(struct stat));
	TIGHT(256, SYS_statx, folder, "fd", 0, STATX_ALL, OUT(struct statx));
	TIGHT(120, SYS_statfs, path, OUT(struct statfs));
	TIGHT(120, SYS_fstatfs, file, OUT(struct statfs));
	struct stat status;
	assert_return_code(fstat(folder, &status), errno);
	KNOWN(SYS_ustat, status.st_dev, out(32));
	KNOWN(SYS_sysfs, 2, 0, out(64));
	TIGHT(3, SYS_readlink, path, out(3), 3);
	TIGHT(1, SYS_readlinkat, folder, "root", out(100), 100);
	int64_t size = KNOWN(SYS_getcwd, out(PATH_MAX), PATH_MAX);
	assert_int_equal(size, arena.covered_count);
	assert_true(KNOWN(SYS_getdents, folder, out(200), 200) > 0);
	size = KNOWN(SYS_getdents64, folder, out(4000), 4000);
	assert_int_equal(size, arena.covered_count);

	fsetxattr(file, "user.text", TEXT, TEXT_BYTES, 0);
	KNOWN(SYS_getxattr, path, "user.text", out(100), 100);
	KNOWN(SYS_getxattr, path, "user.text", out(0), 0);
	KNOWN(SYS_lgetxattr, path, "user.text", out(100), 100);
	KNOWN(SYS_fgetxattr, file, "user.text", out(100), 100);
	KNOWN(SYS_listxattr, path, out(100), 100);
	KNOWN(SYS_llistxattr, path, out(100), 100);
	KNOWN(SYS_flistxattr, file, out(100), 100);
	KNOWN(NUMBER_getxattrat, AT_FDCWD, path, 0, "user.text", IN(struct iovec, out(100), 100),
	      16);
	KNOWN(NUMBER_listxattrat, AT_FDCWD, path, 0, out(100), 100);
	KNOWN(NUMBER_file_getattr, AT_FDCWD, path, out(40), 40);
	KNOWN(NUMBER_cachestat, file, IN(struct range, 0, 0), out(40));
	for (unsigned room = 0; room <= MAX_HANDLE_SZ; room += MAX_HANDLE_SZ) {
		struct file_handle *handle = out(sizeof(*handle) + room);
		handle->handle_bytes = room;
		KNOWN(SYS_name_to_handle_at, file, "", handle, OUT(int), AT_EMPTY_PATH);
		handle->handle_bytes = room;
		KNOWN(SYS_name_to_handle_at, file, "", handle, OUT(uint64_t), AT_EMPTY_PATH | 1);
	}
	uint64_t request[3] = {sizeof(request), UINT64_MAX}, *mounts = OUT(uint64_t[4]);
	KNOWN(NUMBER_listmount, request, mounts, 4);
	request[1] = mounts[0], request[2] = 0x3f;
	KNOWN(NUMBER_statmount, request, out(2000), 2000);
}

TEST(controlling_files)
{
	AUTO_CLOSE int file = file_with_text();
	TIGHT(32, SYS_fcntl, file, F_GETLK, IN(struct flock, F_WRLCK));
	TIGHT(32, SYS_fcntl, file, F_OFD_GETLK, IN(struct flock, F_WRLCK));
	TIGHT(0, SYS_fcntl, file, F_SETLK, IN(struct flock, F_WRLCK));
	for (int command = 0; command < 48; command++) {
		AUTO_CLOSE int scratch = memfd_create("scratch", 0);
		KNOWN(SYS_fcntl, scratch, command, out(32));
		if (command <= 16)
			KNOWN(SYS_fcntl, scratch, F_SETLEASE + command, out(32));
	}
	static const unsigned long questions[][2] = {
		{FIGETBSZ, 4},          {FIOQSIZE, 8},           {FS_IOC_GETFLAGS, 4},
		{FS_IOC_GETVERSION, 4}, {FS_IOC_FSGETXATTR, 28}, {FS_IOC_GETFSLABEL, 256},
		{0x80111500, 17},       {0x80811501, 129},
	};
	for (size_t i = 0; i < ARRAY_SIZE(questions); i++)
		KNOWN(SYS_ioctl, file, questions[i][0], out(questions[i][1]));
	for (unsigned room = 0; room <= 4; room += 4) {
		struct fiemap *map = out(sizeof(*map) + room * sizeof(*map->fm_extents));
		*map = (struct fiemap){.fm_length = 100, .fm_extent_count = room};
		KNOWN(SYS_ioctl, file, FS_IOC_FIEMAP, map);
	}
	struct file_dedupe_range *range = out(sizeof(*range) + sizeof(*range->info));
	*range = (struct file_dedupe_range){.src_length = 1, .dest_count = 1};
	range->info[0] = (struct file_dedupe_range_info){.dest_fd = file, .status = 7};
	KNOWN(SYS_ioctl, file, FIDEDUPERANGE, range);
	FAILS(ENOTTY, 0, SYS_ioctl, file, TCGETS, OUT(struct termios));
}

TEST(terminals)
{
	AUTO_CLOSE int master = posix_openpt(O_RDWR | O_NOCTTY);
	assert_return_code(unlockpt(master), errno);
	AUTO_CLOSE int terminal = TIGHT(0, SYS_ioctl, master, TIOCGPTPEER, O_RDWR | O_NOCTTY);
	void *modes = OUT(struct termios), *size = OUT(struct winsize);
	TIGHT(36, SYS_ioctl, terminal, TCGETS, modes);
	TIGHT(0, SYS_ioctl, terminal, TCSETSW, modes);
	TIGHT(8, SYS_ioctl, terminal, TIOCGWINSZ, size);
	TIGHT(0, SYS_ioctl, terminal, TIOCSWINSZ, size);
	TIGHT(44, SYS_ioctl, terminal, TCGETS2, OUT(struct termios2));
	TIGHT(18, SYS_ioctl, terminal, TCGETA, OUT(struct termio));
	TIGHT(36, SYS_ioctl, terminal, TIOCGLCKTRMIOS, OUT(struct termios));
	TIGHT(0, SYS_ioctl, terminal, TCFLSH, TCIOFLUSH);
	TIGHT(0, SYS_ioctl, terminal, FIONBIO, IN(int, 1));
	TIGHT(0, SYS_ioctl, terminal, FIOCLEX);
	static const unsigned long integers[] = {TIOCGPGRP, TIOCOUTQ,    FIONREAD, TIOCGETD,
						 TIOCGPTN,  TIOCGDEV,    TIOCGPKT, TIOCGPTLCK,
						 TIOCGEXCL, TIOCGSOFTCAR};
	for (size_t i = 0; i < ARRAY_SIZE(integers); i++)
		TIGHT(4, SYS_ioctl, master, integers[i], OUT(int));
	/* Some C libraries pass the request as an int, which extends its sign. */
	TIGHT(4, SYS_ioctl, master, (int)TIOCGPTN, OUT(int));
}

static struct msghdr *message_header(size_t room)
{
	return IN(struct msghdr, out(128), 128, scattered(3, room), 3, out(200), 200, -1);
}

TEST(datagrams)
{
	struct sockaddr_in address;
	AUTO_CLOSE int fd = loopback_socket(SOCK_DGRAM, &address);
	assert_return_code(connect(fd, (void *)&address, sizeof(address)), errno);
	FAILS(EAGAIN, 0, SYS_recvmsg, fd, message_header(100), MSG_DONTWAIT);
	for (int i = 0; i < 5; i++)
		put_text(fd);
	TIGHT(20 + 16 + 4, SYS_recvfrom, fd, out(100), 100, 0, out(128), IN(int, 128));
	assert_int_equal(TIGHT(5, SYS_recvfrom, fd, out(5), 5, MSG_TRUNC), 20);
	assert_int_equal(TIGHT(8 + 16 + 16, SYS_recvmsg, fd, message_header(5), MSG_TRUNC), 20);
	TIGHT(16, SYS_ioctl, fd, SIOCGSTAMP_OLD, OUT(struct timeval));
	TIGHT(16, SYS_ioctl, fd, SIOCGSTAMPNS_NEW, OUT(struct timespec));
	TIGHT(0, SYS_setsockopt, fd, SOL_SOCKET, SO_TIMESTAMP, IN(int, 1), sizeof(int));
	struct mmsghdr *batch = OUT(struct mmsghdr[3]);
	for (size_t i = 0; i < 3; i++)
		batch[i] = (struct mmsghdr){*message_header(100)};
	TIGHT(2 * (20 + 16 + 32 + 20) + 16, SYS_recvmmsg, fd, batch, 3, MSG_WAITFORONE,
	      IN(struct timespec, 10));
	batch[0] = batch[1] = (struct mmsghdr){{.msg_iov = scattered(3, 9), .msg_iovlen = 3}};
	assert_int_equal(KNOWN(SYS_sendmmsg, fd, batch, 2), 2);
	struct msghdr *header = message_header(100);
	header->msg_iov[2].iov_base = out_before_fault(4);
	assert_int_equal(KNOWN(SYS_recvmsg, fd, header), -EFAULT);

	static const unsigned long questions[] = {SIOCGIFFLAGS,   SIOCGIFADDR,    SIOCGIFDSTADDR,
						  SIOCGIFBRDADDR, SIOCGIFNETMASK, SIOCGIFMAP,
						  SIOCGIFMTU,     SIOCGIFMETRIC,  SIOCGIFHWADDR,
						  SIOCGIFINDEX,   SIOCGIFTXQLEN};
	for (size_t i = 0; i < ARRAY_SIZE(questions); i++)
		TIGHT(40, SYS_ioctl, fd, questions[i], IN(struct ifreq, .ifr_name = "lo"));
	TIGHT(40, SYS_ioctl, fd, SIOCGIFNAME, IN(struct ifreq, .ifr_ifindex = 1));
	TIGHT(4, SYS_ioctl, fd, SIOCGIFCONF, IN(struct ifconf, 0));
	TIGHT(44, SYS_ioctl, fd, SIOCGIFCONF, IN(struct ifconf, 50, {out(50)}));
}

TEST(streams)
{
	struct sockaddr_in address;
	AUTO_CLOSE int listener = loopback_socket(SOCK_STREAM, &address);
	AUTO_CLOSE int first = socket(AF_INET, SOCK_STREAM, 0);
	AUTO_CLOSE int second = socket(AF_INET, SOCK_STREAM, 0);
	TIGHT(0, SYS_listen, listener, 2);
	TIGHT(0, SYS_connect, first, &address, sizeof(address));
	TIGHT(0, SYS_connect, second, &address, sizeof(address));
	AUTO_CLOSE int served = TIGHT(20, SYS_accept, listener, out(128), IN(int, 128));
	close(TIGHT(20, SYS_accept4, listener, out(128), IN(int, 128), SOCK_CLOEXEC));
	TIGHT(20, SYS_getsockname, first, out(128), IN(int, 128));
	TIGHT(20, SYS_getpeername, first, out(16), IN(int, 3));
	TIGHT(4, SYS_ioctl, first, SIOCATMARK, OUT(int));
	TIGHT(4, SYS_ioctl, first, SIOCOUTQNSD, OUT(int));
	TIGHT(4, SYS_ioctl, first, FIOGETOWN, OUT(int));

	int *pair = OUT(int[2]);
	FAILS(EOPNOTSUPP, 8, SYS_socketpair, AF_INET, SOCK_STREAM, 0, OUT(int[2]));
	TIGHT(8, SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, pair);
	struct cmsghdr *rights = out(CMSG_SPACE(sizeof(int)));
	*rights = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(rights), &first, sizeof(int));
	TIGHT(0, SYS_sendmsg, pair[0],
	      IN(struct msghdr, NULL, 0, scattered(3, 9), 3, rights, CMSG_SPACE(sizeof(int))));
	TIGHT(12 + 24 + 16, SYS_recvmsg, pair[1], message_header(100));
	close(pair[0]), close(pair[1]);
}

TEST(socket_options)
{
	static const int kinds[][3] = {
		{AF_UNIX, SOCK_STREAM, SOL_SOCKET}, {AF_INET, SOCK_STREAM, SOL_SOCKET},
		{AF_INET, SOCK_STREAM, SOL_IP},     {AF_INET, SOCK_STREAM, IPPROTO_TCP},
		{AF_INET, SOCK_DGRAM, IPPROTO_UDP}, {AF_INET6, SOCK_DGRAM, SOL_IPV6}};
	struct sock_filter accept_all[] = {BPF_STMT(BPF_LD | BPF_IMM, 1),
					   BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)};
	size_t known = 0;
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		AUTO_CLOSE int fd = socket(kinds[i][0], kinds[i][1], 0);
		KNOWN(SYS_setsockopt, fd, SOL_SOCKET, SO_ATTACH_FILTER,
		      IN(struct sock_fprog, 2, accept_all), sizeof(struct sock_fprog));
		/* The firewall's options of IP start at 64. Asking for them can load a module. */
		int end = kinds[i][2] == SOL_IP || kinds[i][2] == SOL_IPV6 ? 64 : 110;
		for (int option = 0; option < end; option++) {
			arena_reset();
			known += MAKE(SYS_getsockopt, fd, kinds[i][2], option, out(512),
				      IN(int, 512)) == 0 &&
				 arena.verdict == OUTPUTS_KNOWN;
		}
		if (kinds[i][0] == AF_UNIX)
			TIGHT(8, SYS_getsockopt, fd, SOL_SOCKET, SO_ERROR, out(64), IN(int, 64));
	}
	assert_true(known > 150);
}

static void do_nothing(int signal)
{
	(void)signal;
}

TEST(waiting)
{
	int ends[2];
	assert_return_code(pipe(ends), errno);
	AUTO_CLOSE int set = epoll_create1(0);
	TIGHT(0, SYS_epoll_ctl, set, EPOLL_CTL_ADD, ends[1], IN(struct epoll_event, EPOLLOUT));
	TIGHT(12, SYS_epoll_wait, set, out(120), 10);
	TIGHT(12, SYS_epoll_pwait, set, out(120), 10);
	KNOWN(SYS_epoll_pwait2, set, out(120), 10, IN(struct timespec, 1));
	TIGHT(8, SYS_poll, IN(struct pollfd, ends[1], POLLOUT), 1);
	TIGHT(24, SYS_ppoll, IN(struct pollfd, ends[1], POLLOUT), 1, IN(struct timespec, 1));
	assert_true(ends[1] < 64);
	uint64_t both = UINT64_C(1) << ends[0] | UINT64_C(1) << ends[1];
	TIGHT(40, SYS_select, 64, IN(fd_set, {both}), IN(fd_set, {both}), IN(fd_set, {both}),
	      IN(struct timeval, 1));
	TIGHT(32, SYS_pselect6, 65, NULL, IN(fd_set, {both}), NULL, IN(struct timespec, 1));
	TIGHT(0, SYS_nanosleep, IN(struct timespec, 0, 1), OUT(struct timespec));

	sigaction(SIGALRM, &(struct sigaction){.sa_handler = do_nothing}, NULL);
	TIGHT(32, SYS_setitimer, ITIMER_REAL, IN(struct itimerval, {0, 5000}, {0, 5000}), out(32));
	FAILS(EINTR, 16, SYS_nanosleep, IN(struct timespec, 100), OUT(struct timespec));
	FAILS(EINTR, 16, SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, IN(struct timespec, 100),
	      out(16));
	FAILS(EINTR, 8, SYS_poll, IN(struct pollfd, ends[0], POLLIN, -1), 1, -1);
	FAILS(EINTR, 24, SYS_ppoll, IN(struct pollfd, ends[0], POLLIN, -1), 1,
	      IN(struct timespec, 100));
	FAILS(EINTR, 24, SYS_select, 64, IN(fd_set, {UINT64_C(1) << ends[0]}), NULL, NULL,
	      IN(struct timeval, 100));
	FAILS(EINTR, 0, SYS_read, ends[0], out(100), 100);
	TIGHT(32, SYS_getitimer, ITIMER_REAL, OUT(struct itimerval));
	TIGHT(0, SYS_setitimer, ITIMER_REAL, IN(struct itimerval, {0}));
	close(ends[0]), close(ends[1]);
}

TEST(futexes)
{
	uint32_t *word = IN(uint32_t, 0), *second = IN(uint32_t, 0);
	TIGHT(0, SYS_futex, word, FUTEX_WAKE_PRIVATE, 1);
	FAILS(EAGAIN, 0, SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE | FUTEX_CLOCK_REALTIME, 1, NULL,
	      NULL, FUTEX_BITSET_MATCH_ANY);
	TIGHT(0, SYS_futex, word, FUTEX_CMP_REQUEUE, 1, 1, second);
	TIGHT(4, SYS_futex, word, FUTEX_WAKE_OP, 1, 1, second, FUTEX_OP(FUTEX_OP_SET, 7, 0, 0));
	TIGHT(4, SYS_futex, word, FUTEX_LOCK_PI);
	TIGHT(4, SYS_futex, word, FUTEX_UNLOCK_PI);
	TIGHT(4, SYS_futex, word, FUTEX_TRYLOCK_PI_PRIVATE);
	/* The flags ask for a NUMA futex of 32 bits, whose node is yet to be chosen. */
	const uint64_t numa = 0x6, no_node = UINT64_C(0xffffffff) << 32;
	typedef uint64_t waiter[3];
	KNOWN(NUMBER_futex_wake, IN(uint64_t, no_node), UINT32_MAX, 1, numa);
	KNOWN(NUMBER_futex_wait, IN(uint64_t, no_node), 1, UINT32_MAX, numa);
	KNOWN(NUMBER_futex_waitv, IN(waiter, 1, (uint64_t)IN(uint64_t, no_node), numa), 1);
}

TEST(signals_and_clocks)
{
	uint64_t *mask = IN(uint64_t, 1 << (SIGUSR1 - 1));
	TIGHT(32, SYS_rt_sigaction, SIGUSR1, NULL, out(32), 8);
	TIGHT(8, SYS_rt_sigprocmask, SIG_BLOCK, mask, out(8), 8);
	TIGHT(0, SYS_tgkill, getpid(), gettid(), SIGUSR1);
	TIGHT(8, SYS_rt_sigpending, out(8), 8);
	TIGHT(128, SYS_rt_sigtimedwait, mask, OUT(siginfo_t), NULL, 8);
	TIGHT(24, SYS_sigaltstack, NULL, OUT(stack_t));
	int *timer = OUT(int);
	TIGHT(4, SYS_timer_create, CLOCK_MONOTONIC, NULL, timer);
	TIGHT(32, SYS_timer_settime, *timer, 0, IN(struct itimerspec, {0}, {100}), out(32));
	TIGHT(32, SYS_timer_gettime, *timer, OUT(struct itimerspec));
	TIGHT(0, SYS_timer_delete, *timer);
	AUTO_CLOSE int fd = TIGHT(0, SYS_timerfd_create, CLOCK_MONOTONIC);
	TIGHT(32, SYS_timerfd_settime, fd, 0, IN(struct itimerspec, {0}, {100}), out(32));
	TIGHT(32, SYS_timerfd_gettime, fd, OUT(struct itimerspec));
	TIGHT(16, SYS_clock_gettime, CLOCK_REALTIME, OUT(struct timespec));
	TIGHT(16, SYS_clock_getres, CLOCK_REALTIME, OUT(struct timespec));
	TIGHT(24, SYS_gettimeofday, OUT(struct timeval), OUT(struct timezone));
	TIGHT(8, SYS_time, OUT(time_t));
	TIGHT(32, SYS_times, OUT(struct tms));
	KNOWN(SYS_adjtimex, IN(struct timex, .modes = 0));
	KNOWN(SYS_clock_adjtime, CLOCK_REALTIME, IN(struct timex, .modes = 0));
}

TEST(facts_about_the_process)
{
	TIGHT(390, SYS_uname, OUT(struct utsname));
	TIGHT(112, SYS_sysinfo, OUT(struct sysinfo));
	TIGHT(144, SYS_getrusage, RUSAGE_SELF, OUT(struct rusage));
	TIGHT(16, SYS_getrlimit, RLIMIT_STACK, OUT(struct rlimit));
	TIGHT(16, SYS_prlimit64, 0, RLIMIT_STACK, NULL, OUT(struct rlimit));
	TIGHT(12, SYS_getresuid, OUT(uid_t), OUT(uid_t), OUT(uid_t));
	TIGHT(12, SYS_getresgid, OUT(gid_t), OUT(gid_t), OUT(gid_t));
	TIGHT(8, SYS_getcpu, OUT(int), OUT(int));
	TIGHT(4, SYS_sched_getparam, 0, OUT(int));
	TIGHT(16, SYS_sched_rr_get_interval, 0, OUT(struct timespec));
	TIGHT(3, SYS_mincore, arena.bytes, 2 * PAGE_BYTES + 1, out(3));
	KNOWN(SYS_getgroups, 100, OUT(gid_t[100]));
	KNOWN(SYS_sched_getaffinity, 0, 512, out(512));
	KNOWN(SYS_sched_getattr, 0, out(100), 100);
	KNOWN(SYS_sched_setattr, 0, IN(uint32_t, 1));
	KNOWN(SYS_perf_event_open, IN(uint64_t, UINT64_C(1) << 32), 0, -1, -1);
	KNOWN(SYS_get_robust_list, 0, OUT(void *), OUT(size_t));
	KNOWN(SYS_get_mempolicy, OUT(int), out(128), 1025);
	KNOWN(SYS_move_pages, 0, 1, IN(void *, arena.bytes), NULL, OUT(int));
	KNOWN(SYS_modify_ldt, 2, out(200), 200);
	KNOWN(SYS_seccomp, SECCOMP_GET_NOTIF_SIZES, 0, OUT(struct seccomp_notif_sizes));
	KNOWN(NUMBER_lsm_list_modules, out(200), IN(uint32_t, 200));
	KNOWN(NUMBER_lsm_get_self_attr, 100, out(500), IN(uint32_t, 500));
	TIGHT(4 + 12, SYS_capget, IN(uint64_t, _LINUX_CAPABILITY_VERSION_1), out(12));
	TIGHT(4 + 24, SYS_capget, IN(uint64_t, _LINUX_CAPABILITY_VERSION_3), out(24));
	TIGHT(4, SYS_capget, IN(uint64_t, 0), NULL);
	FAILS(EINVAL, 8, SYS_capset, IN(uint64_t, 0), NULL);

	TIGHT(16, SYS_prctl, PR_GET_NAME, out(16));
	TIGHT(4, SYS_prctl, PR_GET_PDEATHSIG, OUT(int));
	TIGHT(4, SYS_prctl, PR_GET_TSC, OUT(int));
	TIGHT(4, SYS_prctl, PR_GET_CHILD_SUBREAPER, OUT(int));
	TIGHT(0, SYS_prctl, PR_GET_DUMPABLE);
	KNOWN(SYS_prctl, PR_GET_TID_ADDRESS, OUT(void *));
	KNOWN(SYS_prctl, 0x41555856, out(100), 100); /* PR_GET_AUXV */
	KNOWN(SYS_prctl, 62, 0, 0, 0, out(8));       /* PR_SCHED_CORE_GET */
	static const int getters[] = {ARCH_GET_FS, ARCH_GET_GS, 0x1021, 0x1022,
				      0x1024,      0x4001,      0x4003, 0x5005};
	for (size_t i = 0; i < ARRAY_SIZE(getters); i++)
		KNOWN(SYS_arch_prctl, getters[i], out(8));

	int64_t key = KNOWN(SYS_add_key, "user", "text", TEXT, TEXT_BYTES, KEY_SPEC_THREAD_KEYRING);
	KNOWN(SYS_keyctl, KEYCTL_READ, key, out(100), 100);
	KNOWN(SYS_keyctl, KEYCTL_DESCRIBE, key, out(100), 100);
	KNOWN(SYS_keyctl, KEYCTL_GET_SECURITY, key, out(100), 100);
	KNOWN(SYS_keyctl, KEYCTL_CAPABILITIES, out(10), 10);
}

TEST(children)
{
	pid_t child = TIGHT(4, SYS_clone, CLONE_PARENT_SETTID | SIGCHLD, NULL, OUT(pid_t));
	TIGHT(4 + 144, SYS_wait4, child, OUT(int), 0, OUT(struct rusage));
	child = TIGHT(4, SYS_clone, CLONE_PIDFD | SIGCHLD, NULL, OUT(int));
	TIGHT(128 + 144, SYS_waitid, P_PID, child, OUT(siginfo_t), WEXITED, OUT(struct rusage));
	FAILS(ECHILD, 128, SYS_waitid, P_PID, child, OUT(siginfo_t), WEXITED);
	child = KNOWN(SYS_clone3,
		      IN(struct clone_args, .flags = CLONE_PIDFD | CLONE_PARENT_SETTID,
			 .pidfd = (uint64_t)OUT(int), .parent_tid = (uint64_t)OUT(pid_t),
			 .exit_signal = SIGCHLD),
		      sizeof(struct clone_args));
	if (child > 0)
		waitpid(child, NULL, 0);

	child = fork();
	assert_return_code(child, errno);
	if (!child)
		_exit(ptrace(PTRACE_TRACEME, 0, 0, 0) || raise(SIGSTOP));
	TIGHT(4, SYS_wait4, child, OUT(int));
	KNOWN(SYS_ptrace, PTRACE_SETOPTIONS, child, 0, PTRACE_O_EXITKILL);
	KNOWN(SYS_ptrace, PTRACE_PEEKDATA, child, arena.bytes + arena.used / 2, OUT(long));
	KNOWN(SYS_ptrace, PTRACE_GETREGS, child, 0, OUT(struct user_regs_struct));
	KNOWN(SYS_ptrace, PTRACE_GETFPREGS, child, 0, OUT(struct user_fpregs_struct));
	KNOWN(SYS_ptrace, PTRACE_GETREGSET, child, 1, IN(struct iovec, out(400), 400));
	KNOWN(SYS_ptrace, PTRACE_GETSIGINFO, child, 0, OUT(siginfo_t));
	KNOWN(SYS_ptrace, PTRACE_GETSIGMASK, child, 8, out(8));
	KNOWN(SYS_ptrace, PTRACE_GETEVENTMSG, child, 0, OUT(long));
	KNOWN(SYS_ptrace, PTRACE_GET_SYSCALL_INFO, child, 100, out(100));
	if (KNOWN(SYS_ptrace, PTRACE_CONT, child) == 0)
		waitpid(child, NULL, 0);
}

TEST(system_v_and_posix_ipc)
{
	int queue = msgget(IPC_PRIVATE, 0600);
	KNOWN(SYS_msgsnd, queue, IN(struct range, 1, 2), 8);
	KNOWN(SYS_msgrcv, queue, out(108), 100, 0, IPC_NOWAIT);
	KNOWN(SYS_msgctl, queue, IPC_STAT, OUT(struct msqid_ds));
	KNOWN(SYS_msgctl, queue, MSG_INFO, OUT(struct msginfo));
	KNOWN(SYS_msgctl, queue, IPC_RMID);
	int segment = shmget(IPC_PRIVATE, 1, 0600);
	KNOWN(SYS_shmctl, segment, IPC_STAT, OUT(struct shmid_ds));
	KNOWN(SYS_shmctl, segment, IPC_INFO, OUT(struct shminfo));
	KNOWN(SYS_shmctl, segment, SHM_INFO, OUT(struct shm_info));
	KNOWN(SYS_shmctl, segment, IPC_RMID);
	int semaphores = semget(IPC_PRIVATE, 3, 0600);
	KNOWN(SYS_semctl, semaphores, 0, IPC_STAT, OUT(struct semid_ds));
	KNOWN(SYS_semctl, semaphores, 0, SEM_INFO, OUT(struct seminfo));
	KNOWN(SYS_semctl, semaphores, 0, GETVAL);
	MAKE(SYS_semctl, semaphores, 0, GETALL, OUT(short[3]));
	KNOWN(SYS_semctl, semaphores, 0, IPC_RMID);

	char name[40];
	snprintf(name, sizeof(name), "trstub-test-%d", getpid());
	AUTO_CLOSE int fd = KNOWN(SYS_mq_open, name, O_RDWR | O_CREAT | O_EXCL, 0600,
				  IN(struct mq_attr, .mq_maxmsg = 1, .mq_msgsize = 100));
	if (fd >= 0)
		KNOWN(SYS_mq_unlink, name);
	KNOWN(SYS_mq_timedsend, fd, TEXT, TEXT_BYTES, 3);
	KNOWN(SYS_mq_timedreceive, fd, out(100), 100, OUT(unsigned));
	KNOWN(SYS_mq_getsetattr, fd, NULL, OUT(struct mq_attr));
}

static enum syscall_outputs verdict_on(struct syscall call, int64_t result)
{
	range_list written = {0};
	enum syscall_outputs verdict =
		syscall_outputs(&call, result, (struct memory_reader){arena_read}, &written);
	vector_deinit(&written);
	return verdict;
}

/* No call is made here. */
TEST(what_cannot_be_named_is_reported)
{
	static const struct {
		struct syscall call;
		enum syscall_outputs on_success;
		int refusal;
	} cases[] = {
		{{SYSCALL_NUMBERS - 1}, OUTPUTS_UNKNOWN, ENOSYS},
		{{0x40000000 | SYS_read}, OUTPUTS_UNKNOWN, ENOSYS},
		{{SYS_ioctl, {3, _IOR('z', 1, long)}}, OUTPUTS_UNKNOWN, ENOTTY},
		{{SYS_ioctl, {3, _IOW('z', 1, long)}}, OUTPUTS_UNKNOWN, EBADF},
		{{SYS_ioctl, {3, SIOCETHTOOL}}, OUTPUTS_UNKNOWN, EBADF},
		{{SYS_fcntl, {3, 5000}}, OUTPUTS_UNKNOWN, EINVAL},
		{{SYS_prctl, {5000}}, OUTPUTS_UNKNOWN, EINVAL},
		{{SYS_futex, {8, 100}}, OUTPUTS_UNKNOWN, ENOSYS},
		{{SYS_getsockopt, {3, IPPROTO_SCTP}}, OUTPUTS_UNKNOWN, ENOPROTOOPT},
		{{SYS_readv, {3, 8, 1}}, OUTPUTS_UNKNOWN, EFAULT},
		{{SYS_io_uring_setup}, OUTPUTS_LATER, EPERM},
		{{SYS_io_setup}, OUTPUTS_LATER, EAGAIN},
		{{SYS_io_submit}, OUTPUTS_LATER, EBADF},
		{{SYS_userfaultfd}, OUTPUTS_LATER, EPERM},
		{{SYS_getsockopt, {3, IPPROTO_TCP, 35}}, OUTPUTS_LATER, ENOPROTOOPT},
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(verdict_on(cases[i].call, 1), cases[i].on_success);
		assert_int_equal(verdict_on(cases[i].call, -cases[i].refusal), OUTPUTS_KNOWN);
	}
	assert_int_equal(verdict_on(cases[2].call, -EIO), OUTPUTS_UNKNOWN);
}

static int empty_arena(void **state)
{
	(void)state;
	arena_reset();
	return 0;
}

#define IN_ARENA(test) cmocka_unit_test_setup(test, empty_arena)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_call_in_the_kernels_headers_has_a_row),
		cmocka_unit_test(no_call_both_waits_and_never_blocks),
		IN_ARENA(any_arguments_give_ranges_that_are_not_empty),
		IN_ARENA(reading),
		IN_ARENA(facts_about_files),
		IN_ARENA(controlling_files),
		IN_ARENA(terminals),
		IN_ARENA(datagrams),
		IN_ARENA(streams),
		IN_ARENA(socket_options),
		IN_ARENA(waiting),
		IN_ARENA(futexes),
		IN_ARENA(signals_and_clocks),
		IN_ARENA(facts_about_the_process),
		IN_ARENA(children),
		IN_ARENA(system_v_and_posix_ipc),
		IN_ARENA(what_cannot_be_named_is_reported),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
