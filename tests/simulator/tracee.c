/* Seeing each instruction of a thread that has an event, without trstub noticing. A resume becomes
 * a single step, or a run to the next system call stop, and waitpid resumes the thread again at
 * each stop that trstub did not ask for. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#include "simulator.h"

#define TRAP_FLAG 0x100
#define SYSCALL_STOP (SIGTRAP | 0x80)
/* A thread that never stops by itself must not keep trstub from its other work. */
#define STEPS_PER_WAIT 500

enum tracee_motion {
	STILL,
	STEPPING,
	CALLING,
	DELIVERING
};

struct tracee {
	struct tracee *next;
	pid_t tid;
	bool in_syscall;
	bool interrupt_wanted;
	enum __ptrace_request asked;
	enum tracee_motion motion;
	struct instruction instruction;
};

static struct tracee *tracees;

static long trace(enum __ptrace_request request, pid_t tid, uintptr_t address, uintptr_t data)
{
	static __typeof__(ptrace) *real;
	real = real ? real : REAL(ptrace);
	return real(request, tid, address, data);
}

static struct tracee *tracee_of(pid_t tid)
{
	struct tracee *tracee = tracees;
	while (tracee && tracee->tid != tid)
		tracee = tracee->next;
	if (!tracee) {
		tracee = malloc(sizeof(*tracee));
		*tracee = (struct tracee){tracees, tid};
		tracees = tracee;
	}
	return tracee;
}

static struct user_regs_struct registers_of(pid_t tid)
{
	struct user_regs_struct registers = {0};
	trace(PTRACE_GETREGS, tid, 0, (uintptr_t)&registers);
	return registers;
}

static struct instruction next_instruction(pid_t tid)
{
	struct user_regs_struct registers = registers_of(tid);
	long result = (long)registers.rax;
	bool restarts = (long)registers.orig_rax >= 0 &&
			(result == -516 || (result <= -512 && result >= -514));
	uint64_t pc = registers.rip - (restarts ? 2 : 0);
	long words[3];
	size_t count = 0;
	for (errno = 0; count < 3; count++) {
		words[count] = trace(PTRACE_PEEKTEXT, tid, pc / 8 * 8 + 8 * count, 0);
		if (errno)
			break;
	}
	return cpu_decode(pc, (uint8_t *)words + pc % 8, count ? 8 * count - pc % 8 : 0);
}

static long resume(struct tracee *tracee, uintptr_t signal)
{
	enum __ptrace_request request = PTRACE_SYSCALL;
	tracee->motion = CALLING;
	/* Any stop uses up an interrupt, and one that is waiting stops the thread at its handler.
	 */
	if (tracee->interrupt_wanted || signal)
		trace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
	if (signal) {
		tracee->motion = DELIVERING;
		request = PTRACE_CONT;
	} else if (!tracee->in_syscall) {
		tracee->instruction = next_instruction(tracee->tid);
		if (tracee->instruction.branch != BRANCH_SYSCALL) {
			tracee->motion = STEPPING;
			request = PTRACE_SINGLESTEP;
		}
	}
	return trace(request, tracee->tid, 0, signal);
}

EXPORT long ptrace(enum __ptrace_request request, ...)
{
	va_list list;
	va_start(list, request);
	pid_t tid = va_arg(list, pid_t);
	uintptr_t address = va_arg(list, uintptr_t), data = va_arg(list, uintptr_t);
	va_end(list);
	if (request == PTRACE_INTERRUPT)
		tracee_of(tid)->interrupt_wanted = true;
	if (request == PTRACE_CONT || request == PTRACE_SYSCALL || request == PTRACE_SINGLESTEP) {
		struct tracee *tracee = tracee_of(tid);
		tracee->asked = request;
		if (event_of_thread(tid))
			return resume(tracee, data);
	}
	return trace(request, tid, address, data);
}

static bool step_trap_is_queued(pid_t tid)
{
	siginfo_t queued[16];
	struct __ptrace_peeksiginfo_args arguments = {.nr = 16};
	for (long i = trace(PTRACE_PEEKSIGINFO, tid, (uintptr_t)&arguments, (uintptr_t)queued);
	     i-- > 0;)
		if (queued[i].si_signo == SIGTRAP && queued[i].si_code == TRAP_TRACE)
			return true;
	return false;
}

static void ran(const struct tracee *tracee, struct simulated_event *event, uint64_t next)
{
	cpu_ran(event, &tracee->instruction, next);
	scheduler_ran(tracee->tid, &tracee->instruction, next);
}

static void note_task_event(pid_t tid, int kind)
{
	unsigned long child = 0;
	trace(PTRACE_GETEVENTMSG, tid, 0, (uintptr_t)&child);
	if (kind == PTRACE_EVENT_EXEC || kind == PTRACE_EVENT_EXIT)
		scheduler_note(tid, kind == PTRACE_EVENT_EXEC ? TASK_EXECUTED : TASK_EXITED, 0);
	else if (kind != PTRACE_EVENT_VFORK_DONE)
		scheduler_note(tid, TASK_SPAWNED, child);
}

/* The functions below handle one kind of stop each, and return whether trstub is to see it. */

static bool on_syscall_stop(struct tracee *tracee, struct simulated_event *event)
{
	struct user_regs_struct call = registers_of(tracee->tid);
	tracee->in_syscall = !tracee->in_syscall;
	if (tracee->in_syscall)
		ran(tracee, event, call.rip);
	else if (call.orig_rax == SYS_mmap && call.rdx & PROT_EXEC && (long)call.rax > 0)
		ring_note_mapping(event, call.rax);
	else if (call.orig_rax == SYS_mprotect && call.rdx & PROT_EXEC && call.rax == 0)
		ring_note_mapping(event, call.rdi);
	return tracee->asked == PTRACE_SYSCALL;
}

static bool on_signal_stop(struct tracee *tracee, struct simulated_event *event,
			   enum tracee_motion motion)
{
	siginfo_t info = {0};
	trace(PTRACE_GETSIGINFO, tracee->tid, 0, (uintptr_t)&info);
	uint64_t pc = registers_of(tracee->tid).rip;
	if (info.si_signo != SIGTRAP || info.si_code != TRAP_TRACE || motion != STEPPING) {
		scheduler_note(tracee->tid, TASK_SIGNALLED, 0);
		/* The CPU gives int3 its own address. */
		bool trapped = info.si_signo == SIGTRAP && tracee->instruction.traps;
		cpu_interrupted(event, trapped ? tracee->instruction.address : pc,
				motion == STEPPING && info.si_code > 0);
		return true;
	}
	ran(tracee, event, pc);
	long hits =
		trace(PTRACE_PEEKUSER, tracee->tid, offsetof(struct user, u_debugreg[6]), 0) & 0xf;
	if (tracee->asked != PTRACE_SINGLESTEP && !hits)
		return false;
	cpu_interrupted(event, pc, true);
	return true;
}

static bool on_stop(struct tracee *tracee, int status)
{
	struct simulated_event *event = event_of_thread(tracee->tid);
	enum tracee_motion motion = tracee->motion;
	tracee->motion = STILL;
	int kind = status >> 16;
	if (kind && kind != PTRACE_EVENT_STOP) {
		tracee->in_syscall = kind != PTRACE_EVENT_EXIT;
		if (event)
			note_task_event(tracee->tid, kind);
		cpu_interrupted(event, registers_of(tracee->tid).rip, false);
		return true;
	}
	if (motion == STILL) {
		struct __ptrace_syscall_info info = {0};
		trace(PTRACE_GET_SYSCALL_INFO, tracee->tid, sizeof(info), (uintptr_t)&info);
		tracee->in_syscall = info.op == PTRACE_SYSCALL_INFO_ENTRY;
		return true;
	}
	if (WSTOPSIG(status) == SYSCALL_STOP)
		return on_syscall_stop(tracee, event);
	if (!kind)
		return on_signal_stop(tracee, event, motion);
	if (motion == STEPPING && step_trap_is_queued(tracee->tid)) {
		/* Take the step's trap first. The interrupt is made again at the next resume. */
		tracee->motion = STEPPING;
		trace(PTRACE_SINGLESTEP, tracee->tid, 0, 0);
		return false;
	}
	cpu_interrupted(event, registers_of(tracee->tid).rip, false);
	return tracee->interrupt_wanted || WSTOPSIG(status) != SIGTRAP;
}

static bool any_stepping(void)
{
	const struct tracee *tracee = tracees;
	while (tracee && tracee->motion != STEPPING)
		tracee = tracee->next;
	return tracee;
}

EXPORT pid_t waitpid(pid_t which, int *result, int options)
{
	static __typeof__(waitpid) *real;
	real = real ? real : REAL(waitpid);
	for (int steps = 1;
	     steps % STEPS_PER_WAIT || !(options & WNOHANG) || !ring_lets_reader_in(); steps++) {
		/* A step is soon over, and waiting for it here saves a round of trstub's loop. */
		int status;
		pid_t tid = real(which, &status,
				 which < 0 && any_stepping() ? options & ~WNOHANG : options);
		if (tid <= 0)
			return tid;
		struct tracee *tracee = tracee_of(tid);
		if (!WIFSTOPPED(status) || on_stop(tracee, status)) {
			tracee->motion = STILL;
			tracee->interrupt_wanted = false;
			if (result)
				*result = status;
			return tid;
		}
		if (tracee->motion == STILL)
			resume(tracee, 0);
	}
	kill(getpid(), SIGCHLD);
	return 0;
}

static struct instruction own_instruction;

static void on_own_step(int signal, siginfo_t *info, void *context)
{
	(void)signal;
	(void)info;
	uint64_t pc = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	if (own_instruction.address)
		cpu_ran(event_of_thread(gettid()), &own_instruction, pc);
	own_instruction = cpu_decode(pc, (const uint8_t *)pc, 15);
}

void step_self(bool on)
{
	static struct sigaction before;
	static bool stepping;
	if (on == stepping)
		return;
	stepping = on;
	if (on) {
		own_instruction.address = 0;
		sigaction(SIGTRAP,
			  &(struct sigaction){.sa_sigaction = on_own_step, .sa_flags = SA_SIGINFO},
			  &before);
		__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() | TRAP_FLAG);
	} else {
		__builtin_ia32_writeeflags_u64(__builtin_ia32_readeflags_u64() & ~TRAP_FLAG);
		sigaction(SIGTRAP, &before, NULL);
		cpu_interrupted(event_of_thread(gettid()), own_instruction.address, true);
	}
}
