/* Signals that are sent: their order, their masks, and handlers that change the course. */
#include "signal_cases.h"

static volatile long next_value;

static void on_queued(int signal, siginfo_t *info, void *context)
{
	CHECK(info->si_code == SI_QUEUE && info->si_pid == getpid());
	CHECK(info->si_value.sival_int == next_value++);
}

static void *send_in_order(void *target)
{
	for (int i = 0; i < 1000; i++)
		while (pthread_sigqueue((pthread_t)target, SIGRTMIN, (union sigval){i}))
			sched_yield();
	return NULL;
}

CASE(queued_signals_all_come_in_order)
{
	handle(SIGRTMIN, on_queued, 0);
	pthread_t sender = spawn(send_in_order, (void *)pthread_self());
	while (next_value < 1000)
		CHECK(gauntlet(100) == 0);
	join(sender);
}

/* A signal that a thread sends itself arrives before the call returns, however many there are. */
CASE(raised_signals_come_at_once)
{
	handle(SIGUSR1, on_tick, 0);
	handle(SIGUSR2, on_tick, 0);
	for (long i = 0; i < 1000; i += 2) {
		raise(SIGUSR1);
		CHECK(ticks == i + 1);
		kill(getpid(), SIGUSR2);
		CHECK(ticks == i + 2);
	}
}

static void on_nested(int signal, siginfo_t *info, void *context)
{
	static int depth;
	dprintf(1, "enter %d: %d %d\n", signal, is_blocked(SIGUSR1), is_blocked(SIGUSR2));
	if (++depth < 6)
		raise(depth % 3 ? SIGUSR2 : SIGUSR1);
	dprintf(1, "leave %d\n", signal);
}

CASE(nested_handlers)
{
	handle(SIGUSR1, on_nested, 0);
	handle(SIGUSR2, on_nested, SA_NODEFER);
	raise(SIGUSR1);
}

CASE(several_pending_at_once)
{
	sigset_t all, before;
	sigfillset(&all);
	handle(SIGUSR1, on_nested, 0);
	handle(SIGUSR2, on_nested, 0);
	handle(SIGHUP, on_nested, SA_RESETHAND);
	sigprocmask(SIG_BLOCK, &all, &before);
	raise(SIGUSR2);
	kill(getpid(), SIGHUP);
	raise(SIGUSR1);
	sigsuspend(&before);
	SHOW(is_blocked(SIGUSR1));
}

/* The handler moves a thread that spins at `here` on to `there`. */
static volatile greg_t here, there;

static void on_tick_redirect(int signal, siginfo_t *info, void *context)
{
	greg_t *saved = saved_registers(context);
	if (saved[REG_RIP] != here)
		return;
	saved[REG_RIP] = there;
	saved[REG_R11] += 100;
	saved[REG_RCX] += 200;
	saved[REG_EFL] |= 1;
	((ucontext_t *)context)->uc_mcontext.fpregs->_xmm[3].element[0] = 400;
}

CASE(handler_changes_registers_and_pc)
{
	handle(SIGALRM, on_tick_redirect, 0);
	tick_every(1000);
	for (int i = 0; i < 5; i++) {
		long sum;
		__asm__ volatile("lea 1f(%%rip), %0; mov %0, %1; lea 2f(%%rip), %0; mov %0, %2;"
				 "mov $1, %%r11; mov $2, %%ecx; clc; 1: jmp 1b;"
				 "2: movd %%xmm3, %k0; adc %%r11, %0; add %%rcx, %0"
				 : "=&a"(sum), "=m"(here), "=m"(there)
				 :
				 : "rcx", "r11", "xmm3");
		CHECK(sum == 704);
	}
	tick_every(0);
}

static void spoil_frame(int signal, siginfo_t *info, void *context)
{
	((ucontext_t *)context)->uc_mcontext.fpregs = (void *)64;
}

CASE_DIES(a_spoilt_frame_kills, SIGSEGV)
{
	handle(SIGUSR1, spoil_frame, 0);
	raise(SIGUSR1);
}

static volatile int traps;

static void count_trap(int signal, siginfo_t *info, void *context)
{
	traps++;
}

static void *check_trap_action(void *wanted)
{
	struct sigaction action;
	CHECK(sigaction(SIGTRAP, NULL, &action) == 0 && (void *)action.sa_handler == wanted);
	return NULL;
}

static void check_trap_action_in_children(void *wanted)
{
	int status;
	join(spawn(check_trap_action, wanted));
	if (fork() == 0)
		_exit(check_trap_action(wanted) != NULL);
	CHECK(wait(&status) > 0 && status == 0);
}

/* The calls that give a new thread its ring end in a trap. */
CASE(new_threads_leave_the_trap_signal_alone)
{
	signal(SIGTRAP, SIG_IGN);
	check_trap_action_in_children(SIG_IGN);
}

CASE(new_threads_leave_a_pending_trap_alone)
{
	handle(SIGTRAP, count_trap, 0);
	mask(SIG_BLOCK, SIGTRAP);
	kill(getpid(), SIGTRAP);
	check_trap_action_in_children(count_trap);
	CHECK(traps == 0);
	mask(SIG_UNBLOCK, SIGTRAP);
	CHECK(traps == 1);
}

static ucontext_t tasks[2];
static volatile int running;
static volatile long laps[2];

static void on_tick_switch(int signal, siginfo_t *info, void *context)
{
	running = !running;
	swapcontext(&tasks[!running], &tasks[running]);
}

static void second_task(void)
{
	mask(SIG_UNBLOCK, SIGALRM);
	for (;; laps[1]++)
		CHECK(gauntlet(100) == 0);
}

CASE(threads_preempted_by_a_handler)
{
	getcontext(&tasks[1]);
	sigaddset(&tasks[1].uc_sigmask, SIGALRM);
	tasks[1].uc_stack = (stack_t){roomy_stack, 0, sizeof(roomy_stack)};
	makecontext(&tasks[1], second_task, 0);
	handle(SIGALRM, on_tick_switch, 0);
	tick_every(1000);
	for (; laps[0] < 20000 || laps[1] < 20000; laps[0]++)
		CHECK(gauntlet(100) == 0);
	tick_every(0);
}

/* Work that makes a recorder translate, step and stop. */
static void stir(void)
{
	uint8_t *page = map_pages(1, PROT_READ | PROT_WRITE | PROT_EXEC);
	*page = 0xc3;
	((void (*)(void))page)();
	munmap(page, PAGE);
	__asm__ volatile(
		"lea -128(%%rsp), %%rsp; mov %%cs, %%eax; push %%rax; lea 1f(%%rip), %%rax;"
		"push %%rax; lretq; 1: lea 128(%%rsp), %%rsp" ::
			: "rax");
	CHECK(join(spawn(short_work, NULL)) == (long)work(100000));
}

static const int instruction_signals[] = {SIGTRAP, SIGSEGV, SIGBUS, SIGILL, SIGSYS};

static void show_dispositions(void)
{
	for (size_t i = 0; i < COUNT(instruction_signals); i++) {
		struct sigaction action;
		sigset_t pending;
		int signal = instruction_signals[i];
		sigaction(signal, NULL, &action);
		sigpending(&pending);
		dprintf(1, "%d: ignored %d, default %d, blocked %d, pending %d\n", signal,
			action.sa_handler == SIG_IGN, action.sa_handler == SIG_DFL,
			is_blocked(signal), sigismember(&pending, signal));
	}
}

CASE(blocked_traps_stay_blocked)
{
	for (size_t i = 0; i < COUNT(instruction_signals); i++) {
		handle(instruction_signals[i], on_tick, 0);
		mask(SIG_BLOCK, instruction_signals[i]);
	}
	stir();
	show_dispositions();
	raise(SIGTRAP);
	kill(getpid(), SIGSEGV);
	stir();
	show_dispositions();
	mask(SIG_UNBLOCK, SIGTRAP);
	mask(SIG_UNBLOCK, SIGSEGV);
	SHOW(ticks);
}

CASE(ignored_traps_stay_ignored)
{
	for (size_t i = 0; i < COUNT(instruction_signals); i++)
		signal(instruction_signals[i], SIG_IGN);
	stir();
	show_dispositions();
	raise(SIGTRAP);
}

CASE_DIES(abort_in_a_thread, SIGABRT)
{
	join(spawn((void *(*)(void *))abort, NULL));
}

CASE_DIES(killed_outright, SIGKILL)
{
	spawn(long_gauntlet, NULL);
	raise(SIGKILL);
}

CASE(cancellation_unwinds)
{
	pthread_t sleeper = spawn(sleep_for_ever, NULL);
	usleep(10000);
	pthread_cancel(sleeper);
	CHECK(join(sleeper) == (long)PTHREAD_CANCELED);
}
