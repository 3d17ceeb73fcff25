/* A restartable sequence is preempted in a load from a global, whose page has to be faulted in.
 * Prints how many aborts there were, and how many of them found the load's register changed. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/rseq.h>
#include <unistd.h>

#define BEFORE 5

long page[512] __attribute__((aligned(4096)));
static volatile int aborts;

/* Returns what the register holds at an abort, or else the 0 that was loaded. */
static long load(void)
{
	struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
	register long loaded __asm__("r8") = BEFORE;
	__asm__ volatile(".pushsection .data; .balign 32; 3: .long 0, 0; .quad 1f, 2f - 1f, 2f + 6;"
			 ".popsection; lea 3b(%%rip), %%rax; mov %%rax, %1;"
			 "1: mov page(%%rip), %0; 2: .byte 0xeb, 4; .long 0x53053053"
			 : "+r"(loaded), "=m"(area->rseq_cs)
			 :
			 : "rax");
	return loaded;
}

static void *preempt(void *unused)
{
	for (;;)
		usleep(20);
	return unused;
}

int main(void)
{
	cpu_set_t one = {0};
	CPU_SET(sched_getcpu(), &one);
	sched_setaffinity(0, sizeof(one), &one);
	pthread_create(&(pthread_t){0}, NULL, preempt, NULL);
	int changed = 0;
	while (__rseq_size && aborts < 200) {
		madvise(page, sizeof(page), MADV_DONTNEED);
		long loaded = load();
		aborts += loaded != 0;
		changed += loaded != 0 && loaded != BEFORE;
	}
	printf("%d %d\n", aborts, changed);
}
