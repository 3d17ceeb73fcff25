/* What a stop means, and what follows from it. Nothing here resumes the program: a stop leaves the
 * thread stopped, with or without an event, and the event loop moves it on. */
#include <sys/wait.h>

#include "base/clock.h"
#include "server/process/internal.h"
#include "server/process/proc.h"

/* A kind of stop has the number of its ptrace event. An exec is not a kind, since wait.c acts on
 * that. */
enum stop_kind {
	STOP_SYSCALL = -1,
	STOP_SIGNAL = 0,
	STOP_TRAP = PTRACE_EVENT_STOP,   /* an interrupt, or a job-control stop or its end */
	STOP_SPAWN = PTRACE_EVENT_CLONE, /* a clone, a fork or a vfork */
	STOP_VFORK_DONE = PTRACE_EVENT_VFORK_DONE,
	STOP_EXIT = PTRACE_EVENT_EXIT,
};

static enum stop_kind classify(int status)
{
	int event = status >> 16;
	if (event == PTRACE_EVENT_FORK || event == PTRACE_EVENT_VFORK)
		return STOP_SPAWN;
	return WSTOPSIG(status) == SYSCALL_STOP ? STOP_SYSCALL : event;
}

bool signal_is_from_instruction(const siginfo_t *info)
{
	int signal = info->si_signo;
	return signal > 0 && signal < NSIG && INSTRUCTION_SIGNALS & SIGNAL_BIT(signal) &&
	       info->si_code > 0;
}

bool stop_hides_instruction_signal(struct thread *thread)
{
	siginfo_t queued[8];
	struct __ptrace_peeksiginfo_args arguments = {.nr = ARRAY_SIZE(queued)};
	for (long count;; arguments.off += count) {
		count = ptrace(PTRACE_PEEKSIGINFO, thread->tid, &arguments, queued);
		for (long i = 0; i < count; i++)
			if ((signal_is_from_instruction(&queued[i]) ||
			     (thread->motion == MOTION_STEP && uprobes_ended_step(&queued[i]))) &&
			    !(thread_signal_mask(thread) & SIGNAL_BIT(queued[i].si_signo)))
				return true;
		if (count < arguments.nr)
			return false;
	}
}

static void post_breakpoint(struct thread *thread, enum breakpoint_kind kind, address_t address)
{
	thread_post(
		thread,
		(struct event){.kind = EVENT_BREAKPOINT, .breakpoint = kind, .address = address});
}

void thread_report_breakpoint(struct thread *thread)
{
	post_breakpoint(thread, BREAKPOINT_SOFTWARE, thread_registers(thread)->rip);
	thread->pending.from_recorder = true;
}

/* Returns whether the int3 was one of ours. */
static bool on_int3(struct thread *thread, enum motion motion)
{
	struct space *space = thread->process->space;
	address_t address = thread_registers(thread)->rip - 1;
	if (space_has_int3(space, address)) {
		thread_edit_registers(thread)->rip = address;
		post_breakpoint(thread, BREAKPOINT_SOFTWARE, address);
		return true;
	}
	if ((motion == MOTION_STEP || motion == MOTION_SYSCALL) &&
	    uprobes_take_back(thread, address))
		return true;
	/* A breakpoint of ours may have been removed since it was hit. The long form `int 3` is the
	 * bytes cd 03. */
	uint8_t byte, before = 0;
	process_read(thread->process, address - 1, &before, 1);
	if (process_read(thread->process, address, &byte, 1) == 1 && byte != INT3 &&
	    !(before == 0xcd && byte == 3)) {
		thread_edit_registers(thread)->rip = address;
		return true;
	}
	if (motion == MOTION_STEP)
		step_finish(thread);
	return false;
}

/* Returns whether the trap was caused by us alone. */
static bool on_trap_signal(struct thread *thread, enum motion motion)
{
	int code = thread->siginfo.si_code;
	if (code == SI_KERNEL)
		return motion != MOTION_ENTERED && on_int3(thread, motion);
	if (code <= 0)
		return false;

	const struct debug_slot *hit = code == TRAP_BRKPT ? NULL : debug_registers_hit(thread);
	bool ran = motion == MOTION_STEP && code != TRAP_HWBKPT;
	if (ran)
		step_finish(thread);
	if (hit) {
		post_breakpoint(thread, hit->kind, hit->address);
		return true;
	}
	if (!ran)
		return code == TRAP_HWBKPT; /* The slot was freed after the hit. */
	if (thread->own_trap_flag || thread->step.mnemonic == ZYDIS_MNEMONIC_INT1)
		return false;
	step_report(thread);
	return true;
}

/* Recognises a signal from thread_resend, and gives it its first siginfo back. */
static bool take_resent(struct thread *thread)
{
	if (thread->siginfo.si_code != SI_TKILL)
		return false;
	for (size_t i = 0; i < thread->resent.count; i++) {
		if (thread->resent.items[i].si_signo == thread->siginfo.si_signo) {
			thread->siginfo = thread->resent.items[i];
			vector_remove(&thread->resent, i);
			return true;
		}
	}
	return false;
}

static void on_signal(struct thread *thread, enum motion motion)
{
	int signal = thread->siginfo.si_signo;
	uint64_t passed = thread->process->tracer->policy.pass_signals;
	if (signal == SIGTRAP && on_trap_signal(thread, motion)) {
		if (motion == MOTION_STEP)
			step_repair_trap_action(thread);
		return;
	}
	signal_throttle_note_signal(thread);
	if (take_resent(thread) || (passed & SIGNAL_BIT(signal) && !thread->resume.step))
		thread_queue_signal(thread, signal);
	else
		thread_post(thread, (struct event){.kind = EVENT_SIGNAL, .signal = signal});
}

static void on_trap(struct thread *thread, int signal)
{
	struct tracer *tracer = thread->process->tracer;
	bool was_stopped = thread->job_stopped;
	thread->job_stopped = signal != SIGTRAP;
	if (!thread->job_stopped || signal != thread->delivering)
		return;
	if (!tracer->policy.job_control)
		/* As under gdbserver, the stop is shown, and the next resume overrides it. */
		thread_post(thread, (struct event){.kind = EVENT_SIGNAL, .signal = signal});
	else if (!was_stopped)
		vector_push(&tracer->queued_events, (struct event){.kind = EVENT_JOB_STOPPED,
								   .pid = thread->process->pid,
								   .tid = thread->tid,
								   .signal = signal});
}

/* Only /proc has the mask that a call such as sigsuspend has put in force. */
bool thread_has_signal_pending(struct thread *thread)
{
	return (proc_status_number(thread->tid, "SigPnd", 16) |
		proc_status_number(thread->tid, "ShdPnd", 16)) &
	       ~proc_status_number(thread->tid, "SigBlk", 16);
}

/* Whether a call has returned only because we interrupted it. An interrupt that came when the
 * thread had just stopped at the call's entry stays pending in the kernel, although we have cleared
 * `interrupted`. It shows as a restart that no pending signal explains. */
static bool is_cut_short_by_us(struct thread *thread, bool interrupted)
{
	return restart_is_pending(thread) && (interrupted || !thread_has_signal_pending(thread));
}

/* Whether the client wants the system call reported. */
static bool thread_catches_syscall(const struct thread *thread, int number)
{
	const struct tracer_policy *policy = &thread->process->tracer->policy;
	size_t word = (unsigned)number / 64;
	return policy->all_syscalls ||
	       (word < ARRAY_SIZE(policy->syscalls) && policy->syscalls[word] >> number % 64 & 1);
}

static void on_syscall(struct thread *thread, enum motion motion, bool entry, bool interrupted)
{
	struct tracer *tracer = thread->process->tracer;
	bool stepping = motion == MOTION_SYSCALL;
	thread->stopped_at = entry ? STOPPED_AT_ENTRY : STOPPED_AT_RETURN;
	if (entry) {
		thread->syscall = (int)thread_registers(thread)->orig_rax;
		if (syscall_info(thread->syscall)->flags & SYSCALL_EXECS)
			thread->process->exec_entered = true;
		if (stepping)
			step_finish(thread);
		restart_at_entry(thread);
		struct syscall call = syscall_entered(thread_registers(thread));
		signal_throttle_note_call(thread, &call);
	} else {
		restart_at_return(thread, interrupted);
		if (thread->driven)
			NOTIFY(tracer, returned, thread);
	}
	if (thread_catches_syscall(thread, thread->syscall) &&
	    (entry || !is_cut_short_by_us(thread, interrupted)))
		thread_post(thread, (struct event){.kind = entry ? EVENT_SYSCALL_ENTRY
								 : EVENT_SYSCALL_RETURN,
						   .syscall = thread->syscall});
	else if (!entry && !restart_is_pending(thread))
		step_report(thread);
}

/* Only the frame that the kernel builds for a handler moves the stack of a delivering thread. */
static void after_delivery(struct thread *thread)
{
	if (thread_registers(thread)->rsp == thread->moved_from_sp)
		return;
	thread->timed_call = (struct timed_call){0};
	signal_throttle_note_handler(thread);
	if (thread->driven)
		NOTIFY(thread->process->tracer, entered_handler, thread, thread->delivering);
	NOTIFY(thread->process->tracer, diverted, thread, thread->moved_from_pc,
	       thread->delivering);
	if (thread->resume.step)
		thread_post(thread, (struct event){.kind = EVENT_STEPPED});
}

/* Brings the thread back to what the program itself would see. Returns false if the signal that
 * stopped it was never the program's. */
static bool restore_native_state(struct thread *thread, enum motion motion, enum stop_kind stop,
				 bool has_moved)
{
	const struct driver *driver = thread->process->tracer->driver;
	if (motion == MOTION_ENTERED)
		return driver->leave(thread,
				     stop == STOP_SIGNAL && has_moved ? &thread->siginfo : NULL);
	if (motion == MOTION_DELIVER && stop == STOP_TRAP)
		after_delivery(thread);
	return motion != MOTION_STEP || step_end(thread, stop == STOP_SIGNAL);
}

/* Returns whether the stop was only on the way to another, and the thread has been sent on. */
static bool pass_through(struct thread *thread, enum stop_kind stop, int signal)
{
	enum motion motion = thread->motion;
	if (stop == STOP_SYSCALL && motion == MOTION_ENTERED) {
		signal_throttle_pass_call(thread);
		return true;
	}
	if (stop != STOP_TRAP || motion == MOTION_DELIVER || motion == MOTION_LISTEN ||
	    motion == MOTION_NONE || !stop_hides_instruction_signal(thread))
		return false;
	thread->job_stopped = signal != SIGTRAP;
	thread->interrupted = false;
	trace(motion == MOTION_STEP ? PTRACE_SINGLESTEP : PTRACE_CONT, thread->tid, 0, 0);
	return true;
}

/* Whether a driven thread has run since `enter`, which gave it a pc and a pointer in r11 that
 * running soon changes. */
static bool moved_since_entering(struct thread *thread)
{
	struct user_regs_struct before = thread->registers;
	const struct user_regs_struct *now = thread_registers(thread);
	return now->rip != before.rip || now->r11 != before.r11;
}

/* Whether the thread ran anything, rather than meet a signal or an interrupt that was waiting. */
static bool made_progress(struct thread *thread, enum motion motion, enum stop_kind stop)
{
	if (motion == MOTION_STEP)
		return thread->has_siginfo && signal_is_from_instruction(&thread->siginfo);
	return stop != STOP_SIGNAL && stop != STOP_TRAP;
}

void stop_dispatch(struct thread *thread, int status)
{
	enum stop_kind stop = classify(status);
	if (pass_through(thread, stop, WSTOPSIG(status)))
		return;
	enum motion motion = thread->motion;
	bool in_syscall = thread_is_in_syscall(thread);
	bool interrupted = thread->interrupted;
	uint64_t held = thread->held_signals;
	signal_throttle_release(thread, held);
	NOTIFY(thread->process->tracer, held, thread, true);

	thread->paused_by_us = interrupted;
	thread->interrupted = false;
	thread->motion = MOTION_NONE;
	thread_attend(thread);
	/* A thread that was killed as we set its registers has not moved, so our copy of them is
	 * the true one. */
	thread->registers_valid = thread->registers_dirty =
		thread->registers_dirty && stop == STOP_EXIT;
	bool has_moved = motion != MOTION_ENTERED || moved_since_entering(thread);
	thread->stopped_at = stop == STOP_SIGNAL ? STOPPED_AT_SIGNAL : STOPPED_AT_TRAP;
	thread->has_siginfo = stop == STOP_SIGNAL &&
			      ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &thread->siginfo) == 0;
	if (thread->has_siginfo)
		thread->kernel_siginfo = thread->siginfo;
	if (thread->has_siginfo && motion == MOTION_STEP)
		uprobes_note_signal(thread);
	bool real = restore_native_state(thread, motion, stop, has_moved);
	signal_throttle_note_move(thread, motion,
				  motion == MOTION_ENTERED ? has_moved
							   : made_progress(thread, motion, stop));

	switch (stop) {
	case STOP_SIGNAL:
		restart_after_interruption(thread);
		if (thread->has_siginfo && !signal_is_from_instruction(&thread->siginfo))
			thread->process->signalled_at = clock_nanoseconds();
		if (real && thread->has_siginfo)
			on_signal(thread, motion);
		break;
	case STOP_TRAP:
		restart_after_interruption(thread);
		on_trap(thread, WSTOPSIG(status));
		break;
	case STOP_SYSCALL:
		on_syscall(thread, motion, !in_syscall, interrupted);
		break;
	case STOP_SPAWN:
		thread->stopped_at =
			status >> 16 == PTRACE_EVENT_VFORK ? STOPPED_AT_VFORK : STOPPED_AT_EVENT;
		thread->syscall = (int)thread_registers(thread)->orig_rax;
		lifecycle_spawned(thread, held);
		break;
	case STOP_VFORK_DONE:
		thread->stopped_at = STOPPED_AT_EVENT;
		if (thread->has_untraced_vfork_child)
			space_drop_untraced_user(thread->process->space);
		thread->has_untraced_vfork_child = false;
		if (thread->process->tracer->policy.vfork_events)
			thread_post(thread, (struct event){.kind = EVENT_VFORK_DONE});
		break;
	case STOP_EXIT:
		thread->stopped_at = STOPPED_AT_EXIT;
		lifecycle_exiting(thread);
		break;
	}
	thread_secure_registers(thread);
}
