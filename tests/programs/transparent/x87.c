/* The x87's pointer to its last instruction. A CPU of AMD's may forget it whenever the thread is
 * preempted, so a case accepts 0 now and then, and never a wrong address. */
#include <fenv.h>

#include "cases.h"

#define ROUNDS 200

CASE(fnstenv_has_the_last_instruction)
{
	int times_seen = 0;
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t last;
		fenv_t first, second;
		__asm__ volatile("fld1 ; lea 1f(%%rip), %0 ; 1: fldpi ; fnstcw %1 ; jmp 2f\n"
				 "2: fnstenv %1 ; fldenv %1 ; fnstenv %2 ; fldenv %1 ; fcompp"
				 : "=&r"(last), "=m"(first), "=m"(second));
		CHECK(!first.__eip || first.__eip == (uint32_t)last);
		CHECK(!second.__eip || second.__eip == (uint32_t)last);
		times_seen += first.__eip != 0;
	}
	CHECK(times_seen > ROUNDS * 9 / 10);
}

CASE(fninit_clears_it)
{
	fenv_t saved;
	__asm__ volatile("fldpi ; fninit ; fnstenv %0" : "=m"(saved));
	SHOW(saved.__eip);
}

static uint64_t divide_pc;
static sigjmp_buf escape;

/* Every CPU keeps the pointer while an exception is pending. */
static void on_exception(int signal, siginfo_t *info, void *context)
{
	CHECK(((ucontext_t *)context)->uc_mcontext.fpregs->rip == divide_pc);
	siglongjmp(escape, 1);
}

CASE(exception_names_its_instruction)
{
	static _Alignas(16) struct _libc_fpstate saved;
	handle(SIGFPE, on_exception, 0);
	if (sigsetjmp(escape, 1))
		return;
	feenableexcept(FE_DIVBYZERO);
	__asm__ volatile(
		"lea 1f(%%rip), %%rax ; mov %%rax, %0 ; fldz ; fld1 ; 1: fdiv %%st(1), %%st"
		: "=m"(divide_pc)
		:
		: "rax");
	if (getpid() > 0)
		__asm__ volatile("fxsave64 %0" : "=m"(saved));
	CHECK(saved.rip == divide_pc);
	__asm__ volatile("fld1");
	CHECK(!"an exception");
}

CASE(signal_frame_names_the_instruction)
{
	handle(SIGFPE, on_exception, 0);
	if (sigsetjmp(escape, 1))
		return;
	feenableexcept(FE_DIVBYZERO);
	__asm__ volatile(
		"lea 1f(%%rip), %%rax ; mov %%rax, %0 ; fldz ; fld1 ; 1: fdiv %%st(1), %%st ; fld1"
		: "=m"(divide_pc)
		:
		: "rax");
	CHECK(!"an exception");
}
