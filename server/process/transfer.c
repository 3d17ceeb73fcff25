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
 * call only when that can move something. transfer_call.h has the calls. */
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

#define MILLISECOND UINT64_C(1000000)
/* In place of a call's number, this keeps a later stop from starting its timeout again. It is not
 * -1, which at a return says that the call has set the pc. */
#define TIMED_OUT (-2)

/* A msghdr of ours on the thread's stack, which names one run of bytes. */
struct scratch_message {
	struct msghdr header;
	struct iovec piece;
};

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

/* What is known of the count that a call has returned. */
struct count_facts {
	bool interrupted; /* A stop or a signal came as the call returned. */
	bool has_grown;   /* We had not seen this count. */
	bool continues;   /* We had found the same call unfinished, at this count or a lower one. */
};

static bool may_be_woken(struct thread *thread, struct count_facts facts)
{
	return facts.interrupted || was_signalled_in_call(thread);
}

/* Whether an untraced call would still be under way. */
static bool would_go_on(struct thread *thread, const struct syscall *call, struct count_facts facts)
{
	enum transfer_kind kind = transfer_call_of(call)->kind;
	if (kind == KIND_FILLS)
		return call->number == SYS_getrandom || channel_is_endless(thread);
	if (kind == KIND_SENDS_FILE && !may_be_woken(thread, facts))
		return false;
	CLEANUP(channel_close) struct channel channel = channel_open(thread, call);
	if (channel.kind == CHANNEL_UNKNOWN)
		return !channel.receives && may_be_woken(thread, facts);
	if (channel.kind != CHANNEL_STREAM)
		return channel.kind == CHANNEL_PIPE;
	/* Unlike a send, a sendfile that meets the end takes the error, and may raise SIGPIPE. It
	 * is still to do so if the end has come since it last moved bytes. */
	if (channel_state(&channel) == STREAM_ENDED)
		return kind == KIND_SENDS_FILE && facts.continues && !facts.has_grown;
	/* A timeout leaves no sign, and nor do the boundaries at which a receive ends. */
	if ((channel.receives || channel.timeout) && !may_be_woken(thread, facts))
		return false;
	if (!thread->timed_call.began || (channel.renews && facts.has_grown))
		thread->timed_call.began = clock_nanoseconds();
	if (milliseconds_left(thread, &channel))
		return true;
	thread_edit_registers(thread)->orig_rax = TIMED_OUT;
	return false;
}

static void note_if_short(struct thread *thread, bool interrupted, bool continues)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	const struct syscall call = syscall_entered(registers);
	struct count_facts facts = {interrupted, registers->rax != thread->transfer.registers.rax,
				    continues};
	thread->transfer = (struct transfer){0};
	if (!transfer_call_of(&call) || !thread_is_64_bit(thread))
		return;
	struct range rest =
		transfer_call_rest(&call, thread->process->space->memory_fd, registers->rax);
	if (rest.begin < rest.end && would_go_on(thread, &call, facts))
		thread->transfer = (struct transfer){TRANSFER_SHORT, *registers, rest};
}

void thread_note_unseen_return(struct thread *thread, uint64_t number)
{
	struct user_regs_struct *registers = thread_edit_registers(thread);
	registers->orig_rax = number;
	if ((int64_t)registers->rax == -EINTR)
		return;
	note_if_short(thread, false, false);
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
		note_if_short(thread, true, transfer_is_unfinished(thread));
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
		struct syscall call = syscall_entered(&transfer->registers);
		call = transfer_call_for_rest(&call, transfer->rest, trampoline_piece(thread));
		/* The trampoline has no room for a msghdr. A call that fails leaves the count. */
		if (transfer_call_of(&call)->layout == LAYOUT_MSGHDR)
			call.arguments[0] = -1;
		set_arguments(registers, &call);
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
	const struct syscall call = syscall_entered(&thread->transfer.registers);
	struct pollfd wanted = {transfer_call_descriptor(&call),
				transfer_call_of(&call)->kind == KIND_RECEIVES ? POLLIN : POLLOUT};
	return thread_write_scratch(thread, &wanted, sizeof(wanted));
}

static bool may_make(struct thread *thread, const struct syscall *call)
{
	return thread_may_call(thread, (long)call->number, call->arguments);
}

/* Returns the address of a structure that names the next run of bytes, if the call needs one. */
static address_t describe_rest(struct thread *thread, enum transfer_layout layout)
{
	const struct range rest = thread->transfer.rest;
	struct scratch_message message = {
		.piece = {(void *)(uintptr_t)rest.begin, rest.end - rest.begin}};
	if (layout == LAYOUT_IOVECS)
		return is_on_trampoline(thread) ? trampoline_piece(thread)
						: thread_write_scratch(thread, &message.piece,
								       sizeof(message.piece));
	if (layout != LAYOUT_MSGHDR)
		return 0;
	/* The first write tells us the address, which the header must hold. */
	address_t address = thread_write_scratch(thread, &message, sizeof(message));
	message.header.msg_iov = (void *)(uintptr_t)(address + offsetof(typeof(message), piece));
	message.header.msg_iovlen = 1;
	return thread_write_scratch(thread, &message, sizeof(message));
}

/* Gives the program the flags that the kernel has put in our msghdr. */
static void pass_on_message_flags(struct thread *thread)
{
	const struct transfer *transfer = &thread->transfer;
	const size_t offset = offsetof(struct msghdr, msg_flags);
	int flags = 0;
	process_read(thread->process, transfer->second.arguments[1] + offset, &flags,
		     sizeof(flags));
	if (flags)
		error_free(process_write(thread->process, transfer->registers.rsi + offset, &flags,
					 sizeof(flags)));
	/* Observers must hear of what the kernel has written there. */
	describe_rest(thread, LAYOUT_MSGHDR);
}

/* A call that is better than the program's own for moving the rest. Its number is 0 if there is
 * none. */
static struct syscall better_call(struct thread *thread, const struct syscall *first,
				  const struct channel *channel)
{
	const struct transfer_call *row = transfer_call_of(first);
	const struct range rest = thread->transfer.rest;
	struct syscall call = {0, {first->arguments[0], rest.begin, rest.end - rest.begin}};
	if (row->message_flags)
		call.arguments[3] = syscall_argument(first, row->message_flags);
	/* After our death a handler may run, write over the stack, and have the call restarted. So
	 * a call on the trampoline does without a msghdr. */
	bool avoids_stack = row->layout == LAYOUT_MSGHDR && is_on_trampoline(thread);
	if (row->kind == KIND_SENDS && (channel->kind == CHANNEL_STREAM || avoids_stack)) {
		call.number = SYS_sendto;
		call.arguments[3] |= MSG_NOSIGNAL; /* as for a send that has moved some bytes */
	} else if (avoids_stack) {
		call.number = SYS_recvfrom;
	}
	return call;
}

static bool must_wait_first(const struct transfer *transfer, enum transfer_kind kind,
			    const struct channel *channel)
{
	if (channel->kind != CHANNEL_STREAM || kind == KIND_SENDS_FILE)
		return false;
	enum stream_state state = channel_state(channel);
	return state == STREAM_ENDED || (state == STREAM_WOULD_BLOCK && !transfer->piece_is_new);
}

/* The call that takes a transfer further. For a stream that has ended, poll returns at once. */
static struct syscall choose_second_call(struct thread *thread)
{
	const struct transfer *transfer = &thread->transfer;
	const struct syscall first = syscall_entered(&transfer->registers);
	const struct transfer_call *row = transfer_call_of(&first);
	CLEANUP(channel_close) struct channel channel = channel_open(thread, &first);
	if (must_wait_first(transfer, row->kind, &channel)) {
		struct syscall wait = {
			SYS_poll, {write_pollfd(thread), 1, milliseconds_left(thread, &channel)}};
		if (wait.arguments[0] && may_make(thread, &wait))
			return wait;
	}
	struct syscall better = better_call(thread, &first, &channel);
	if (better.number && may_make(thread, &better))
		return better;
	return transfer_call_for_rest(&first, transfer->rest, describe_rest(thread, row->layout));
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
		note_if_short(thread, interrupted, false);
		return;
	}
	if (waited) /* Observers must hear of what the kernel has written there. */
		write_pollfd(thread);
	else
		thread_edit_registers(thread)->rax += MAX(result, 0);
	if (transfer->second.number == SYS_recvmsg)
		pass_on_message_flags(thread);
	bool woken = restart_is_code(result) || result == -EINTR;
	bool whole_piece = !waited && (uint64_t)result == transfer->rest.end - transfer->rest.begin;
	if (woken || result > 0 || (waited && !result))
		note_if_short(thread, interrupted || woken || waited || whole_piece, true);
	else
		transfer->stage = TRANSFER_NONE;
	transfer->piece_is_new = whole_piece;
}
