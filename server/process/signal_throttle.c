/* Signals that come faster than we can deliver them.
 *
 * Delivering one to a steered thread takes several stops. A timer with a shorter interval than that
 * would be due again each time its handler returned, and the program would never run. So after a
 * streak of such signals the thread gets a lull: a slice of time in which we block them, and they
 * merge, as they do on a busy machine. The mask is the program's own again at every stop, and
 * before any system call that could see it. */
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "server/process/internal.h"

#define MICROSECOND UINT64_C(1000)
/* A signal is hurried if the program got less time than this since the last. */
#define HURRIED (100 * MICROSECOND)
/* Both are longer than a run of signals that are all due at once, and must not be held back. */
#define TIMER_STREAK 4
#define SENDER_STREAK 32
#define SHORTEST_HOLD (500 * MICROSECOND)
#define LONGEST_HOLD (20000 * MICROSECOND)
#define FIRST_QUEUED_SIGNAL 32

/* They see the mask or what is pending, or stop a timer and so expect no more of its signals. */
static const int signal_calls[] = {
	SYS_rt_sigprocmask, SYS_rt_sigaction, SYS_rt_sigpending,   SYS_rt_sigtimedwait,
	SYS_rt_sigsuspend,  SYS_sigaltstack,  SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
	SYS_kill,           SYS_tkill,        SYS_tgkill,          SYS_pidfd_send_signal,
	SYS_setitimer,      SYS_alarm,        SYS_timer_settime,   SYS_timer_delete,
	SYS_execve,         SYS_execveat,     SYS_ppoll,           SYS_pselect6,
	SYS_epoll_pwait,    SYS_epoll_pwait2, SYS_io_uring_enter,  SYS_io_pgetevents,
};

static bool concerns_signals(int number)
{
	for (size_t i = 0; i < ARRAY_SIZE(signal_calls); i++)
		if (signal_calls[i] == number)
			return true;
	return false;
}

/* How many such signals in a row earn a lull, or 0 if holding one back could be noticed. */
static unsigned streak_needed(struct thread *thread)
{
	const siginfo_t *info = &thread->siginfo;
	int signal = info->si_signo;
	if (signal == SIGSTOP || signal == SIGTRAP || signal_is_from_write(signal) ||
	    signal_is_from_instruction(info))
		return 0;
	if (info->si_code == SI_TIMER || info->si_code == SI_KERNEL)
		return TIMER_STREAK;
	bool alone =
		!process_next_thread(thread->process, process_next_thread(thread->process, NULL));
	bool from_itself = alone && info->si_pid == thread->process->pid;
	return signal >= FIRST_QUEUED_SIGNAL || from_itself ? 0 : SENDER_STREAK;
}

static void end_hold(struct signal_throttle *throttle)
{
	*throttle = (struct signal_throttle){0};
}

void signal_throttle_note_signal(struct thread *thread, bool has_moved)
{
	struct signal_throttle *throttle = &thread->throttle;
	unsigned needed = thread->driven ? streak_needed(thread) : 0;
	if (!needed)
		return;
	uint64_t now = clock_nanoseconds();
	if (throttle->hold_time && now >= throttle->until)
		end_hold(throttle);
	if (throttle->hold_time) {
		throttle->signals |= signal_bit(thread->siginfo.si_signo);
		return;
	}
	if (!throttle->streak || (has_moved && now - throttle->last > HURRIED))
		*throttle = (struct signal_throttle){.began = now};
	throttle->last = now;
	throttle->signals |= signal_bit(thread->siginfo.si_signo);
	/* The length varies, or a handler that takes turns among tasks might favour one for ever.
	 */
	if (++throttle->streak < needed + now / MICROSECOND % 3)
		return;
	throttle->hold_time = MIN(MAX(2 * (now - throttle->began), SHORTEST_HOLD), LONGEST_HOLD);
	throttle->until = now + throttle->hold_time;
}

void signal_throttle_note_call(struct thread *thread)
{
	struct signal_throttle *throttle = &thread->throttle;
	if (throttle->hold_time && concerns_signals(thread->syscall))
		end_hold(throttle);
	if (!throttle->streak || thread->syscall != SYS_rt_sigreturn)
		return;
	/* It is the interrupted code that is owed the time, and not the handler. */
	throttle->last = clock_nanoseconds();
	if (throttle->hold_time && !throttle->returned)
		throttle->until = throttle->last + throttle->hold_time;
	throttle->returned = throttle->hold_time;
}

static void wake_at(struct tracer *tracer, uint64_t when)
{
	if (tracer->timer_fd < 0) {
		tracer->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
		epoll_ctl(tracer->epoll_fd, EPOLL_CTL_ADD, tracer->timer_fd,
			  &(struct epoll_event){.events = EPOLLIN});
	}
	struct itimerspec setting = {.it_value = {(time_t)(when / NANOSECONDS_PER_SECOND),
						  (long)(when % NANOSECONDS_PER_SECOND)}};
	if (timerfd_settime(tracer->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL) == 0)
		tracer->wake_at = when;
}

bool signal_throttle_hold(struct thread *thread, enum motion motion)
{
	struct signal_throttle *throttle = &thread->throttle;
	struct tracer *tracer = thread->process->tracer;
	if (!throttle->hold_time ||
	    (motion != MOTION_ENTERED && motion != MOTION_STEP && motion != MOTION_SYSCALL))
		return false;
	/* The frame's mask replaces ours, and the handler is not yet over. */
	if (thread_is_in_syscall(thread) && thread->syscall == SYS_rt_sigreturn)
		return false;
	uint64_t mask = thread_signal_mask(thread);
	if (!(throttle->signals & ~mask))
		return false;
	if (!tracer->wake_at || throttle->until < tracer->wake_at)
		wake_at(tracer, throttle->until);
	if (!tracer->wake_at || clock_nanoseconds() >= throttle->until) {
		end_hold(throttle);
		return false;
	}
	thread->held_signals = throttle->signals & ~mask;
	if (thread->process->attached)
		thread->guarded_signals =
			guard_add_blocked(tracer->guard, thread->tid, thread->held_signals);
	thread_set_signal_mask(thread, mask | throttle->signals);
	return true;
}

void signal_throttle_release(struct thread *thread, uint64_t held)
{
	if (held)
		thread_set_signal_mask(thread, thread_signal_mask(thread) & ~held);
	thread->held_signals = 0;
	guard_remove(thread->process->tracer->guard, thread->guarded_signals);
	thread->guarded_signals = 0;
}

void signal_throttle_pass_call(struct thread *thread)
{
	long number = trace(PTRACE_PEEKUSER, thread->tid, offsetof(struct user, regs.orig_rax), 0);
	if (concerns_signals((int)number)) {
		signal_throttle_release(thread, thread->held_signals);
		end_hold(&thread->throttle);
	}
	if (thread->interrupted) /* any stop uses up an interrupt */
		trace(PTRACE_INTERRUPT, thread->tid, 0, 0);
	trace(thread->held_signals ? PTRACE_SYSCALL : PTRACE_CONT, thread->tid, 0, 0);
}

void signal_throttle_end_holds(struct tracer *tracer)
{
	uint64_t now = tracer->wake_at ? clock_nanoseconds() : 0, next = 0;
	if (!tracer->wake_at || now < tracer->wake_at)
		return;
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));) {
		for (struct thread *thread = NULL;
		     (thread = process_next_thread(process, thread));) {
			if (thread->held_signals && now >= thread->throttle.until)
				thread_interrupt(thread);
			else if (thread->held_signals && (!next || thread->throttle.until < next))
				next = thread->throttle.until;
		}
	}
	wake_at(tracer, next);
}
