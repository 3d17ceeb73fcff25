/* System calls that wait. A tracer hears even of signals that the program ignores, and each of them
 * wakes the call, which must neither fail, return early, nor start its timeout again. */
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ipc.h>
#include <sys/param.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "cases.h"

#define WAIT_MS 60
#define BIG (1 << 20)

static const struct timespec a_while = {0, WAIT_MS * 1000000};
static pid_t pest;

/* Sends SIGWINCH for as long as we live, so a timeout that starts again never ends. */
static void be_pestered(long microseconds)
{
	pid_t victim = getpid();
	pest = fork();
	if (pest)
		return;
	close_range(0, ~0U, 0);
	while (getppid() == victim && kill(victim, SIGWINCH) == 0)
		usleep(microseconds);
	_exit(0);
}

#define TIMES_OUT(call)                                                                            \
	do {                                                                                       \
		long start = milliseconds();                                                       \
		errno = 0;                                                                         \
		SHOW((call) < 0 ? -errno : 0);                                                     \
		CHECK(milliseconds() - start >= WAIT_MS - 10);                                     \
	} while (0)

CASE(epoll_times_out)
{
	struct epoll_event event;
	sigset_t none = {0};
	int fd = epoll_create1(0);
	be_pestered(2000);
	TIMES_OUT(epoll_wait(fd, &event, 1, WAIT_MS));
	TIMES_OUT(epoll_pwait(fd, &event, 1, WAIT_MS, &none));
	if (syscall(SYS_epoll_pwait2, fd, &event, 1, &(struct timespec){0}, NULL, 8) == 0)
		TIMES_OUT(syscall(SYS_epoll_pwait2, fd, &event, 1, &a_while, NULL, 8));
}

CASE(sleeps_time_out)
{
	int word = 0;
	be_pestered(2000);
	TIMES_OUT(nanosleep(&a_while, NULL));
	TIMES_OUT(poll(NULL, 0, WAIT_MS));
	TIMES_OUT(ppoll(NULL, 0, &a_while, NULL));
	TIMES_OUT(select(0, NULL, NULL, NULL, &(struct timeval){0, WAIT_MS * 1000}));
	TIMES_OUT(syscall(SYS_futex, &word, 0, 0, &a_while));
}

CASE(signal_and_semaphore_waits_time_out)
{
	sigset_t set = {0};
	sigaddset(&set, SIGUSR1);
	be_pestered(2000);
	TIMES_OUT(sigtimedwait(&set, NULL, &a_while));
	int id = semget(IPC_PRIVATE, 1, 0600);
	NEED(id >= 0);
	TIMES_OUT(semtimedop(id, &(struct sembuf){0, -1, 0}, 1, &a_while));
	semctl(id, 0, IPC_RMID);
}

CASE(sockets_time_out)
{
	int ends[2];
	char byte = 0;
	struct timeval limit = {0, WAIT_MS * 1000};
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	while (send(ends[0], &byte, 1, MSG_DONTWAIT) > 0)
		;
	be_pestered(2000);
	TIMES_OUT(read(ends[0], &byte, 1));
	TIMES_OUT(recv(ends[0], &byte, 1, 0));
	TIMES_OUT(send(ends[0], &byte, 1, 0));
}

CASE(registers_survive_a_restart)
{
	struct epoll_event event;
	int fd = epoll_create1(0);
	be_pestered(2000);
	long result = SYS_epoll_wait;
	register long timeout __asm__("r10") = WAIT_MS;
	__asm__ volatile("syscall"
			 : "+a"(result), "+r"(timeout)
			 : "D"(fd), "S"(&event), "d"(1)
			 : "rcx", "r11", "memory");
	CHECK(timeout == WAIT_MS && result == 0);
}

static atomic_bool finished;

static void *flip_mask(void *unused)
{
	while (!finished) {
		mask(SIG_BLOCK, SIGWINCH);
		mask(SIG_UNBLOCK, SIGWINCH);
	}
	return unused;
}

static void *wait_often(void *unused)
{
	struct epoll_event event;
	int fd = epoll_create1(0);
	for (int i = 0; i < 100; i++)
		CHECK(epoll_wait(fd, &event, 1, 2) == 0);
	return unused;
}

/* The signal wakes one thread, and another takes it first. */
CASE(ignored_signal_taken_by_another_thread)
{
	pthread_t flipper = spawn(flip_mask, NULL), waiter = spawn(wait_often, NULL);
	be_pestered(300); /* Not before: pthread_create blocks the signal, which then interrupts. */
	wait_often(NULL);
	join(waiter);
	finished = true;
	join(flipper);
}

static uint8_t sent[BIG], received[BIG];
static int ends[2];

static void *read_slowly(void *unused)
{
	mask(SIG_BLOCK, SIGWINCH);
	for (ssize_t done = 0, got; done < BIG; done += got, usleep(1000))
		CHECK((got = read(ends[0], received + done, 1 << 15)) > 0);
	return unused;
}

static void *write_slowly(void *unused)
{
	mask(SIG_BLOCK, SIGWINCH);
	for (size_t done = 0; done < BIG; done += 1 << 15, usleep(1000))
		CHECK(write(ends[1], sent + done, 1 << 15) == 1 << 15);
	return unused;
}

#define MOVES_ALL(peer, call)                                                                      \
	do {                                                                                       \
		for (size_t i = 0; i < BIG; i++)                                                   \
			sent[i] = i % 251 + __LINE__;                                              \
		pthread_t thread = spawn(peer, NULL);                                              \
		CHECK((call) == BIG);                                                              \
		join(thread);                                                                      \
		CHECK(memcmp(sent, received, BIG) == 0);                                           \
	} while (0)

CASE(long_transfers_are_not_cut_short)
{
	struct iovec pieces[] = {
		{sent, 100}, {sent + 100, BIG / 2 - 100}, {sent + BIG / 2, BIG / 2}};
	be_pestered(2000);
	CHECK(pipe(ends) == 0);
	MOVES_ALL(read_slowly, write(ends[1], sent, BIG));
	MOVES_ALL(read_slowly, writev(ends[1], pieces, COUNT(pieces)));
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	MOVES_ALL(read_slowly, send(ends[1], sent, BIG, 0));
	MOVES_ALL(write_slowly, recv(ends[0], received, BIG, MSG_WAITALL));
}

static volatile int ticks;

static void on_tick(int signal, siginfo_t *info, void *context)
{
	if (++ticks == 5)
		CHECK(write(ends[1], "x", 1) == 1);
}

CASE(handlers_do_interrupt)
{
	struct epoll_event event;
	sigset_t none = {0};
	char byte;
	CHECK(pipe(ends) == 0);
	be_pestered(500);
	handle(SIGALRM, on_tick, SA_RESTART);
	tick_every(5000);
	SHOW(read(ends[0], &byte, 1));
	SHOW(epoll_wait(epoll_create1(0), &event, 1, 100000) < 0 ? errno : 0);
	SHOW(nanosleep(&(struct timespec){100}, NULL) < 0 ? errno : 0);
	SHOW(sigsuspend(&none) < 0 ? errno : 0);
	handle(SIGALRM, on_tick, 0);
	SHOW(read(ends[0], &byte, 1) < 0 ? errno : 0);
	SHOW(write(ends[1], sent, BIG));
	tick_every(0);
}

CASE(mask_of_the_call_is_kept)
{
	sigset_t none = {0};
	struct epoll_event event;
	handle(SIGUSR1, on_tick, 0);
	mask(SIG_BLOCK, SIGUSR1);
	be_pestered(500);
	raise(SIGUSR1);
	SHOW(ppoll(NULL, 0, NULL, &none) < 0 ? errno : 0);
	raise(SIGUSR1);
	SHOW(epoll_pwait(epoll_create1(0), &event, 1, -1, &none) < 0 ? errno : 0);
	SHOW(ticks);
	SHOW(is_blocked(SIGUSR1));
}

CASE(long_write_whose_reader_leaves)
{
	static char bytes[1 << 20];
	int ends[2];
	CHECK(pipe(ends) == 0);
	signal(SIGPIPE, SIG_IGN);
	if (fork() == 0)
		_exit(read(ends[0], bytes, 1) != 1);
	close(ends[0]);
	ssize_t written = write(ends[1], bytes, sizeof(bytes));
	SHOW(written > 0 && written < (ssize_t)sizeof(bytes));
	wait(NULL);
}

static volatile int broken_pipes;

static void count_broken_pipe(int signal)
{
	broken_pipes += signal == SIGPIPE;
}

static void *pause_for_ever(void *unused)
{
	while (pause())
		;
	return unused;
}

CASE(each_failed_write_has_its_sigpipe)
{
	int ends[2];
	pthread_t other;
	CHECK(pipe(ends) == 0 && close(ends[0]) == 0);
	CHECK(pthread_create(&other, NULL, pause_for_ever, NULL) == 0);
	signal(SIGPIPE, count_broken_pipe);
	for (int i = 0; i < 1000; i++)
		CHECK(write(ends[1], "x", 1) < 0);
	SHOW(broken_pipes);
}

/* The kernel offers a signal to the first thread, which is then woken whoever takes it. */
CASE(long_transfers_whose_signal_another_thread_takes)
{
	struct iovec pieces[] = {{sent, 100}, {sent + 100, BIG - 100}};
	pthread_t flipper = spawn(flip_mask, NULL);
	be_pestered(500);
	CHECK(pipe(ends) == 0);
	MOVES_ALL(read_slowly, write(ends[1], sent, BIG));
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	MOVES_ALL(read_slowly, writev(ends[1], pieces, COUNT(pieces)));
	MOVES_ALL(write_slowly, recv(ends[0], received, BIG, MSG_WAITALL));
	finished = true;
	join(flipper);
}

CASE(long_reads_of_endless_devices)
{
	int zero = open("/dev/zero", O_RDONLY), random = open("/dev/urandom", O_RDONLY);
	NEED(zero >= 0 && random >= 0);
	be_pestered(500);
	for (int i = 0; i < 10; i++) {
		CHECK(read(random, received, BIG) == BIG && memcmp(received, sent, BIG) != 0);
		CHECK(read(zero, received, BIG) == BIG && memcmp(received, sent, BIG) == 0);
	}
}

/* A second write would raise SIGXFSZ. */
CASE(write_at_the_file_size_limit)
{
	int fd = fileno(tmpfile());
	struct rlimit limit;
	pthread_t flipper = spawn(flip_mask, NULL);
	be_pestered(300);
	CHECK(getrlimit(RLIMIT_FSIZE, &limit) == 0);
	CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){BIG - 1, limit.rlim_max}) == 0);
	for (int i = 0; i < 20; i++)
		CHECK(lseek(fd, 0, SEEK_SET) == 0 && write(fd, sent, BIG) == BIG - 1);
	CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
	finished = true;
	join(flipper);
}

/* Connects `ends` over the loopback interface, with buffers that a long transfer fills. */
static void connect_by_tcp(void)
{
	struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	const int small = 16384, listener = socket(AF_INET, SOCK_STREAM, 0);
	ends[0] = socket(AF_INET, SOCK_STREAM, 0);
	setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &small, sizeof(small));
	setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &small, sizeof(small));
	NEED(bind(listener, (void *)&address, sizeof(address)) == 0 && listen(listener, 1) == 0);
	CHECK(getsockname(listener, (void *)&address, &(socklen_t){sizeof(address)}) == 0);
	NEED(connect(ends[0], (void *)&address, sizeof(address)) == 0);
	CHECK((ends[1] = accept(listener, NULL, NULL)) >= 0 && close(listener) == 0);
}

/* The peer ends the connection a while after the transfer has blocked and been signalled. */
static void *signal_and_hang_up(void *how)
{
	usleep(WAIT_MS * 1000);
	CHECK(tgkill(getpid(), getpid(), SIGWINCH) == 0);
	usleep(WAIT_MS * 1000);
	setsockopt(ends[1], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
	CHECK((how ? shutdown(ends[1], SHUT_RDWR) : close(ends[1])) == 0);
	return NULL;
}

CASE(reset_is_left_for_the_next_call)
{
	signal(SIGPIPE, count_broken_pipe);
	connect_by_tcp();
	pthread_t peer = spawn(signal_and_hang_up, NULL);
	ssize_t count = write(ends[0], sent, BIG);
	CHECK(count > 0 && count < BIG);
	join(peer);
	CHECK(write(ends[0], sent, 1) < 0 && errno == ECONNRESET);

	connect_by_tcp();
	CHECK(write(ends[1], sent, 10) == 10);
	peer = spawn(signal_and_hang_up, NULL);
	CHECK(recv(ends[0], received, BIG, MSG_WAITALL) == 10);
	join(peer);
	CHECK(recv(ends[0], received, 1, 0) < 0 && errno == ECONNRESET);

	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	peer = spawn(signal_and_hang_up, ends);
	count = write(ends[0], sent, BIG);
	CHECK(count > 0 && count < BIG);
	join(peer);
	SHOW(broken_pipes);
}

CASE(transfers_end_at_the_sockets_timeout)
{
	const struct timeval limit = {0, WAIT_MS * 1000};
	spawn(pause_for_ever, NULL);
	be_pestered(2000);
	for (int local = 0; local < 2; local++) {
		if (local)
			CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
		else
			connect_by_tcp();
		CHECK(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) == 0);
		CHECK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)) == 0);
		CHECK(write(ends[1], sent, 10) == 10);
		TIMES_OUT(recv(ends[0], received, BIG, MSG_WAITALL));
		TIMES_OUT(write(ends[0], sent, BIG));
	}
}

union one_descriptor {
	struct cmsghdr head;
	char bytes[CMSG_SPACE(sizeof(int))];
};

static ssize_t send_with_descriptor(struct iovec *pieces, size_t count)
{
	union one_descriptor control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
	memcpy(CMSG_DATA(&control.head), &(int){STDOUT_FILENO}, sizeof(int));
	return sendmsg(ends[1], &(struct msghdr){NULL, 0, pieces, count, &control, sizeof(control)},
		       0);
}

/* Such a receive ends at a message that carries a descriptor, and nothing shows that afterwards. */
CASE(receive_ends_at_a_descriptor)
{
	spawn(pause_for_ever, NULL);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(send_with_descriptor(&(struct iovec){sent, 10}, 1) == 10);
	CHECK(write(ends[1], sent, 10) == 10);
	raise(SIGWINCH);
	usleep(1000);
	SHOW(recv(ends[0], received, 20, MSG_WAITALL));
}

static void *receive_one_descriptor_slowly(void *unused)
{
	int descriptors = 0;
	mask(SIG_BLOCK, SIGWINCH);
	for (ssize_t done = 0, got; done < BIG; done += got, usleep(1000)) {
		union one_descriptor control;
		struct iovec piece = {received + done, MIN(BIG - done, 1 << 15)};
		struct msghdr message = {NULL, 0, &piece, 1, &control, sizeof(control)};
		CHECK((got = recvmsg(ends[0], &message, 0)) > 0);
		descriptors += message.msg_controllen != 0;
	}
	CHECK(descriptors == 1);
	return unused;
}

static void move_messages(void)
{
	struct iovec out[] = {
		{sent, 100}, {NULL, 0}, {sent + 100, BIG / 2 - 100}, {sent + BIG / 2, BIG / 2}};
	struct iovec in[] = {{received, BIG / 2 + 7}, {received + BIG / 2 + 7, BIG / 2 - 7}};
	struct msghdr message = {.msg_iov = in, .msg_iovlen = COUNT(in)};
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	MOVES_ALL(receive_one_descriptor_slowly, send_with_descriptor(out, COUNT(out)));
	MOVES_ALL(write_slowly, recvmsg(ends[0], &message, MSG_WAITALL));
	CHECK(message.msg_iov == in && message.msg_iovlen == COUNT(in) && !message.msg_flags);
}

CASE(long_messages)
{
	be_pestered(2000);
	move_messages();
}

static void *send_descriptor_late(void *unused)
{
	mask(SIG_BLOCK, SIGWINCH);
	CHECK(write(ends[1], sent, 10) == 10);
	usleep(WAIT_MS * 1000);
	CHECK(send_with_descriptor(&(struct iovec){sent, 10}, 1) == 10);
	CHECK(write(ends[1], sent, 10) == 10);
	return unused;
}

/* The descriptor comes with the last byte of a piece, and there is no room for it. */
CASE(long_message_is_received_up_to_a_descriptor)
{
	struct iovec pieces[] = {{received, 20}, {received + 20, 10}};
	struct msghdr message = {.msg_iov = pieces, .msg_iovlen = COUNT(pieces)};
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	be_pestered(2000);
	pthread_t peer = spawn(send_descriptor_late, NULL);
	CHECK(recvmsg(ends[0], &message, MSG_WAITALL) == 20 && message.msg_flags == MSG_CTRUNC);
	join(peer);
}

/* A file that holds `sent`, with its offset at the start. */
static int sent_file(void)
{
	int fd = fileno(tmpfile());
	CHECK(pwrite(fd, sent, BIG, 0) == BIG);
	return fd;
}

static void send_files(void)
{
	off_t offset = 0;
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	MOVES_ALL(read_slowly, sendfile(ends[1], sent_file(), &offset, BIG));
	CHECK(offset == BIG);
	MOVES_ALL(read_slowly, sendfile(ends[1], sent_file(), NULL, 2 * BIG));
}

CASE(long_sendfile)
{
	be_pestered(2000);
	send_files();
	CHECK(pipe(ends) == 0);
	SHOW(sendfile(ends[1], sent_file(), NULL, BIG));
}

/* The file ends before the count, and the socket has no room left when the signal comes. */
CASE(sendfile_that_is_rightly_short)
{
	const struct timeval limit = {100};
	int file = sent_file();
	CHECK(ftruncate(file, 60000) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) == 0);
	CHECK(fcntl(ends[1], F_SETOWN, getpid()) == 0 && fcntl(ends[1], F_SETSIG, SIGWINCH) == 0);
	CHECK(fcntl(ends[1], F_SETFL, O_ASYNC) == 0);
	alarm(50);
	SHOW(sendfile(ends[0], file, NULL, BIG));
}

static void get_random_bytes(void)
{
	static const uint8_t zeros[16];
	for (int i = 0; i < 5; i++) {
		memset(received, 0, BIG);
		CHECK(syscall(SYS_getrandom, received, BIG, 0) == BIG);
		for (size_t at = 0; at < BIG; at += PAGE)
			CHECK(memcmp(received + at, zeros, sizeof(zeros)) != 0);
	}
}

CASE(long_getrandom)
{
	be_pestered(500);
	get_random_bytes();
	uint8_t *pages = map_pages(2, PROT_READ | PROT_WRITE);
	CHECK(mprotect(pages + PAGE, PAGE, PROT_NONE) == 0);
	SHOW(syscall(SYS_getrandom, pages, 2 * PAGE, 0));
}

CASE(other_long_calls_whose_signal_another_thread_takes)
{
	pthread_t flipper = spawn(flip_mask, NULL);
	be_pestered(500);
	move_messages();
	send_files();
	get_random_bytes();
	finished = true;
	join(flipper);
}

/* Unlike a write, sendfile takes the error from the socket even after it has moved some bytes. */
CASE(sendfile_whose_peer_hangs_up)
{
	signal(SIGPIPE, count_broken_pipe);
	for (int local = 0; local < 2; local++) {
		if (local)
			CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
		else
			connect_by_tcp();
		int file = sent_file();
		pthread_t peer = spawn(signal_and_hang_up, local ? ends : NULL);
		ssize_t count = sendfile(ends[0], file, NULL, BIG);
		CHECK(count > 0 && count < BIG && lseek(file, 0, SEEK_CUR) == count);
		join(peer);
		SHOW(broken_pipes);
		SHOW(send(ends[0], sent, 1, MSG_NOSIGNAL) < 0 ? errno : 0);
	}
}

CASE(sendmsg_ends_at_the_sockets_timeout)
{
	const struct timeval limit = {0, WAIT_MS * 1000};
	struct msghdr message = {.msg_iov = &(struct iovec){sent, BIG}, .msg_iovlen = 1};
	be_pestered(2000);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	CHECK(setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit)) == 0);
	TIMES_OUT(sendmsg(ends[0], &message, 0));
}
