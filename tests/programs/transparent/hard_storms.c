/* Storms that a recorded program survives only if trstub holds signals back in the right places.
 * Each case runs few instructions, so that test_storms.py can also run it under `step`. */
#include "signal_cases.h"

#define INTERVAL 50 /* microseconds */
#define TICKS 40
#define QUEUED 150
#define DEEPEST 24

static volatile int depth;
static void (*volatile handler_body)(int signal);

static void on_storm(int signal, siginfo_t *info, void *context)
{
	int saved = errno;
	CHECK(++depth <= DEEPEST);
	ticks++;
	if (handler_body)
		handler_body(signal);
	depth--;
	errno = saved;
}

static void handle_storm(int signal, void (*body)(int signal), int flags)
{
	handler_body = body;
	handle(signal, on_storm, flags | SA_RESTART);
}

/* The storm must go on, and so must the code that it interrupts. */
static void work_through_storm(void)
{
	while (!ticks)
		;
	SHOW(work(20));
	while (ticks < TICKS)
		;
}

static void timer_storm(void (*body)(int signal), int flags)
{
	handle_storm(SIGALRM, body, flags);
	tick_every(INTERVAL);
	work_through_storm();
	signal(SIGALRM, SIG_IGN);
}

CASE(nesting_handler)
{
	timer_storm(NULL, SA_NODEFER);
}

CASE(nesting_handler_on_a_small_stack)
{
	uint8_t *pages = map_pages(33, PROT_READ | PROT_WRITE);
	CHECK(mprotect(pages, PAGE, PROT_NONE) == 0);
	CHECK(sigaltstack(&(stack_t){pages + PAGE, 0, 32 * PAGE}, NULL) == 0);
	timer_storm(NULL, SA_NODEFER | SA_ONSTACK);
}

static void compute(int signal)
{
	static volatile uint64_t result;
	result += work(20);
}

CASE(nesting_handler_that_is_long)
{
	timer_storm(compute, SA_NODEFER);
}

static void make_calls(int signal)
{
	getppid();
	CHECK(write(1, "", 0) == 0);
}

CASE(nesting_handler_that_makes_calls)
{
	timer_storm(make_calls, SA_NODEFER);
}

static void read_mask(int signal)
{
	CHECK(!is_blocked(signal));
}

CASE(nesting_handler_that_reads_the_mask)
{
	timer_storm(read_mask, SA_NODEFER);
}

static void unblock(int signal)
{
	mask(SIG_UNBLOCK, signal);
}

CASE(handler_that_unblocks_its_signal)
{
	timer_storm(unblock, 0);
}

static void set_timer(int signal)
{
	setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, INTERVAL}}, NULL);
}

CASE(handler_that_sets_the_timer)
{
	timer_storm(set_timer, 0);
}

CASE(nesting_handler_that_sets_the_timer)
{
	timer_storm(set_timer, SA_NODEFER);
}

static void stop_timer_at_last(int signal)
{
	if (ticks >= TICKS)
		tick_every(0);
}

CASE(no_tick_comes_after_a_handler_stops_the_timer)
{
	handle_storm(SIGALRM, stop_timer_at_last, 0);
	tick_every(INTERVAL);
	while (ticks < TICKS)
		;
	long last = ticks;
	CHECK(!is_blocked(SIGALRM) && ticks == last);
}

static void raise_once(int signal)
{
	static atomic_bool raised;
	if (ticks < TICKS / 2 || atomic_exchange(&raised, true))
		return;
	long before = ticks;
	raise(signal);
	CHECK(ticks > before);
}

CASE(nesting_handler_that_raises_its_signal)
{
	timer_storm(raise_once, SA_NODEFER);
}

static void await_next_tick(int signal)
{
	while (ticks < 3)
		;
}

CASE(nesting_handler_that_waits_for_a_tick)
{
	timer_storm(await_next_tick, SA_NODEFER);
}

static sigjmp_buf restart;

static void jump_out(int signal)
{
	depth = 0;
	siglongjmp(restart, 1);
}

CASE(handler_that_jumps_out)
{
	static volatile int laps;
	handle_storm(SIGALRM, jump_out, SA_NODEFER);
	if (!sigsetjmp(restart, false))
		tick_every(INTERVAL);
	while (laps < 50 || ticks < TICKS)
		laps++;
	signal(SIGALRM, SIG_IGN);
}

CASE(three_nesting_timers)
{
	for (int i = 0; i < 3; i++) {
		timer_t timer;
		struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN + i};
		struct timespec interval = {0, 1000 * INTERVAL * (2 + 3 * i)};
		handle_storm(SIGRTMIN + i, NULL, SA_NODEFER);
		CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
		CHECK(timer_settime(timer, 0, &(struct itimerspec){interval, interval}, NULL) == 0);
	}
	work_through_storm();
	for (int i = 0; i < 3; i++)
		signal(SIGRTMIN + i, SIG_IGN);
}

/* Starts a process that sends `count` signals. It sleeps between them, or it would flood even a
 * native receiver. */
static pid_t start_sender(int signal, long count)
{
	pid_t receiver = getpid(), sender = fork();
	if (sender)
		return sender;
	while (count-- && syscall(SYS_kill, receiver, signal) == 0)
		syscall(SYS_nanosleep, &(struct timespec){0, 1000 * INTERVAL}, NULL);
	_exit(0);
}

CASE(nesting_signals_from_a_process)
{
	handle_storm(SIGUSR1, make_calls, SA_NODEFER);
	pid_t sender = start_sender(SIGUSR1, -1);
	work_through_storm();
	kill(sender, SIGKILL);
	reap(sender);
}

static void *send_for_ever(void *receiver)
{
	for (;;) {
		syscall(SYS_tkill, (long)receiver, SIGUSR1);
		syscall(SYS_nanosleep, &(struct timespec){0, 1000 * INTERVAL}, NULL);
	}
	return NULL;
}

CASE(nesting_signals_from_a_thread)
{
	handle_storm(SIGUSR1, make_calls, SA_NODEFER);
	spawn(send_for_ever, (void *)(long)gettid());
	work_through_storm();
	mask(SIG_BLOCK, SIGUSR1);
}

static atomic_int received;

static void on_queued(int signal, siginfo_t *info, void *context)
{
	received++;
}

CASE(nesting_queued_signals_all_arrive)
{
	handle(SIGRTMIN, on_queued, SA_NODEFER | SA_RESTART);
	CHECK(reap(start_sender(SIGRTMIN, QUEUED)) == 0);
	CHECK(received == QUEUED);
}

/* Alone, the work fits between two ticks many times over. */
CASE(work_that_starts_over_at_each_tick)
{
	handle_storm(SIGALRM, jump_out, SA_NODEFER);
	if (!sigsetjmp(restart, false))
		tick_every(INTERVAL);
	for (volatile int lap = 0; lap < 100; lap++)
		;
	signal(SIGALRM, SIG_IGN);
}
