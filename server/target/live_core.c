/* Saving a live process at the client's request. */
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

/* About the thread that has stopped for a signal, if one has, and otherwise about `tid`. */
static struct error *set_scene(struct process *process, pid_t tid, struct scene *scene,
			       siginfo_t *info)
{
	if (process)
		process_pause(process);
	*scene = (struct scene){.reason = "saved from a debugger"};
	for (struct thread *thread = NULL;
	     process && (thread = process_next_thread(process, thread));) {
		if (is_signalled(thread, info)) {
			scene->thread = thread;
			scene->signal = info;
			break;
		}
		if (!scene->thread || thread_tid(thread) == tid)
			scene->thread = thread;
	}
	return scene->thread ? NULL : error_errno(ESRCH, "thread %d", tid);
}

struct error *live_read_trace(struct target *target, pid_t pid, struct buffer *trace)
{
	struct live *live = live_of(target);
	struct scene scene;
	siginfo_t info;
	TRY(set_scene(tracer_find_process(live->tracer, pid), pid, &scene, &info));
	tails_set_choice(live->tails, live->choice);
	tails_write(live->tails, live->recording, &scene, trace);
	return NULL;
}

struct error *live_save_core(struct target *target, pid_t tid, const char *path,
			     struct buffer *text)
{
	struct live *live = live_of(target);
	const struct thread *thread = tracer_find_thread(live->tracer, tid);
	struct scene scene;
	siginfo_t info;
	TRY(set_scene(thread ? thread_process(thread) : NULL, tid, &scene, &info));
	CLEANUP(output_deinit) struct output output;
	TRY(output_init(&output, path));
	CLEANUP(saved_core_deinit) struct saved_core saved = {0};
	tails_set_choice(live->tails, live->choice);
	TRY(save_core(&saved, live->tails, live->recording, &scene, &output));
	AUTO_FREE char *shown = printable(saved.path);
	buffer_printf(text, "Saved %s (%s%s)%s.\n", shown, units_format_size(saved.file.size).text,
		      saved_core_lack(&saved, &scene),
		      recording_size(scene.thread)
			      ? ""
			      : ", with no history: 'record btrace' starts one");
	return NULL;
}
