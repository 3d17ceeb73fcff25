/* System calls that block until all of their bytes have moved, such as a long write to a pipe.
 *
 * A stop, or a signal that the program ignores, makes such a call return the count so far. In an
 * untraced program only a handler has that effect. The stopped thread shows that count. Unless a
 * handler then runs, we have the thread make the call again for the remaining bytes, and give it
 * the sum. */
#include <errno.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "server/process/internal.h"
#include "server/process/proc.h"

#define MOST_IN_ONE_CALL UINT64_C(0x7ffff000)
/* With no signal for this long, a transfer is short for a reason of its own. */
#define RECENT_NANOSECONDS UINT64_C(50000000)

static bool waits_for_all(struct thread *thread)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	int type;
	switch (registers->orig_rax) {
	case SYS_sendto:
		return !(registers->r10 & (MSG_DONTWAIT | MSG_FASTOPEN));
	case SYS_recvfrom:
		return (registers->r10 & (MSG_WAITALL | MSG_PEEK | MSG_DONTWAIT)) == MSG_WAITALL &&
		       restart_socket_option(thread, SO_TYPE, &type, sizeof(type)) &&
		       type == SOCK_STREAM;
	default:
		return syscall_info(registers->orig_rax)->flags & SYSCALL_TRANSFERS_ALL;
	}
}

/* The next run of bytes after the first `done`; empty if there is none. */
static struct range rest_after(struct thread *thread, uint64_t done)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	if (registers->orig_rax != SYS_writev)
		return range_sized(registers->rsi + done, MIN(registers->rdx, MOST_IN_ONE_CALL) -
								  MIN(registers->rdx, done));
	struct iovec pieces[IOV_MAX];
	size_t size = MIN(registers->rdx, IOV_MAX) * sizeof(*pieces);
	size_t count =
		process_read(thread->process, registers->rsi, pieces, size) / sizeof(*pieces);
	for (size_t i = 0; i < count; done -= pieces[i++].iov_len)
		if (done < pieces[i].iov_len)
			return range_sized((uintptr_t)pieces[i].iov_base + done,
					   pieces[i].iov_len - done);
	return (struct range){0};
}

static void note_if_short(struct thread *thread)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	thread->transfer = (struct transfer){0};
	if (!registers->rax || registers->rax >= MOST_IN_ONE_CALL || !thread_is_64_bit(thread) ||
	    !waits_for_all(thread))
		return;
	struct range rest = rest_after(thread, registers->rax);
	if (rest.begin < rest.end)
		thread->transfer = (struct transfer){TRANSFER_SHORT, *registers, rest};
}

bool transfer_is_unfinished(struct thread *thread)
{
	const struct transfer *transfer = &thread->transfer;
	if (transfer->stage != TRANSFER_SHORT)
		return false;
	/* A handler, or a debugger, may have sent the thread elsewhere. */
	const struct user_regs_struct *registers = thread_registers(thread);
	return registers->rip == transfer->registers.rip &&
	       registers->rax == transfer->registers.rax &&
	       registers->orig_rax == transfer->registers.orig_rax;
}

static void show_count_so_far(struct thread *thread)
{
	struct user_regs_struct *registers = thread_edit_registers(thread);
	const struct user_regs_struct *saved = &thread->transfer.registers;
	registers->rip = saved->rip;
	registers->rax = saved->rax;
	registers->orig_rax = saved->orig_rax;
	registers->rsi = saved->rsi;
	registers->rdx = saved->rdx;
	thread->transfer.stage = TRANSFER_SHORT;
}

void transfer_after_interruption(struct thread *thread)
{
	if (thread->transfer.stage == TRANSFER_REWOUND)
		show_count_so_far(thread);
	else
		note_if_short(thread);
	/* The call raised this signal itself, and so has ended. The stops that follow must not take
	 * it for unfinished. */
	int signal = thread->has_siginfo ? thread->siginfo.si_signo : 0;
	if (thread->transfer.stage == TRANSFER_SHORT && signal_is_from_write(signal)) {
		thread->transfer.stage = TRANSFER_NONE;
		thread_edit_registers(thread)->orig_rax = -1;
	}
}

void transfer_rewind(struct thread *thread)
{
	if (!transfer_is_unfinished(thread))
		return;
	struct user_regs_struct *registers = thread_edit_registers(thread);
	/* A hardware trace would show the trampoline, and a seccomp filter may look at the pc. */
	thread->transfer.on_trampoline =
		thread->driven && thread->process->attached && !proc_has_own_seccomp(thread->tid) &&
		trampoline_place(thread, registers, 0, thread->transfer.rest);
	registers->rip -= SYSCALL_BYTES;
	registers->rax = registers->orig_rax;
	registers->orig_rax = -1;
	thread->transfer.stage = TRANSFER_REWOUND;
}

static bool is_on_trampoline(const struct thread *thread)
{
	const struct transfer *transfer = &thread->transfer;
	return transfer->on_trampoline && thread->trampoline && !thread->injection &&
	       (transfer->stage == TRANSFER_REWOUND || transfer->stage == TRANSFER_RESUMED);
}

/* Without the trampoline, our death would leave the program with the count of the second call
 * alone, and it would move some bytes twice. */
bool transfer_give_registers(const struct thread *thread, struct user_regs_struct *registers)
{
	const struct transfer *transfer = &thread->transfer;
	if (!is_on_trampoline(thread))
		return false;
	bool vectored = transfer->registers.orig_rax == SYS_writev;
	registers->rip = trampoline_address(thread, trampoline_transfer) +
			 (transfer->stage == TRANSFER_RESUMED ? SYSCALL_BYTES : 0);
	registers->rsi = vectored ? trampoline_piece(thread) : transfer->rest.begin;
	registers->rdx = vectored ? 1 : transfer->rest.end - transfer->rest.begin;
	return true;
}

void transfer_take_registers(const struct thread *thread, struct user_regs_struct *registers)
{
	const struct user_regs_struct *first = &thread->transfer.registers;
	if (!is_on_trampoline(thread))
		return;
	registers->rip +=
		first->rip - SYSCALL_BYTES - trampoline_address(thread, trampoline_transfer);
	registers->rcx = first->rcx;
	if (thread->transfer.stage == TRANSFER_REWOUND) {
		registers->rsi = first->rsi;
		registers->rdx = first->rdx;
	}
}

bool transfer_at_entry(struct thread *thread)
{
	struct transfer *transfer = &thread->transfer;
	transfer->stage = transfer->stage == TRANSFER_REWOUND ? TRANSFER_RESUMED : TRANSFER_NONE;
	if (transfer->stage == TRANSFER_NONE)
		return false;
	struct user_regs_struct *registers = thread_edit_registers(thread);
	const uint64_t piece[2] = {transfer->rest.begin, transfer->rest.end - transfer->rest.begin};
	bool vectored = registers->orig_rax == SYS_writev;
	registers->rsi = vectored ? thread_write_scratch(thread, piece, sizeof(piece)) : piece[0];
	registers->rdx = vectored ? 1 : piece[1];
	return true;
}

bool transfer_abandon(struct thread *thread)
{
	bool resumed = thread->transfer.stage >= TRANSFER_REWOUND;
	if (resumed)
		show_count_so_far(thread);
	return resumed;
}

void transfer_at_return(struct thread *thread, bool interrupted)
{
	struct transfer *transfer = &thread->transfer;
	int64_t result = (int64_t)thread_registers(thread)->rax;
	if (transfer_abandon(thread)) {
		thread_edit_registers(thread)->rax += MAX(result, 0);
		bool whole_piece = (uint64_t)result == transfer->rest.end - transfer->rest.begin;
		interrupted = whole_piece || restart_is_code(result) || result == -EINTR ||
			      (interrupted && result > 0);
		transfer->stage = TRANSFER_NONE;
	}
	if (interrupted)
		note_if_short(thread);
}

bool thread_may_have_been_woken(const struct thread *thread)
{
	return thread->process->signalled_at + RECENT_NANOSECONDS > clock_nanoseconds();
}
