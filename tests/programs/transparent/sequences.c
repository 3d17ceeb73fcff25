/* Restartable sequences whose descriptor no instruction names, and what the kernel keeps of them.
 */
#include <sys/rseq.h>

#include "cases.h"

/* Each function takes the address of rseq_cs and of a descriptor, and returns 1 if it is aborted.
 */
__asm__("spin: mov %rsi, (%rdi)\n"
	"spin_start: jmp spin_start\n"
	"spin_end: .long 0x53053053\n"
	"spin_abort: mov $1, %eax ; ret\n"
	"pass: mov %rsi, (%rdi)\n"
	"pass_start: xor %eax, %eax ; nop\n"
	"pass_end: mov (%rdi), %rcx ; mov %rcx, (%rdx) ; ret\n"
	".long 0x53053053\n"
	"pass_abort: mov $1, %eax ; ret");
int spin(void *field, struct rseq_cs *descriptor);
int pass(void *field, struct rseq_cs *descriptor, struct rseq_cs **seen_after);
extern char spin_start[], spin_end[], spin_abort[], pass_start[], pass_end[], pass_abort[];

static void *own_field(void)
{
	NEED(__rseq_size);
	return &((struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset))->rseq_cs;
}

static struct rseq_cs *describe(char *start, char *end, char *abort)
{
	struct rseq_cs *descriptor = (void *)map_pages(1, PROT_READ | PROT_WRITE);
	*descriptor = (struct rseq_cs){0, 0, (uintptr_t)start, end - start, (uintptr_t)abort};
	return descriptor;
}

static atomic_bool finished;

static void *preempt(void *unused)
{
	while (!finished)
		usleep(100);
	return unused;
}

CASE(descriptor_is_made_at_run_time)
{
	cpu_set_t one = {0};
	CPU_SET(sched_getcpu(), &one);
	CHECK(sched_setaffinity(0, sizeof(one), &one) == 0);
	struct rseq_cs *descriptor = describe(spin_start, spin_end, spin_abort);
	pthread_t preempter = spawn(preempt, NULL);
	for (int i = 0; i < 20; i++)
		CHECK(spin(own_field(), descriptor) == 1);
	finished = true;
	join(preempter);
}

CASE(field_holds_the_programs_descriptor)
{
	struct rseq_cs *descriptor = describe(pass_start, pass_end, pass_abort);
	int times_kept = 0;
	for (int i = 0; i < 1000; i++) {
		struct rseq_cs *seen = NULL;
		pass(own_field(), descriptor, &seen);
		CHECK(!seen || seen == descriptor);
		times_kept += seen != NULL;
	}
	CHECK(times_kept > 500);
}
