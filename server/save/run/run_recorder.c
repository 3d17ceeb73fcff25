#include "server/save/run/run_recorder.h"

#include <sys/syscall.h>

#include "base/clock.h"
#include "server/process/fatal.h"
#include "server/replay/capture/capture.h"
#include "server/replay/cpu.h"
#include "server/save/run/run_output.h"
#include "server/save/run/run_process.h"

#define TICK_NANOSECONDS 200000000
#define SYSCALL_BYTES 2

/* A run_thread is kept at recording_sink_data for each recorded thread. */
struct run_thread {
	struct run_process *process;
	pid_t tid;
	struct thread_name name;
	struct thread_stream *stream;
};

struct run_recorder {
	struct sink sink;
	struct run_recorder_options options;
	struct tracer *tracer;
	struct recording *recording;
	struct run_output *output;
	struct chunk_sink chunks;
	struct map processes; /* pid to struct run_process */
	pid_t first;          /* the first process to be recorded */
	uint64_t next_tick;   /* in CLOCK_MONOTONIC ns */
	bool leaving;         /* see run_recorder_leave */
	bool muted;           /* see run_recorder_keep_history */
};

static struct run_recorder *run_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct run_recorder, sink);
}

static struct run_thread *entry_of(struct thread *thread)
{
	return *recording_sink_data(thread);
}

static void write_thread(const struct run_recorder *run, enum chunk_type type,
			 const struct run_thread *entry)
{
	chunk_sink_take(run->chunks,
			&(struct chunk){type, .thread = {entry->process->pid, entry->tid,
							 trace_now(), entry->name.text}});
}

static void check_name(const struct run_recorder *run, struct run_thread *entry)
{
	struct thread_name name = thread_read_name(entry->tid);
	if (!*name.text || !strcmp(name.text, entry->name.text))
		return;
	entry->name = name;
	write_thread(run, CHUNK_THREAD_NAME, entry);
}

/* Describes the code of each process that has run, and with `flush`, writes out its history. */
static void catch_up(const struct run_recorder *run, bool flush)
{
	for (struct process *process = NULL;
	     (process = tracer_next_process(run->tracer, process));) {
		bool described = false;
		for (struct thread *thread = NULL;
		     (thread = process_next_thread(process, thread));) {
			struct run_thread *entry = entry_of(thread);
			if (entry && flush)
				recording_drain(thread);
			if (!entry || !(run->options.values ||
					run_output_has_pending(run->output, entry->stream)))
				continue;
			if (!described)
				run_process_describe_code(entry->process, process);
			described = true;
			if (flush) {
				check_name(run, entry);
				run_output_flush_stream(run->output, entry->stream);
			}
		}
	}
}

/* Describes the code of every process, because the record filter needs names for all the history in
 * a batch, whichever process made it. */
static void describe_for_filter(const struct run_recorder *run)
{
	if (run->options.filter)
		catch_up(run, false);
}

/* Returns the process's entry, and first describes the process if none of its threads is recorded.
 */
static struct run_process *add_process(struct run_recorder *run, struct process *process,
				       const struct thread *parent)
{
	pid_t pid = process_pid(process);
	struct run_process *entry = map_pointer(&run->processes, pid);
	if (entry && entry->threads)
		return entry;
	if (entry)
		run_process_end(entry, NULL);
	if (!run->first)
		run->first = pid;
	entry = xmalloc(sizeof(*entry));
	*entry = (struct run_process){run->chunks, run->recording, pid, pid == run->first};
	map_put(&run->processes, pid, (uintptr_t)entry);
	chunk_for_process(run->chunks, process, process_origin_of(process, parent), trace_now());
	run_process_describe_code(entry, process);
	return entry;
}

static void open_thread(const struct run_recorder *run, struct run_thread *entry, pid_t tid)
{
	entry->tid = tid;
	entry->name = thread_read_name(tid);
	struct chunk shown = {CHUNK_THREAD, .thread.tid = tid};
	if (run->options.rewrite)
		run->options.rewrite(run->options.context, &shown);
	entry->stream = run_output_open_stream(run->output, shown.thread.tid);
	write_thread(run, CHUNK_THREAD, entry);
}

static void on_started(struct recording_observer *observer, struct thread *thread,
		       struct thread *parent)
{
	struct run_recorder *run = CONTAINER_OF(observer, struct run_recorder, sink.observer);
	struct run_thread *entry = xcalloc(1, sizeof(*entry));
	entry->process = add_process(run, thread_process(thread), parent);
	entry->process->threads++;
	open_thread(run, entry, thread_tid(thread));
	*recording_sink_data(thread) = entry;
	run_process_describe_stack(entry->process, thread, parent);
}

static void on_ending(struct recording_observer *observer, struct thread *thread)
{
	struct run_recorder *run = CONTAINER_OF(observer, struct run_recorder, sink.observer);
	AUTO_FREE struct run_thread *entry = entry_of(thread);
	*recording_sink_data(thread) = NULL;
	bool replaced = recording_ends_at_exec(thread);
	if ((!--entry->process->threads || run->options.filter) && !replaced)
		run_process_describe_code(entry->process, thread_process(thread));
	describe_for_filter(run);
	if (!replaced)
		check_name(run, entry);
	run_output_close_stream(run->output, entry->stream);
	entry->process->last_seen = trace_now();
	if (!run->leaving)
		write_thread(run, CHUNK_THREAD_END, entry);
}

/* A thread that is not the leader takes the leader's id, and so counts as a new one. */
static void on_executed(struct recording_observer *observer, struct thread *thread)
{
	struct run_recorder *run = CONTAINER_OF(observer, struct run_recorder, sink.observer);
	struct run_thread *entry = entry_of(thread);
	bool same = entry->tid == thread_tid(thread);
	*recording_sink_data(thread) = NULL; /* the old history's code is no longer mapped */
	describe_for_filter(run);
	*recording_sink_data(thread) = entry;
	if (same && !run->options.values) {
		run_output_exec_stream(run->output, entry->stream);
	} else if (!same) {
		run_output_close_stream(run->output, entry->stream);
		write_thread(run, CHUNK_THREAD_END, entry);
	}
	chunk_for_process(run->chunks, thread_process(thread), PROCESS_EXECUTED, trace_now());
	if (same)
		check_name(run, entry);
	else
		open_thread(run, entry, thread_tid(thread));
	entry->process->described = 0;
	run_process_describe_code(entry->process, thread_process(thread));
}

/* Pauses a process, and writes out all of its history so far. */
static void flush_process(const struct run_recorder *run, struct process *process)
{
	process_pause(process);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));) {
		if (entry_of(thread)) {
			recording_flush(thread);
			run_output_flush_stream(run->output, entry_of(thread)->stream);
		}
	}
	describe_for_filter(run);
	run_output_filter_batch(run->output);
}

/* All history that ran in a file must be written before the file is unmapped. Generated code has no
 * names to lose, so it is not worth stopping the other threads for. */
static void on_unmapping(struct recording_observer *observer, struct thread *thread,
			 struct range range)
{
	struct run_recorder *run = CONTAINER_OF(observer, struct run_recorder, sink.observer);
	struct run_thread *entry = entry_of(thread);
	struct process *process = thread_process(thread);
	const code_maps *modules = run_process_describe_code(entry->process, process);
	if (range.end == UINT64_MAX) {
		check_name(run, entry);
		entry->stream->after_call = thread_registers(thread)->rip + SYSCALL_BYTES;
		return;
	}
	bool has_code = false, has_file = false;
	vector_each(map, modules) {
		bool goes = range_overlaps(map->range, range);
		has_code |= goes;
		has_file |= goes && code_map_is_file(map);
	}
	if (has_file)
		flush_process(run, process);
	if (has_code)
		chunk_for_unmapping(run->chunks, process_pid(process), range);
	process_forget_modules(process, range);
}

static void on_renaming(struct recording_observer *observer, struct thread *thread)
{
	check_name(CONTAINER_OF(observer, struct run_recorder, sink.observer), entry_of(thread));
}

static void on_words(struct sink *sink, void *data, const struct path_table *paths,
		     const uint32_t *words, size_t count)
{
	const struct run_thread *entry = data;
	if (entry)
		run_output_words(run_of(sink)->output, entry->stream, paths, words, count);
}

static void on_sweeping(struct sink *sink, const struct path_table *paths)
{
	run_output_sweeping(run_of(sink)->output, paths);
}

static void on_piece(struct sink *sink, void *data, const struct chunk *chunk)
{
	const struct run_thread *entry = data;
	if (entry)
		entry->stream->hardware = true;
	run_output_piece(run_of(sink)->output, chunk);
}

struct run_recorder *run_recorder_create(const struct run_recorder_options *options)
{
	struct run_recorder *run = xcalloc(1, sizeof(*run));
	run->options = *options;
	run->sink = (struct sink){.whole = !options->values,
				  .no_history = options->values,
				  .timed_calls = options->timed_calls,
				  .observer.started = on_started,
				  .observer.ending = on_ending,
				  .observer.executed = on_executed,
				  .observer.unmapping = on_unmapping,
				  .observer.renaming = on_renaming,
				  .words = on_words,
				  .sweeping = on_sweeping,
				  .piece = on_piece};
	return run;
}

struct sink *run_recorder_sink(struct run_recorder *run)
{
	return &run->sink;
}

/* Reading the counter is nearly all that a stamp costs. The best of a few tries leaves out those in
 * which we lost the CPU. */
static uint32_t measure_stamp_cost(void)
{
	const int stamps = 64;
	uint64_t best = UINT64_MAX;
	for (int try = 0; try < 16; try++) {
		uint64_t first = __builtin_ia32_rdtsc(), last = first;
		for (int i = 0; i < stamps; i++)
			last = __builtin_ia32_rdtsc();
		best = MIN(best, last - first);
	}
	return (uint32_t)(best / stamps);
}

static void take_rewritten(void *context, const struct chunk *chunk)
{
	const struct run_recorder *run = context;
	struct chunk copy = *chunk;
	if (run->options.rewrite(run->options.context, &copy))
		chunk_sink_take(run_output_descriptions(run->output), &copy);
}

void run_recorder_begin(struct run_recorder *run, struct tracer *tracer,
			struct recording *recording, int fd)
{
	const struct run_recorder_options *options = &run->options;
	run->tracer = tracer;
	run->recording = recording;
	run->output = run_output_create(fd, options->filter);
	run_output_mute(run->output, run->muted);
	run->chunks = options->rewrite ? (struct chunk_sink){take_rewritten, run}
				       : run_output_descriptions(run->output);
	run->next_tick = clock_nanoseconds() + TICK_NANOSECONDS;
	tracer_policy(tracer)->pass_signals &= ~CORE_DUMPING_SIGNALS;
	bool stamps = options->timed_calls && recording_can(recording, RECORDER_TRANSLATES);
	bool has_clock = recording_can(recording, RECORDER_HAS_CLOCK);
	chunk_for_recording(
		run->chunks, recording,
		(struct chunk_recording){.left_out = options->left_out,
					 .threads = options->threads,
					 .whole = true,
					 .timed_calls = options->timed_calls && has_clock,
					 .stamp_cost = stamps ? measure_stamp_cost() : 0,
					 .only_values = options->values});
	tracer_policy(tracer)->exiting_events |= options->values;
	if (options->values)
		chunk_for_cpu(run->chunks);
}

static bool ends_process(struct thread *thread)
{
	const struct process *process = thread_process(thread);
	return thread_registers(thread)->orig_rax != SYS_exit ||
	       !process_next_thread(process, process_next_thread(process, NULL));
}

void run_recorder_observe(struct run_recorder *run, const struct event *event)
{
	struct run_process *entry = map_pointer(&run->processes, event->pid);
	if (entry && event->kind == EVENT_SIGNAL) {
		error_free(thread_read_siginfo(event->thread, &entry->last_signal));
		entry->signalled_tid = event->tid;
	} else if (run->options.values && event->kind == EVENT_EXITING &&
		   ends_process(event->thread)) {
		capture_finish(thread_process(event->thread));
	} else if (entry && event->kind == EVENT_EXITED) {
		map_remove(&run->processes, event->pid);
		run_process_end(entry, event);
	}
}

uint64_t run_recorder_tick(struct run_recorder *run)
{
	bool due = clock_nanoseconds() >= run->next_tick;
	if (due || run_output_is_full(run->output)) {
		catch_up(run, due);
		run_output_filter_batch(run->output);
	}
	if (due)
		run->next_tick = clock_nanoseconds() + TICK_NANOSECONDS;
	return run->next_tick;
}

struct chunk_sink run_recorder_chunks(struct run_recorder *run)
{
	return run->chunks;
}

void run_recorder_keep_history(struct run_recorder *run, bool keep)
{
	bool changes = run->muted == keep;
	run->muted = !keep;
	if (!changes || !run->output)
		return;
	for (struct process *process = NULL;
	     (process = tracer_next_process(run->tracer, process));) {
		struct run_process *entry = map_pointer(&run->processes, process_pid(process));
		if (entry)
			run_process_describe_code(entry, process);
		flush_process(run, process);
	}
	run_output_mute(run->output, run->muted);
}

int run_recorder_failure(struct run_recorder *run)
{
	return run_output_failure(run->output);
}

void run_recorder_leave(struct run_recorder *run)
{
	for (struct process *process = NULL;
	     run->options.values && (process = tracer_next_process(run->tracer, process));)
		capture_finish(process);
	run->leaving = true;
}

struct error *run_recorder_finish(struct run_recorder *run)
{
	map_each(struct run_process, entry, &run->processes)
		run_process_end(entry, NULL);
	struct error *error = run->output ? run_output_finish(run->output) : NULL;
	map_deinit(&run->processes);
	free(run);
	return error;
}
