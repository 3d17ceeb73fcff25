/* The live target's capability to record threads, and to save a process at the client's request. */
#include <errno.h>

#include "base/printable.h"
#include "base/units.h"
#include "server/save/core/save.h"
#include "server/target/live_internal.h"

static bool is_signalled(struct thread *thread, siginfo_t *info)
{
	if (thread_is_resumed(thread) || thread_last_event(thread)->kind != EVENT_SIGNAL)
		return false;
	struct error *error = thread_read_siginfo(thread, info);
	error_free(error);
	return !error;
}

/* Pauses the process and describes the moment to save. The snapshot is about the thread that has
 * stopped for a signal, if there is one, and otherwise about `tid`. */
static struct error *describe_snapshot(struct process *process, pid_t tid,
				       struct snapshot *snapshot, siginfo_t *info)
{
	if (process)
		process_pause(process);
	*snapshot = (struct snapshot){.reason = "saved from a debugger"};
	for (struct thread *thread = NULL;
	     process && (thread = process_next_thread(process, thread));) {
		if (is_signalled(thread, info)) {
			snapshot->thread = thread;
			snapshot->signal = info;
			break;
		}
		if (!snapshot->thread || thread_tid(thread) == tid)
			snapshot->thread = thread;
	}
	return snapshot->thread ? NULL : error_errno(ESRCH, "thread %d", tid);
}

struct error *live_read_trace(struct target *target, pid_t pid, struct buffer *trace)
{
	struct live *live = live_of(target);
	struct snapshot snapshot;
	siginfo_t info;
	TRY(describe_snapshot(tracer_find_process(live->tracer, pid), pid, &snapshot, &info));
	core_trace_write(live->core_trace, live->recording, &snapshot, trace);
	return NULL;
}

static struct error *save_process(struct target *target, pid_t tid, const char *path,
				  struct buffer *text)
{
	struct live *live = live_of(target);
	const struct thread *thread = tracer_find_thread(live->tracer, tid);
	struct snapshot snapshot;
	siginfo_t info;
	TRY(describe_snapshot(thread ? thread_process(thread) : NULL, tid, &snapshot, &info));
	CLEANUP(output_deinit) struct output output;
	TRY(output_init(&output, path));
	CLEANUP(saved_core_deinit) struct saved_core saved = {0};
	TRY(save_core(&saved, live->core_trace, live->recording, &snapshot, &output));
	AUTO_FREE char *shown = printable(saved.path);
	buffer_printf(text, "Saved %s (%s%s)%s.\n", shown, units_format_size(saved.file.size).text,
		      saved_core_lack(&saved, &snapshot),
		      recording_size(snapshot.thread)
			      ? ""
			      : ", with no history: 'record btrace' starts one");
	return NULL;
}

static struct error *start_recording(struct target *target, pid_t tid, uint64_t size)
{
	struct thread *thread = NULL;
	TRY(live_get_thread(target, tid, &thread));
	return thread_choice_start(live_of(target)->choice, thread, size);
}

static void stop_recording(struct target *target, pid_t tid)
{
	struct thread *thread = live_thread(target, tid);
	if (thread)
		thread_choice_stop(live_of(target)->choice, thread);
}

static struct error *pick_threads(struct target *target, const char *glob, bool on,
				  struct buffer *text)
{
	return thread_choice_pick(live_of(target)->choice, glob, on, text);
}

const struct target_record live_record_ops = {
	.start = start_recording,
	.stop = stop_recording,
	.pick_threads = pick_threads,
	.save_core = save_process,
};
