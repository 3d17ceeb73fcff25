// Every way of entering and leaving a function, mixed at random and often enough to fill several
// pieces of a trace. Build it with -O2, for the tail calls.
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define FUNCTION extern "C" __attribute__((noipa))

static unsigned long state = 1;
static volatile long sink;
static jmp_buf *landing;
static ucontext_t scheduler, fiber;
static long (*generated)(long (*)(long), long);

FUNCTION long pick(long count)
{
	state = state * 6364136223846793005 + 1442695040888963407;
	return (state >> 33) % count;
}

FUNCTION long leaf(long n)
{
	return n * 3;
}

FUNCTION long pong(long n);

FUNCTION long ping(long n)
{
	return n > 0 ? pong(n - 1) : leaf(n);
}

FUNCTION long pong(long n)
{
	return n > 0 ? ping(n - 1) : n;
}

// jumps_in goes into the middle of host, which may or may not be open further down the stack.
extern "C" long host(long (*)(void));
extern "C" long jumps_in(void);
asm(".text\n"
    ".type host, @function\n"
    "host: push %rbx; call *%rdi; pop %rbx\n"
    "1: mov $1, %eax; ret\n"
    ".size host, . - host\n"
    ".type jumps_in, @function\n"
    "jumps_in: jmp 1b\n"
    ".size jumps_in, . - jumps_in\n");

FUNCTION long in_host(void)
{
	for (long i = pick(200); i > 0; i--)
		sink = leaf(i);
	return jumps_in() + 1;
}

FUNCTION int compare(const void *a, const void *b)
{
	return *(const char *)a - *(const char *)b;
}

FUNCTION void use_library(void)
{
	char text[80];
	int size = snprintf(text, sizeof(text), "a text that is long enough to copy: %lu", state);
	qsort(text, size, 1, compare);
	free(strdup(text));
}

FUNCTION void spin(long count)
{
	while (count--)
		sink = count % 3 ? sink + 1 : 0;
}

FUNCTION void handler(int)
{
	sink = ping(9);
}

FUNCTION long deep(long n)
{
	long result = n ? deep(n - 1) : 0;
	return sink = result + leaf(n);
}

FUNCTION void run_fiber(void)
{
	for (;;) {
		sink = deep(pick(30));
		swapcontext(&fiber, &scheduler);
	}
}

FUNCTION void rare(void)
{
	switch (pick(8)) {
	case 0:
		longjmp(*landing, 1);
	case 1:
		throw 1;
	case 2:
		raise(SIGUSR1);
		break;
	case 3:
		swapcontext(&scheduler, &fiber);
		break;
	case 4:
		sink = deep(3000);
		break;
	case 5:
		spin(20000);
		break;
	case 6:
		sink = host(in_host);
		break;
	default:
		usleep(1);
	}
}

FUNCTION void work(int depth)
{
	for (long i = pick(6); i > 0; i--) {
		long what = pick(400);
		if (what == 0)
			rare();
		else if (what < 4)
			use_library();
		else if (what < 40)
			sink = generated(leaf, i);
		else if (what < 80)
			sink = jumps_in();
		else if (what < 200 || !depth)
			sink = ping(pick(7));
		else
			work(depth - 1);
	}
	sink = depth;
}

int main(int, char **argv)
{
	// push rbx; mov rax, rdi; mov rdi, rsi; call rax; pop rbx; jmp +0; ret
	static const char code[] = "\x53\x48\x89\xf8\x48\x89\xf7\xff\xd0\x5b\xeb\x00\xc3";
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(page, code, sizeof(code));
	mprotect(page, 4096, PROT_READ | PROT_EXEC);
	generated = (long (*)(long (*)(long), long))page;

	static char stack[1 << 16];
	getcontext(&fiber);
	fiber.uc_stack = {stack, 0, sizeof(stack)};
	makecontext(&fiber, run_fiber, 0);
	signal(SIGUSR1, handler);

	jmp_buf here;
	landing = &here;
	for (volatile long round = atol(argv[1]); round > 0; round = round - 1) {
		try {
			if (!setjmp(here))
				work(8);
		} catch (int) {
		}
	}
}
