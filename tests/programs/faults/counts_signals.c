/* A process that makes threads and children, counts its signals and copies data through a pipe, and
 * checks all of that. For each line of input it lets everything come to rest, and prints "well" if
 * no signal or byte was lost or doubled, and its descriptors and signal masks are its own.
 * IDLE_THREADS adds threads that do nothing, and TICK_MICROSECONDS a timer. */
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
	((condition) ? (void)0 : (printf("ill: %s\n", #condition), fflush(stdout), _exit(3)))

#define BLOCK_WORDS 40000 /* more than a pipe holds */

static atomic_long sent, received, sent_sum, received_sum, rounds[5];
static atomic_bool resting, rested;
static _Thread_local volatile long raised;
static pthread_t writer;
static int ends[2];

static void count_queued(int number, siginfo_t *info, void *context)
{
	received_sum += info->si_value.sival_int;
	received++;
}

static void count_raised(int number)
{
	raised++;
}

static void *nothing(void *argument)
{
	return argument;
}

static void *idle(void *argument)
{
	for (;;)
		pause();
}

static void tick(int number)
{
}

static void make_thread(void)
{
	pthread_t thread;
	void *result;
	CHECK(!pthread_create(&thread, NULL, nothing, &thread) && !pthread_join(thread, &result) &&
	      result == &thread);
	long before = raised;
	raise(SIGUSR1);
	CHECK(raised == before + 1);
	usleep(300);
}

static void make_child(void)
{
	int status;
	pid_t child = rounds[1] % 4 ? fork() : vfork();
	if (!child && rounds[1] % 2)
		_exit(7);
	if (!child) {
		execl("/proc/self/exe", "counts_signals", "exit", NULL);
		_exit(1);
	}
	CHECK(waitpid(child, &status, 0) == child && status == 7 << 8);
}

static void send_signal(void)
{
	rested = resting;
	if (!rested && sent - received < 8) {
		int value = (int)(sent % 1000);
		CHECK(!sigqueue(getpid(), SIGRTMIN, (union sigval){value}));
		sent_sum += value;
		sent++;
	}
	usleep(100);
}

static void write_block(void)
{
	static unsigned next, words[BLOCK_WORDS];
	for (int i = 0; i < BLOCK_WORDS; i++)
		words[i] = next++;
	for (size_t done = 0; done < sizeof(words);) {
		struct iovec rest = {(char *)words + done, sizeof(words) - done};
		struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
		bool sends = getenv("SOCKET") && rounds[3] % 3 == 0;
		ssize_t count = sends           ? sendmsg(ends[1], &message, 0)
				: rounds[3] % 2 ? writev(ends[1], &rest, 1)
						: write(ends[1], rest.iov_base, rest.iov_len);
		CHECK(count > 0);
		done += count;
	}
}

/* A signal that is ignored still cuts short the write of a thread that is traced. */
static void read_some(void)
{
	static unsigned next, words[8192];
	ssize_t count = read(ends[0], words, sizeof(words));
	CHECK(count > 0 && count % sizeof(*words) == 0);
	for (size_t i = 0; i < count / sizeof(*words); i++)
		CHECK(words[i] == next++);
	pthread_kill(writer, SIGWINCH);
	usleep(1000);
}

static void (*const jobs[])(void) = {make_thread, make_child, send_signal, write_block, read_some};

static void *work(void *argument)
{
	for (size_t job = (size_t)argument;; rounds[job]++) {
		sigset_t mask;
		CHECK(!pthread_sigmask(SIG_BLOCK, NULL, &mask) && sigisemptyset(&mask));
		jobs[job]();
	}
}

static int count_descriptors(void)
{
	int count = 0;
	DIR *folder = opendir("/proc/self/fd");
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static void examine(int descriptors)
{
	for (int job = 0; job < 5; job++)
		for (long before = rounds[job]; rounds[job] < before + 2;)
			usleep(200);
	for (resting = true; !rested;)
		usleep(200);
	for (int tries = 0; received < sent && tries < 20000; tries++)
		usleep(1000);
	CHECK(received == sent && received_sum == sent_sum);
	CHECK(count_descriptors() == descriptors);
	for (resting = false; rested;)
		usleep(200);
}

int main(int argc, char **argv)
{
	if (argc > 1)
		return 7;
	setvbuf(stdout, NULL, _IOLBF, 0);
	const int small = 16384;
	if (getenv("SOCKET"))
		CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) &&
		      !setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &small, sizeof(small)));
	else
		CHECK(!pipe(ends));
	signal(SIGUSR1, count_raised);
	sigaction(SIGRTMIN,
		  &(struct sigaction){.sa_sigaction = count_queued,
				      .sa_flags = SA_SIGINFO | SA_RESTART},
		  NULL);
	int descriptors = count_descriptors();
	pthread_t other;
	for (size_t job = 0; job < 5; job++)
		CHECK(!pthread_create(jobs[job] == write_block ? &writer : &other, NULL, work,
				      (void *)job));
	for (int i = atoi(getenv("IDLE_THREADS") ?: "0"); i > 0; i--)
		CHECK(!pthread_create(&other, NULL, idle, NULL));
	struct timeval period = {0, atoi(getenv("TICK_MICROSECONDS") ?: "0")};
	sigset_t alarm_only;
	sigemptyset(&alarm_only);
	sigaddset(&alarm_only, SIGALRM);
	pthread_sigmask(SIG_BLOCK, &alarm_only, NULL);
	signal(SIGALRM, tick);
	setitimer(ITIMER_REAL, &(struct itimerval){period, period}, NULL);
	puts("ready");
	for (char line[64]; fgets(line, sizeof(line), stdin); puts("well"))
		examine(descriptors);
	return 0;
}
