#include "server/supervise/crash_monitor.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/command.h"
#include "decoder/text/describe.h"
#include "server/process/fatal.h"
#include "server/save/core/save.h"
#include "server/supervise/faults.h"
#include "server/supervise/panic_sites.h"
#include "server/supervise/panics.h"

/* The monitor keeps this state for a process that may be about to end. */
struct exit_state {
	bool decided;          /* the process has been saved, or found not worth saving */
	bool signal_delivered; /* the process has been given the signal that should end it */
	siginfo_t last_signal;
	pid_t signalled_tid;
};

struct crash_monitor {
	const struct crash_monitor_options *options;
	struct tracer *tracer;
	struct recording *recording;
	struct map named; /* the pids of the running processes that the user chose */
	struct snapshot_taker taker;
	struct output output;
	struct faults faults;
	struct panics panics;
	struct map exit_states; /* a pid, to its struct exit_state */
	uint64_t oom_kills;     /* the machine's count when it was last read */
	uint64_t snapshots;
	bool failed;
};

static void take_snapshot(struct snapshot_taker *taker, struct thread *thread, const char *reason);

static bool wants_snapshots(struct snapshot_taker *taker, struct process *process)
{
	return !recording_skips(CONTAINER_OF(taker, struct crash_monitor, taker)->recording,
				process);
}

struct error *crash_monitor_create(const struct crash_monitor_options *options,
				   struct crash_monitor **result)
{
	struct crash_monitor *monitor = *result = xcalloc(1, sizeof(*monitor));
	monitor->options = options;
	monitor->taker = (struct snapshot_taker){take_snapshot, wants_snapshots,
						 .core_trace = core_trace_create()};
	TRY(output_init(&monitor->output, options->output));
	monitor->output.keep = options->keep;
	if (options->keep && monitor->output.name)
		return usage_error("--keep counts the cores in a folder; give one as -o DIR/");
	return NULL;
}

void crash_monitor_destroy(struct crash_monitor **pointer)
{
	struct crash_monitor *monitor = *pointer;
	if (!monitor)
		return;
	map_each(void, state, &monitor->exit_states)
		free(state);
	map_deinit(&monitor->exit_states);
	map_deinit(&monitor->named);
	faults_deinit(&monitor->faults);
	panics_deinit(&monitor->panics);
	output_deinit(&monitor->output);
	core_trace_destroy(monitor->taker.core_trace);
	free(monitor);
	*pointer = NULL;
}

struct snapshot_taker *crash_monitor_taker(struct crash_monitor *monitor)
{
	return &monitor->taker;
}

void crash_monitor_hurry(struct crash_monitor *monitor)
{
	monitor->output.hurried = true;
}

bool crash_monitor_has_failed(const struct crash_monitor *monitor)
{
	return monitor->failed;
}

void crash_monitor_begin(struct crash_monitor *monitor, struct tracer *tracer,
			 struct recording *recording)
{
	monitor->tracer = tracer;
	monitor->recording = recording;
	monitor->oom_kills = oom_kills_so_far();
	struct tracer_policy *policy = tracer_policy(tracer);
	policy->pass_signals &= ~CORE_DUMPING_SIGNALS;
	policy->exiting_events = policy->exec_events = true;
}

void crash_monitor_add(struct crash_monitor *monitor, struct process *process, bool named)
{
	if (named)
		map_put(&monitor->named, process_pid(process), true);
	if (!recording_skips(monitor->recording, process))
		panic_sites_place(process);
}

static struct exit_state *exit_state_of(struct crash_monitor *monitor, pid_t pid)
{
	struct exit_state *state = map_pointer(&monitor->exit_states, pid);
	if (!state) {
		state = xcalloc(1, sizeof(*state));
		map_put(&monitor->exit_states, pid, (uintptr_t)state);
	}
	return state;
}

/* Returns whether the core was written. */
static bool save(struct crash_monitor *monitor, const struct snapshot *snapshot)
{
	CLEANUP(saved_core_deinit) struct saved_core saved = {0};
	struct error *error = save_core(&saved, monitor->taker.core_trace, monitor->recording,
					snapshot, &monitor->output);
	save_report(&saved, snapshot);
	if (error) {
		bool full = error->number == ENOSPC || error->number == EDQUOT;
		notice("%s; %s %s", error->message, full ? "free some space, or choose" : "choose",
		       monitor->options->fixed ? "another folder to run in"
					       : "another place with -o");
	}
	monitor->failed |= error != NULL;
	error_free(error);
	return saved.path;
}

static void save_bounded(struct crash_monitor *monitor, const struct snapshot *snapshot)
{
	if (monitor->taker.used_up)
		return;
	save(monitor, snapshot);
	monitor->taker.used_up = ++monitor->snapshots == monitor->options->max_snapshots;
	if (monitor->taker.used_up)
		notice("that was the last snapshot; %s %" PRIu64,
		       monitor->options->fixed ? "the limits, as in 'do snapshot:5', allow"
					       : "--max-snapshots allows",
		       monitor->snapshots);
}

/* Pauses a process. Returns its thread with this id, or else its first thread, or NULL if it has
 * none left. */
static struct thread *pause_for(struct crash_monitor *monitor, struct process *process, pid_t tid)
{
	process_pause(process);
	struct thread *thread = tracer_find_thread(monitor->tracer, tid);
	return thread && thread_process(thread) == process ? thread
							   : process_next_thread(process, NULL);
}

static void snapshot(struct crash_monitor *monitor, struct process *process, pid_t tid,
		     const char *reason)
{
	bool wanted = !monitor->taker.used_up && !recording_skips(monitor->recording, process);
	struct thread *thread = wanted ? pause_for(monitor, process, tid) : NULL;
	if (thread)
		save_bounded(monitor, &(struct snapshot){thread, reason});
}

static void take_snapshot(struct snapshot_taker *taker, struct thread *thread, const char *reason)
{
	snapshot(CONTAINER_OF(taker, struct crash_monitor, taker), thread_process(thread),
		 thread_tid(thread), reason);
}

void crash_monitor_snapshot_all(struct crash_monitor *monitor, const char *reason)
{
	for (struct process *each = NULL; (each = tracer_next_process(monitor->tracer, each));)
		snapshot(monitor, each, process_pid(each), reason);
}

void crash_monitor_end(struct crash_monitor *monitor, const char *reason)
{
	AUTO_FREE char *words = xasprintf("%s; detaching", reason);
	/* If a named process only starts the programs that are recorded, those are saved instead.
	 */
	bool names_skipped = false;
	for (struct process *each = NULL; (each = tracer_next_process(monitor->tracer, each));)
		names_skipped |= map_get(&monitor->named, process_pid(each)) &&
				 recording_skips(monitor->recording, each);
	for (struct process *each = NULL; (each = tracer_next_process(monitor->tracer, each));) {
		pid_t pid = process_pid(each);
		bool wanted = (map_get(&monitor->named, pid) || names_skipped) &&
			      !recording_skips(monitor->recording, each);
		struct thread *thread = wanted ? pause_for(monitor, each, pid) : NULL;
		if (thread)
			save(monitor, &(struct snapshot){thread, words});
	}
}

/* Sets the snapshot's reason to how the process ends, and returns that text for the caller to free.
 * If the process ends after a fault that it caught, the snapshot shows the moment of that fault.
 * If it ends because of a panic, as `panicked` says, the snapshot shows the moment of the panic. */
static char *explain(struct crash_monitor *monitor, struct snapshot *snapshot,
		     const struct fault *fault, bool panicked)
{
	struct buffer text = {0};
	/* A panic may end in abort, and Go catches its own SIGABRT first. */
	if (fault ? fault->info.si_signo == SIGABRT
		  : snapshot->signal && snapshot->signal->si_signo == SIGABRT)
		panicked = panics_is_open(&monitor->panics, snapshot->thread);
	else if (fault)
		panicked = false;
	pid_t blamed = panics_show(&monitor->panics, snapshot, panicked);
	if (blamed) {
		buffer_printf(&text, "thread %d panicked, and then the process ", blamed);
		fault = NULL;
	}
	if (fault) {
		snapshot->signal = &fault->info;
		snapshot->past = &fault->past;
	}
	if (fault && fault->frame) {
		buffer_append_text(&text, "caught ");
		describe_signal_name(&text, fault->info.si_signo);
		buffer_append_text(&text, ", and then ");
	}
	if (WIFSIGNALED(snapshot->status)) {
		buffer_append_text(&text, "died of ");
		describe_signal_name(&text, WTERMSIG(snapshot->status));
	} else {
		buffer_printf(&text, "exited with status %d", WEXITSTATUS(snapshot->status));
	}
	snapshot->reason = buffer_text(&text);
	return buffer_text(&text);
}

/* Saves a process that is about to get a fatal signal, and then delivers the signal. The other
 * threads stay halted, because one may have become ready to exit while the core was written. */
static void crash(struct crash_monitor *monitor, struct thread *thread, const siginfo_t *info)
{
	struct process *process = thread_process(thread);
	pid_t tid = thread_tid(thread);
	process_halt(process);
	if (!tracer_find_thread(monitor->tracer, tid))
		return;
	struct snapshot snapshot = {thread, .signal = info, .ends = true, .status = info->si_signo};
	AUTO_FREE char *reason =
		explain(monitor, &snapshot,
			faults_find_open(&monitor->faults, monitor->recording, thread), false);
	if (save(monitor, &snapshot) && !monitor->options->kernel_core)
		forbid_kernel_core(process_pid(process));
	*exit_state_of(monitor, process_pid(process)) =
		(struct exit_state){.decided = true, .signal_delivered = true};
	thread_resume(thread, &(struct resume){.step = true, .signal = info->si_signo});
}

static bool on_signal(struct crash_monitor *monitor, const struct event *event)
{
	siginfo_t info;
	if (error_report(thread_read_siginfo(event->thread, &info)))
		return false;
	if (!signal_dumps_core(event->signal)) {
		struct exit_state *state = exit_state_of(monitor, event->pid);
		state->last_signal = info;
		state->signalled_tid = event->tid;
		return false;
	}
	enum disposition disposition = signal_disposition(event->thread, event->signal);
	if (disposition == DISPOSITION_DEFAULT) {
		crash(monitor, event->thread, &info);
		return true;
	}
	if (disposition == DISPOSITION_IGNORED || !signal_is_fault(event->signal) ||
	    !faults_note(&monitor->faults, event->thread, &info))
		return false;
	thread_resume(event->thread, &(struct resume){.step = true, .signal = event->signal});
	return true;
}

static bool is_exiting_by_itself(struct thread *thread)
{
	uint64_t call = thread_registers(thread)->orig_rax;
	return call == SYS_exit || call == SYS_exit_group;
}

/* Finds a fault whose handler the ending process is still in. A runtime that faults on purpose may
 * have a thread passing through a handler at any moment, so the thread counts only if it ends the
 * process or is blocked in the handler. */
static const struct fault *find_unfinished_fault(struct crash_monitor *monitor,
						 const struct snapshot *snapshot)
{
	for (struct thread *thread = NULL; (thread = snapshot_next_thread(snapshot, thread));) {
		const struct fault *fault =
			thread == snapshot->thread || thread_was_waiting(thread)
				? faults_find_open(&monitor->faults, monitor->recording, thread)
				: NULL;
		if (fault && fault->frame)
			return fault;
	}
	return NULL;
}

enum save_decision {
	NOT_WORTH_SAVING,
	SAVE_AS_SNAPSHOT,
	SAVE_ALWAYS
};

/* A child that is killed, or that dies of SIGPIPE, is an ordinary event and no crash. */
static enum save_decision decide_by_status(struct crash_monitor *monitor, pid_t pid, int status)
{
	int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	bool named = map_get(&monitor->named, pid);
	if (signal && signal_dumps_core(signal)) /* seccomp kills with no stop for the signal. */
		return SAVE_ALWAYS;
	if (signal == SIGKILL) {
		uint64_t before = monitor->oom_kills;
		monitor->oom_kills = oom_kills_so_far();
		if (named || monitor->oom_kills != before)
			return SAVE_ALWAYS;
	}
	if (!status || !monitor->options->on_exit || (signal == SIGPIPE && !named))
		return NOT_WORTH_SAVING;
	return named ? SAVE_ALWAYS : SAVE_AS_SNAPSHOT;
}

/* Finds the thread that ended the process, which comes first in the core, and the signal if there
 * was one. */
static void find_cause(struct crash_monitor *monitor, struct process *process,
		       const struct exit_state *state, struct snapshot *snapshot, siginfo_t *info)
{
	if (WIFSIGNALED(snapshot->status)) {
		bool seen = state->last_signal.si_signo == WTERMSIG(snapshot->status);
		*info = seen ? state->last_signal
			     : (siginfo_t){.si_signo = WTERMSIG(snapshot->status)};
		snapshot->signal = info;
		snapshot->without_memory = info->si_signo == SIGKILL;
		if (!signal_dumps_core(info->si_signo) || !snapshot->thread)
			snapshot->thread =
				pause_for(monitor, process,
					  seen ? state->signalled_tid : process_pid(process));
		return;
	}
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (!snapshot->thread || is_exiting_by_itself(thread))
			snapshot->thread = thread;
}

/* Decides whether to save a process, when the first of its threads is seen on its way out with the
 * whole process. The other threads stop at the same point, with the memory still there. */
static void decide_at_end(struct crash_monitor *monitor, const struct event *event,
			  struct exit_state *state)
{
	struct process *process = thread_process(event->thread);
	enum save_decision decision = decide_by_status(monitor, event->pid, event->status);
	bool panicked = WIFEXITED(event->status) && WEXITSTATUS(event->status) &&
			panics_any(&monitor->panics, event->pid);
	if (panicked)
		decision = SAVE_ALWAYS;
	if (decision == NOT_WORTH_SAVING && !faults_any(&monitor->faults, event->pid))
		return;
	process_pause(process);
	struct snapshot snapshot = {tracer_find_thread(monitor->tracer, event->tid), .ends = true,
				    .status = event->status};
	siginfo_t info;
	find_cause(monitor, process, state, &snapshot, &info);
	if (!snapshot.thread)
		return;
	const struct fault *fault = find_unfinished_fault(monitor, &snapshot);
	if (fault)
		snapshot.thread = tracer_find_thread(monitor->tracer, fault->tid);
	AUTO_FREE char *reason = explain(monitor, &snapshot, fault, panicked);
	if (fault || decision == SAVE_ALWAYS)
		save(monitor, &snapshot);
	else if (decision == SAVE_AS_SNAPSHOT)
		save_bounded(monitor, &snapshot);
}

static void on_exiting(struct crash_monitor *monitor, const struct event *event)
{
	struct process *process = thread_process(event->thread);
	bool alone = !process_next_thread(process, process_next_thread(process, NULL));
	if (alone || thread_registers(event->thread)->orig_rax != SYS_exit) {
		struct exit_state *state = exit_state_of(monitor, event->pid);
		if (!state->decided)
			decide_at_end(monitor, event, state);
		state->decided = true;
		state->signal_delivered = false;
	} else {
		panics_note_exit(&monitor->panics, event->thread);
	}
	faults_forget(&monitor->faults, event->pid, event->tid);
}

static void forget_program(struct crash_monitor *monitor, pid_t pid)
{
	free(map_pointer(&monitor->exit_states, pid));
	map_remove(&monitor->exit_states, pid);
	faults_forget(&monitor->faults, pid, 0);
	panics_forget(&monitor->panics, pid);
}

/* Detaches a process that has survived its fatal signal. The first process of a pid namespace does
 * that for as long as it is traced. */
static bool release_survivor(struct crash_monitor *monitor, const struct event *event)
{
	const struct exit_state *state = map_pointer(&monitor->exit_states, event->pid);
	if (!state || !state->signal_delivered ||
	    (event->kind != EVENT_SIGNAL && event->kind != EVENT_STEPPED))
		return false;
	thread_resume(event->thread,
		      &(struct resume){.signal = event->kind == EVENT_SIGNAL ? event->signal : 0});
	process_detach(thread_process(event->thread));
	forget_program(monitor, event->pid);
	return true;
}

bool crash_monitor_handle(struct crash_monitor *monitor, const struct event *event)
{
	if (release_survivor(monitor, event))
		return true;
	if (event->thread && event->kind != EVENT_EXEC &&
	    recording_skips(monitor->recording, thread_process(event->thread))) {
		exit_state_of(monitor, event->pid)->decided = true;
		return false;
	}
	switch (event->kind) {
	case EVENT_SIGNAL:
		return on_signal(monitor, event);
	case EVENT_STEPPED:
		faults_note_handler(&monitor->faults, event->thread);
		break;
	case EVENT_EXITING:
		on_exiting(monitor, event);
		break;
	case EVENT_BREAKPOINT:
		panics_note_breakpoint(&monitor->panics, event->thread);
		break;
	case EVENT_EXEC:
		forget_program(monitor, event->pid);
		crash_monitor_add(monitor, thread_process(event->thread), false);
		break;
	case EVENT_EXITED:
		if (!exit_state_of(monitor, event->pid)->decided &&
		    decide_by_status(monitor, event->pid, event->status) == SAVE_ALWAYS)
			notice("process %d ended out of sight, and is not saved. LeakSanitizer "
			       "makes trstub let go early; ASAN_OPTIONS=detect_leaks=0 turns it "
			       "off",
			       event->pid);
		forget_program(monitor, event->pid);
		map_remove(&monitor->named, event->pid);
		break;
	default:
		break;
	}
	return false;
}
