/* usage: rewrites HOW [abort]
 * Runs some code, overwrites it in place in one of many ways, and runs it again. Both versions have
 * the same branches, so PT and BTS decode against either with no error. A second thread sleeps all
 * the while. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE 4096
#define PLACE ((void *)0x10000000)
#define RX (PROT_READ | PROT_EXEC)
#define RW (PROT_READ | PROT_WRITE)

static const char nops[] = "\x90\x90\x90\x90\xc3", one_nop[] = "\x0f\x1f\x40\x00\xc3";

__asm__(".pushsection .text.own, \"ax\"\n"
	".balign 4096\n"
	"own: .byte 0x90, 0x90, 0x90, 0x90, 0xc3\n"
	".balign 4096\n"
	".popsection\n");
extern char own[];

__attribute__((noipa)) void begin(void)
{
}

/* BTS tells the time only once in a few thousand branches, and PT needs a PSB after a gap. */
__attribute__((noipa)) void run(void *code)
{
	((void (*)(void))code)();
	__asm__ volatile("1: lea 2f(%%rip), %%rax; jmp *%%rax; 2: loop 1b" ::"c"(800) : "rax");
}

__attribute__((noipa)) void end(void)
{
}

static void put(volatile char *place, const char *code)
{
	for (size_t i = 0; i < sizeof(nops); i++)
		place[i] = code[i];
}

static void put_while_writable(void *place, const char *code, int protection)
{
	mprotect(place, PAGE, protection);
	put(place, code);
	mprotect(place, PAGE, RX);
}

static void *map(int protection, int flags, int fd)
{
	return mmap(PLACE, PAGE, protection, flags | MAP_FIXED, fd, 0);
}

static int filled(int fd)
{
	return write(fd, nops, sizeof(nops)) == sizeof(nops) ? fd : -1;
}

static void writable(void)
{
	put(map(RW | RX, MAP_PRIVATE | MAP_ANONYMOUS, -1), nops);
	run(PLACE);
	put(PLACE, one_nop);
	run(PLACE);
}

static void flipped(void)
{
	put_while_writable(map(RW, MAP_PRIVATE | MAP_ANONYMOUS, -1), nops, RW);
	run(PLACE);
	usleep(300000); /* A whole run takes its copy of the code. */
	put_while_writable(PLACE, one_nop, RW);
	run(PLACE);
}

static void aliased(void)
{
	int fd = filled(memfd_create("code", 0));
	run(map(RX, MAP_SHARED, fd));
	put(mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0), one_nop);
	run(PLACE);
}

static void file(void)
{
	close(filled(creat("code", 0600)));
	run(map(RX, MAP_PRIVATE, open("code", O_RDONLY)));
	usleep(50000); /* The dates of files are coarse. */
	if (pwrite(open("code", O_WRONLY), one_nop, sizeof(nops), 0) > 0)
		run(PLACE);
}

static void patched(void)
{
	run(own);
	put_while_writable(own, one_nop, RW | RX);
	run(own);
}

static void restored(void)
{
	put_while_writable(own, one_nop, RW);
	run(own);
	put_while_writable(own, nops, RW);
	run(own);
}

static void poked(void)
{
	run(own);
	if (pwrite(open("/proc/self/mem", O_RDWR), one_nop, sizeof(nops), (off_t)own) > 0)
		run(own);
}

/* By the time of this one, the process has made too many system calls for all to be watched. */
static void busy(void)
{
	for (int i = 0; i < 3000; i++)
		__asm__ volatile("mov %0, %%eax; syscall" ::"i"(SYS_getppid) : "rax", "rcx", "r11");
	put(map(RW | RX, MAP_PRIVATE | MAP_ANONYMOUS, -1), nops);
	usleep(300000);
	run(PLACE);
	put(PLACE, one_nop);
	run(PLACE);
}

static void untouched(void)
{
	run(own);
}

static void *sleep_for_good(void *unused)
{
	pause();
	return unused;
}

int main(int argc, char **argv)
{
#define WAY(name)                                                                                  \
	{                                                                                          \
#name, name                                                                        \
	}
	static const struct {
		const char *name;
		void (*rewrite)(void);
	} ways[] = {WAY(writable), WAY(flipped), WAY(aliased), WAY(file),     WAY(patched),
		    WAY(restored), WAY(poked),   WAY(busy),    WAY(untouched)};
	pthread_create(&(pthread_t){0}, NULL, sleep_for_good, NULL);
	usleep(20000);
	size_t way = 0;
	while (strcmp(ways[way].name, argv[1]) != 0)
		way++;
	begin();
	ways[way].rewrite();
	end();
	if (argc > 2)
		abort();
	return 0;
}
