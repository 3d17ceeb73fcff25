/* Following threads and address spaces as they come and go. */
#include <cpuid.h>
#include <errno.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/close_later.h"
#include "server/process/proc.h"
#include "server/replay/capture/internal.h"

#define MICROSECOND UINT64_C(1000)
/* A thread that is inside the vDSO at the start gets this long to leave it. */
#define RETRY_INTERVAL (2000 * MICROSECOND)
/* The replayer follows the log as it grows, and is never left further behind than this. */
#define SYNC_INTERVAL (100000 * MICROSECOND)

#define NON_STOP "GDB is in non-stop mode"

static struct capturer *capturer_of(const struct process *process)
{
	return tracer_layers(process_tracer(process))->capturer;
}

static void wake_by(struct capturer *capturer, uint64_t when)
{
	if (capturer->wake_at && capturer->wake_at <= when)
		return;
	struct itimerspec setting = {.it_value = {(time_t)(when / NANOSECONDS_PER_SECOND),
						  (long)(when % NANOSECONDS_PER_SECOND)}};
	timerfd_settime(capturer->timer_fd, TFD_TIMER_ABSTIME, &setting, NULL);
	capturer->wake_at = when;
}

static void adopt(struct thread *thread)
{
	struct captured_thread captured = {thread_tid(thread), .xstate_changed = true};
	free(thread_layers(thread)->captured);
	thread_layers(thread)->captured = xmemdup(&captured, sizeof(captured));
}

static struct capture *create(struct process *process)
{
	struct capture *capture = xmalloc(sizeof(*capture));
	*capture = (struct capture){.capturer = capturer_of(process),
				    .space = process_space(process),
				    .pid = process_pid(process),
				    .log = VALUE_WRITER_CLOSED,
				    .chaos = capturer_of(process)->chaos ? chaos_create() : NULL};
	pthread_mutex_init(&capture->lock, NULL);
	space_pause(capture->space);
	pthread_mutex_lock(translator_lock(capture->space));
	space_layers(capture->space)->capture = capture;
	pthread_mutex_unlock(translator_lock(capture->space));
	if (capture->capturer->ended)
		capture_give_up(capture, true, NON_STOP);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));) {
		adopt(thread);
		if (proc_has_own_seccomp(thread_tid(thread)))
			capture_give_up(capture, false, "it has a seccomp filter");
	}
	return capture;
}

static void try_to_start(struct capture *capture, struct process *process)
{
	process_pause(process);
	if (!process_next_thread(process, NULL) || !vdso_patch(capture, process) ||
	    capture->ended_because) {
		capture->next_try = clock_nanoseconds() + RETRY_INTERVAL;
		wake_by(capture->capturer, capture->next_try);
		return;
	}
	struct error *error =
		value_writer_init(&capture->log, capture->pid, ++capture->capturer->logs,
				  capture->capturer->keeping.sink);
	if (capture->log.sink.take)
		capture->log.repeats = &capture->capturer->repeats;
	else if (capture->capturer->keeps)
		capture->log.repeats = &capture->snapshots.repeats;
	if (error)
		capture_give_up(capture, false, "%s", error->message);
	else if (capture->capturer->on_log)
		capture->snapshots.shortcut = capture->capturer->on_log(
			capture->capturer->context, &capture->data, capture->log.file.fd);
	error_free(error);
	capture->started = true;
}

static void close_log(struct capture *capture)
{
	snapshots_close_log(capture);
	if (capture->log.file.fd >= 0 && capture->capturer->on_log)
		capture->snapshots.shortcut =
			capture->capturer->on_log(capture->capturer->context, &capture->data, -1);
	value_writer_deinit(&capture->log);
}

static void destroy(struct capture *capture)
{
	close_log(capture);
	mapped_files_forget(capture, ALL_ADDRESSES);
	buffer_deinit(&capture->calls.taken);
	vector_deinit(&capture->changed);
	vector_deinit(&capture->robust_words);
	vector_deinit(&capture->files);
	vector_deinit(&capture->shared);
	vector_deinit(&capture->newly_shared);
	vector_deinit(&capture->filter.ranges);
	vector_deinit(&capture->patches);
	vector_deinit(&capture->snapshots.omitted);
	vector_deinit(&capture->snapshots.untouched);
	repeat_table_deinit(&capture->snapshots.repeats);
	lent_memory_deinit(capture);
	trailer_unpin(capture);
	chaos_destroy(capture->chaos);
	free(capture->ended_because);
	free(capture);
}

static struct capture *replace(struct capture *old, struct process *process)
{
	close_log(old);
	struct capture *capture = create(process);
	vector_append(&capture->patches, old->patches.items, old->patches.count);
	capture->brk = old->brk;
	capture->vdso_padding = old->vdso_padding;
	if (old->filter.kind || old->chaos)
		translator_invalidate(old->space, ALL_ADDRESSES);
	destroy(old);
	return capture;
}

/* A native step that was cut short, or that was one round of a rep instruction, has no `stepped`.
 */
static void park_if_needed(struct capture *capture)
{
	if (capture->current && capture->has_run)
		capture_park(capture, thread_registers(tracer_find_thread(capture->capturer->tracer,
									  capture->current->tid)));
}

static bool may_move(struct thread *thread)
{
	struct process *process = thread_process(thread);
	struct capture *capture = space_layers(process_space(process))->capture;
	if (!capture && !process_borrows_memory(process))
		capture = create(process);
	if (capture && capture->has_data_files)
		mapped_files_read_news(capture->capturer);
	if (capture && capture->starts_afresh && capture->pid == process_pid(process))
		capture = replace(capture, process);
	if (capture && !capture->started && !capture->ended_because &&
	    clock_nanoseconds() >= capture->next_try)
		try_to_start(capture, process);
	if (!thread_is_live(thread) || !capture_is_on(capture_of(thread)))
		return thread_is_live(thread);

	turns_vary(capture, thread);
	WITH_LOCKED(&capture->lock);
	struct captured_thread *captured = thread_layers(thread)->captured;
	uint64_t now = clock_nanoseconds(), again = turns_ask(capture, thread, now);
	wake_by(capture->capturer, again            ? again
				   : capture->chaos ? capture->turn_ends
						    : now + SYNC_INTERVAL);
	if (again)
		return false;
	park_if_needed(capture);
	capture_sync(capture, thread);
	const siginfo_t *signal = thread_queued_signal(thread);
	if (signal)
		captured->delivering = *signal;
	return true;
}

static void on_held(struct thread *thread, bool held)
{
	struct capture *capture = capture_of(thread);
	if (!held || !capture)
		return;
	WITH_LOCKED(&capture->lock);
	if (capture->current == thread_layers(thread)->captured)
		capture->running = false;
}

/* A thread that makes no system call gives no events, so it is stopped now and then for one. */
static void keep_log_current(struct capture *capture, uint64_t now)
{
	WITH_LOCKED(&capture->lock);
	if (capture->starts_afresh)
		space_interrupt(capture->space);
	if (capture->ended_because)
		close_log(capture);
	else if (!capture->started && now >= capture->next_try)
		space_interrupt(capture->space);
	else if (!capture->started)
		wake_by(capture->capturer, capture->next_try);
	if (!capture_is_on(capture) ||
	    (!capture->running && !value_writer_has_news(&capture->log) &&
	     !tracer_any_resumed(capture->capturer->tracer)))
		return;
	if (capture->running && turns_cut_short(capture))
		tracer_interrupt_later(capture->capturer->tracer, capture->current->tid);
	else if (capture->chaos && now < capture->turn_ends)
		wake_by(capture->capturer, capture->turn_ends);
	if (now >= capture->last_sync + SYNC_INTERVAL) {
		capture->last_sync = now;
		calls_catch_up(capture);
		capture->event_is_due |= capture->running && !value_writer_has_news(&capture->log);
		if (capture->running && capture->event_is_due)
			tracer_interrupt_later(capture->capturer->tracer, capture->current->tid);
		if (!backlog_is_busy(&capture->log.backlog))
			value_writer_flush(&capture->log);
	}
	wake_by(capture->capturer, capture->last_sync + SYNC_INTERVAL);
}

static void on_poll(struct tracer *tracer)
{
	struct capturer *capturer = tracer_layers(tracer)->capturer;
	uint64_t now = clock_nanoseconds();
	if (now >= capturer->wake_at)
		capturer->wake_at = 0;
	mapped_files_read_news(capturer);
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));)
		if (space_layers(process_space(process))->capture)
			keep_log_current(space_layers(process_space(process))->capture, now);
	for (struct process *process = NULL; (process = tracer_next_process(tracer, process));)
		snapshots_poll(process, now);
}

/* The parent of a vfork waits for its child, and gives up its turn meanwhile. */
static void lend_memory(struct capture *capture, struct captured_thread *parent)
{
	WITH_LOCKED(&capture->lock);
	if (capture_is_on(capture))
		lent_memory_begin(capture, parent->tid);
	parent->call_is_quick = false;
}

/* A forked child gets its vDSO back, until a capture of its own starts. */
static void on_thread_created(struct thread *parent, struct thread *child)
{
	struct capture *capture = capture_of(parent);
	if (capture && thread_process(parent) == thread_process(child))
		adopt(child);
	else if (capture && process_borrows_memory(thread_process(child)))
		lend_memory(capture, thread_layers(parent)->captured);
	else if (capture && process_space(thread_process(child)) != capture->space)
		vdso_restore(capture, thread_process(child));
}

static void forget_thread(struct thread *thread)
{
	free(thread_layers(thread)->captured);
	thread_layers(thread)->captured = NULL;
}

static void on_thread_gone(struct thread *thread)
{
	struct capture *capture = capture_of(thread);
	struct captured_thread *captured = thread_layers(thread)->captured;
	if (!capture)
		return;
	WITH_LOCKED(&capture->lock);
	if (capture->current == captured) {
		calls_close(capture);
		calls_log_taken(capture);
	}
	if (capture->current != captured || !captured->in_call || captured->call.number != SYS_exit)
		capture_give_up(capture, true, "its threads are ending");
	if (capture->current == captured) {
		capture->current = NULL;
		capture->running = false;
	}
	capture->ended_tid = captured->tid;
	capture->ended_tid_address = captured->tid_address;
	forget_thread(thread);
}

static void on_releasing(struct process *process)
{
	struct capture *capture = space_layers(process_space(process))->capture;
	if (!capture || capture->pid != process_pid(process))
		return;
	capture_give_up(capture, true, "it has been detached");
	vdso_restore(capture, process);
}

static void on_space_gone(struct space *space)
{
	if (space_layers(space)->capture)
		destroy(space_layers(space)->capture);
}

static void on_memory_written(struct space *space, struct range range)
{
	struct capture *capture = space_layers(space)->capture;
	if (!capture_is_on(capture))
		return;
	WITH_LOCKED(&capture->lock);
	vector_push(&capture->changed, (struct changed_memory){range});
}

static size_t xsave_bytes(void)
{
	unsigned a, b = 512, c, d;
	__get_cpuid_count(0xd, 0, &a, &b, &c, &d);
	return b;
}

struct error *capturer_create(struct tracer *tracer, capture_log_fn *on_log, void *context,
			      struct capturer **result)
{
	static const struct observer observer = {
		.thread_created = on_thread_created,
		.executed = forget_thread,
		.thread_gone = on_thread_gone,
		.releasing = on_releasing,
		.space_gone = on_space_gone,
		.memory_written = on_memory_written,
		.held = on_held,
		.poll = on_poll,
		.may_move = may_move,
		.stepped = inputs_stepped,
		.returned = inputs_returned,
		.entered_handler = inputs_entered_handler,
	};
	struct capturer *capturer = *result = tracer_layers(tracer)->capturer =
		xmalloc(sizeof(*capturer));
	*capturer = (struct capturer){tracer,
				      on_log,
				      context,
				      timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC),
				      .inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
				      .xsave_bytes = xsave_bytes()};
	if (capturer->timer_fd < 0 || capturer->inotify_fd < 0)
		return error_errno(errno, "cannot make the descriptors that --values needs");
	TRY(tracer_watch(tracer, capturer->timer_fd));
	TRY(tracer_watch(tracer, capturer->inotify_fd));
	translator_add_client(tracer, &capture_client);
	tracer_observe(tracer, &observer);
	return NULL;
}

void capturer_destroy(struct capturer *capturer)
{
	if (!capturer)
		return;
	repeat_table_deinit(&capturer->repeats);
	cleanup_close(&capturer->timer_fd);
	close_later(capturer->inotify_fd);
	free(capturer);
}

void capturer_use_chaos(struct capturer *capturer, bool chaos)
{
	capturer->chaos = chaos;
}

void capturer_end(struct capturer *capturer)
{
	capturer->ended = true;
	for (struct process *process = NULL;
	     (process = tracer_next_process(capturer->tracer, process));)
		if (space_layers(process_space(process))->capture)
			capture_give_up(space_layers(process_space(process))->capture, true,
					NON_STOP);
}

enum capture_state capture_state(const struct process *process)
{
	const struct capture *capture = space_layers(process_space(process))->capture;
	if (capturer_of(process)->ended)
		return CAPTURE_ENDED;
	if (!capture || !capture->ended_because || capture->starts_afresh)
		return CAPTURE_ON;
	return capture->stopped ? CAPTURE_STOPPED : CAPTURE_ENDED;
}

void capture_switch(struct process *process, bool on)
{
	struct capture *capture = space_layers(process_space(process))->capture ?: create(process);
	bool ended_by_itself = capture_state(process) == CAPTURE_ENDED;
	capture->starts_afresh = on && capture->ended_because && !ended_by_itself;
	capture->stopped = !on && !ended_by_itself;
	if (on)
		return;
	capture_give_up(capture, true, "its recording has been stopped");
	vdso_restore(capture, process);
}

struct error *capture_reach_present(struct process *process, void **data)
{
	struct capture *capture = space_layers(process_space(process))->capture;
	*data = NULL;
	if (capture)
		mapped_files_settle(capture);
	if (!capture || capture->starts_afresh)
		return NULL;
	WITH_LOCKED(&capture->lock);
	if (capture_is_on(capture) && capture->ticks) {
		park_if_needed(capture);
		capture->event_is_due |=
			memcmp(&capture->last, &capture->synced, sizeof(capture->last)) != 0;
		capture_sync(capture, capture->current ? tracer_find_thread(process_tracer(process),
									    capture->current->tid)
						       : process_next_thread(process, NULL));
		value_writer_flush(&capture->log);
		*data = capture->data;
	}
	if (capture->ended_because || capture->log.failure)
		return error_new("process %d has no values in its past: %s. `record btrace` shows "
				 "its branches",
				 capture->pid,
				 capture->ended_because ? capture->ended_because
							: strerror(capture->log.failure));
	return NULL;
}

void capture_will_write_registers(struct thread *thread)
{
	struct capture *capture = capture_of(thread);
	if (!capture_is_on(capture) || capture->running)
		return;
	WITH_LOCKED(&capture->lock);
	park_if_needed(capture);
}

void capture_note_xstate(struct thread *thread)
{
	if (capture_of(thread))
		thread_layers(thread)->captured->xstate_changed = true;
}
