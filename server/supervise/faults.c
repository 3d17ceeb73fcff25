#include "server/supervise/faults.h"

#include <ucontext.h>

#include "server/process/unwind.h"
#include "server/record/history_range.h"

/* Each nested fault holds up to one more ring of history, and the outermost fault matters most. */
#define MAX_NESTING 4

/* The kernel's signal frame starts with these fields. */
struct signal_frame {
	address_t restorer;
	uint64_t flags;
	uint64_t link;
	stack_t alternate;
	greg_t registers[NGREG];
};

static void drop(struct faults *faults, size_t index)
{
	thread_past_deinit(&faults->held.items[index]->past);
	free(faults->held.items[index]);
	vector_remove(&faults->held, index);
}

void faults_forget(struct faults *faults, pid_t pid, pid_t tid)
{
	for (size_t i = faults->held.count; i-- > 0;)
		if (faults->held.items[i]->pid == pid &&
		    (!tid || faults->held.items[i]->tid == tid))
			drop(faults, i);
}

void faults_deinit(struct faults *faults)
{
	while (faults->held.count)
		drop(faults, faults->held.count - 1);
	vector_deinit(&faults->held);
}

bool faults_any(const struct faults *faults, pid_t pid)
{
	vector_each(fault, &faults->held)
		if ((*fault)->pid == pid)
			return true;
	return false;
}

/* Reads a fault's signal frame. Returns false if the frame has been overwritten, or changed to send
 * the thread elsewhere. */
static bool read_frame(const struct fault *fault, struct thread *thread, struct signal_frame *frame)
{
	return fault->frame &&
	       process_read(thread_process(thread), fault->frame, frame, sizeof(*frame)) ==
		       sizeof(*frame) &&
	       (address_t)frame->registers[REG_RSP] == fault->past.registers.rsp &&
	       (address_t)frame->registers[REG_RIP] == fault->past.registers.rip;
}

static bool is_on_alternate_stack(const struct signal_frame *frame, address_t address)
{
	return range_contains(
		range_sized((uintptr_t)frame->alternate.ss_sp, frame->alternate.ss_size), address);
}

static bool is_below(const struct fault *fault, const struct signal_frame *frame, address_t sp)
{
	return sp <= fault->frame &&
	       (!is_on_alternate_stack(frame, fault->frame) || is_on_alternate_stack(frame, sp));
}

static bool may_be_in_handler(const struct fault *fault, struct thread *thread)
{
	struct signal_frame frame;
	address_t sp = thread_registers(thread)->rsp;
	return sp <= fault->frame && read_frame(fault, thread, &frame) &&
	       is_below(fault, &frame, sp);
}

bool faults_note(struct faults *faults, struct thread *thread, const siginfo_t *info)
{
	size_t open = 0;
	for (size_t i = faults->held.count; i-- > 0;) {
		if (faults->held.items[i]->tid != thread_tid(thread))
			continue;
		if (open || may_be_in_handler(faults->held.items[i], thread)) {
			open++;
		} else {
			drop(faults, i);
			history_range_release(thread);
		}
	}
	if (open == MAX_NESTING)
		return false;
	struct fault *fault = xmalloc(sizeof(*fault));
	*fault = (struct fault){process_pid(thread_process(thread)), thread_tid(thread), *info,
				thread_past_hold(thread)};
	vector_push(&faults->held, fault);
	return true;
}

void faults_note_handler(struct faults *faults, struct thread *thread)
{
	for (size_t i = faults->held.count; i-- > 0;) {
		struct fault *fault = faults->held.items[i];
		if (fault->tid != thread_tid(thread))
			continue;
		if (!fault->frame)
			fault->frame = thread_registers(thread)->rsp;
		return;
	}
}

static bool has_frame_at(const struct backtrace *stack, address_t pc)
{
	vector_each(each, &stack->returns)
		if (*each == pc)
			return true;
	return false;
}

/* After a jump out of the handler, the thread may go deeper than the frame and leave it intact. A
 * handler may also move to another stack. Only unwinding tells these cases apart. */
static bool is_in_handler(const struct fault *fault, struct thread *thread)
{
	struct signal_frame frame;
	if (!read_frame(fault, thread, &frame))
		return false;
	bool below = is_below(fault, &frame, thread_registers(thread)->rsp);
	if (below && is_on_alternate_stack(&frame, fault->frame))
		return true;
	CLEANUP(unwinder_destroy)
	struct unwinder *unwinder = unwinder_create(thread_process(thread));
	CLEANUP(backtrace_deinit) struct backtrace stack = unwinder_read(unwinder, thread);
	if (has_frame_at(&stack, frame.restorer))
		return below || has_frame_at(&stack, fault->past.registers.rip);
	return below && !stack.complete;
}

static struct error *check_last_was_syscall(void *context, struct history *history)
{
	bool *was = context;
	for (struct flow_item item; flow_next(history->flow, &item);)
		if (item.kind == FLOW_BLOCK)
			*was = item.class == INSN_SYSCALL;
	return NULL;
}

/* A handler that restores the default action and returns, or that raises the signal while it is
 * blocked, ends the process back at the fault. So does a signal frame that finds no room on the
 * stack. */
static bool is_back_at(const struct fault *fault, struct recording *recording,
		       struct thread *thread)
{
	const struct user_regs_struct *now = thread_registers(thread);
	if (now->rip != fault->past.registers.rip || now->rsp != fault->past.registers.rsp)
		return false;
	bool only_returned = true;
	if (fault->frame)
		error_free(recording_read(recording, thread, NULL, check_last_was_syscall,
					  &only_returned));
	return only_returned;
}

const struct fault *faults_find_open(const struct faults *faults, struct recording *recording,
				     struct thread *thread)
{
	vector_each(fault, &faults->held)
		if ((*fault)->tid == thread_tid(thread) &&
		    (is_back_at(*fault, recording, thread) || is_in_handler(*fault, thread)))
			return *fault;
	return NULL;
}
