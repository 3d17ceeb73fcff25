/* System calls that block until all of their bytes have moved, such as a long write to a pipe.
 *
 * A stop, or a signal that the program ignores, makes such a call return the count so far. In an
 * untraced program only a handler has that effect. The stopped thread shows that count. Unless a
 * handler then runs, we have the thread make the call again for the remaining bytes, and give it
 * the sum.
 *
 * A call can also be short for a reason of its own, and a second one could then raise a signal or
 * take an error that is meant for the program's next call. So the descriptor is asked first
 * (channel.h). A socket's error can also come later: a call that has moved some bytes leaves it
 * there, and one that has moved none takes it. So the thread waits in poll, and makes its second
 * call only when that can move something. */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "server/process/channel.h"
#include "server/process/internal.h"
#include "server/process/proc.h"

#define MOST_IN_ONE_CALL UINT64_C(0x7ffff000)
#define MILLISECOND UINT64_C(1000000)
/* In place of a call's number, this keeps a later stop from starting its timeout again. It is not
 * -1, which at a return says that the call has set the pc. */
#define TIMED_OUT (-2)

static bool may_move_all(const struct user_regs_struct *registers)
{
	switch (registers->orig_rax) {
	case SYS_read:
		return true;
	case SYS_sendto:
		return !(registers->r10 & (MSG_DONTWAIT | MSG_FASTOPEN));
	case SYS_recvfrom:
		return (registers->r10 & (MSG_WAITALL | MSG_PEEK | MSG_DONTWAIT)) == MSG_WAITALL;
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

/* Whether a signal has come to the process since the thread's call began. A signal is either
 * pending or has stopped the thread that took it, so one that moves on meanwhile is still found. */
static bool was_signalled_in_call(struct thread *thread)
{
	struct tracer *tracer = thread->process->tracer;
	if (thread->process->signalled_at > thread->timed_call.began ||
	    thread_has_signal_pending(thread))
		return true;
	while (status_collect_now(tracer))
		;
	vector_each(result, &tracer->waiter.backlog) {
		const struct thread *other = tracer_find_thread(tracer, result->tid);
		if (other && other->process == thread->process && WIFSTOPPED(result->status) &&
		    !(result->status >> 16) && WSTOPSIG(result->status) != SYSCALL_STOP)
			return true;
	}
	return false;
}

/* What is left of a socket's timeout, in the form that poll takes. */
static int milliseconds_left(const struct thread *thread, const struct channel *channel)
{
	uint64_t waited = clock_nanoseconds() - thread->timed_call.began;
	uint64_t left = channel->timeout - MIN(waited, channel->timeout);
	return channel->timeout ? (int)MIN((left + MILLISECOND - 1) / MILLISECOND, INT_MAX) : -1;
}

/* Whether an untraced call would still be under way. `interrupted` says that a stop or a signal
 * came as it returned, and `has_grown` that its count is one that we had not seen. */
static bool would_go_on(struct thread *thread, bool interrupted, bool has_grown)
{
	if (thread_registers(thread)->orig_rax == SYS_read)
		return channel_is_endless(thread);
	bool receives = thread_registers(thread)->orig_rax == SYS_recvfrom;
	CLEANUP(channel_close) struct channel channel = channel_open(thread, receives);
	if (channel.kind == CHANNEL_UNKNOWN)
		return !receives && (interrupted || was_signalled_in_call(thread));
	if (channel.kind != CHANNEL_STREAM)
		return channel.kind == CHANNEL_PIPE;
	if (channel_state(&channel) == STREAM_ENDED)
		return false;
	/* A timeout leaves no sign, and nor do the boundaries at which a receive ends. */
	if ((receives || channel.timeout) && !interrupted && !was_signalled_in_call(thread))
		return false;
	if (!thread->timed_call.began || (channel.renews && has_grown))
		thread->timed_call.began = clock_nanoseconds();
	if (milliseconds_left(thread, &channel))
		return true;
	thread_edit_registers(thread)->orig_rax = TIMED_OUT;
	return false;
}

static void note_if_short(struct thread *thread, bool interrupted)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	bool has_grown = registers->rax != thread->transfer.registers.rax;
	thread->transfer = (struct transfer){0};
	if (!registers->rax || registers->rax >= MOST_IN_ONE_CALL || !thread_is_64_bit(thread) ||
	    !may_move_all(registers))
		return;
	struct range rest = rest_after(thread, registers->rax);
	if (rest.begin < rest.end && would_go_on(thread, interrupted, has_grown))
		thread->transfer = (struct transfer){TRANSFER_SHORT, *registers, rest};
}

void thread_note_unseen_return(struct thread *thread, uint64_t number)
{
	struct user_regs_struct *registers = thread_edit_registers(thread);
	registers->orig_rax = number;
	if ((int64_t)registers->rax == -EINTR)
		return;
	note_if_short(thread, false);
	if (thread->transfer.stage == TRANSFER_NONE)
		registers->orig_rax = -1;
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
	thread->transfer.stage = TRANSFER_SHORT;
}

void transfer_after_interruption(struct thread *thread)
{
	if (thread->transfer.stage == TRANSFER_REWOUND)
		show_count_so_far(thread);
	else
		note_if_short(thread, true);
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
	return transfer->on_trampoline && thread->trampoline && transfer->stage >= TRANSFER_REWOUND;
}

static bool is_waiting(const struct transfer *transfer)
{
	return transfer->stage == TRANSFER_RESUMED && transfer->second.number == SYS_poll;
}

/* How far the trampoline's `syscall` instruction is from the program's. */
static uint64_t distance_to_trampoline(const struct thread *thread)
{
	const struct transfer *transfer = &thread->transfer;
	return trampoline_address(thread,
				  is_waiting(transfer) ? trampoline_wait : trampoline_transfer) -
	       (transfer->registers.rip - SYSCALL_BYTES);
}

static void set_arguments(struct user_regs_struct *registers, const struct syscall *call)
{
	for (unsigned i = 0; i < ARRAY_SIZE(call->arguments); i++)
		*syscall_register(registers, i + 1) = call->arguments[i];
}

/* Without the trampoline, our death would leave the program with the result of the second call
 * alone, and it would move some bytes twice. */
bool transfer_give_registers(const struct thread *thread, struct user_regs_struct *registers)
{
	const struct transfer *transfer = &thread->transfer;
	if (transfer->stage == TRANSFER_RESUMED) {
		registers->orig_rax = transfer->second.number;
		set_arguments(registers, &transfer->second);
	}
	if (!is_on_trampoline(thread))
		return false;
	registers->rip += distance_to_trampoline(thread);
	if (transfer->stage == TRANSFER_REWOUND) {
		bool vectored = transfer->registers.orig_rax == SYS_writev;
		registers->rsi = vectored ? trampoline_piece(thread) : transfer->rest.begin;
		registers->rdx = vectored ? 1 : transfer->rest.end - transfer->rest.begin;
	}
	return true;
}

void transfer_take_registers(const struct thread *thread, struct user_regs_struct *registers)
{
	const struct user_regs_struct *first = &thread->transfer.registers;
	if (thread->injection || thread->transfer.stage < TRANSFER_REWOUND)
		return;
	struct syscall call = syscall_entered(first);
	set_arguments(registers, &call);
	if (thread->transfer.stage == TRANSFER_RESUMED)
		registers->orig_rax = first->orig_rax;
	if (is_on_trampoline(thread)) {
		registers->rip -= distance_to_trampoline(thread);
		registers->rcx = first->rcx;
	}
}

/* Returns the address of the struct pollfd for which the thread waits, or 0. */
static address_t write_pollfd(struct thread *thread)
{
	const struct user_regs_struct *first = &thread->transfer.registers;
	struct pollfd wanted = {(int)first->rdi,
				first->orig_rax == SYS_recvfrom ? POLLIN : POLLOUT};
	return thread_write_scratch(thread, &wanted, sizeof(wanted));
}

static bool may_make(struct thread *thread, const struct syscall *call)
{
	return thread_may_call(thread, (long)call->number, call->arguments);
}

/* The call that takes a transfer further. For a stream that has ended, poll returns at once. */
static struct syscall choose_second_call(struct thread *thread)
{
	const struct transfer *transfer = &thread->transfer;
	const uint64_t piece[2] = {transfer->rest.begin, transfer->rest.end - transfer->rest.begin};
	struct syscall call = syscall_entered(&transfer->registers);
	CLEANUP(channel_close)
	struct channel channel = channel_open(thread, call.number == SYS_recvfrom);
	enum stream_state state =
		channel.kind == CHANNEL_STREAM ? channel_state(&channel) : STREAM_READY;
	if (state == STREAM_ENDED || (state == STREAM_WOULD_BLOCK && !transfer->piece_is_new)) {
		struct syscall wait = {
			SYS_poll, {write_pollfd(thread), 1, milliseconds_left(thread, &channel)}};
		if (wait.arguments[0] && may_make(thread, &wait))
			return wait;
	}
	bool vectored = call.number == SYS_writev;
	call.arguments[1] = piece[0];
	call.arguments[2] = vectored ? 1 : piece[1];
	/* After our death a handler may run, write over the stack, and have the call restarted. */
	if (vectored)
		call.arguments[1] = is_on_trampoline(thread)
					    ? trampoline_piece(thread)
					    : thread_write_scratch(thread, piece, sizeof(piece));
	if (channel.kind != CHANNEL_STREAM || channel.receives)
		return call;
	/* A send that has moved some bytes raises no SIGPIPE. */
	struct syscall send = {SYS_sendto, {call.arguments[0], piece[0], piece[1]}};
	if (call.number == SYS_sendto)
		send = call;
	send.arguments[3] |= MSG_NOSIGNAL;
	return may_make(thread, &send) ? send : call;
}

bool transfer_at_entry(struct thread *thread)
{
	struct transfer *transfer = &thread->transfer;
	if (transfer->stage != TRANSFER_REWOUND) {
		*transfer = (struct transfer){0};
		return false;
	}
	thread_edit_registers(thread);
	transfer->second = choose_second_call(thread);
	transfer->stage = TRANSFER_RESUMED;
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
	bool waited = is_waiting(transfer);
	if (!transfer_abandon(thread)) {
		note_if_short(thread, interrupted);
		return;
	}
	if (waited) /* Observers must hear of what the kernel has written there. */
		write_pollfd(thread);
	else
		thread_edit_registers(thread)->rax += MAX(result, 0);
	bool woken = restart_is_code(result) || result == -EINTR;
	bool whole_piece = !waited && (uint64_t)result == transfer->rest.end - transfer->rest.begin;
	if (woken || result > 0 || (waited && !result))
		note_if_short(thread, interrupted || woken || waited || whole_piece);
	else
		transfer->stage = TRANSFER_NONE;
	transfer->piece_is_new = whole_piece;
}
