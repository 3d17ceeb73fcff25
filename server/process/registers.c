/* A stopped thread's registers and signal state. General registers are cached until it moves. */
#include <elf.h>
#include <errno.h>
#include <sys/uio.h>

#include "server/process/internal.h"

#define CODE_SEGMENT_64 0x33
#define XSTATE_MAX_BYTES 65536

const struct user_regs_struct *thread_registers(struct thread *thread)
{
	assert(!thread_is_running(thread));
	/* If the thread has just been killed, the last values stand. */
	if (!thread->registers_valid &&
	    ptrace(PTRACE_GETREGS, thread->tid, NULL, &thread->registers) == 0)
		transfer_take_registers(thread, &thread->registers);
	thread->registers_valid = true;
	return &thread->registers;
}

const struct user_regs_struct *thread_last_registers(struct thread *thread)
{
	return thread_is_running(thread) ? &thread->registers : thread_registers(thread);
}

struct user_regs_struct *thread_edit_registers(struct thread *thread)
{
	thread_registers(thread);
	thread->registers_dirty = true;
	return &thread->registers;
}

void thread_flush_registers(struct thread *thread)
{
	if (!thread->registers_dirty)
		return;
	struct user_regs_struct given = thread->registers;
	bool on_trampoline = thread->injection || transfer_give_registers(thread, &given);
	/* The changes to a thread that has just been killed stay dirty, for stop_dispatch to keep
	 * at its exit stop. */
	thread->registers_dirty =
		ptrace(PTRACE_SETREGS, thread->tid, NULL, &given) < 0 && errno == ESRCH;
	if (!on_trampoline)
		trampoline_remove(thread);
}

void thread_secure_registers(struct thread *thread)
{
	if (!thread->process->dies_with_tracer && thread->motion == MOTION_NONE)
		thread_flush_registers(thread);
}

struct error *thread_set_registers(struct thread *thread, const struct user_regs_struct *registers)
{
	if (thread_is_running(thread))
		return error_errno(EBUSY, "thread %d is running", thread->tid);
	struct user_regs_struct before = *thread_registers(thread);
	if (ptrace(PTRACE_SETREGS, thread->tid, NULL, registers) < 0) {
		int cause = errno;
		*thread_edit_registers(thread) = before; /* The kernel may have taken some. */
		return error_errno(cause, "cannot set the registers of thread %d", thread->tid);
	}
	restart_note_change(thread, &before);
	/* The kernel does not accept every bit of the flags, so the registers are read back when
	 * next needed. */
	thread->registers_valid = thread->registers_dirty = false;
	if (registers->rip != before.rip)
		NOTIFY(thread->process->tracer, diverted, thread, before.rip, 0);
	return NULL;
}

bool thread_is_64_bit(struct thread *thread)
{
	return thread_registers(thread)->cs == CODE_SEGMENT_64;
}

struct error *thread_read_xstate(struct thread *thread, struct buffer *xstate)
{
	xstate->size = 0;
	struct iovec area = {buffer_reserve(xstate, XSTATE_MAX_BYTES), XSTATE_MAX_BYTES};
	if (ptrace(PTRACE_GETREGSET, thread->tid, NT_X86_XSTATE, &area) < 0 &&
	    ptrace(PTRACE_GETREGSET, thread->tid, NT_FPREGSET, &area) < 0)
		return error_errno(errno, "cannot read the vector registers of thread %d",
				   thread->tid);
	xstate->size = area.iov_len;
	return NULL;
}

struct error *thread_write_xstate(struct thread *thread, const struct buffer *xstate)
{
	struct iovec area = {xstate->data, xstate->size};
	int set = xstate->size > sizeof(struct user_fpregs_struct) ? NT_X86_XSTATE : NT_FPREGSET;
	if (ptrace(PTRACE_SETREGSET, thread->tid, set, &area) < 0)
		return error_errno(errno, "cannot set the vector registers of thread %d",
				   thread->tid);
	return NULL;
}

struct error *thread_read_siginfo(struct thread *thread, siginfo_t *info)
{
	if (thread->has_siginfo)
		*info = thread->siginfo;
	else if (ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, info) < 0)
		return error_errno(errno, "cannot read the signal of thread %d", thread->tid);
	return NULL;
}

struct error *thread_write_siginfo(struct thread *thread, const siginfo_t *info)
{
	if (thread->motion != MOTION_NONE)
		return error_errno(EBUSY, "thread %d is running", thread->tid);
	/* A function that GDB calls ends in a fault. GDB then writes back the siginfo from before
	 * the call, and that fault must not be passed on at a detach. */
	if (thread->last.kind == EVENT_SIGNAL && thread->last.signal != info->si_signo)
		thread->last.kind = EVENT_NONE;
	thread->siginfo = *info;
	thread->has_siginfo = true;
	return NULL;
}

uint64_t thread_signal_mask(struct thread *thread)
{
	uint64_t mask = 0;
	ptrace(PTRACE_GETSIGMASK, thread->tid, sizeof(mask), &mask);
	return mask;
}

void thread_set_signal_mask(struct thread *thread, uint64_t mask)
{
	ptrace(PTRACE_SETSIGMASK, thread->tid, sizeof(mask), &mask);
}
