/* The time stamp counter of a machine that has been up for long. Each rdtsc of trstub's is made to
 * fault, and is answered here. */
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <x86intrin.h>

#include "simulator.h"

#define VDSO_BYTES (4 * PAGE)

static uint64_t offset;

static void allow_rdtsc(void)
{
	prctl(PR_SET_TSC, PR_TSC_ENABLE);
}

uint64_t counter_read(void)
{
	if (!offset)
		return __rdtsc();
	allow_rdtsc();
	uint64_t real = __rdtsc();
	prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
	return real + offset;
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	const void *pc = (const void *)registers[REG_RIP];
	bool plain = info->si_code == SI_KERNEL && memcmp(pc, "\x0f\x31", 2) == 0;
	if (!plain && (info->si_code != SI_KERNEL || memcmp(pc, "\x0f\x01\xf9", 3) != 0)) {
		signal(number, SIG_DFL);
		return;
	}
	/* The vDSO's clocks need the real counter. */
	bool in_vdso = (uintptr_t)pc - getauxval(AT_SYSINFO_EHDR) < VDSO_BYTES;
	uint64_t ticks = counter_read() - (in_vdso ? offset : 0);
	registers[REG_RAX] = (uint32_t)ticks;
	registers[REG_RDX] = (greg_t)(ticks >> 32);
	registers[REG_RIP] += plain ? 2 : 3;
}

/* trstub's own handler of crashes must not take the place of ours. */
EXPORT int sigaction(int number, const struct sigaction *action, struct sigaction *before)
{
	return REAL(sigaction)(number, offset && number == SIGSEGV ? NULL : action, before);
}

void counter_configure(void)
{
	uint64_t start = knob("counter");
	if (!start)
		return;
	offset = start - __rdtsc();
	REAL(sigaction)
	(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
	pthread_atfork(NULL, NULL, allow_rdtsc);
	prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
}
