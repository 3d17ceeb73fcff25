/* Values that travel far before they are used. The argument names the way. A comment of the form
 * "mark: NAME" names a line that the tests expect on the trail. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa))

struct record {
	long before[5];
	long *pointer;
	long after[2];
};

static volatile long seed = 0x1000, sink;
static struct record *volatile mailbox;
static long untouched = 0x77;
static long rounds = 3;
static volatile struct {
	int low : 3, high : 9;
	char neighbour;
} flags;

APART static long *make(void)
{
	return (long *)(seed * 3 + 8); /* mark: made */
}

/* The same value from another place, which a trail must not be misled by. */
APART static long *make_decoy(void)
{
	return (long *)(seed * 4 - 0xff8);
}

APART static long use(long *pointer)
{
	return *pointer; /* mark: used */
}

APART static void assign(struct record *to, const struct record *from)
{
	*to = *from; /* mark: assigned */
}

APART static void copy(void *to, const void *from, size_t size)
{
	memcpy(to, from, size); /* mark: copied */
	sink = 0;
}

/* Saves and restores registers. */
APART static void busy(void)
{
	asm volatile("xor %%ebx, %%ebx; xor %%r12d, %%r12d" ::: "rbx", "r12", "r13", "r14", "r15");
}

static void copies(void)
{
	struct record *records = calloc(3, sizeof(*records));
	char *large = calloc(2, 8192);
	records[0].pointer = make(); /* mark: stored */
	records[0].before[4] = records[0].after[0] = (long)make_decoy();
	assign(&records[1], &records[0]);
	copy(large + 1001, &records[1], sizeof(*records));
	copy(large + 8192, large, 8192);
	copy(&records[2], large + 8192 + 1001, sizeof(*records));
	sink = use(records[2].pointer);
}

static void *produce(void *record)
{
	((struct record *)record)->pointer = make(); /* mark: produced */
	return NULL;
}

static void *forward(void *record)
{
	assign(mailbox, record);
	return NULL;
}

static void threads(void)
{
	struct record record = {0};
	pthread_t thread;
	mailbox = malloc(sizeof(record));
	pthread_create(&thread, NULL, produce, &record);
	pthread_join(thread, NULL);
	pthread_create(&thread, NULL, forward, &record);
	pthread_join(thread, NULL);
	sink = use(mailbox->pointer);
}

static void input(void)
{
	struct record sent = {.pointer = (long *)0xdeadbeefdeadbeef}, got;
	int ends[2];
	if (pipe(ends) || write(ends[1], &sent, sizeof(sent)) < 0)
		return;
	if (fread(&got, sizeof(got), 1, fdopen(ends[0], "r"))) /* mark: read */
		sink = use(got.pointer);
}

APART static void calls(void)
{
	register long *pointer asm("rbx") = make();
	for (long i = rounds; i > 0; i--) {
		asm volatile("" : "+r"(pointer));
		busy();
	}
	sink = use(pointer);
}

APART static void spills(void)
{
	double number = (double)seed * 1.5; /* mark: multiplied */
	for (long i = rounds; i > 0; i--) {
		busy();
		asm volatile("" : "+x"(number));
	}
	long *pointer;
	memcpy(&pointer, &number, sizeof(pointer));
	sink = use(pointer);
}

static void on_signal(int signal)
{
	sink = (long)make_decoy();
	asm volatile("xor %%edx, %%edx; pxor %%xmm3, %%xmm3" ::: "rdx", "xmm3");
}

static void signals(void)
{
	long *pointer = make(), call = 62; /* kill */
	signal(SIGURG, on_signal);
	asm volatile("movq %0, %%xmm3; syscall; movq %%xmm3, %%rdx; mov $62, %%eax; syscall;"
		     "mov %%rdx, %0"
		     : "+b"(pointer), "+a"(call)
		     : "D"(getpid()), "S"(SIGURG)
		     : "rcx", "rdx", "r11", "xmm3");
	sink = use(pointer);
}

/* Every input of each instruction holds the same value, and only one of them is the real one. */
static void shuffles(void)
{
	long *pointer = make(), *decoy = make_decoy();
	asm volatile(
		"movq %1, %%xmm0; movq %0, %%xmm1; punpcklqdq %%xmm1, %%xmm0;"
		"pshufd $0x4e, %%xmm0, %%xmm2; movq %1, %%xmm1; movhps %2, %%xmm2;"
		"movlhps %%xmm2, %%xmm1; psrldq $8, %%xmm1; movq %%xmm1, %%rax;"
		"mov %1, %0; cmp %0, %0; cmove %%rax, %0; cmovne %1, %0; xchg %0, %1; mov %1, %0"
		: "+r"(pointer), "+r"(decoy)
		: "m"(sink)
		: "rax", "xmm0", "xmm1", "xmm2");
	sink = use(pointer);
}

static void strings(void)
{
	static long *filled[64], *moved[64];
	void *to = filled, *from = filled;
	size_t count = 64;
	asm volatile("rep stosq" : "+D"(to), "+c"(count) : "a"(make()) : "memory");
	to = moved, count = sizeof(moved);
	asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count)::"memory");
	sink = use(moved[37]);
}

static void remapped(void)
{
	long **pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pages[9] = make();
	pages = mremap(pages, 4096, 1 << 20, MREMAP_MAYMOVE); /* mark: remapped */
	sink = use(pages[9]);
}

static void fresh(void)
{
	int kind = MAP_PRIVATE | MAP_ANONYMOUS;
	long *volatile *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, kind, -1, 0);
	page[9] = NULL;
	mmap((void *)page, 4096, PROT_READ, kind | MAP_FIXED, -1, 0); /* mark: mapped */
	sink = use(page[9]);
}

static void jump(void)
{
	void (*volatile function)(void) = (void (*)(void))make();
	function();
	sink = 0;
}

APART static void smash(void)
{
	static char text[64];
	char name[16];
	for (size_t i = 0; i < sizeof(text); i++)
		text[i] = (char)(seed + 0x41); /* mark: filled */
	copy(name, text, seed >> 6);
}

static void indexed(void)
{
	long *table = malloc(64);
	asm volatile("mov (%1,%2,8), %0" : "=r"(sink) : "r"(table), "r"((long)make() << 32));
}

static void divide(void)
{
	static volatile int divisor = 1;
	divisor = (int)seed - 0x1000; /* mark: subtracted */
	sink = (int)seed / divisor;
}

/* Overwrites the place where it has saved its caller's register, in one call of many. */
APART static void spoil(long round)
{
	long bad = seed + 1; /* mark: spoilt */
	asm volatile("push %%rbx; cmp %2, %0; jne 1f; mov %1, (%%rsp); 1: pop %%rbx" ::"r"(round),
		     "r"(bad), "r"(rounds));
}

APART static void spoilt(void)
{
	register long *pointer asm("rbx") = &untouched;
	for (long i = rounds + 5; i > 0; i--) {
		asm volatile("" : "+r"(pointer));
		spoil(i);
	}
	asm volatile("" : "+r"(pointer));
	sink = use(pointer);
}

/* The last write comes in the middle of a loop that has become one hot trace. */
APART static void hot(void)
{
	long round = 0, *pointer = NULL;
	asm volatile(
		"1: call 3f; inc %0; call 3f; lea 8(%0), %1; call 3f; cmp %2, %0; jb 1b; jmp 4f;"
		"3: ret; 4:"
		: "+r"(round), "+r"(pointer)
		: "r"(rounds));
	sink = use(pointer);
}

/* The loop's memory held the same value before the loop began. */
APART static void circling(void)
{
	static long *slot;
	long *pointer = (long *)(seed - 0x1000); /* mark: nulled */
	for (long i = rounds; i > 0; i--)
		asm volatile("mov %0, %1; mov %1, %0" : "+r"(pointer), "+m"(slot));
	sink = use(pointer);
}

static void initial(void)
{
	sink = use(*(long *volatile *)&untouched);
}

APART static void variables(void)
{
	long *pointer = make();
	flags.high = (int)rounds; /* mark: flagged */
	flags.neighbour = 1;
	busy();
	raise(SIGTRAP);
	sink = (long)pointer;
}

static void work(double seconds)
{
	for (clock_t end = clock() + seconds * CLOCKS_PER_SEC; clock() < end;)
		for (int i = 0; i < 1000000; i++)
			busy();
}

/* It runs for `rounds` tenths of a second, and the store comes three seconds before the end, or at
 * the start of a shorter run. */
static void long_ago(void)
{
	static struct record record;
	work(rounds / 10.0 - 3);
	produce(&record);
	work(rounds < 30 ? rounds / 10.0 : 3);
	sink = use(*(long *volatile *)&record.pointer);
}

int main(int argc, char **argv)
{
#define WAY(name)                                                                                  \
	{                                                                                          \
#name, name                                                                        \
	}
	static const struct {
		const char *name;
		void (*run)(void);
	} ways[] = {WAY(copies),    WAY(threads),  WAY(input),    WAY(calls),    WAY(spills),
		    WAY(signals),   WAY(shuffles), WAY(strings),  WAY(remapped), WAY(fresh),
		    WAY(jump),      WAY(smash),    WAY(indexed),  WAY(divide),   WAY(initial),
		    WAY(variables), WAY(long_ago), WAY(circling), WAY(hot),      WAY(spoilt)};
	if (argc > 2)
		rounds = atol(argv[2]);
	for (size_t i = 0; i < sizeof(ways) / sizeof(*ways); i++)
		if (!strcmp(argv[1], ways[i].name))
			ways[i].run();
	return 0;
}
