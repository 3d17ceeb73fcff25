#include <sys/syscall.h>

#include "base/clock.h"
#include "server/process/internal.h"

/* A handler at depth N gets N * N times this many units to return in. However long it needs, the
 * nesting therefore stops at a depth that depends on the handler alone. */
#define HANDLER_UNITS 64
#define SHORTEST_SLICE 16
#define LONGEST_SLICE 65536
/* A thread is not interrupted sooner than this many units after a resume. */
#define SHORTEST_RUN 4
/* A stack pointer that is further than this below a signal frame is taken to be on another stack.
 */
#define HANDLER_STACK_BYTES (256 << 10)

/* When signals from one kind of source begin to be held. A value of 0 means never. */
struct hold_rule {
	unsigned depth;  /* in handlers that are nested this deep */
	unsigned streak; /* after this many signals that left the interrupted code no time */
	bool timed;      /* a little time counts as none */
};

/* No program can tell a late tick from a slow machine. A sender may tell the receiver that it has
 * sent a signal, so those are held only if the receiver has made no progress at all. A receiver can
 * count queued signals, so the interrupted code never runs while one of those is pending. */
static struct hold_rule rule_for(struct thread *thread)
{
	const siginfo_t *info = &thread->siginfo;
	struct process *process = thread->process;
	int signal = info->si_signo;
	if (!thread->driven || signal == SIGSTOP || signal == SIGTRAP ||
	    signal_is_from_write(signal) || signal_is_from_instruction(info))
		return (struct hold_rule){0};
	if (info->si_code == SI_TIMER || info->si_code == SI_KERNEL)
		return (struct hold_rule){.depth = 1, .streak = 4, .timed = true};
	bool alone = !process_next_thread(process, process_next_thread(process, NULL));
	if (alone && info->si_pid == process->pid)
		return (struct hold_rule){0};
	if (signal >= FIRST_QUEUED_SIGNAL)
		return (struct hold_rule){.depth = 32};
	return (struct hold_rule){.depth = 4, .streak = 32};
}

static struct handler_frame *innermost(const struct signal_throttle *throttle)
{
	return throttle->frames.count ? &throttle->frames.items[throttle->frames.count - 1] : NULL;
}

static uint64_t handler_credit(const struct signal_throttle *throttle)
{
	return HANDLER_UNITS * throttle->deepest * throttle->deepest;
}

/* The stack pointer shows that a handler is over, whether it returned or left by longjmp. */
static void drop_left_frames(struct signal_throttle *throttle, address_t sp)
{
	size_t before = throttle->frames.count;
	while (throttle->frames.count && !range_contains(innermost(throttle)->stack, sp))
		throttle->frames.count--;
	if (!throttle->frames.count)
		throttle->deepest = 0;
	else if (throttle->frames.count < before && !innermost(throttle)->credit)
		innermost(throttle)->credit = handler_credit(throttle);
}

static void spend(struct signal_throttle *throttle, uint64_t units)
{
	struct signal_streak *streak = &throttle->streak;
	struct handler_frame *frame = innermost(throttle);
	if (frame)
		frame->credit -= MIN(frame->credit, units);
	else if (streak->slice && streak->slice <= units)
		*streak = (struct signal_streak){0};
	else if (streak->slice)
		streak->slice -= units;
	else
		streak->progress += units;
}

void thread_note_left_handler(struct thread *thread)
{
	thread->throttle.just_left = true;
}

void signal_throttle_note_move(struct thread *thread, enum motion motion, bool progressed)
{
	struct signal_throttle *throttle = &thread->throttle;
	bool just_left = throttle->just_left;
	throttle->just_left = false;
	throttle->interrupt_at = 0;
	if (!throttle->moved_at)
		return;
	/* A handler may return with no stop. If the thread has run on since, the move is put down
	 * to the interrupted code. */
	if (throttle->frames.count && !just_left && motion == MOTION_ENTERED)
		drop_left_frames(throttle, thread_registers(thread)->rsp);
	uint64_t elapsed = clock_nanoseconds() - throttle->moved_at, known = throttle->stop_time;
	throttle->moved_at = 0;
	/* The estimate falls at once and rises slowly, since we may have been preempted. It goes on
	 * rising for as long as we interrupt the thread before it gets anywhere. */
	if (!progressed)
		throttle->stop_time = known ? MIN(elapsed, known + known / 4 + 1) : elapsed;
	else
		spend(throttle, motion == MOTION_STEP ? 1 : 1 + elapsed / MAX(known, 1));
	throttle->ran_unheld |= progressed && !throttle->move_is_held;
	if (throttle->frames.count || !progressed)
		throttle->streak.cost++;
	if (throttle->frames.count)
		drop_left_frames(throttle, thread_registers(thread)->rsp);
}

/* After a handler's longjmp, the hold lasts until the next stop. If the program starts over each
 * time, the signal that was held then finds it at the same place, and it gets nowhere. */
static bool is_back_at_same_stop(const struct signal_throttle *throttle, address_t pc)
{
	return !throttle->ran_unheld && pc == throttle->signal_pc;
}

void signal_throttle_note_signal(struct thread *thread)
{
	struct signal_throttle *throttle = &thread->throttle;
	struct signal_streak *streak = &throttle->streak;
	struct hold_rule rule = rule_for(thread);
	int signal = thread->siginfo.si_signo;
	throttle->last_signal = rule.depth ? signal : 0;
	if (!rule.depth)
		return;
	address_t pc = thread_registers(thread)->rip;
	uint64_t fair_share = rule.timed && streak->length ? streak->cost / streak->length : 0;
	if (streak->progress > fair_share && !streak->starving &&
	    !is_back_at_same_stop(throttle, pc))
		*streak = (struct signal_streak){0};
	streak->progress = 0;
	throttle->signal_pc = pc;
	throttle->ran_unheld = false;
	streak->length++;
	if (throttle->frames.count + 1 >= rule.depth)
		streak->nesting |= SIGNAL_BIT(signal);
	/* The length varies, or a handler that switches among tasks might give every slice to the
	 * same task. */
	if (rule.streak && streak->length >= rule.streak + clock_nanoseconds() / 1000 % 3)
		streak->starving |= SIGNAL_BIT(signal);
}

void signal_throttle_note_handler(struct thread *thread)
{
	struct signal_throttle *throttle = &thread->throttle;
	if (thread->delivering != throttle->last_signal)
		return;
	throttle->last_signal = 0;
	/* The handler's `ret` pops one word of the frame. If the handler is on an alternate stack,
	 * the interrupted stack may lie just below that. */
	address_t sp = thread_registers(thread)->rsp, interrupted = thread->moved_from_sp;
	uint64_t room = MIN(HANDLER_STACK_BYTES, (interrupted < sp ? sp - interrupted : sp) / 2);
	struct range stack = {sp - room, sp + sizeof(address_t) + 1};
	/* A frame that has been written over was left by longjmp. */
	if (throttle->frames.count && innermost(throttle)->stack.end == stack.end)
		throttle->frames.count--;
	throttle->deepest = MAX(throttle->deepest, throttle->frames.count + 1);
	vector_push(&throttle->frames, (struct handler_frame){stack, handler_credit(throttle)});
}

void signal_throttle_exempt(struct thread *thread, int signal)
{
	thread->throttle.streak.nesting &= ~SIGNAL_BIT(signal);
	thread->throttle.streak.starving &= ~SIGNAL_BIT(signal);
}

/* Whether the call must find the program's own mask, and every pending signal, as it blocks or
 * replaces the program. */
static bool ends_any_hold(const struct syscall *call)
{
	return syscall_is(call, SYSCALL_EXECS) ||
	       syscall_argument(call, syscall_info(call->number)->sigset_argument);
}

static bool concerns_signals(const struct syscall *call)
{
	return ends_any_hold(call) ||
	       syscall_is(call, SYSCALL_SIGNAL_STATE | SYSCALL_SENDS_SIGNAL | SYSCALL_SETS_TIMER);
}

/* The signal that the call may send to the calling thread, or 0. */
static int signal_to_itself(const struct thread *thread, const struct syscall *call)
{
	unsigned position = syscall_info(call->number)->signal_argument;
	pid_t receiver = (pid_t)syscall_argument(call, position - 1);
	int signal = (int)syscall_argument(call, position);
	bool to_thread = position == 3 || call->number == SYS_tkill;
	bool reaches = to_thread ? receiver == thread->tid
				 : receiver <= 0 || receiver == thread->process->pid ||
					   call->number == SYS_pidfd_send_signal;
	return reaches && signal > 0 && signal < NSIG ? signal : 0;
}

/* A program that unblocks a signal or stops a timer expects what is pending to arrive before the
 * call returns, so such a call ends the hold. Outside handlers the call is itself progress. A
 * handler may make the call every time that it runs, so it has that effect only once in a streak.
 */
void signal_throttle_note_call(struct thread *thread, const struct syscall *call)
{
	struct signal_streak *streak = &thread->throttle.streak;
	unsigned flags = syscall_info(call->number)->flags;
	if (!concerns_signals(call))
		return;
	if (flags & SYSCALL_EXECS)
		thread->throttle.frames.count = 0;
	if (!thread->throttle.frames.count) {
		*streak = (struct signal_streak){0};
	} else if (flags & SYSCALL_SENDS_SIGNAL) {
		int signal = signal_to_itself(thread, call);
		if (signal)
			signal_throttle_exempt(thread, signal);
	} else if (ends_any_hold(call) || flags & ~streak->excused) {
		streak->excused |= flags;
		streak->nesting = streak->starving = streak->slice = 0;
	}
}

/* Makes tracer_fd readable at a time, or with 0, at none. Returns false if there is no timer. */
static bool wake_at(struct tracer *tracer, uint64_t when)
{
	if (!tracer_set_timer(tracer, &tracer->timer_fd, when))
		return false;
	tracer->wake_at = when;
	return true;
}

/* Arranges for a freely running thread to be stopped once it has had time for `units`. */
static bool interrupt_after(struct thread *thread, uint64_t units)
{
	struct tracer *tracer = thread->process->tracer;
	struct signal_throttle *throttle = &thread->throttle;
	uint64_t when = clock_nanoseconds() + MAX(units, SHORTEST_RUN) * throttle->stop_time;
	throttle->interrupt_at = when;
	return (tracer->wake_at && tracer->wake_at <= when) || wake_at(tracer, when);
}

static bool is_in_call_that_sees_mask(struct thread *thread)
{
	if (!thread_is_in_syscall(thread))
		return false;
	struct syscall call = syscall_entered(thread_registers(thread));
	return concerns_signals(&call) || syscall_is(&call, SYSCALL_RESTORES_CONTEXT);
}

static void tell_driver(struct thread *thread, uint64_t held)
{
	const struct driver *driver = thread->process->tracer->driver;
	if (thread->process->attached && thread->driven && driver->holds)
		driver->holds(thread, held);
}

/* The interrupted code gets more than the streak has cost. A handler that leaves by longjmp throws
 * that code's work away, so the work must fit into one slice. Therefore every fourth slice is twice
 * as long, every sixteenth four times, and so on, which adds half to the mean. */
static uint64_t next_slice(struct signal_throttle *throttle)
{
	unsigned doublings = __builtin_ctzll(++throttle->slices) / 2;
	return MIN((SHORTEST_SLICE + 2 * throttle->streak.cost) << doublings, LONGEST_SLICE);
}

static bool block_signals(struct thread *thread, enum motion motion)
{
	struct signal_streak *streak = &thread->throttle.streak;
	const struct handler_frame *frame = innermost(&thread->throttle);
	uint64_t signals = streak->starving | (frame ? streak->nesting : 0);
	if (!signals || is_in_call_that_sees_mask(thread))
		return false;
	if (!frame && !streak->slice)
		streak->slice = next_slice(&thread->throttle);
	uint64_t units = frame ? frame->credit : streak->slice;
	uint64_t mask = thread_signal_mask(thread), held = units ? signals & ~mask : 0;
	/* In a storm we must see the call by which a handler unblocks its own signal. */
	if (frame && !held)
		return streak->starving;
	if (motion != MOTION_STEP && !interrupt_after(thread, units))
		return false;
	thread->held_signals = held;
	if (thread->process->attached)
		thread->guarded_signals = guard_add(thread->process->tracer->guard, thread->tid,
						    GUARD_BLOCKED, held, 0);
	tell_driver(thread, held);
	thread_set_signal_mask(thread, mask | held);
	return true;
}

bool signal_throttle_hold(struct thread *thread, enum motion motion)
{
	bool runs = motion == MOTION_ENTERED || motion == MOTION_STEP || motion == MOTION_SYSCALL;
	if (!thread->driven || (!runs && motion != MOTION_DELIVER))
		return false;
	bool watches_calls = runs && block_signals(thread, motion);
	thread->throttle.move_is_held = thread->held_signals;
	thread->throttle.moved_at = clock_nanoseconds();
	return watches_calls;
}

void signal_throttle_release(struct thread *thread, uint64_t held)
{
	if (held)
		thread_set_signal_mask(thread, thread_signal_mask(thread) & ~held);
	if (thread->held_signals)
		tell_driver(thread, 0);
	thread->held_signals = 0;
	guard_remove(thread->process->tracer->guard, thread->guarded_signals);
	thread->guarded_signals = 0;
}

/* The registers here are the driver's, but the stack pointer and the call are the program's. */
void signal_throttle_pass_call(struct thread *thread)
{
	struct user_regs_struct registers = {.orig_rax = -1};
	ptrace(PTRACE_GETREGS, thread->tid, NULL, &registers);
	struct syscall call = syscall_entered(&registers);
	bool releases = concerns_signals(&call) || syscall_is(&call, SYSCALL_RESTORES_CONTEXT);
	if (releases) {
		signal_throttle_release(thread, thread->held_signals);
		drop_left_frames(&thread->throttle, registers.rsp);
		signal_throttle_note_call(thread, &call);
		thread->throttle.interrupt_at = 0;
		/* An interrupt stops the thread after the call and before any signal is delivered,
		 * and the next resume holds them again. */
		const struct signal_streak *streak = &thread->throttle.streak;
		thread->interrupted |= streak->nesting || streak->starving;
	}
	if (thread->interrupted) /* Any stop uses up an interrupt. */
		trace(PTRACE_INTERRUPT, thread->tid, 0, 0);
	trace(releases ? PTRACE_CONT : PTRACE_SYSCALL, thread->tid, 0, 0);
}

void signal_throttle_end_holds(struct tracer *tracer)
{
	uint64_t now = tracer->wake_at ? clock_nanoseconds() : 0, next = 0;
	if (!tracer->wake_at || now < tracer->wake_at)
		return;
	for (struct thread *thread = NULL; (thread = tracer_next_thread(tracer, thread));) {
		uint64_t when = thread->throttle.interrupt_at;
		if (when && when <= now)
			thread_interrupt(thread);
		else if (when && (!next || when < next))
			next = when;
	}
	wake_at(tracer, next);
}
