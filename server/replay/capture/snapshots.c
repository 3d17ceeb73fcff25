/* Later snapshots, for logs that are kept in files and for a replayer that lags: when to take one,
 * and what it leaves out.
 *
 * The process is paused while its memory is copied. A fork would pause it for less, but the program
 * or its parent could see the child, and each page would be copied at its next write. */
#include <ctype.h>
#include <fcntl.h>

#include "base/clock.h"
#include "server/process/driver.h"
#include "server/process/modules.h"
#include "server/replay/capture/internal.h"
#include "server/replay/shortcut.h"

#define MILLISECOND UINT64_C(1000000)
#define LOOK_INTERVAL (50 * MILLISECOND)
/* A whole run gets a snapshot after this much running time, and one at its end after this much. */
#define WHOLE_RUN_INTERVAL (3000 * MILLISECOND)
#define LAST_INTERVAL (1000 * MILLISECOND)
#define EVENT_REPLAY_TIME 7000 /* in ns */
/* A replayer that is behind by this much running time is offered a snapshot. */
#define MOST_LAG (600 * MILLISECOND)
/* The program runs at least this many times as long as the last snapshot took, before the next. */
#define RUN_PER_PAUSE 10
/* The snapshot at the end makes a recording open sooner, but not go backwards sooner. So it must be
 * cheaper than that, by an estimate from the process's memory. */
#define RUN_PER_LAST_PAUSE 50
#define PAUSE_PER_KIB 4000 /* in ns */

void capturer_keep(struct capturer *capturer, struct capture_keeping keeping)
{
	capturer->keeps = true;
	capturer->keeping = keeping;
}

/* Lists the mappings that are marked MADV_DONTDUMP, and hold anything; and unless `untouched` is
 * NULL, those that hold nothing. In smaps, the lines about a mapping start with a capital. */
static void list_undumpable(struct process *process, range_list *found, range_set *untouched)
{
	CLEANUP(buffer_deinit) struct buffer text = {0};
	error_free(proc_read(process_live_tid(process), "smaps", &text));
	struct mapping mapping;
	for (char *cursor = buffer_text(&text); proc_next_mapping(&cursor, &mapping);) {
		bool holds = mapping.inode, marked = false;
		while (cursor && isupper((unsigned char)*cursor)) {
			const char *line = strsep(&cursor, "\n");
			if (!strncmp(line, "Anonymous:", 10) || !strncmp(line, "Swap:", 5))
				holds |= strtoull(strchr(line, ':') + 1, NULL, 10) != 0;
			marked |= !strncmp(line, "VmFlags:", 8) && strstr(line, " dd");
		}
		if (holds && marked && !owned_by_recorder(process, &mapping))
			vector_push(found, mapping.range);
		if (untouched && !holds && cursor)
			range_set_add(untouched, mapping.range);
		if (!cursor)
			return;
	}
}

/* A debugger's log has everything, since the debugger can read the live process too. */
void snapshots_choose_omitted(struct capture *capture, struct process *process)
{
	struct snapshot_state *state = &capture->snapshots;
	state->omitted.count = state->untouched.count = 0;
	list_undumpable(process, &state->omitted, &state->untouched);
	if (!capture->capturer->keeps) {
		state->holds_undumpable |= state->omitted.count != 0;
		state->omitted.count = 0;
	}
	if (!state->omitted.count)
		return;
	backlog_settle(&capture->log.backlog);
	backlog_settle(&capture->log.backlog);
	capture->log.about.flags |= VALUES_OMIT_MEMORY;
	if (!state->omits_memory)
		notice("process %d has memory that is marked MADV_DONTDUMP. Snapshots leave it "
		       "out, so a replay ends where the program uses it",
		       capture->pid);
	state->omits_memory = true;
}

bool snapshots_omit(const struct capture *capture, struct range mapping)
{
	vector_each(range, &capture->snapshots.omitted)
		if (range_overlaps(*range, mapping))
			return true;
	return false;
}

bool snapshots_any_undumpable(const struct capture *capture, const range_set *memory)
{
	AUTO_VECTOR range_list undumpable = {0};
	list_undumpable(tracer_find_process(capture->capturer->tracer, capture->pid), &undumpable,
			NULL);
	vector_each(range, &undumpable)
		if (range_set_overlaps(memory, *range))
			return true;
	return false;
}

static uint64_t cpu_time(pid_t pid)
{
	clockid_t clock;
	struct timespec time = {0};
	if (clock_getcpuclockid(pid, &clock) == 0)
		clock_gettime(clock, &time);
	return (uint64_t)time.tv_sec * NANOSECONDS_PER_SECOND + time.tv_nsec;
}

static void restart_clocks(struct capture *capture)
{
	capture->snapshots.events = capture->log.events;
	capture->snapshots.ticks = capture->ticks;
	capture->snapshots.time = clock_nanoseconds();
	capture->snapshots.cpu_time = cpu_time(capture->pid);
}

/* Threads that are in system calls run at the same time, so CPU time alone could count double.
 * Except in a window, snapshots are there to shorten replays, in which events take longer than they
 * did. */
static bool has_run_for(const struct capture *capture, uint64_t nanoseconds)
{
	const struct snapshot_state *state = &capture->snapshots;
	uint64_t cpu = MAX(cpu_time(capture->pid), state->cpu_time) - state->cpu_time;
	uint64_t wall = clock_nanoseconds() - state->time, ran = MIN(cpu, wall);
	uint64_t events =
		capture->capturer->keeping.window ? 0 : capture->log.events - state->events;
	return state->time && ran >= RUN_PER_PAUSE * state->pause &&
	       ran + events * EVENT_REPLAY_TIME >= nanoseconds;
}

/* The child of a vfork changes the memory while its parent's threads are paused. And a whole run is
 * better replayed from an earlier snapshot than from one that lacks something. */
static bool can_take_snapshot(struct capture *capture, struct process *process)
{
	for (struct thread *thread = NULL; (thread = space_next_thread(capture->space, thread));)
		if (thread_process(thread) != process)
			return false;
	if (capture->capturer->keeping.window)
		return true;
	/* The pages of a process that has made itself undumpable are not ours to see. */
	AUTO_CLOSE int pagemap = proc_open(process_live_tid(process), "pagemap", O_RDONLY);
	AUTO_VECTOR range_list undumpable = {0};
	if (capture->capturer->keeping.sink.take)
		list_undumpable(process, &undumpable, NULL);
	return pagemap >= 0 && !undumpable.count;
}

/* This needs the capture's lock. */
static void write_snapshot(struct capture *capture, struct process *process)
{
	struct value_writer *log = &capture->log;
	struct value_event event = {.position.ticks = capture->ticks - 1};
	value_writer_begin_snapshot(log);
	value_write(
		log,
		(struct value_record){VALUE_EVENT, capture->current->tid, .size = sizeof(event)},
		&event);
	capture_snapshot(capture, true);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		capture_thread_state(capture, thread);
	if (!capture->ended_because)
		value_write(log, (struct value_record){VALUE_EVENT_END}, NULL);
}

/* The snapshot is written as a log of its own. If that fails, the replayer does without. */
static void offer_shortcut(struct capture *capture, struct process *process)
{
	struct shortcut *shortcut = capture->snapshots.shortcut;
	value_writer_flush(&capture->log);
	struct value_writer log = capture->log;
	capture->log = VALUE_WRITER_CLOSED;
	capture->log.file.fd = shortcut->fd;
	lseek(shortcut->fd, 0, SEEK_SET);
	write_snapshot(capture, process);
	value_writer_flush(&capture->log);
	shortcut->next_block = log.file.size;
	if (capture->log.failure || capture->ended_because)
		shortcut_withdraw(shortcut, shortcut->fd);
	else
		shortcut->ticks = capture->ticks;
	capture->log.file.fd = -1;
	value_writer_deinit(&capture->log);
	capture->log = log;
}

static void take_snapshot(struct capture *capture, struct process *process)
{
	WITH_LOCKED(&capture->lock);
	if (capture->capturer->keeping.window)
		trailer_pin_marked(capture);
	struct error *error =
		capture->capturer->keeping.window ? value_writer_roll(&capture->log) : NULL;
	if (error)
		capture_give_up(capture, false, "%s", error->message);
	else if (capture->snapshots.shortcut)
		offer_shortcut(capture, process);
	else
		write_snapshot(capture, process);
	error_free(error);
}

/* Returns whether the log has been brought up to the present. */
static bool pause_at_event(struct capture *capture, struct process *process)
{
	process_pause(process);
	if (!process_next_thread(process, NULL) || !capture_is_on(capture))
		return false;
	error_free(capture_reach_present(process, &(void *){NULL}));
	return capture_is_on(capture) && capture->current;
}

static struct capture *kept_capture(const struct process *process)
{
	struct capture *capture = space_layers(process_space(process))->capture;
	return capture_is_on(capture) &&
			       (capture->capturer->keeps || capture->snapshots.shortcut) &&
			       capture->ticks && capture->pid == process_pid(process) &&
			       !capture->snapshots.finished
		       ? capture
		       : NULL;
}

/* A write that the program saw before its last logged event would be in the news by now. */
static void note_quiet(struct capture *capture)
{
	WITH_LOCKED(&capture->lock);
	if (!backlog_is_busy(&capture->log.backlog) && !mapped_files_have_news(capture->capturer))
		capture->snapshots.quiet_ticks = capture->log.about.ticks;
}

void snapshots_poll(struct process *process, uint64_t now)
{
	struct capture *capture = kept_capture(process);
	if (!capture || now < capture->snapshots.next_look)
		return;
	capture->snapshots.next_look = now + LOOK_INTERVAL;
	note_quiet(capture);
	if (!capture->snapshots.time)
		restart_clocks(capture);
	const struct shortcut *shortcut = capture->snapshots.shortcut;
	if (!has_run_for(capture, shortcut ? MOST_LAG : capture->capturer->keeping.window ?: WHOLE_RUN_INTERVAL))
		return;
	if (shortcut && (shortcut->ticks || shortcut->reached >= capture->snapshots.ticks)) {
		restart_clocks(capture);
		return;
	}
	uint64_t began = clock_nanoseconds();
	if (pause_at_event(capture, process) && can_take_snapshot(capture, process))
		take_snapshot(capture, process);
	restart_clocks(capture);
	capture->snapshots.pause = capture->snapshots.time - began;
}

void capture_finish(struct process *process)
{
	struct capture *capture = kept_capture(process);
	if (!capture)
		return;
	capture->snapshots.finished = true;
	capture->snapshots.pause = 0;
	int64_t kib = proc_status_number(process_live_tid(process), "RssAnon", 10);
	uint64_t repays = MAX(kib, 0) * PAUSE_PER_KIB * RUN_PER_LAST_PAUSE;
	if (pause_at_event(capture, process) && has_run_for(capture, MAX(LAST_INTERVAL, repays)) &&
	    can_take_snapshot(capture, process))
		take_snapshot(capture, process);
}

/* An empty event takes the log to where the program last stood, such as its call of exec. If the
 * log is begun afresh, its last events may rest on bytes of a mapped file that it does not have. */
void snapshots_close_log(struct capture *capture)
{
	struct value_writer *log = &capture->log;
	if (!log->sink.take)
		return;
	backlog_settle(&log->backlog);
	backlog_settle(&log->backlog);
	if (!capture->snapshots.finished && !capture->ended_loudly && capture->current &&
	    !log->open_event && capture->ticks && capture->last.position.ticks == capture->ticks) {
		value_write(log,
			    (struct value_record){VALUE_EVENT, capture->logged_tid,
						  .size = sizeof(capture->last)},
			    &capture->last);
		value_write(log, (struct value_record){VALUE_EVENT_END}, NULL);
	}
	value_writer_flush(log);
	if (capture->starts_afresh)
		value_writer_stop_at(log, MAX(capture->snapshots.quiet_ticks, 1));
	if (capture->ended_loudly)
		value_writer_explain_end(log, capture->ended_because);
}

uint64_t capture_mark(struct thread *thread)
{
	struct capture *capture = capture_of(thread);
	if (!capture_is_on(capture))
		return 0;
	WITH_LOCKED(&capture->lock);
	if (capture->current != thread_layers(thread)->captured || capture->running)
		return 0;
	if (capture->has_run)
		capture_park(capture, thread_registers(thread));
	capture->event_is_due = true;
	capture_sync(capture, thread);
	struct kept_log *marks = &capture->snapshots.marks;
	marks->first_mark = marks->first_mark ?: capture->ticks;
	marks->mark_time = clock_nanoseconds();
	return marks->last_mark = capture->ticks;
}
