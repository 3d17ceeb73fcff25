#include "server/supervise/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/last_resort.h"
#include "base/shortage.h"
#include "server/process/observer.h"
#include "server/process/program.h"
#include "server/replay/capture/capture.h"
#include "server/supervise/process_tree.h"

#define MILLISECOND UINT64_C(1000000)
/* While events follow each other, our own signals are looked for only this often. */
#define BUSY_POLL_INTERVAL (MILLISECOND / 2)
/* A timeout signals a whole process group, and its members end in any order. Other processes end as
 * soon as they miss their parent. */
#define STRAGGLER_WAIT (200 * MILLISECOND)

#define FIELD(name) .offset = offsetof(struct supervision, name)

const struct option_spec attach_option_specs[] = {
	{"pid", 'p', "PID", option_list, FIELD(pids),
	 "attach to a running process and its children, until Ctrl-C; may be repeated"},
	{"no-children", 0, NULL, option_set, FIELD(no_children),
	 "with -p: leave out the children that it has already"},
	{"duration", 0, "T", option_time, FIELD(duration),
	 "with -p or --system: stop after 500ms, 10s"},
	{"only", 0, "GLOB", option_list, FIELD(recording.programs.only),
	 "record only the programs whose name matches; the rest run natively"},
	{"skip", 0, "GLOB", option_list, FIELD(recording.programs.skip),
	 "run the programs whose name matches natively, and still follow their children"},
	{0},
};

struct error *supervision_check(const struct supervision *options,
				const struct invocation *invocation)
{
	vector_each(word, &options->pids)
		TRY(as_usage_error(error_wrap(option_pid(*word, &(pid_t){0}), "-p")));
	if (options->no_children && !options->pids.count)
		return usage_error("--no-children goes with -p");
	if (options->values && options->threads)
		return usage_error("--values needs every thread recorded; leave out --threads");
	if (options->probes.kernel.system && !invocation->count)
		return NULL;
	if (!invocation->count && !options->pids.count)
		return usage_error("name a program to run, or a process with -p");
	if (invocation->count && options->pids.count)
		return usage_error("give either a program or -p, and not both");
	if (options->duration && !options->pids.count)
		return usage_error("--duration goes with -p, or --system alone; to limit a "
				   "program, run it under timeout");
	return NULL;
}

/* Whoever reads the program's output, or writes its input, must see the pipe close when the program
 * closes it. The descriptors that trstub inherited are those without the close-on-exec flag. */
static void drop_inherited_descriptors(void)
{
	AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	int slots = (int)proc_status_number(getpid(), "FDSize", 10);
	for (int fd = 0; fd < MAX(slots, STDERR_FILENO); fd++) {
		if (fd == STDERR_FILENO || fcntl(fd, F_GETFD) != 0)
			continue;
		if (fd > STDERR_FILENO || dup2(null, fd) < 0)
			close(fd);
	}
}

static void handle(struct supervisor *self, const struct event *event)
{
	if (event->kind == EVENT_SIGNAL || event->kind == EVENT_JOB_STOPPED)
		relay_observe(&self->relay, event);
	if (event->kind == EVENT_EXITED && map_get(&self->awaited, event->pid)) {
		map_remove(&self->awaited, event->pid);
		self->status = self->status ?: event->status;
		self->ended = !self->awaited.count;
		self->relay.pid = 0;
	}
	if (probes_handle(self->probes, event))
		return;
	if (self->run_recorder)
		run_recorder_observe(self->run_recorder, event);
	if ((self->monitor && crash_monitor_handle(self->monitor, event)) || !event->thread)
		return;
	thread_resume(event->thread,
		      &(struct resume){.signal = event->kind == EVENT_SIGNAL ? event->signal : 0});
}

static void act_on_own_signals(struct supervisor *self)
{
	if (self->monitor && self->relay.terminated)
		crash_monitor_hurry(self->monitor);
	for (int number; (number = relay_take(&self->relay));) {
		if (number != self->own_signal)
			self->stop_reason = "trstub was interrupted";
		else if (self->signalled)
			self->signalled(self);
		else if (self->monitor)
			crash_monitor_snapshot_all(self->monitor,
						   "snapshot, as a signal to trstub asked");
	}
}

static int poll_timeout(uint64_t deadline)
{
	if (deadline == NO_DEADLINE)
		return -1;
	uint64_t now = clock_nanoseconds();
	return (int)MIN((deadline - MIN(deadline, now) + MILLISECOND - 1) / MILLISECOND, INT32_MAX);
}

/* Handles events until `deadline` has come or `done` returns true. */
static struct error *follow(struct supervisor *self, uint64_t deadline,
			    bool (*done)(const struct supervisor *self))
{
	struct pollfd sources[] = {{.fd = tracer_fd(self->tracer), .events = POLLIN},
				   {.fd = self->relay.fd, .events = POLLIN}};
	uint64_t relay_due = NO_DEADLINE, polled_at = 0;
	while (!done(self) && clock_nanoseconds() < deadline) {
		uint64_t due = self->tick ? self->tick(self) : NO_DEADLINE;
		uint64_t probes_due = probes_tick(self->probes);
		due = MIN(due, probes_due);
		struct event event;
		bool found = thread_choice_next_event(self->choice, &event);
		if (found)
			handle(self, &event);
		if (found && clock_nanoseconds() < polled_at + BUSY_POLL_INTERVAL) {
			act_on_own_signals(self);
			continue;
		}
		int timeout =
			found || done(self) ? 0 : poll_timeout(MIN(MIN(due, relay_due), deadline));
		if (poll(sources, ARRAY_SIZE(sources), timeout) < 0 && errno != EINTR)
			return error_errno(errno, "cannot wait for the program");
		polled_at = clock_nanoseconds();
		if (sources[1].revents || relay_due != NO_DEADLINE) {
			int wait = relay_receive(&self->relay);
			relay_due =
				wait < 0 ? NO_DEADLINE : clock_nanoseconds() + wait * MILLISECOND;
		}
		act_on_own_signals(self);
	}
	return NULL;
}

static bool is_over(const struct supervisor *self)
{
	return self->ended || self->stop_reason || shortage_reached();
}

static bool has_ended(const struct supervisor *self)
{
	return self->ended;
}

static bool has_no_process(const struct supervisor *self)
{
	return !tracer_next_process(self->tracer, NULL);
}

/* Lets a launched program go, which our exit would kill, and stands in for it until it ends. */
static void abandon_program(void *context)
{
	struct supervisor *self = context;
	struct abandoned end = {self->relay.pid, self->ended, self->status};
	struct pollfd sources[] = {{tracer_abandon(self->tracer, &end), POLLIN},
				   {self->relay.fd, POLLIN}};
	notice("out of memory; the program runs on unrecorded");
	while (tracer_abandon_more(self->tracer, &end)) {
		self->relay.pid = end.ended ? 0 : end.pid;
		poll(sources, ARRAY_SIZE(sources), relay_receive(&self->relay));
	}
	_exit(relay_end_like(end.status));
}

/* Lists the program, or the processes that are named with -p. */
static struct error *take_processes(struct supervisor *self, const struct supervision *options,
				    char *const *argv, process_list *taken)
{
	if (self->own_signal)
		relay_reserve(&self->relay, self->own_signal);
	if (options->pids.count) {
		static const int detach_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
		for (size_t i = 0; i < ARRAY_SIZE(detach_signals); i++)
			relay_reserve(&self->relay, detach_signals[i]);
		return process_tree_attach(self->tracer, &options->pids, taken);
	}
	struct launch launch = {.argv = argv, .stdio = {-1, -1, -1}, .dies_with_tracer = true};
	struct process *process;
	TRY(tracer_launch(self->tracer, &launch, &process));
	vector_push(taken, process);
	self->relay.pid = process_pid(process);
	last_resort_set(abandon_program, self);
	drop_inherited_descriptors();
	return NULL;
}

/* Replaces trstub with a program that tracing would rob of its privileges. Returns only if the
 * program can be traced without harm, or cannot be run at all. */
static struct error *exec_if_privileged(char *const *argv)
{
	AUTO_FREE char *path = NULL;
	error_free(program_find(argv[0], NULL, &path));
	if (!path || !program_changes_privileges(path, getpid()))
		return NULL;
	notice("%s runs unrecorded: it is set-uid or has privileges that tracing would take away",
	       path);
	execv(path, argv);
	return error_errno(errno, "cannot run %s", argv[0]);
}

/* The processes may run different programs, so it is enough if the probes suit one of them. */
static struct error *check_probes(struct supervisor *self, const process_list *taken)
{
	struct error *first = NULL;
	vector_each(process, taken) {
		if (recording_skips(self->recording, *process))
			continue;
		struct error *error = probes_check(self->probes, *process);
		if (!error) {
			error_free(first);
			return NULL;
		}
		error_free(first ? error : NULL);
		first = first ?: error;
	}
	return first;
}

static struct error *begin_saving(struct supervisor *self, const process_list *taken)
{
	if (self->begin)
		TRY(self->begin(self));
	self->own_options.fixed = true;
	self->own_options.max_snapshots =
		probes_snapshots_wanted(self->probes, DEFAULT_MAX_SNAPSHOTS);
	if (self->monitor)
		core_trace_set_choice(crash_monitor_taker(self->monitor)->core_trace, self->choice);
	else if (self->own_options.max_snapshots)
		TRY(crash_monitor_create(&self->own_options, &self->own_monitor));
	struct crash_monitor *monitor = self->monitor ?: self->own_monitor;
	if (monitor)
		crash_monitor_begin(monitor, self->tracer, self->recording);
	TRY(probes_begin(self->probes, self->recording, taken->items[0], self->run_recorder,
			 monitor ? crash_monitor_taker(monitor) : NULL));
	vector_each(process, taken) {
		probes_add_process(self->probes, *process);
		if (self->monitor)
			crash_monitor_add(self->monitor, *process,
					  map_get(&self->awaited, process_pid(*process)));
	}
	return NULL;
}

static struct error *begin_values(struct supervisor *self, const struct supervision *options)
{
	TRY(capturer_create(self->tracer, NULL, NULL, &self->capturer));
	capturer_use_chaos(self->capturer, options->chaos);
	capturer_keep(self->capturer,
		      self->run_recorder
			      ? (struct capture_keeping){run_recorder_chunks(self->run_recorder)}
			      : (struct capture_keeping){.window = options->window});
	return NULL;
}

static struct error *start(struct supervisor *self, const struct supervision *options,
			   char *const *argv)
{
	TRY(probes_create(&options->probes, &self->probes));
	if (!options->pids.count)
		TRY(exec_if_privileged(argv));
	if (probes_need_recording(self->probes) && options->threads)
		return usage_error("probes need every thread recorded; leave out --threads, and "
				   "choose with trview's --tid");
	TRY(tracer_create(&self->tracer));
	struct recording_options recording = options->recording;
	recording.needs |= options->values ? RECORDER_TRANSLATES : 0;
	TRY(recording_create(self->tracer, &recording, &self->recording));
	if (options->values && !recording_can(self->recording, RECORDER_TRANSLATES))
		return error_new("--values needs the soft recorder");
	self->choice = thread_choice_create(self->tracer, self->recording, options->threads);
	TRY(relay_init(&self->relay, self->tracer));
	/* A file that grows too large is then an error to report, and not a fatal signal. */
	signal(SIGXFSZ, SIG_IGN);
	*tracer_policy(self->tracer) = (struct tracer_policy){
		.pass_signals = relay_unobserved_signals(),
		.follow_children = true,
		.job_control = true,
	};
	AUTO_VECTOR process_list taken = {0};
	TRY(take_processes(self, options, argv, &taken));
	vector_each(process, &taken)
		map_put(&self->awaited, process_pid(*process), true);
	if (self->attached && !options->no_children)
		process_tree_attach_descendants(self->tracer, &taken);
	TRY(check_probes(self, &taken));
	TRY(begin_saving(self, &taken));
	if (options->values)
		TRY(begin_values(self, options));
	vector_each(process, &taken)
		for (struct thread *thread = NULL;
		     (thread = process_next_thread(*process, thread));)
			TRY(thread_choice_start(self->choice, thread, 0));
	vector_each(process, &taken)
		for (struct thread *thread = NULL;
		     (thread = process_next_thread(*process, thread));)
			thread_resume(thread, &(struct resume){0});
	return NULL;
}

/* Lets go of every process in the way `how`. If there is a `reason`, the awaited ones are saved. */
static void leave(struct supervisor *self, const char *reason, void (*how)(struct process *process))
{
	if (self->monitor && reason)
		crash_monitor_end(self->monitor, reason);
	if (self->run_recorder)
		run_recorder_leave(self->run_recorder);
	probes_leave(self->probes);
	for (struct process *process; (process = tracer_next_process(self->tracer, NULL));)
		how(process);
}

/* Lets every process go when memory or descriptors have run out. Nothing is saved, since saving
 * would need more of them. */
static struct error *let_go_for_shortage(struct supervisor *self)
{
	leave(self, NULL, process_let_go);
	self->monitor = NULL;
	self->run_recorder = NULL;
	self->tick = NULL;
	struct error *error =
		error_new("out of %s; the program runs on unrecorded", shortage_reached());
	if (self->attached)
		return error;
	error_report(error);
	return follow(self, NO_DEADLINE, has_ended);
}

/* Gives the processes that outlive the awaited ones a while to end, and names those that do not. */
static struct error *follow_stragglers(struct supervisor *self)
{
	TRY(follow(self, clock_nanoseconds() + STRAGGLER_WAIT, has_no_process));
	for (struct process *process = NULL;
	     (process = tracer_next_process(self->tracer, process));)
		if (process_next_thread(process, NULL))
			notice("process %d runs on unrecorded: it outlives the program",
			       process_pid(process));
	return NULL;
}

static struct error *supervise_to_end(struct supervisor *self, const struct supervision *options,
				      char *const *argv)
{
	TRY(start(self, options, argv));
	uint64_t now = clock_nanoseconds();
	bool limited = options->duration && options->duration < NO_DEADLINE - now;
	TRY(follow(self, limited ? now + options->duration : NO_DEADLINE, is_over));
	if (!self->ended && shortage_reached())
		return let_go_for_shortage(self);
	if (self->ended)
		TRY(follow_stragglers(self));
	const char *why = self->stop_reason ? self->stop_reason : "--duration is over";
	leave(self, self->ended ? NULL : why, process_detach);
	probes_report(self->probes);
	if (!recording_took_any(self->recording))
		notice("nothing was recorded, because --only and --skip left out every program "
		       "that ran");
	return NULL;
}

struct error *supervise(struct supervisor *self, const struct supervision *options,
			char *const *argv)
{
	self->relay.fd = -1;
	self->attached = options->pids.count;
	struct error *error = supervise_to_end(self, options, argv);
	last_resort_set(NULL, NULL);
	tracer_destroy(self->tracer);
	capturer_destroy(self->capturer);
	thread_choice_destroy(self->choice);
	recording_destroy(self->recording);
	if (self->end)
		self->end(self);
	probes_destroy(&self->probes);
	crash_monitor_destroy(&self->own_monitor);
	cleanup_close(&self->relay.fd);
	map_deinit(&self->awaited);
	return error;
}

int supervisor_end_like(const struct supervisor *self)
{
	if (self->attached && WIFSIGNALED(self->status))
		return 128 + WTERMSIG(self->status);
	return relay_end_like(self->status);
}
