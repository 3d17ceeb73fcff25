/* The tracer's event loop: which threads move, and which event goes out next. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/shortage.h"
#include "server/process/internal.h"

/* One tracer_next_event handles at most this many stops. A stepping recorder never runs out of
 * them, and the client must still get to see Ctrl-C. */
#define STOPS_PER_CALL 256

static void save_inherited(struct inherited_state *inherited)
{
	sigprocmask(SIG_BLOCK, NULL, &inherited->mask);
	sigemptyset(&inherited->ignored);
	for (int signal = 1; signal < NSIG; signal++) {
		struct sigaction action;
		if (sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
			sigaddset(&inherited->ignored, signal);
	}
	getrlimit(RLIMIT_NOFILE, &inherited->descriptors);
}

struct error *tracer_create(struct tracer **result)
{
	sigset_t child;
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	int fd = signalfd(-1, &child, SFD_NONBLOCK | SFD_CLOEXEC);
	int epoll_fd = fd < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
	if (epoll_fd < 0 ||
	    epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN})) {
		struct error *error = error_errno(errno, "cannot make a descriptor to wait on");
		cleanup_close(&epoll_fd);
		cleanup_close(&fd);
		return error;
	}

	struct tracer *tracer = xcalloc(1, sizeof(*tracer));
	TAILQ_INIT(&tracer->processes);
	tracer->created = time(NULL);
	pthread_mutex_init(&tracer->interrupts_lock, NULL);
	tracer->signal_fd = fd;
	tracer->epoll_fd = epoll_fd;
	tracer->stat_fd = tracer->timer_fd = tracer->waiter.timer_fd = -1;
	tracer->pid = getpid();
	save_inherited(&tracer->inherited);
	/* The kernel sends no SIGCHLD to a parent that ignores it. */
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &child, NULL);
	/* Each traced process costs two descriptors. */
	struct rlimit most = tracer->inherited.descriptors;
	most.rlim_cur = most.rlim_max;
	setrlimit(RLIMIT_NOFILE, &most);
	if (!shortage_prepare()) {
		tracer_destroy(tracer);
		return error_new("out of memory before the start; see ulimit -d and ulimit -v");
	}
	*result = tracer;
	return NULL;
}

void tracer_destroy(struct tracer *tracer)
{
	if (!tracer)
		return;
	for (struct process *process; (process = tracer_next_process(tracer, NULL));) {
		if (process->dies_with_tracer)
			process_kill(process);
		else
			process_detach(process);
	}
	tracer_free_gone(tracer);
	guard_destroy(tracer->guard);
	map_deinit(&tracer->threads);
	map_deinit(&tracer->let_go);
	vector_deinit(&tracer->observers);
	vector_deinit(&tracer->queued_events);
	vector_deinit(&tracer->waiter.backlog);
	vector_deinit(&tracer->waiter.early_stops);
	vector_deinit(&tracer->interrupts);
	vector_deinit(&tracer->unused_spaces);
	vector_deinit(&tracer->candidates);
	vector_deinit(&tracer->gone_threads);
	vector_deinit(&tracer->summed_files);
	cleanup_close(&tracer->stat_fd);
	cleanup_close(&tracer->timer_fd);
	cleanup_close(&tracer->waiter.timer_fd);
	close(tracer->epoll_fd);
	close(tracer->signal_fd);
	free(tracer);
}

struct tracer_policy *tracer_policy(struct tracer *tracer)
{
	return &tracer->policy;
}

int tracer_fd(const struct tracer *tracer)
{
	return tracer->epoll_fd;
}

struct error *tracer_watch(struct tracer *tracer, int fd)
{
	struct epoll_event watch = {.events = EPOLLIN | EPOLLET};
	if (epoll_ctl(tracer->epoll_fd, EPOLL_CTL_ADD, fd, &watch))
		return error_errno(errno, "cannot watch a descriptor");
	return NULL;
}

bool tracer_set_timer(struct tracer *tracer, int *timer_fd, uint64_t when)
{
	if (*timer_fd < 0) {
		*timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
		epoll_ctl(tracer->epoll_fd, EPOLL_CTL_ADD, *timer_fd,
			  &(struct epoll_event){.events = EPOLLIN});
	}
	struct itimerspec setting = {.it_value = {(time_t)(when / NANOSECONDS_PER_SECOND),
						  (long)(when % NANOSECONDS_PER_SECOND)}};
	return timerfd_settime(*timer_fd, TFD_TIMER_ABSTIME, &setting, NULL) == 0;
}

/* Polling a perf event clears its readiness, so the list that epoll_wait gives is of no use. The
 * call only clears the readiness of tracer_fd. */
static void poll_observers(struct tracer *tracer)
{
	struct epoll_event ready[64];
	vector_each(observer, &tracer->observers) {
		if (!(*observer)->poll)
			continue;
		epoll_wait(tracer->epoll_fd, ready, ARRAY_SIZE(ready), 0);
		(*observer)->poll(tracer);
	}
}

void tracer_observe(struct tracer *tracer, const struct observer *observer)
{
	vector_each(known, &tracer->observers)
		if (*known == observer)
			return;
	vector_push(&tracer->observers, observer);
	tracer->reports_diversions |= observer->diverted != NULL;
}

void tracer_set_driver(struct tracer *tracer, const struct driver *driver)
{
	tracer->driver = driver;
}

void thread_attend(struct thread *thread)
{
	thread_vector *candidates = &thread->process->tracer->candidates;
	if (thread->listed)
		return;
	size_t place = candidates->count;
	while (place && candidates->items[place - 1]->serial > thread->serial)
		place--;
	vector_insert(candidates, place, thread);
	thread->listed = true;
}

static void prune_candidates(struct tracer *tracer)
{
	size_t kept = 0;
	vector_each(each, &tracer->candidates) {
		struct thread *thread = *each;
		thread->listed = thread->stage == THREAD_ALIVE &&
				 (thread->pending.kind == EVENT_EXITING ||
				  (thread->resumed && thread->motion == MOTION_NONE));
		if (thread->listed)
			tracer->candidates.items[kept++] = thread;
	}
	tracer->candidates.count = kept;
}

void tracer_free_gone(struct tracer *tracer)
{
	assert(!tracer->dispatching);
	while (tracer->unused_spaces.count)
		space_destroy(tracer->unused_spaces.items[--tracer->unused_spaces.count]);
	if (tracer->gone_threads.count)
		prune_candidates(tracer);
	while (tracer->gone_threads.count) {
		struct thread *thread = tracer->gone_threads.items[--tracer->gone_threads.count];
		TAILQ_REMOVE(&thread->process->threads, thread, link);
		vector_deinit(&thread->resent);
		vector_deinit(&thread->throttle.frames);
		free(thread);
	}
	for (struct process *process = TAILQ_FIRST(&tracer->processes), *later;
	     process && tracer->has_dead_process; process = later) {
		later = TAILQ_NEXT(process, link);
		if (process->dead) {
			TAILQ_REMOVE(&tracer->processes, process, link);
			free(process);
		}
	}
	tracer->has_dead_process = false;
}

void thread_post(struct thread *thread, struct event event)
{
	assert(!thread_is_running(thread));
	event.pid = thread->process->pid;
	event.host = thread->process->host;
	event.tid = thread->tid;
	event.thread = thread;
	thread->pending = event;
	thread_attend(thread);
	thread->pending_order = thread->process->tracer->events_posted++;
}

/* Whether the pending event no longer applies, because the client has changed its request or its
 * breakpoints since the event came. */
static bool pending_is_stale(struct thread *thread)
{
	const struct event *event = &thread->pending;
	if (event->kind == EVENT_STEPPED)
		return !thread->resume.step;
	if (event->kind != EVENT_BREAKPOINT)
		return false;
	if (event->breakpoint <= BREAKPOINT_HARDWARE &&
	    thread_registers(thread)->rip != event->address)
		return true;
	if (event->breakpoint == BREAKPOINT_SOFTWARE)
		return !event->from_recorder &&
		       !space_has_int3(thread->process->space, event->address);
	return !process_has_debug_slot(thread->process, event->breakpoint, event->address);
}

static bool has_event(struct thread *thread)
{
	if (thread->pending.kind == EVENT_EXITING)
		return true;
	if (!thread->resumed || thread->motion != MOTION_NONE)
		return false;
	if (pending_is_stale(thread))
		thread->pending.kind = EVENT_NONE;
	if (thread->pending.kind == EVENT_NONE && thread->halt_requested)
		thread_post(thread, (struct event){.kind = EVENT_HALTED});
	return thread->pending.kind != EVENT_NONE;
}

static bool take_event(struct tracer *tracer, struct event *event)
{
	if (tracer->queued_events.count) {
		*event = tracer->queued_events.items[0];
		vector_remove(&tracer->queued_events, 0);
		return true;
	}
	struct thread *first = NULL;
	prune_candidates(tracer);
	vector_each(thread, &tracer->candidates)
		if (has_event(*thread) &&
		    (!first || (*thread)->pending_order < first->pending_order))
			first = *thread;
	if (!first)
		return false;
	*event = first->last = first->pending;
	first->pending.kind = EVENT_NONE;
	first->resumed = first->halt_requested = false;
	return true;
}

static bool may_move(struct thread *thread)
{
	const struct tracer *tracer = thread->process->tracer;
	if (!thread->driven || thread_is_in_syscall(thread) ||
	    thread->stopped_at == STOPPED_AT_EXIT)
		return true;
	for (size_t i = 0; i < tracer->observers.count; i++)
		if (tracer->observers.items[i]->may_move &&
		    !tracer->observers.items[i]->may_move(thread))
			return false;
	return true;
}

/* Returns whether any thread moved or tried to. */
static bool proceed_all(struct tracer *tracer)
{
	bool any = false;
	/* Moving one thread may pause others, which adds them to the list. */
	for (size_t i = 0; i < tracer->candidates.count; i++) {
		struct thread *thread = tracer->candidates.items[i];
		if (thread->stage == THREAD_ALIVE && thread->resumed &&
		    thread->motion == MOTION_NONE && !has_event(thread) && may_move(thread)) {
			thread_proceed(thread);
			any = true;
		}
		while (tracer->candidates.items[i] != thread)
			i++;
	}
	return any;
}

time_t process_started_after(const struct process *process)
{
	return process->attached ? 0 : process->tracer->created;
}

void thread_interrupt(struct thread *thread)
{
	if (thread->motion == MOTION_NONE || thread->motion == MOTION_VFORK || thread->interrupted)
		return;
	thread->interrupted = true;
	status_expect(thread);
	trace(PTRACE_INTERRUPT, thread->tid, 0, 0);
}

void tracer_interrupt_later(struct tracer *tracer, pid_t tid)
{
	pthread_mutex_lock(&tracer->interrupts_lock);
	vector_push(&tracer->interrupts, tid);
	pthread_mutex_unlock(&tracer->interrupts_lock);
	kill(getpid(), SIGCHLD);
}

void tracer_wake(struct tracer *tracer)
{
	tracer_interrupt_later(tracer, 0);
}

/* Returns whether any of our threads has asked for something. */
static bool interrupt_requested(struct tracer *tracer)
{
	pthread_mutex_lock(&tracer->interrupts_lock);
	bool any = tracer->interrupts.count;
	vector_each(tid, &tracer->interrupts) {
		struct thread *thread = tracer_find_thread(tracer, *tid);
		if (thread && thread->motion == MOTION_ENTERED)
			thread_interrupt(thread);
	}
	tracer->interrupts.count = 0;
	pthread_mutex_unlock(&tracer->interrupts_lock);
	return any;
}

/* A thread that takes a signal stops again at once. If there is no other thread, nothing can be
 * more pressing, and to wait for it here saves the calls of a trip through tracer_fd. */
static bool stop_is_imminent(const struct tracer *tracer)
{
	const struct thread *thread =
		tracer->threads.count == 1 ? tracer_next_thread(tracer, NULL) : NULL;
	return thread && thread->motion == MOTION_DELIVER;
}

bool tracer_next_event(struct tracer *tracer, struct event *event)
{
	poll_observers(tracer);
	for (int stops = 0; stops < STOPS_PER_CALL; stops++) {
		tracer_free_gone(tracer);
		if (take_event(tracer, event))
			return true;
		bool moved = proceed_all(tracer);
		bool imminent = stop_is_imminent(tracer);
		/* A SIGCHLD that is left pending only makes tracer_fd readable once more. */
		if (status_needs_signals(tracer) || (tracer->expects_sigchld && !imminent))
			status_read_signal(tracer);
		moved |= interrupt_requested(tracer);
		signal_throttle_end_holds(tracer);
		tracer->expects_sigchld = wait_and_dispatch(tracer, imminent);
		if (tracer->expects_sigchld)
			continue;
		prune_candidates(tracer);
		if (!moved || !(tracer->candidates.count || tracer->queued_events.count ||
				tracer->gone_threads.count)) {
			tracer->expects_sigchld = true;
			return false;
		}
	}
	/* There is more to do, so tracer_fd must stay readable. */
	kill(getpid(), SIGCHLD);
	tracer->expects_sigchld = true;
	return false;
}

static bool is_moving(const struct thread *thread)
{
	return thread->stage == THREAD_ALIVE && thread->motion != MOTION_NONE &&
	       thread->motion != MOTION_VFORK;
}

void thread_pause(struct thread *thread)
{
	while (is_moving(thread)) {
		thread_interrupt(thread);
		if (!wait_on_behalf_of(thread)) {
			thread->motion = MOTION_ENDING;
			break;
		}
	}
}

/* Pauses the threads of one space or one process, or every thread if both are NULL. Acting on a
 * stop resumes nothing and new threads are born stopped, so one pass is enough. */
static void pause_matching(struct tracer *tracer, const struct space *space,
			   const struct process *process)
{
	VECTOR(struct thread *) moving = {0};
	for (struct thread *thread = NULL; (thread = tracer_next_thread(tracer, thread));) {
		if (is_moving(thread) && (!space || thread->process->space == space) &&
		    (!process || thread->process == process)) {
			thread_interrupt(thread);
			vector_push(&moving, thread);
		}
	}
	vector_each(thread, &moving)
		thread_pause(*thread);
	vector_deinit(&moving);
}

void space_pause(struct space *space)
{
	pause_matching(space->tracer, space, NULL);
}

void space_pause_native(struct space *space)
{
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		if (thread->motion == MOTION_FREE || thread->motion == MOTION_STEP)
			thread_pause(thread);
}

void space_interrupt(struct space *space)
{
	for (struct thread *thread = NULL; (thread = space_next_thread(space, thread));)
		if (thread->motion == MOTION_ENTERED)
			thread_interrupt(thread);
}

void process_pause(struct process *process)
{
	pause_matching(process->tracer, NULL, process);
}

void process_halt(struct process *process)
{
	process_pause(process);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));) {
		thread->resumed = thread->halt_requested = false;
		/* The kernel may write a core before the thread next moves. */
		thread_flush_registers(thread);
	}
}

void tracer_halt_all(struct tracer *tracer)
{
	pause_matching(tracer, NULL, NULL);
	for (struct thread *thread = NULL; (thread = tracer_next_thread(tracer, thread));) {
		thread->resumed = thread->halt_requested = false;
		thread_secure_after_step(thread);
	}
}

bool tracer_any_resumed(const struct tracer *tracer)
{
	if (tracer->queued_events.count)
		return true;
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));)
		if (process->dying || !process_next_thread(process, NULL))
			return true;
	for (struct thread *thread = NULL; (thread = tracer_next_thread(tracer, thread));)
		if (thread->resumed)
			return true;
	return false;
}
