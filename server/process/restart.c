/* System calls that a stop has interrupted.
 *
 * The kernel restarts most calls by itself. A few give EINTR at any stop, and even for a signal
 * that the program ignores, which only a traced program ever sees. We make those restart with what
 * is left of their timeout, unless a handler runs, so that they end as they would untraced. A call
 * that has already moved some bytes returns early instead, and transfer.c finishes it. */
#include <errno.h>
#include <linux/futex.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/clock.h"
#include "server/process/channel.h"
#include "server/process/internal.h"

/* The kernel asks for a restart with these results, which programs never see. */
#define ERESTARTSYS 512
#define ERESTARTNOINTR 513
#define ERESTARTNOHAND 514
#define ERESTART_RESTARTBLOCK 516

/* The row of the call that the thread is in, if the call needs our help to be restarted. */
static const struct syscall_info *restartable_call(struct thread *thread)
{
	const struct syscall_info *call = syscall_info(thread_registers(thread)->orig_rax);
	return call->flags & (SYSCALL_EINTR_AT_STOP | SYSCALL_RESTART_BLOCK) ? call : NULL;
}

static unsigned long long *timeout_of(struct thread *thread, const struct syscall_info *call)
{
	return syscall_register(thread_edit_registers(thread), call->timeout_argument);
}

bool restart_is_code(uint64_t result)
{
	int64_t code = -(int64_t)result;
	return code == ERESTARTSYS || code == ERESTARTNOINTR || code == ERESTARTNOHAND ||
	       code == ERESTART_RESTARTBLOCK;
}

void restart_apply(struct user_regs_struct *registers)
{
	if ((int64_t)registers->orig_rax < 0 || !restart_is_code(registers->rax))
		return;
	bool sleeping = (int64_t)registers->rax == -ERESTART_RESTARTBLOCK;
	registers->rax = sleeping ? SYS_restart_syscall : registers->orig_rax;
	registers->rip -= SYSCALL_BYTES;
	registers->orig_rax = -1;
}

void restart_note_change(struct thread *thread, const struct user_regs_struct *before)
{
	bool sleeping =
		(int64_t)before->orig_rax >= 0 && (int64_t)before->rax == -ERESTART_RESTARTBLOCK;
	if (sleeping && !thread->saved_sleep_sp)
		thread->saved_sleep_sp = before->rsp;
}

/* A function that the debugger calls runs below the sleep's stack pointer. If the thread is not
 * below it, the debugger has either put the sleep back or abandoned it. */
void restart_note_resume(struct thread *thread)
{
	if (thread->saved_sleep_sp && thread->motion == MOTION_NONE &&
	    thread_registers(thread)->rsp >= thread->saved_sleep_sp)
		thread->saved_sleep_sp = 0;
}

bool thread_has_sleep_aside(const struct thread *thread)
{
	return thread->saved_sleep_sp;
}

bool restart_is_pending(struct thread *thread)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	if ((int64_t)registers->orig_rax < 0 || thread_is_in_syscall(thread))
		return false;
	return restart_is_code(registers->rax) || transfer_is_unfinished(thread);
}

void thread_set_call_start(struct thread *thread, uint64_t nanoseconds)
{
	thread->timed_call.began = nanoseconds;
}

static void restart_unless_handled(struct thread *thread, const struct syscall_info *call)
{
	thread_edit_registers(thread)->rax = -ERESTARTNOHAND;
	thread->timed_call.restarting = call->timeout != TIMEOUT_NONE;
	if (!thread->timed_call.began)
		thread->timed_call.began = clock_nanoseconds();
}

void thread_avoid_restart_syscall(struct thread *thread)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	const struct syscall_info *call = restartable_call(thread);
	if (call && (int64_t)registers->rax == -ERESTART_RESTARTBLOCK)
		restart_unless_handled(thread, call);
}

/* The errno that the call should fail with because its socket's timeout has run out since it first
 * began, or 0 if it has not. */
static int socket_timeout_error(struct thread *thread, const struct syscall_info *call)
{
	struct timeval limit;
	int option = call->timeout == TIMEOUT_SOCKET_SEND ? SO_SNDTIMEO : SO_RCVTIMEO,
	    domain = AF_UNIX;
	if (call->timeout < TIMEOUT_SOCKET_RECEIVE || !thread->timed_call.began ||
	    !channel_option(thread, option, &limit, sizeof(limit)))
		return 0;
	uint64_t allowed = limit.tv_sec * NANOSECONDS_PER_SECOND + limit.tv_usec * 1000;
	if (!allowed || clock_nanoseconds() - thread->timed_call.began < allowed)
		return 0;
	if (thread_registers(thread)->orig_rax == SYS_connect)
		channel_option(thread, SO_DOMAIN, &domain, sizeof(domain));
	return domain == AF_UNIX ? EAGAIN : EINPROGRESS;
}

/* Turns an EINTR that only our stop has caused into a restart. Returns whether it did. */
static bool undo_eintr(struct thread *thread)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	const struct syscall_info *call =
		(int64_t)registers->rax == -EINTR ? restartable_call(thread) : NULL;
	if (call && call->flags & SYSCALL_EINTR_AT_STOP && thread_is_64_bit(thread)) {
		int error = socket_timeout_error(thread, call);
		if (!error) {
			restart_unless_handled(thread, call);
			return true;
		}
		thread_edit_registers(thread)->rax = -error;
	}
	if (!restart_is_pending(thread))
		thread->timed_call = (struct timed_call){0};
	return false;
}

void restart_after_interruption(struct thread *thread)
{
	transfer_after_interruption(thread);
	undo_eintr(thread);
}

/* Returns the address of a shortened copy of a timespec. The program's own may be shared or
 * read-only. */
static uint64_t shorten_timespec(struct thread *thread, address_t address, uint64_t waited)
{
	struct timespec left;
	if (process_read(thread->process, address, &left, sizeof(left)) != sizeof(left))
		return address;
	left.tv_sec -= (time_t)(waited / NANOSECONDS_PER_SECOND);
	left.tv_nsec -= (long)(waited % NANOSECONDS_PER_SECOND);
	if (left.tv_nsec < 0) {
		left.tv_nsec += NANOSECONDS_PER_SECOND;
		left.tv_sec--;
	}
	if (left.tv_sec < 0)
		left = (struct timespec){0};
	address_t copy = thread_write_scratch(thread, &left, sizeof(left));
	return copy ? copy : address;
}

/* Whether the timeout is a duration that we must shorten. A deadline needs no shortening, and nor
 * does a timeout that the kernel has counted down in place. */
static bool is_relative(const struct user_regs_struct *registers)
{
	switch (registers->orig_rax) {
	case SYS_futex:
		return ((int)registers->rsi & FUTEX_CMD_MASK) == FUTEX_WAIT;
	case SYS_nanosleep:
		return registers->rdi != registers->rsi;
	case SYS_clock_nanosleep:
		return !(registers->rsi & TIMER_ABSTIME) && registers->rdx != registers->r10;
	default:
		return true;
	}
}

void restart_at_entry(struct thread *thread)
{
	struct timed_call *timed = &thread->timed_call;
	const struct syscall_info *call = restartable_call(thread);
	if (transfer_at_entry(thread))
		return;
	if (!timed->restarting || !call) {
		*timed = (struct timed_call){.began = clock_nanoseconds()};
		return;
	}
	if (!call->timeout_argument || !is_relative(thread_registers(thread)))
		return;
	uint64_t waited = clock_nanoseconds() - timed->began;
	unsigned long long *timeout = timeout_of(thread, call);
	timed->argument = *timeout;
	timed->patched = true;
	if (call->timeout == TIMEOUT_TIMESPEC)
		*timeout = shorten_timespec(thread, *timeout, waited);
	else if ((int)*timeout > 0)
		*timeout = (uint32_t)*timeout - MIN(waited / 1000000, (uint32_t)*timeout);
}

static void restore_timeout(struct thread *thread)
{
	if (!thread->timed_call.patched)
		return;
	thread->timed_call.patched = false;
	const struct syscall_info *call = restartable_call(thread);
	if (call)
		*timeout_of(thread, call) = thread->timed_call.argument;
}

struct user_regs_struct restart_take_back(struct thread *thread)
{
	restore_timeout(thread);
	bool continued = transfer_abandon(thread);
	struct user_regs_struct registers = *thread_registers(thread);
	if (continued)
		return registers;
	registers.rip -= SYSCALL_BYTES;
	registers.rax = registers.orig_rax;
	registers.orig_rax = -1;
	return registers;
}

void restart_let_go(struct thread *thread)
{
	restore_timeout(thread);
	if (transfer_abandon(thread))
		thread_edit_registers(thread)->orig_rax = -1; /* The kernel then skips the call. */
}

void restart_at_return(struct thread *thread, bool interrupted)
{
	restore_timeout(thread);
	transfer_at_return(thread, interrupted);
	/* The kernel acts on a restart code only on its way through signal delivery. */
	if (undo_eintr(thread))
		trace(PTRACE_INTERRUPT, thread->tid, 0, 0);
}
