#include "server/save/run/run_recorder.h"

#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/map.h"
#include "server/process/fatal.h"
#include "server/save/run/run_output.h"

#define TICK_NANOSECONDS 200000000
#define SYSCALL_BYTES 2

struct run_process {
	pid_t pid;
	size_t threads;
	uint64_t described; /* the highest serial of a mapping that has been written */
	uint64_t last_seen;
	siginfo_t last_signal;
	pid_t signalled_tid;
	struct unwinder *unwinder; /* while an attach goes through the threads */
};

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
	pid_t first;
	uint64_t next_tick;
	bool leaving;
	bool muted;
};

static struct run_recorder *run_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct run_recorder, sink);
}

static struct run_thread *entry_of(struct thread *thread)
{
	return *recording_sink_data(thread);
}

static struct run_process *find_process(const struct run_recorder *run, pid_t pid)
{
	return (void *)(uintptr_t)map_get(&run->processes, pid);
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

/* A mapping may be written after history that ran in it, so new ones are looked for only when
 * history is flushed, and before any goes. */
static const code_maps *describe_new_code(const struct run_recorder *run, struct run_process *entry,
					  struct process *process)
{
	const code_maps *modules = process_modules(process);
	uint64_t known = entry->described;
	vector_each(map, modules) {
		if (map->serial > known)
			chunk_for_code(run->chunks, run->recording, entry->pid, map, process);
		entry->described = MAX(entry->described, map->serial);
	}
	return modules;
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
			if (!entry || !run_output_has_pending(run->output, entry->stream))
				continue;
			if (!described)
				describe_new_code(run, entry->process, process);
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

static void end_process(struct run_recorder *run, struct run_process *entry,
			struct chunk_process_end end)
{
	end.pid = entry->pid;
	chunk_sink_take(run->chunks, &(struct chunk){CHUNK_PROCESS_END, .process_end = end});
	map_remove(&run->processes, entry->pid);

	unwinder_destroy(&entry->unwinder);
	free(entry);
}

static void end_as_detached(struct run_recorder *run, struct run_process *entry)
{
	end_process(run, entry,
		    (struct chunk_process_end){.time = entry->last_seen, .detached = true});
}

static struct run_process *add_process(struct run_recorder *run, struct process *process,
				       const struct thread *parent)
{
	pid_t pid = process_pid(process);
	struct run_process *entry = find_process(run, pid);
	if (entry && entry->threads)
		return entry;
	if (entry)
		end_as_detached(run, entry);
	entry = xcalloc(1, sizeof(*entry));
	entry->pid = pid;
	map_put(&run->processes, pid, (uintptr_t)entry);
	if (!run->first)
		run->first = pid;
	chunk_for_process(run->chunks, process, process_origin_of(process, parent), trace_now());
	describe_new_code(run, entry, process);
	return entry;
}

/* Returns whether a thread's history starts inside calls that it does not show. That is so for a
 * thread that was attached to, and for the child of a fork. The child of a vfork is about to exec,
 * and does not count. */
static bool has_open_calls(struct thread *thread, struct thread *parent)
{
	if (!parent)
		return process_was_attached(thread_process(thread));
	const struct user_regs_struct *at_fork = thread_registers(parent);
	return at_fork->orig_rax != SYS_vfork && at_fork->rsp == thread_registers(thread)->rsp;
}

static void open_thread(const struct run_recorder *run, struct run_thread *entry, pid_t tid)
{
	entry->tid = tid;
	entry->name = thread_read_name(tid);
	entry->stream = run_output_open_stream(run->output, tid);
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
	if (!has_open_calls(thread, parent))
		return;
	CLEANUP(backtrace_deinit)
	struct backtrace stack = thread_unwind_at_start(thread, &entry->process->unwinder);
	chunk_for_stack(run->chunks, thread_tid(thread), &stack);
}

static void on_ending(struct recording_observer *observer, struct thread *thread)
{
	struct run_recorder *run = CONTAINER_OF(observer, struct run_recorder, sink.observer);
	AUTO_FREE struct run_thread *entry = entry_of(thread);
	*recording_sink_data(thread) = NULL;
	if (!--entry->process->threads || run->options.filter)
		describe_new_code(run, entry->process, thread_process(thread));
	describe_for_filter(run);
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
	if (same) {
		run_output_exec_stream(run->output, entry->stream);
	} else {
		run_output_close_stream(run->output, entry->stream);
		write_thread(run, CHUNK_THREAD_END, entry);
	}
	chunk_for_process(run->chunks, thread_process(thread), PROCESS_EXECUTED, trace_now());
	if (same)
		check_name(run, entry);
	else
		open_thread(run, entry, thread_tid(thread));

	describe_new_code(run, entry->process, thread_process(thread));
}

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

/* Generated code has no names to lose, so it is not worth stopping the other threads for. */
static void on_unmapping(struct recording_observer *observer, struct thread *thread,
			 struct range range)
{
	struct run_recorder *run = CONTAINER_OF(observer, struct run_recorder, sink.observer);
	struct run_thread *entry = entry_of(thread);
	struct process *process = thread_process(thread);
	const code_maps *modules = describe_new_code(run, entry->process, process);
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
	(void)data;
	run_output_piece(run_of(sink)->output, chunk);
}

struct run_recorder *run_recorder_create(const struct run_recorder_options *options)
{
	struct run_recorder *run = xcalloc(1, sizeof(*run));
	run->options = *options;
	run->sink = (struct sink){.whole = true,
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

void run_recorder_begin(struct run_recorder *run, struct tracer *tracer,
			struct recording *recording, int fd)
{
	const struct run_recorder_options *options = &run->options;
	run->tracer = tracer;
	run->recording = recording;
	run->output = run_output_create(fd, options->filter);
	run_output_mute(run->output, run->muted);
	run->chunks = run_output_descriptions(run->output);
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
					 .stamp_cost = stamps ? measure_stamp_cost() : 0});
}

/* Views put a thread that took a signal first. So for any process but the first, a signal that
 * dumps no core, such as SIGPIPE or SIGTERM, is left out. */
static void write_fatal_signal(const struct run_recorder *run, const struct run_process *entry,
			       int number)
{
	if (entry->pid != run->first && !signal_dumps_core(number))
		return;
	bool seen = entry->last_signal.si_signo == number;
	chunk_for_signal(run->chunks, seen ? entry->signalled_tid : entry->pid,
			 seen ? &entry->last_signal : &(siginfo_t){.si_signo = number},
			 entry->last_seen);
}

void run_recorder_observe(struct run_recorder *run, const struct event *event)
{
	struct run_process *entry = find_process(run, event->pid);
	if (entry && event->kind == EVENT_SIGNAL) {
		error_free(thread_read_siginfo(event->thread, &entry->last_signal));
		entry->signalled_tid = event->tid;
	} else if (entry && event->kind == EVENT_EXITED) {
		if (WIFSIGNALED(event->status))
			write_fatal_signal(run, entry, WTERMSIG(event->status));
		end_process(
			run, entry,
			(struct chunk_process_end){.time = trace_now(), .status = event->status});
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
		struct run_process *entry = find_process(run, process_pid(process));
		if (entry)
			describe_new_code(run, entry, process);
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
	run->leaving = true;
}

struct error *run_recorder_finish(struct run_recorder *run)
{
	CLEANUP(map_deinit) struct map left = map_copy(&run->processes);
	for (size_t i = 0; i < left.capacity; i++)
		if (left.slots[i].value)
			end_as_detached(run, find_process(run, (pid_t)left.slots[i].key));
	struct error *error = run->output ? run_output_finish(run->output) : NULL;
	map_deinit(&run->processes);
	free(run);
	return error;
}
