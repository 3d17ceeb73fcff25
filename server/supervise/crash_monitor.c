#include "server/supervise/crash_monitor.h"

#include <inttypes.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/command.h"
#include "base/map.h"
#include "decoder/text/describe.h"
#include "server/process/fatal.h"
#include "server/save/core/save.h"
#include "server/supervise/faults.h"
#include "server/supervise/triggers.h"

/* What is known of a process's end. */
struct fate {
	bool judged; /* it has been saved, or found not worth it */
	bool doomed; /* it has been given the signal that should end it */
	siginfo_t last_signal;
	pid_t signalled_tid;
};

struct flight {
	const struct flight_options *options;
	struct tracer *tracer;
	struct recording *recording;
	pid_t first;
	struct tails *tails;
	struct output output;
	struct faults faults;
	struct triggers *triggers; /* NULL if there are none */
	struct map fates;          /* pid to struct fate */
	uint64_t oom_kills;        /* on this machine, at the last look */
	uint64_t snapshots;
	bool failed;
};

struct error *flight_create(const struct flight_options *options, struct flight **result)
{
	struct flight *flight = *result = xcalloc(1, sizeof(*flight));
	flight->options = options;
	flight->tails = tails_create();
	if (options->snapshot_on.count || options->slower_than.count)
		TRY(triggers_create(&options->snapshot_on, &options->slower_than,
				    &flight->triggers));
	TRY(output_init(&flight->output, options->output));
	flight->output.keep = options->keep;
	if (options->keep && flight->output.name)
		return usage_error("--keep counts the cores in a folder; give one as -o DIR/");
	return NULL;
}

void flight_destroy(struct flight **pointer)
{
	struct flight *flight = *pointer;
	if (!flight)
		return;
	for (size_t i = 0; i < flight->fates.capacity; i++)
		free((void *)(uintptr_t)flight->fates.slots[i].value);
	map_deinit(&flight->fates);
	triggers_destroy(flight->triggers);
	faults_deinit(&flight->faults);
	output_deinit(&flight->output);
	tails_destroy(flight->tails);
	free(flight);
	*pointer = NULL;
}

struct tails *flight_tails(struct flight *flight)
{
	return flight->tails;
}

bool flight_has_failed(const struct flight *flight)
{
	return flight->failed;
}

void flight_begin(struct flight *flight, struct tracer *tracer, struct recording *recording,
		  struct process *process)
{
	flight->tracer = tracer;
	flight->recording = recording;
	flight->first = process_pid(process);
	flight->oom_kills = oom_kills_so_far();
	struct tracer_policy *policy = tracer_policy(tracer);
	policy->pass_signals &= ~CORE_DUMPING_SIGNALS;
	policy->exiting_events = policy->exec_events = true;
	if (flight->triggers)
		triggers_arm(flight->triggers, process);
}

static struct fate *fate_of(struct flight *flight, pid_t pid)
{
	struct fate *fate = (void *)(uintptr_t)map_get(&flight->fates, pid);
	if (!fate) {
		fate = xcalloc(1, sizeof(*fate));
		map_put(&flight->fates, pid, (uintptr_t)fate);
	}
	return fate;
}

/* Returns whether the core was written. */
static bool save(struct flight *flight, const struct scene *scene)
{
	CLEANUP(saved_core_deinit) struct saved_core saved = {0};
	struct error *error =
		save_core(&saved, flight->tails, flight->recording, scene, &flight->output);
	save_report(&saved, scene, error);
	flight->failed |= error != NULL;
	error_free(error);
	return saved.path;
}

static bool has_snapshots_left(const struct flight *flight)
{
	return flight->snapshots < flight->options->max_snapshots;
}

static void save_bounded(struct flight *flight, const struct scene *scene)
{
	if (!has_snapshots_left(flight))
		return;
	save(flight, scene);
	flight->snapshots++;
	if (has_snapshots_left(flight))
		return;
	notice("that was the last snapshot; --max-snapshots allows %" PRIu64, flight->snapshots);
	if (flight->triggers)
		triggers_disarm(flight->triggers, flight->tracer);
}

/* Pauses a process, and returns the thread with this id, or else its first, or else NULL. */
static struct thread *pause_for(struct flight *flight, struct process *process, pid_t tid)
{
	process_pause(process);
	struct thread *thread = tracer_find_thread(flight->tracer, tid);
	return thread && thread_process(thread) == process ? thread
							   : process_next_thread(process, NULL);
}

static void snapshot(struct flight *flight, struct process *process, pid_t tid, const char *reason)
{
	struct thread *thread = has_snapshots_left(flight) ? pause_for(flight, process, tid) : NULL;
	if (thread)
		save_bounded(flight, &(struct scene){thread, reason});
}

void flight_snapshot(struct flight *flight, struct thread *thread, const char *reason)
{
	snapshot(flight, thread_process(thread), thread_tid(thread), reason);
}

void flight_snapshot_all(struct flight *flight, const char *reason)
{
	for (struct process *each = NULL; (each = tracer_next_process(flight->tracer, each));)
		snapshot(flight, each, process_pid(each), reason);
}

uint64_t flight_tick(struct flight *flight)
{
	if (!flight->triggers)
		return UINT64_MAX;
	for (struct firing firing;
	     triggers_find_overdue(flight->triggers, flight->tracer, &firing);) {
		flight_snapshot(flight, firing.thread, firing.reason);
		free(firing.reason);
	}
	return triggers_next_deadline(flight->triggers);
}

void flight_end(struct flight *flight, const char *reason)
{
	struct process *process =
		reason ? tracer_find_process(flight->tracer, flight->first) : NULL;
	struct thread *thread = process ? pause_for(flight, process, flight->first) : NULL;
	AUTO_FREE char *words = xasprintf("%s; detaching", reason ? reason : "");
	if (thread)
		save(flight, &(struct scene){thread, words});
	if (flight->triggers)
		triggers_report_unmatched(flight->triggers);
}

/* Says how the process ends, and if that is after a fault that it caught, moves the scene there. */
static char *explain(struct scene *scene, const struct fault *fault)
{
	struct buffer text = {0};
	if (fault) {
		scene->signal = &fault->info;
		scene->past = &fault->past;
	}
	if (fault && fault->frame) {
		buffer_append_text(&text, "caught ");
		describe_signal_name(&text, fault->info.si_signo);
		buffer_append_text(&text, ", and then ");
	}
	if (WIFSIGNALED(scene->status)) {
		buffer_append_text(&text, "died of ");
		describe_signal_name(&text, WTERMSIG(scene->status));
	} else {
		buffer_printf(&text, "exited with status %d", WEXITSTATUS(scene->status));
	}
	scene->reason = buffer_text(&text);
	return buffer_text(&text);
}

/* The other threads stay halted: while the core was written, one may have become ready to exit. */
static void crash(struct flight *flight, struct thread *thread, const siginfo_t *info)
{
	struct process *process = thread_process(thread);
	pid_t tid = thread_tid(thread);
	process_halt(process);
	if (!tracer_find_thread(flight->tracer, tid))
		return;
	struct scene scene = {thread, .signal = info, .ends = true, .status = info->si_signo};
	AUTO_FREE char *reason =
		explain(&scene, faults_find_open(&flight->faults, flight->recording, thread));
	if (save(flight, &scene) && !flight->options->kernel_core)
		forbid_kernel_core(process_pid(process));
	*fate_of(flight, process_pid(process)) = (struct fate){.judged = true, .doomed = true};
	thread_resume(thread, &(struct resume){.step = true, .signal = info->si_signo});
}

static bool on_signal(struct flight *flight, const struct event *event)
{
	siginfo_t info;
	if (error_report(thread_read_siginfo(event->thread, &info)))
		return false;
	if (!signal_dumps_core(event->signal)) {
		struct fate *fate = fate_of(flight, event->pid);
		fate->last_signal = info;
		fate->signalled_tid = event->tid;
		return false;
	}
	enum disposition disposition = signal_disposition(event->tid, event->signal);
	if (disposition == DISPOSITION_DEFAULT) {
		crash(flight, event->thread, &info);
		return true;
	}
	if (disposition == DISPOSITION_IGNORED || !signal_is_fault(event->signal) ||
	    !faults_note(&flight->faults, event->thread, &info))
		return false;
	thread_resume(event->thread, &(struct resume){.step = true, .signal = event->signal});
	return true;
}

static bool is_exiting_by_itself(struct thread *thread)
{
	uint64_t call = thread_registers(thread)->orig_rax;
	return call == SYS_exit || call == SYS_exit_group;
}

/* A runtime that faults on purpose may have a thread passing through a handler at any moment. That
 * does not count: the thread must be the one that ends the process, or be stuck there. */
static const struct fault *find_unfinished_fault(struct flight *flight, const struct scene *scene)
{
	for (struct thread *thread = NULL; (thread = scene_next_thread(scene, thread));) {
		const struct fault *fault =
			thread == scene->thread || thread_was_waiting(thread)
				? faults_find_open(&flight->faults, flight->recording, thread)
				: NULL;
		if (fault && fault->frame)
			return fault;
	}
	return NULL;
}

enum verdict {
	NOT_WORTH_SAVING,
	SAVE_AS_SNAPSHOT,
	SAVE_ALWAYS
};

/* Parents kill their children, and pipes close, in the ordinary course of things. */
static enum verdict judge_status(struct flight *flight, pid_t pid, int status)
{
	int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	bool first = pid == flight->first;
	if (signal && signal_dumps_core(signal)) /* seccomp kills with no stop for the signal */
		return SAVE_ALWAYS;
	if (signal == SIGKILL) {
		uint64_t before = flight->oom_kills;
		flight->oom_kills = oom_kills_so_far();
		if (first || flight->oom_kills != before)
			return SAVE_ALWAYS;
	}
	if (!status || !flight->options->on_exit || (signal == SIGPIPE && !first))
		return NOT_WORTH_SAVING;
	return first ? SAVE_ALWAYS : SAVE_AS_SNAPSHOT;
}

/* Puts first the thread that ended the process. */
static void find_cause(struct flight *flight, struct process *process, const struct fate *fate,
		       struct scene *scene, siginfo_t *info)
{
	if (WIFSIGNALED(scene->status)) {
		bool seen = fate->last_signal.si_signo == WTERMSIG(scene->status);
		*info = seen ? fate->last_signal : (siginfo_t){.si_signo = WTERMSIG(scene->status)};
		scene->signal = info;
		scene->without_memory = info->si_signo == SIGKILL;
		if (!signal_dumps_core(info->si_signo) || !scene->thread)
			scene->thread = pause_for(
				flight, process, seen ? fate->signalled_tid : process_pid(process));
		return;
	}
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (!scene->thread || is_exiting_by_itself(thread))
			scene->thread = thread;
}

/* Comes for the first thread to be seen on its way out with the whole process. The others stop at
 * the same point, with the memory still there. */
static void judge_end(struct flight *flight, const struct event *event, struct fate *fate)
{
	struct process *process = thread_process(event->thread);
	enum verdict verdict = judge_status(flight, event->pid, event->status);
	if (verdict == NOT_WORTH_SAVING && !faults_any(&flight->faults, event->pid))
		return;
	process_pause(process);
	struct scene scene = {tracer_find_thread(flight->tracer, event->tid), .ends = true,
			      .status = event->status};
	siginfo_t info;
	find_cause(flight, process, fate, &scene, &info);
	if (!scene.thread)
		return;
	const struct fault *fault = find_unfinished_fault(flight, &scene);
	if (fault)
		scene.thread = tracer_find_thread(flight->tracer, fault->tid);
	AUTO_FREE char *reason = explain(&scene, fault);
	if (fault || verdict == SAVE_ALWAYS)
		save(flight, &scene);
	else if (verdict == SAVE_AS_SNAPSHOT)
		save_bounded(flight, &scene);
}

static void on_exiting(struct flight *flight, const struct event *event)
{
	struct process *process = thread_process(event->thread);
	bool alone = !process_next_thread(process, process_next_thread(process, NULL));
	if (alone || thread_registers(event->thread)->orig_rax != SYS_exit) {
		struct fate *fate = fate_of(flight, event->pid);
		if (!fate->judged)
			judge_end(flight, event, fate);
		fate->judged = true;
		fate->doomed = false;
	}
	faults_forget(&flight->faults, event->pid, event->tid);
	if (flight->triggers)
		triggers_forget(flight->triggers, event->pid, event->tid);
}

static void forget_program(struct flight *flight, pid_t pid)
{
	free((void *)(uintptr_t)map_get(&flight->fates, pid));
	map_remove(&flight->fates, pid);
	faults_forget(&flight->faults, pid, 0);
	if (flight->triggers)
		triggers_forget(flight->triggers, pid, 0);
}

static void on_breakpoint(struct flight *flight, const struct event *event)
{
	struct firing firing;
	if (flight->triggers && triggers_hit(flight->triggers, event->thread, &firing)) {
		flight_snapshot(flight, firing.thread, firing.reason);
		free(firing.reason);
	}
	thread_pass_breakpoint(event->thread);
}

/* The first process of a pid namespace outlives fatal signals for as long as it is traced. */
static bool release_survivor(struct flight *flight, const struct event *event)
{
	const struct fate *fate = (void *)(uintptr_t)map_get(&flight->fates, event->pid);
	if (!fate || !fate->doomed || (event->kind != EVENT_SIGNAL && event->kind != EVENT_STEPPED))
		return false;
	thread_resume(event->thread,
		      &(struct resume){.signal = event->kind == EVENT_SIGNAL ? event->signal : 0});
	process_detach(thread_process(event->thread));
	forget_program(flight, event->pid);
	return true;
}

bool flight_handle(struct flight *flight, const struct event *event)
{
	if (release_survivor(flight, event))
		return true;
	switch (event->kind) {
	case EVENT_SIGNAL:
		return on_signal(flight, event);
	case EVENT_BREAKPOINT:
		on_breakpoint(flight, event);
		break;
	case EVENT_STEPPED:
		faults_note_handler(&flight->faults, event->thread);
		break;
	case EVENT_EXITING:
		on_exiting(flight, event);
		break;
	case EVENT_EXEC:
		forget_program(flight, event->pid);
		if (flight->triggers)
			triggers_arm(flight->triggers, thread_process(event->thread));
		break;
	case EVENT_EXITED:
		if (!fate_of(flight, event->pid)->judged &&
		    judge_status(flight, event->pid, event->status) == SAVE_ALWAYS)
			notice("process %d ended out of sight, and is not saved. LeakSanitizer "
			       "makes trstub let go early; ASAN_OPTIONS=detect_leaks=0 turns it "
			       "off",
			       event->pid);
		forget_program(flight, event->pid);
		break;
	default:
		break;
	}
	return false;
}
