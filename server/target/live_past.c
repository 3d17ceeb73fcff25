/* The live target with values: it captures each of its processes, gives each log a replayer, and
 * lets past.h show them. */
#include "server/process/modules.h"
#include "server/replay/capture/capture.h"
#include "server/target/live_internal.h"
#include "server/target/past.h"

struct live_past {
	struct target_write write;
	struct target_record record;
	struct capturer *capturer;
};

static struct error *write_general(struct target *target, pid_t tid,
				   const struct user_regs_struct *general)
{
	if (live_thread(target, tid))
		capture_will_write_registers(live_thread(target, tid));
	return live_write_ops.general(target, tid, general);
}

static struct error *write_xstate(struct target *target, pid_t tid, const struct buffer *xstate)
{
	TRY(live_write_ops.xstate(target, tid, xstate));
	capture_note_xstate(live_thread(target, tid));
	return NULL;
}

static enum values_state state(struct target *target, pid_t pid)
{
	struct process *process = live_process(target, pid);
	enum capture_state state = process ? capture_state(process) : CAPTURE_ENDED;
	return state == CAPTURE_ON        ? VALUES_IN_PRESENT
	       : state == CAPTURE_STOPPED ? VALUES_STOPPED
					  : VALUES_NONE;
}

/* Values need the threads to go on running translated. */
static void keep_recording(struct target *target, pid_t tid)
{
	struct thread *thread = live_thread(target, tid);
	if (thread && capture_state(thread_process(thread)) != CAPTURE_ON)
		live_record_ops.stop(target, tid);
}

static struct error *set_recording(struct target *target, pid_t pid, bool on)
{
	struct process *process = live_process(target, pid);
	if (!pid)
		capturer_end(live_of(target)->past->capturer);
	if (!process)
		return NULL;
	capture_switch(process, on);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (on)
			TRY(live_record_ops.start(target, thread_tid(thread), 0));
		else
			live_record_ops.stop(target, thread_tid(thread));
	return NULL;
}

static struct error *reach_present(struct target *target, pid_t pid, struct replayer **replayer)
{
	struct process *process = live_process(target, pid);
	*replayer = NULL;
	return process ? capture_reach_present(process, (void **)replayer) : NULL;
}

static bool is_code(struct target *target, pid_t pid, address_t address)
{
	struct process *process = live_process(target, pid);
	const code_maps *modules = process ? process_modules(process) : &(code_maps){0};
	vector_each(map, modules)
		if (range_contains(map->range, address))
			return true;
	return false;
}

static struct shortcut *on_log(void *context, void **replayer, int fd)
{
	struct live *live = context;
	if (fd < 0) {
		past_stop_replayer(live->target.past, *replayer);
		*replayer = NULL;
		return NULL;
	}
	const struct recording_options *options = &live->options.recording;
	struct replay_cache cache = {!options->no_cache, options->cache_size};
	if (error_report(replayer_start(fd, NULL, cache, (struct replayer **)replayer)))
		return NULL;
	error_report(tracer_watch(live->tracer, replayer_fd(*replayer)));
	return replayer_shortcut(*replayer);
}

struct error *live_past_create(struct live *live)
{
	static const struct past_source source = {reach_present, is_code, state, set_recording};
	if (!recording_can(live->recording, RECORDER_TRANSLATES) || live->options.threads)
		return error_new("--values needs the soft recorder, and every thread recorded");
	struct live_past *past = live->past = xmalloc(sizeof(*past));
	*past = (struct live_past){live_write_ops, live_record_ops};
	past->write.general = write_general;
	past->write.xstate = write_xstate;
	past->record.stop = keep_recording;
	live->target.write = &past->write;
	live->target.record = &past->record;
	past_create(&live->target, &source);
	TRY(capturer_create(live->tracer, on_log, live, &past->capturer));
	capturer_use_chaos(past->capturer, live->options.chaos);
	return NULL;
}

void live_past_destroy(struct live *live)
{
	if (!live->past)
		return;
	past_destroy(live->target.past);
	capturer_destroy(live->past->capturer);
	free(live->past);
}
