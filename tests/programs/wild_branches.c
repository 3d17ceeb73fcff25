/* Makes each kind of indirect branch hot, and then sends it to an address that is not canonical.
 * The handler prints where the fault is. A branch has one usual target, or two in turn. */
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

#define WILD 0x4141414141414141UL

static sigjmp_buf escape;
static volatile greg_t branch;

static void on_fault(int signal, siginfo_t *info, void *context)
{
	const greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
	printf("signal %d code %d pc %+lld sp %+lld laps %lld\n", signal, info->si_code,
	       saved[REG_RIP] - branch, saved[REG_RSP] - saved[REG_RBX], saved[REG_RCX]);
	siglongjmp(escape, 1);
}

/* The target is in rax. It is wild in the last lap, which takes no other way to the branch. */
#define BRANCHES(name, before, instruction, after)                                                 \
	static void name(long laps, long spread)                                                   \
	{                                                                                          \
		__asm__ volatile("lea 2f(%%rip), %%rax; mov %%rax, %0; mov %%rsp, %%rbx;"          \
				 "1: lea -128(%%rbx), %%rsp; mov %%ecx, %%edi; and %%esi, %%edi;"  \
				 "lea 3f(%%rip), %%rax; add %%rdi, %%rax;"                         \
				 "dec %%rcx; cmovz %%rdx, %%rax;" before "; 2:" instruction        \
				 "; 3: nop;" after "; jmp 1b"                                      \
				 : "=m"(branch), "+c"(laps)                                        \
				 : "S"(spread), "d"(WILD)                                          \
				 : "rax", "rbx", "rdi", "memory");                                 \
	}

BRANCHES(jumps, "", "jmp *%%rax", "")
BRANCHES(calls, "", "call *%%rax", "pop %%rax")
BRANCHES(returns, "push %%rax", "ret", "")
BRANCHES(jumps_apart, "", "jmp *%%rax", "")
BRANCHES(returns_apart, "push %%rax; push %%rax", "ret $8", "")

int main(void)
{
	static void (*const kinds[])(long, long) = {jumps, calls, returns, jumps_apart,
						    returns_apart};
	sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO},
		  NULL);
	for (volatile int kind = 0; kind < 5; kind++)
		for (volatile long laps = 2; laps <= 20000000; laps *= 10)
			if (!sigsetjmp(escape, 1))
				kinds[kind](laps, kind >= 3);
}
