/* Makes system calls that a recording of values puts in a buffer, and ones at the edge of what it
 * can put there. Every result and every byte goes into a hash, which is printed now and then. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

#define PAGE 4096L

static __thread unsigned hash;

__attribute__((noinline)) static void seen(long value)
{
	printf("seen %ld\n", value);
}

static void mix(long result, const void *bytes, size_t size)
{
	hash = hash * 31 + (unsigned)(result < 0 ? -errno : result);
	for (size_t i = 0; i < size; i++)
		hash = hash * 31 + ((const unsigned char *)bytes)[i];
}

static void on_alarm(int number)
{
	(void)number;
}

static void many(long count)
{
	for (long i = 1; i <= count; i++) {
		char bytes[40] = {0};
		struct timespec now;
		mix(syscall(SYS_getrandom, bytes, i % sizeof(bytes), 0), bytes, sizeof(bytes));
		mix(clock_gettime(CLOCK_MONOTONIC, &now), &now, sizeof(now));
		mix(close(-1), NULL, 0);
		if (i % (count / 4) == 0)
			seen(hash);
	}
}

/* Timer signals stop the thread anywhere, and so also while it notes a call. */
static void interrupted(void)
{
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
	many(20000);
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

/* Each instruction's result goes into the hash, with timer signals landing among them. */
/* Saves the vector registers on the stack, as the dynamic linker does. */
static void saves(long count, long microseconds)
{
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
	for (long i = 1; i <= count; i++) {
		char copy[512];
		__asm__ volatile(
			"mov %%rsp, %%rbx; sub $1024, %%rsp; and $-64, %%rsp\n"
			"movq %%rdx, %%xmm0; fxsave 64(%%rsp)\n"
			"lea 64(%%rsp), %%rsi; mov $512, %%ecx; rep movsb; mov %%rbx, %%rsp"
			: "+D"((char *){copy})
			: "d"(i)
			: "rbx", "rcx", "rsi", "xmm0", "memory");
		mix(i, copy, sizeof(copy));
		if (i % (count / 4) == 0)
			seen(hash);
	}
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static void queries(long count, long microseconds)
{
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
	for (long i = 1; i <= count; i++) {
		unsigned words[5];
		__cpuid(1, words[0], words[1], words[2], words[3]);
		mix((long)(__rdtsc() ^ __rdtscp(&words[4]) << 7) & INT_MAX, words, sizeof(words));
		if (i % (count / 4) == 0)
			seen(hash);
	}
	setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

/* Prints how often it has read the TSC in a billion of its cycles, which are a second at most. */
static void spin(void)
{
	long count = 0;
	for (unsigned long long end = __rdtsc() + 1000000000; __rdtsc() < end;)
		count++;
	seen(count);
}

static long getrandom_with_direction_flag(void *bytes, size_t size)
{
	long result = SYS_getrandom;
	__asm__ volatile("std; syscall; cld"
			 : "+a"(result)
			 : "D"(bytes), "S"(size), "d"(0)
			 : "rcx", "r11", "memory");
	return result;
}

static void edges(void)
{
	char *pages =
		mmap(NULL, 17 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *end = pages + 16 * PAGE;
	mprotect(end, PAGE, PROT_NONE);
	for (long size = 4 * PAGE - 9; size < 4 * PAGE + 9; size++)
		mix(syscall(SYS_getrandom, pages, size, 0), pages, 5 * PAGE);
	seen(hash);
	mix(getrandom_with_direction_flag(pages + PAGE, 100), pages, 2 * PAGE);
	seen(hash);
	mix(syscall(SYS_clock_gettime, CLOCK_REALTIME, end - 8), end - 8, 8);
	mix(syscall(SYS_time, NULL), NULL, 0);
	seen(hash);

	int pair[2];
	struct sockaddr address = {0};
	socklen_t length = sizeof(address);
	socketpair(AF_UNIX, SOCK_DGRAM, 0, pair);
	send(pair[0], pages, 500, 0);
	mix(recv(pair[1], end - 10, 10, MSG_TRUNC), end - 10, 10);
	send(pair[0], pages, 500, 0);
	mix(recvfrom(pair[1], end - 20, 20, 0, &address, &length), &length, sizeof(length));
	mix(recv(pair[1], end - 10, 10, MSG_DONTWAIT), end - 20, 20);
	seen(hash);
}

static int there[2], back[2];

static void *echo(void *unused)
{
	for (unsigned word; read(there[0], &word, sizeof(word)) > 0;)
		mix(write(back[1], &(unsigned){word + getpid()}, sizeof(word)), NULL, 0);
	return unused;
}

/* Each thread blocks in a call that the stub has not seen, and the other then needs the turn. */
static void ping_pong(void)
{
	pthread_t thread;
	if (pipe(there) || pipe(back) || pthread_create(&thread, NULL, echo, NULL))
		abort();
	for (int i = 1; i <= 200; i++) {
		unsigned word = 0;
		mix(syscall(SYS_getrandom, &word, sizeof(word), 0), NULL, 0);
		mix(write(there[1], &word, sizeof(word)), NULL, 0);
		mix(read(back[0], &word, sizeof(word)), &word, sizeof(word));
		if (i % 50 == 0)
			seen(hash);
	}
	close(there[1]);
	pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
	const char *kind = argc > 1 ? argv[1] : "";
	struct rusage usage;
	if (!strcmp(kind, "interrupted"))
		interrupted();
	else if (!strcmp(kind, "queries"))
		queries(1000, 200);
	else if (!strcmp(kind, "saves"))
		saves(1000, 200);
	else if (!strcmp(kind, "many_queries"))
		queries(20000, 0);
	else if (!strcmp(kind, "spin"))
		spin();
	else if (!strcmp(kind, "edges"))
		edges();
	else if (!strcmp(kind, "ping_pong"))
		ping_pong();
	else
		many(20000);
	getrusage(RUSAGE_SELF, &usage);
	printf("gave up its core %ld times\n", usage.ru_nvcsw + usage.ru_nivcsw);
	return 0;
}
