#include "server/record/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "server/process/modules.h"
#include "server/process/syscall_table.h"
#include "server/record/handover.h"
#include "server/record/thread_choice.h"
#include "server/record/untraceable.h"

struct recording {
	struct tracer *tracer;
	const struct recorder *recorder;
	const struct recorder *successor; /* see handover.h; or NULL */
	void *state;
	void *hardware_state;
	struct sink *sink;
	VECTOR(struct recording_observer *) observers;
	uint64_t size; /* or 0 for each recorder's default */
	struct program_choice programs;
	bool took_any;
	int stats_fd;
	int timer_fd; /* for handover.c, or -1 */
};

#define FORWARDS(i, count) (i)
#define BACKWARDS(i, count) ((count)-1 - (i))

/* Calls a hook, about a thread, of each observer that has it, in one of those two orders. */
#define NOTIFY(thread, order, hook, ...)                                                           \
	do {                                                                                       \
		const struct recording *all_ = recording_of(thread);                               \
		for (size_t i_ = 0, count_ = all_->observers.count; i_ < count_; i_++) {           \
			struct recording_observer *each_ =                                         \
				all_->observers.items[order(i_, count_)];                          \
			if (each_->hook)                                                           \
				each_->hook(each_, thread, ##__VA_ARGS__);                         \
		}                                                                                  \
	} while (0)

/* The best recorder comes first, and `step`, which always works, comes last. */
static const struct recorder *const recorders[] = {&pt_recorder, &bts_recorder, &soft_recorder,
						   &step_recorder};

struct thread_recording *thread_recording_of(struct thread *thread)
{
	struct thread_recording **data = &thread_layers(thread)->recording;
	if (!*data)
		*data = xcalloc(1, sizeof(struct thread_recording));
	return *data;
}

void thread_recording_watch(struct thread *thread, enum watch_reason reason, bool watched)
{
	unsigned *reasons = &thread_recording_of(thread)->watched;
	*reasons = watched ? *reasons | reason : *reasons & ~reason;
	thread_watch_calls(thread, *reasons);
}

struct process_stats *process_stats_of(struct process *process)
{
	struct process_stats **data = &process_layers(process)->stats;
	if (!*data)
		*data = xcalloc(1, sizeof(struct process_stats));
	return *data;
}

uint64_t recording_size(const struct thread *thread)
{
	const struct thread_recording *recorded = thread_layers(thread)->recording;
	if (!recorded || !recorded->size)
		return 0;
	return recorded->granted ? recorded->granted : recorded->size;
}

static struct recording *recording_of(const struct thread *thread)
{
	return tracer_layers(process_tracer(thread_process(thread)))->recording;
}

void **recorder_state(const struct tracer *tracer)
{
	return &tracer_layers(tracer)->recording->state;
}

void **recorder_hardware_state(const struct tracer *tracer)
{
	return &tracer_layers(tracer)->recording->hardware_state;
}

const struct recorder *recorder_successor(const struct tracer *tracer)
{
	return tracer_layers(tracer)->recording->successor;
}

int recorder_timer(const struct tracer *tracer)
{
	return tracer_layers(tracer)->recording->timer_fd;
}

static const struct recorder *recorder_for(const struct recording *recording,
					   const struct process *process)
{
	const struct process_stats *stats = process ? process_layers(process)->stats : NULL;
	return stats && stats->handed_over ? recording->successor : recording->recorder;
}

const struct recorder *recorder_of(const struct thread *thread)
{
	return recorder_for(recording_of(thread), thread_process(thread));
}

struct sink *sink_of(const struct thread *thread)
{
	return recording_of(thread)->sink;
}

void recording_observe(struct recording *recording, struct recording_observer *added)
{
	vector_push(&recording->observers, added);
}

/* The table gives shmdt only its first page, so a mapping of code that starts there stands for it.
 */
static struct range whole_segment(struct thread *thread, struct range first_page)
{
	const code_maps *modules = process_modules(thread_process(thread));
	vector_each(map, modules)
		if (map->range.begin == first_page.begin)
			return map->range;
	return first_page;
}

void recording_will_call(struct thread *thread)
{
	if (!recording_size(thread))
		return;
	struct syscall call = syscall_of(thread_registers(thread));
	if (call.number == SYS_prctl && call.arguments[0] == PR_SET_NAME)
		NOTIFY(thread, FORWARDS, renaming);
	struct range ranges[SYSCALL_MAX_RANGES] = {ALL_ADDRESSES};
	size_t count = syscall_is(&call, SYSCALL_EXECS);
	/* An mmap without MAP_FIXED replaces nothing, and how much shmat replaces is not known. */
	if (syscall_is(&call, SYSCALL_UNMAPS) && call.number != SYS_shmat &&
	    (call.number != SYS_mmap || call.arguments[3] & MAP_FIXED))
		count = syscall_ranges(&call, ranges);
	if (call.number == SYS_shmdt)
		ranges[0] = whole_segment(thread, ranges[0]);
	for (size_t i = 0; i < count && recording_size(thread); i++)
		if (ranges[i].begin < ranges[i].end)
			NOTIFY(thread, BACKWARDS, unmapping, ranges[i]);
	/* Memory that is no longer code may be unmapped unseen, so the sink hears of it now. */
	struct sink *sink = recording_size(thread) ? sink_of(thread) : NULL;
	if ((call.number == SYS_mprotect || call.number == SYS_pkey_mprotect) &&
	    !(call.arguments[2] & PROT_EXEC) && sink && sink->observer.unmapping &&
	    syscall_ranges(&call, ranges))
		sink->observer.unmapping(&sink->observer, thread, ranges[0]);
}

static uint64_t usable_size(uint64_t size)
{
	return power_of_two_ceiling(MIN(MAX(size, RECORDING_MIN_SIZE), RECORDING_MAX_SIZE));
}

static struct error *start_paused(struct recording *recording, struct thread *thread, uint64_t size,
				  struct thread *parent)
{
	if (!thread_is_live(thread))
		return error_errno(ESRCH, "cannot record thread %d", thread_tid(thread));
	bool fresh = !recording_size(thread);
	TRY(recorder_of(thread)->start(thread, size));
	process_stats_of(thread_process(thread))->recorded = true;
	if (!thread_is_live(thread))
		return NULL;
	thread_recording_of(thread)->size = size;
	if (recording->successor)
		handover_watch(thread);
	if (fresh)
		NOTIFY(thread, FORWARDS, started, parent);
	return NULL;
}

bool recording_skips(struct recording *recording, struct process *process)
{
	struct process_stats *stats = process_stats_of(process);
	if (stats->program == PROGRAM_UNDECIDED)
		stats->program =
			program_choice_takes(&recording->programs, process, &stats->started_as)
				? PROGRAM_TAKEN
				: PROGRAM_SKIPPED;
	recording->took_any |= stats->program == PROGRAM_TAKEN;
	return stats->program == PROGRAM_SKIPPED;
}

bool recording_took_any(const struct recording *recording)
{
	return recording->took_any;
}

struct error *recording_start(struct recording *recording, struct thread *thread, uint64_t size)
{
	if (!size && recording_size(thread))
		return NULL;
	thread_pause(thread);
	size = size ? usable_size(size) : recording->size ?: recorder_of(thread)->default_size;
	if (thread_is_live(thread) && recording_skips(recording, thread_process(thread)))
		thread_recording_of(thread)->deferred = size;
	else
		TRY(start_paused(recording, thread, size, NULL));
	untraceable_watch(thread, false);
	return NULL;
}

static void end_history(struct recording *recording, struct thread *thread)
{
	NOTIFY(thread, BACKWARDS, ending);
	thread_recording_drop_held(thread_recording_of(thread));
	thread_recording_of(thread)->size = thread_recording_of(thread)->handed = 0;
	thread_recording_watch(thread, WATCH_CODE, false);
	recorder_for(recording, thread_process(thread))->stop(thread);
}

void recording_stop(struct recording *recording, struct thread *thread)
{
	if (thread_layers(thread)->recording)
		thread_recording_of(thread)->deferred = 0;
	if (recording_size(thread))
		thread_pause(thread);
	if (!recording_size(thread))
		return;
	if (recording_is_whole(thread))
		recording_flush(thread);
	end_history(recording, thread);
}

struct error *recording_read(struct recording *recording, struct thread *thread,
			     const struct history_mark *since, history_fn *use, void *context)
{
	thread_pause(thread);
	if (!recording_size(thread))
		return error_new("thread %d is not being recorded", thread_tid(thread));
	return recorder_for(recording, thread_process(thread))->read(thread, since, use, context);
}

static void on_thread_created(struct thread *parent, struct thread *child)
{
	uint64_t size = thread_recording_of(parent)->size;
	struct process_stats *stats = process_stats_of(thread_process(child));
	stats->handed_over = process_stats_of(thread_process(parent))->handed_over;
	stats->program = process_stats_of(thread_process(parent))->program;
	thread_recording_of(child)->deferred = thread_recording_of(parent)->deferred;
	thread_recording_watch(child, WATCH_PTRACE,
			       thread_recording_of(parent)->watched & WATCH_PTRACE);
	if (size && error_report(start_paused(recording_of(parent), child, size, parent)))
		stats->unrecorded++;
}

static void end_program(struct thread *thread, bool skips_next)
{
	/* A hardware trace still holds the end of the old program. */
	if (recording_is_whole(thread) && recorder_of(thread)->mark)
		recorder_of(thread)->mark(thread);
	if (skips_next) {
		thread_recording_of(thread)->deferred = thread_recording_of(thread)->size;
		end_history(recording_of(thread), thread);
		return;
	}
	NOTIFY(thread, BACKWARDS, program_ended);
	NOTIFY(thread, FORWARDS, executed);
}

static void on_executed(struct thread *thread)
{
	struct thread_recording *recorded = thread_recording_of(thread);
	thread_recording_drop_held(recorded);
	recorded->handed = 0;
	process_stats_of(thread_process(thread))->program = PROGRAM_UNDECIDED;
	bool skips = recording_skips(recording_of(thread), thread_process(thread));
	if (recording_size(thread))
		end_program(thread, skips);
	if (!thread_is_live(thread))
		return;
	untraceable_watch(thread, true);
	/* A recorder may make system calls in the program as it starts, which this hook must not.
	 */
	thread_recording_watch(thread, WATCH_START, recorded->deferred && !skips);
}

static void on_going_on(struct thread *thread, const struct syscall *call)
{
	untraceable_going_on(thread, call);
	if (!thread_is_live(thread))
		return;
	struct thread_recording *recorded = thread_recording_of(thread);
	if (!(recorded->watched & WATCH_START) || recorded->watched & WATCH_PRIVILEGES)
		return;
	uint64_t size = recorded->deferred;
	recorded->deferred = 0;
	thread_recording_watch(thread, WATCH_START, false);
	if (size && error_report(start_paused(recording_of(thread), thread, size, NULL)))
		process_stats_of(thread_process(thread))->unrecorded++;
}

static void on_thread_gone(struct thread *thread)
{
	recording_stop(recording_of(thread), thread);
	free(thread_layers(thread)->recording);
	thread_layers(thread)->recording = NULL;
}

static void on_process_gone(struct process *process)
{
	struct recording *recording = tracer_layers(process_tracer(process))->recording;
	const char *recorder = recording_recorder_name(recording, process);
	AUTO_FREE struct process_stats *stats = process_stats_of(process);
	process_layers(process)->stats = NULL;
	if (recording->stats_fd >= 0 && stats->recorded &&
	    dprintf(recording->stats_fd,
		    "pid=%d recorder=%s blocks=%" PRIu64 " unrecorded=%" PRIu64 "\n",
		    process_pid(process), recorder, stats->blocks, stats->unrecorded) < 0)
		notice("cannot write to the --stats file: %s", strerror(errno));
}

static const struct observer observer = {
	.thread_created = on_thread_created,
	.executed = on_executed,
	.thread_gone = on_thread_gone,
	.process_gone = on_process_gone,
	.going_on = on_going_on,
};

static struct error *check(const struct recorder *recorder)
{
	return recorder->check ? recorder->check() : NULL;
}

const char *recording_recorder_at(size_t index)
{
	return index < ARRAY_SIZE(recorders) ? recorders[index]->name : NULL;
}

struct error *recording_check(size_t index)
{
	return check(recorders[index]);
}

bool recording_is_automatic(size_t index)
{
	return !recorders[index]->only_by_name;
}

static struct error *choose_named(const char *name, const struct recorder **chosen)
{
	CLEANUP(buffer_deinit) struct buffer names = {0};
	for (size_t i = 0; i < ARRAY_SIZE(recorders); i++) {
		*chosen = recorders[i];
		if (strcmp(name, recorders[i]->name) == 0)
			return error_wrap(check(*chosen), "cannot record with %s", name);
		buffer_printf(&names, ", %s", recorders[i]->name);
	}
	return error_new("there is no recorder named '%s'; choose one of auto%s", name,
			 buffer_text(&names));
}

static const struct recorder *choose_best(unsigned needs)
{
	for (size_t i = 0; i + 1 < ARRAY_SIZE(recorders); i++) {
		if (recorders[i]->only_by_name || (needs & ~recorders[i]->capabilities))
			continue;
		struct error *error = check(recorders[i]);
		if (!error)
			return recorders[i];
		if (recorders[i + 1] == &step_recorder)
			notice("%s; recording by single steps, which is very slow", error->message);
		error_free(error);
	}
	return &step_recorder;
}

bool recording_allows(const struct recording_options *options, enum recorder_capability capability)
{
	for (size_t i = 0; options->recorder && i < ARRAY_SIZE(recorders); i++)
		if (strcmp(options->recorder, recorders[i]->name) == 0)
			return recorders[i]->capabilities & capability;
	return true;
}

struct error *recording_create(struct tracer *tracer, const struct recording_options *options,
			       struct recording **result)
{
	const struct recorder *recorder;
	bool named = options->recorder && strcmp(options->recorder, "auto") != 0;
	if (named)
		TRY(choose_named(options->recorder, &recorder));
	else
		recorder = choose_best(options->needs);
	int stats_fd = -1;
	if (options->stats_path) {
		stats_fd =
			open(options->stats_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
		if (stats_fd < 0)
			return error_errno(errno, "cannot open %s for --stats",
					   options->stats_path);
	}

	struct recording *recording = xmalloc(sizeof(*recording));
	*recording = (struct recording){
		.tracer = tracer,
		.recorder = recorder,
		.sink = options->sink,
		.size = options->size ? usable_size(options->size) : 0,
		.programs = options->programs,
		.stats_fd = stats_fd,
		.timer_fd = -1,
	};
	if (!named && recorder->must_hand_over)
		recording->successor = choose_best(RECORDER_KEEPS_CODE);
	if (options->sink)
		recording_observe(recording, &options->sink->observer);
	*result = tracer_layers(tracer)->recording = recording;
	const struct recorder *driving = recording->successor ?: recorder;
	tracer_set_driver(tracer, driving->driver);
	if (driving->open)
		driving->open(tracer, options);
	tracer_observe(tracer, &observer);
	tracer_observe(tracer, &recorder->observer);
	if (!recording->successor)
		return NULL;
	tracer_observe(tracer, &recording->successor->observer);
	return handover_begin(tracer, &recording->timer_fd);
}

void recording_destroy(struct recording *recording)
{
	if (!recording)
		return;
	if (recording->state)
		(recording->successor ?: recording->recorder)->destroy(recording->state);
	if (recording->hardware_state)
		recording->recorder->destroy(recording->hardware_state);
	cleanup_close(&recording->timer_fd);
	vector_deinit(&recording->observers);
	cleanup_close(&recording->stats_fd);
	free(recording);
}

void recording_describe_cpu(const struct recording *recording, struct chunk_recording *about)
{
	if (recording->recorder->describe_cpu)
		recording->recorder->describe_cpu(about);
}

bool recording_can(const struct recording *recording, enum recorder_capability capability)
{
	return recording->recorder->capabilities & capability;
}

const char *recording_recorder_name(const struct recording *recording,
				    const struct process *process)
{
	return recorder_for(recording, process)->name;
}

bool recording_keeps_code(const struct recording *recording, const struct process *process)
{
	return recorder_for(recording, process)->capabilities & RECORDER_KEEPS_CODE;
}

void recording_describe(struct recording *recording, const struct thread_choice *choice,
			struct buffer *text)
{
	buffer_printf(text, "recorder: %s\n", recording->recorder->name);
	for (struct process *process = NULL;
	     (process = tracer_next_process(recording->tracer, process));) {
		const struct process_stats *stats = process_stats_of(process);
		buffer_printf(text, "process %d: blocks=%" PRIu64 " unrecorded=%" PRIu64 "\n",
			      process_pid(process), stats->blocks, stats->unrecorded);
		if (stats->reused)
			buffer_printf(text, "  blocks translated before: %" PRIu64 "\n",
				      stats->reused);
		if (stats->handed_over)
			buffer_printf(text, "  recorded by %s, because it can write its code\n",
				      recording->successor->name);
		for (struct thread *thread = NULL;
		     (thread = process_next_thread(process, thread));) {
			buffer_printf(text, "  thread %d: ", thread_tid(thread));
			if (recording_size(thread) && thread_choice_includes(choice, thread))
				buffer_printf(text, "recording, %" PRIu64 " KiB of history\n",
					      recording_size(thread) / 1024);
			else
				buffer_append_text(text, "not recording\n");
		}
	}
}
