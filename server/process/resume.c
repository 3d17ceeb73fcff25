/* Setting a stopped thread in motion, in the way that its client and its driver ask for. */
#include <sys/syscall.h>

#include "server/process/internal.h"

static siginfo_t siginfo_for(const struct thread *thread, int signal)
{
	if (thread->has_siginfo && thread->siginfo.si_signo == signal)
		return thread->siginfo;
	siginfo_t info = {.si_signo = signal, .si_code = SI_USER};
	info.si_pid = getpid();
	info.si_uid = getuid();
	return info;
}

void thread_resend(struct thread *thread, const siginfo_t *info)
{
	vector_push(&thread->resent, *info);
	signal_throttle_exempt(thread, info->si_signo);
	syscall(SYS_tgkill, thread->process->pid, thread->tid, info->si_signo);
}

void thread_queue_signal(struct thread *thread, int signal)
{
	if (thread->signal.si_signo)
		thread_resend(thread, &thread->signal);
	thread->signal = siginfo_for(thread, signal);
}

const siginfo_t *thread_queued_signal(const struct thread *thread)
{
	return thread->signal.si_signo ? &thread->signal : NULL;
}

void thread_resume(struct thread *thread, const struct resume *resume)
{
	bool shown_job_stop = thread->job_stopped && thread->last.kind == EVENT_SIGNAL &&
			      thread->stopped_at == STOPPED_AT_TRAP &&
			      thread->last.signal == resume->signal;
	restart_note_resume(thread);
	thread->resumed = true;
	thread_attend(thread);
	thread->resume = *resume;
	thread->last.kind = EVENT_NONE;
	if (resume->signal && !shown_job_stop)
		thread_queue_signal(thread, resume->signal);
}

void thread_request_halt(struct thread *thread)
{
	if (!thread->resumed)
		return;
	thread->halt_requested = true;
	thread_interrupt(thread);
}

void thread_set_driven(struct thread *thread, bool driven)
{
	assert(thread->motion != MOTION_ENTERED);
	thread->driven = driven;
}

void thread_watch_calls(struct thread *thread, bool watched)
{
	thread->calls_watched = watched;
}

void thread_yield(struct thread *thread)
{
	thread->yields = true;
}

bool thread_is_in_syscall(const struct thread *thread)
{
	return thread->stopped_at == STOPPED_AT_ENTRY || thread->stopped_at == STOPPED_AT_EVENT ||
	       thread->stopped_at == STOPPED_AT_VFORK;
}

void thread_move(struct thread *thread, enum __ptrace_request request, int signal,
		 enum motion motion)
{
	assert(!thread->process->tracer->dispatching);
	assert(!thread_is_running(thread) && motion != MOTION_NONE);
	assert((motion == MOTION_VFORK) == (thread->stopped_at == STOPPED_AT_VFORK));
	assert(!thread_is_in_syscall(thread) || motion == MOTION_FREE || motion == MOTION_SYSCALL ||
	       motion == MOTION_VFORK);
	thread_flush_registers(thread);
	debug_registers_apply(thread);
	if (signal_throttle_hold(thread, motion) && request == PTRACE_CONT)
		request = PTRACE_SYSCALL;
	thread->motion = motion;
	thread->stepped_last = motion == MOTION_STEP;
	thread->delivering = signal;
	thread->needs_plain_resume = false;
	/* Only with PTRACE_SYSCALL is the return from a system call reported. */
	if (request != PTRACE_SYSCALL)
		thread->stopped_at = STOPPED_AT_TRAP;
	NOTIFY(thread->process->tracer, held, thread, false);
	status_forget_kept(thread);
	status_expect(thread);
	trace(request, thread->tid, 0, signal);
}

int thread_take_signal(struct thread *thread)
{
	siginfo_t info = thread->signal;
	thread->signal.si_signo = 0;
	if (!info.si_signo)
		return 0;
	/* At any other stop the kernel ignores a signal given with the resume. */
	if (thread->stopped_at != STOPPED_AT_SIGNAL) {
		thread_resend(thread, &info);
		return 0;
	}
	/* The kernel has written every byte, padding included. */
	// NOLINTNEXTLINE(bugprone-suspicious-memory-comparison)
	if (memcmp(&info, &thread->kernel_siginfo, sizeof(info)) != 0)
		ptrace(PTRACE_SETSIGINFO, thread->tid, NULL, &info);
	return info.si_signo;
}

static bool catches_any_syscall(const struct tracer_policy *policy)
{
	for (size_t i = 0; i < ARRAY_SIZE(policy->syscalls); i++)
		if (policy->syscalls[i])
			return true;
	return policy->all_syscalls;
}

/* An interrupt that is already waiting stops the thread as soon as the kernel has dealt with the
 * signal: at the handler's first instruction, or where it was. Unlike a single step, this needs no
 * SIGTRAP and runs no instruction. */
static void deliver_and_stop(struct thread *thread, int signal)
{
	thread->moved_from_sp = thread_registers(thread)->rsp;
	thread->moved_from_pc = thread_registers(thread)->rip;
	trace(PTRACE_INTERRUPT, thread->tid, 0, 0);
	thread_move(thread, PTRACE_CONT, signal, MOTION_DELIVER);
}

void thread_enter_handler_now(struct thread *thread)
{
	bool pending = thread->pending.kind == EVENT_SIGNAL && !thread->job_stopped;
	int signal = pending ? thread->pending.signal : thread->signal.si_signo;
	if (!signal || thread->process->tracer->dispatching || thread->motion != MOTION_NONE ||
	    thread->stopped_at != STOPPED_AT_SIGNAL ||
	    signal_disposition(thread, signal) != DISPOSITION_CAUGHT)
		return;
	if (pending)
		thread_queue_signal(thread, signal);
	thread->pending.kind = EVENT_NONE;
	if (thread->driven)
		NOTIFY(thread->process->tracer, moving, thread);
	deliver_and_stop(thread, thread_take_signal(thread));
	thread->interrupted = true;
	thread_pause(thread);
}

/* The kernel leaves a thread that has stepped set to step again, even when its tracer dies, and the
 * SIGTRAP would then end it. Only a resume of another kind undoes that. */
void thread_secure_after_step(struct thread *thread)
{
	if (!thread->process->attached || !thread->stepped_last || thread->motion != MOTION_NONE ||
	    (thread->stopped_at != STOPPED_AT_SIGNAL && thread->stopped_at != STOPPED_AT_TRAP) ||
	    thread->job_stopped || thread->pending.kind == EVENT_SIGNAL ||
	    thread->last.kind == EVENT_SIGNAL || thread->signal.si_signo)
		return;
	bool had_siginfo = thread->has_siginfo;
	deliver_and_stop(thread, 0);
	thread->interrupted = true;
	thread_pause(thread);
	thread->has_siginfo |= had_siginfo;
}

/* Moves a thread that must not simply run natively. Returns false if the resume must start
 * again. */
static bool move_watched(struct thread *thread)
{
	const struct driver *driver = thread->process->tracer->driver;
	if (thread->passing)
		return pass_step(thread);
	if (!thread->resume.step && thread->driven && !restart_is_pending(thread)) {
		enum entry entry = driver->enter(thread);
		if (entry == ENTRY_RUN)
			thread_move(thread, PTRACE_CONT, 0, MOTION_ENTERED);
		if (entry != ENTRY_STEP)
			return entry == ENTRY_RUN;
	}
	return step_begin(thread);
}

/* Returns false if the thread has not moved, and the resume must start again. */
static bool try_to_proceed(struct thread *thread)
{
	struct tracer *tracer = thread->process->tracer;
	if (thread->stopped_at == STOPPED_AT_EXIT) {
		lifecycle_let_exit(thread);
		return true;
	}
	if (thread->job_stopped && tracer->policy.job_control &&
	    thread->stopped_at == STOPPED_AT_TRAP) {
		thread_move(thread, PTRACE_LISTEN, 0, MOTION_LISTEN);
		return true;
	}

	futex_wait_end(thread);
	int signal = thread_take_signal(thread);
	/* We have moved the thread on from a job-control stop. Its next trap tells whether the
	 * process is still stopped. */
	bool must_trap = thread->job_stopped && tracer->policy.job_control;
	bool watched = pass_is_due(thread) || thread->driven || thread->resume.step ||
		       thread->timed_call.restarting || transfer_is_unfinished(thread) ||
		       must_trap || (signal && tracer->reports_diversions);
	bool syscalls = watched || thread->calls_watched || catches_any_syscall(&tracer->policy);
	if (thread->stopped_at == STOPPED_AT_VFORK) {
		thread_registers(thread); /* The registers cannot be read while it waits. */
		thread_move(thread, PTRACE_SYSCALL, 0, MOTION_VFORK);
	} else if (!watched) {
		thread_move(thread, syscalls ? PTRACE_SYSCALL : PTRACE_CONT, signal, MOTION_FREE);
	} else if (thread_is_in_syscall(thread)) {
		thread_move(thread, PTRACE_SYSCALL, 0, MOTION_SYSCALL);
	} else {
		if (thread->driven)
			NOTIFY(tracer, moving, thread);
		if (!signal && !thread->needs_plain_resume && !must_trap)
			return move_watched(thread);
		deliver_and_stop(thread, signal);
	}
	return true;
}

static void announce_going_on(struct thread *thread)
{
	bool entered = thread->stopped_at == STOPPED_AT_ENTRY;
	struct syscall call = {0};
	if (entered)
		call = syscall_entered(thread_registers(thread));
	NOTIFY(thread->process->tracer, going_on, thread, entered ? &call : NULL);
}

void thread_proceed(struct thread *thread)
{
	thread->yields = false;
	if (thread->calls_watched && !thread->driven && thread->stopped_at != STOPPED_AT_EXIT)
		announce_going_on(thread);
	/* This thread may end while the driver pauses other threads. */
	while (thread->stage == THREAD_ALIVE && thread->motion == MOTION_NONE &&
	       thread->pending.kind == EVENT_NONE && !thread->yields && !try_to_proceed(thread))
		;
}
