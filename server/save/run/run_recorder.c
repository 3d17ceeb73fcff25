#include "server/save/run/run_recorder.h"

#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/map.h"
#include "server/process/fatal.h"
#include "server/save/run/run_output.h"

#define TICK_NANOSECONDS 200000000
#define SYSCALL_BYTES 2

struct process_entry {
	pid_t pid;
	size_t threads;
	code_maps described;
	uint64_t last_seen;
	siginfo_t last_signal;
	pid_t signalled_tid;
	struct unwinder *unwinder; /* while an attach goes through the threads */
};

struct thread_entry {
	struct process_entry *process;
	pid_t tid;
	struct thread_name name;
	struct strand *strand;
};

struct run_recorder {
	struct sink sink;
	struct run_recorder_options options;
	struct tracer *tracer;
	struct recording *recording;
	struct spool *spool;
	struct chunk_sink chunks;
	struct map processes; /* pid to struct process_entry */
	pid_t first;
	uint64_t next_tick;
	bool leaving;
	bool muted;
};

static struct run_recorder *run_recorder_of(struct sink *sink)
{
	return CONTAINER_OF(sink, struct run_recorder, sink);
}

static struct thread_entry *entry_of(struct thread *thread)
{
	return *recording_sink_data(thread);
}

static struct process_entry *find_process(const struct run_recorder *run_recorder, pid_t pid)
{
	return (void *)(uintptr_t)map_get(&run_recorder->processes, pid);
}

static void write_thread(const struct run_recorder *run_recorder, enum chunk_type type,
			 const struct thread_entry *entry)
{
	chunk_sink_take(run_recorder->chunks,
			&(struct chunk){type, .thread = {entry->process->pid, entry->tid,
							 trace_now(), entry->name.text}});
}

static void check_name(const struct run_recorder *run_recorder, struct thread_entry *entry)
{
	struct thread_name name = thread_read_name(entry->tid);
	if (!*name.text || !strcmp(name.text, entry->name.text))
		return;
	entry->name = name;
	write_thread(run_recorder, CHUNK_THREAD_NAME, entry);
}

static bool is_described(const struct process_entry *entry, const struct code_map *map)
{
	vector_each(known, &entry->described)
		if (known->inode == map->inode && known->range.begin <= map->range.begin &&
		    map->range.end <= known->range.end &&
		    (!map->inode ||
		     known->range.begin - known->offset == map->range.begin - map->offset))
			return true;
	return false;
}

/* Returns whether any was. What is left of one outside the range will be described again. */
static bool forget_described(struct process_entry *entry, struct range range)
{
	size_t before = entry->described.count;
	for (size_t i = before; i-- > 0;) {
		if (range_overlaps(entry->described.items[i].range, range)) {
			free(entry->described.items[i].path);
			vector_remove(&entry->described, i);
		}
	}
	return entry->described.count < before;
}

/* A mapping may be written after history that ran in it, so new ones are looked for only when
 * history is flushed, and before any goes. */
static void describe_new_code(const struct run_recorder *run_recorder, struct process_entry *entry,
			      struct process *process)
{
	CLEANUP(code_maps_deinit) code_maps now = {0};
	code_maps_read(&now, process, ALL_ADDRESSES, false);
	bool any = false;
	vector_each(map, &now)
		any |= !is_described(entry, map);
	code_maps_deinit(&now);
	if (any)
		code_maps_read(&now, process, ALL_ADDRESSES, true);
	vector_each(map, &now) {
		if (is_described(entry, map))
			continue;
		forget_described(entry, map->range);
		chunk_for_code(run_recorder->chunks, run_recorder->recording, entry->pid, map,
			       process);
		vector_push(&entry->described, *map);
		map->path = NULL;
	}
}

/* Describes the code of each process that has run, and with `flush`, writes out its history. */
static void catch_up(const struct run_recorder *run_recorder, bool flush)
{
	for (struct process *process = NULL;
	     (process = tracer_next_process(run_recorder->tracer, process));) {
		bool described = false;
		for (struct thread *thread = NULL;
		     (thread = process_next_thread(process, thread));) {
			struct thread_entry *entry = entry_of(thread);
			if (entry && flush)
				recording_drain(thread);
			if (!entry || !spool_has_news(run_recorder->spool, entry->strand))
				continue;
			if (!described)
				describe_new_code(run_recorder, entry->process, process);
			described = true;
			if (flush) {
				check_name(run_recorder, entry);
				spool_flush_strand(run_recorder->spool, entry->strand);
			}
		}
	}
}

/* The sieve needs names for all the history that it is given, whichever process made it. */
static void prepare_sieve(const struct run_recorder *run_recorder)
{
	if (run_recorder->options.filter)
		catch_up(run_recorder, false);
}

static void end_process(struct run_recorder *run_recorder, struct process_entry *entry,
			struct chunk_process_end end)
{
	end.pid = entry->pid;
	chunk_sink_take(run_recorder->chunks,
			&(struct chunk){CHUNK_PROCESS_END, .process_end = end});
	map_remove(&run_recorder->processes, entry->pid);
	code_maps_deinit(&entry->described);
	unwinder_destroy(&entry->unwinder);
	free(entry);
}

static void end_as_detached(struct run_recorder *run_recorder, struct process_entry *entry)
{
	end_process(run_recorder, entry,
		    (struct chunk_process_end){.time = entry->last_seen, .detached = true});
}

static struct process_entry *add_process(struct run_recorder *run_recorder, struct process *process,
					 bool forked)
{
	pid_t pid = process_pid(process);
	struct process_entry *entry = find_process(run_recorder, pid);
	if (entry && entry->threads)
		return entry;
	if (entry)
		end_as_detached(run_recorder, entry);
	entry = xcalloc(1, sizeof(*entry));
	entry->pid = pid;
	map_put(&run_recorder->processes, pid, (uintptr_t)entry);
	if (!run_recorder->first)
		run_recorder->first = pid;
	enum process_origin origin =
		process_was_attached(process) ? PROCESS_ATTACHED : PROCESS_LAUNCHED;
	chunk_for_process(run_recorder->chunks, process, forked ? PROCESS_FORKED : origin,
			  trace_now());
	describe_new_code(run_recorder, entry, process);
	return entry;
}

/* The child of a fork goes on in its parent's calls. One of vfork is about to exec. */
static bool has_open_calls(struct thread *thread, struct thread *parent)
{
	if (!parent)
		return process_was_attached(thread_process(thread));
	const struct user_regs_struct *elder = thread_registers(parent);
	return elder->orig_rax != SYS_vfork && elder->rsp == thread_registers(thread)->rsp;
}

static void write_stack(const struct run_recorder *run_recorder, struct process_entry *entry,
			struct thread *thread)
{
	if (!entry->unwinder)
		entry->unwinder = unwinder_create(thread_process(thread));
	CLEANUP(backtrace_deinit) struct backtrace stack = unwinder_read(entry->unwinder, thread);
	chunk_for_stack(run_recorder->chunks, thread_tid(thread), &stack);
	if (!process_next_thread(thread_process(thread), thread))
		unwinder_destroy(&entry->unwinder);
}

static void open_thread(const struct run_recorder *run_recorder, struct thread_entry *entry,
			pid_t tid)
{
	entry->tid = tid;
	entry->name = thread_read_name(tid);
	entry->strand = spool_open_strand(run_recorder->spool, tid);
	write_thread(run_recorder, CHUNK_THREAD, entry);
}

static void on_started(struct recording_observer *observer, struct thread *thread,
		       struct thread *parent)
{
	struct run_recorder *run_recorder =
		CONTAINER_OF(observer, struct run_recorder, sink.observer);
	struct thread_entry *entry = xcalloc(1, sizeof(*entry));
	entry->process = add_process(run_recorder, thread_process(thread), parent);
	entry->process->threads++;
	open_thread(run_recorder, entry, thread_tid(thread));
	*recording_sink_data(thread) = entry;
	if (has_open_calls(thread, parent))
		write_stack(run_recorder, entry->process, thread);
}

static void on_ending(struct recording_observer *observer, struct thread *thread)
{
	struct run_recorder *run_recorder =
		CONTAINER_OF(observer, struct run_recorder, sink.observer);
	AUTO_FREE struct thread_entry *entry = entry_of(thread);
	*recording_sink_data(thread) = NULL;
	if (!--entry->process->threads || run_recorder->options.filter)
		describe_new_code(run_recorder, entry->process, thread_process(thread));
	prepare_sieve(run_recorder);
	check_name(run_recorder, entry);
	spool_close_strand(run_recorder->spool, entry->strand);
	entry->process->last_seen = trace_now();
	if (!run_recorder->leaving)
		write_thread(run_recorder, CHUNK_THREAD_END, entry);
}

/* A thread that is not the leader takes the leader's id, and so counts as a new one. */
static void on_executed(struct recording_observer *observer, struct thread *thread)
{
	struct run_recorder *run_recorder =
		CONTAINER_OF(observer, struct run_recorder, sink.observer);
	struct thread_entry *entry = entry_of(thread);
	bool same = entry->tid == thread_tid(thread);
	*recording_sink_data(thread) = NULL; /* its maps are the new program's already */
	prepare_sieve(run_recorder);
	*recording_sink_data(thread) = entry;
	if (same) {
		spool_exec_strand(run_recorder->spool, entry->strand);
	} else {
		spool_close_strand(run_recorder->spool, entry->strand);
		write_thread(run_recorder, CHUNK_THREAD_END, entry);
	}
	chunk_for_process(run_recorder->chunks, thread_process(thread), PROCESS_EXECUTED,
			  trace_now());
	if (same)
		check_name(run_recorder, entry);
	else
		open_thread(run_recorder, entry, thread_tid(thread));
	code_maps_deinit(&entry->process->described);
	describe_new_code(run_recorder, entry->process, thread_process(thread));
}

static bool holds_file(const struct process_entry *entry, struct range range)
{
	vector_each(map, &entry->described)
		if (code_map_is_file(map) && range_overlaps(map->range, range))
			return true;
	return false;
}

static void flush_process(const struct run_recorder *run_recorder, struct process *process)
{
	process_pause(process);
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));) {
		if (entry_of(thread)) {
			recording_flush(thread);
			spool_flush_strand(run_recorder->spool, entry_of(thread)->strand);
		}
	}
	prepare_sieve(run_recorder);
	spool_sift(run_recorder->spool);
}

/* Generated code has no names to lose, so it is not worth stopping the other threads for. */
static void on_unmapping(struct recording_observer *observer, struct thread *thread,
			 struct range range)
{
	struct run_recorder *run_recorder =
		CONTAINER_OF(observer, struct run_recorder, sink.observer);
	struct thread_entry *entry = entry_of(thread);
	struct process_entry *process = entry->process;
	describe_new_code(run_recorder, process, thread_process(thread));
	if (range.end == UINT64_MAX) {
		check_name(run_recorder, entry);
		entry->strand->after_call = thread_registers(thread)->rip + SYSCALL_BYTES;
		return;
	}
	if (holds_file(process, range))
		flush_process(run_recorder, thread_process(thread));
	if (forget_described(process, range))
		chunk_for_unmapping(run_recorder->chunks, process->pid, range);
}

static void on_renaming(struct recording_observer *observer, struct thread *thread)
{
	check_name(CONTAINER_OF(observer, struct run_recorder, sink.observer), entry_of(thread));
}

static void on_words(struct sink *sink, void *stream, const struct path_table *paths,
		     const uint32_t *words, size_t count)
{
	const struct thread_entry *entry = stream;
	if (entry)
		spool_words(run_recorder_of(sink)->spool, entry->strand, paths, words, count);
}

static void on_sweeping(struct sink *sink, const struct path_table *paths)
{
	spool_sweeping(run_recorder_of(sink)->spool, paths);
}

static void on_piece(struct sink *sink, void *stream, const struct chunk *chunk)
{
	(void)stream;
	spool_piece(run_recorder_of(sink)->spool, chunk);
}

struct run_recorder *run_recorder_create(const struct run_recorder_options *options)
{
	struct run_recorder *run_recorder = xcalloc(1, sizeof(*run_recorder));
	run_recorder->options = *options;
	run_recorder->sink = (struct sink){.whole = true,
					   .timed_calls = options->timed_calls,
					   .observer.started = on_started,
					   .observer.ending = on_ending,
					   .observer.executed = on_executed,
					   .observer.unmapping = on_unmapping,
					   .observer.renaming = on_renaming,
					   .words = on_words,
					   .sweeping = on_sweeping,
					   .piece = on_piece};
	return run_recorder;
}

struct sink *run_recorder_sink(struct run_recorder *run_recorder)
{
	return &run_recorder->sink;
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

void run_recorder_begin(struct run_recorder *run_recorder, struct tracer *tracer,
			struct recording *recording, int fd)
{
	const struct run_recorder_options *options = &run_recorder->options;
	run_recorder->tracer = tracer;
	run_recorder->recording = recording;
	run_recorder->spool = spool_create(fd, options->filter);
	spool_mute(run_recorder->spool, run_recorder->muted);
	run_recorder->chunks = spool_descriptions(run_recorder->spool);
	run_recorder->next_tick = clock_nanoseconds() + TICK_NANOSECONDS;
	tracer_policy(tracer)->pass_signals &= ~CORE_DUMPING_SIGNALS;
	bool stamps = options->timed_calls && recording_can(recording, RECORDER_TRANSLATES);
	bool has_clock = recording_can(recording, RECORDER_HAS_CLOCK);
	chunk_for_recording(
		run_recorder->chunks, recording,
		(struct chunk_recording){.left_out = options->left_out,
					 .threads = options->threads,
					 .whole = true,
					 .timed_calls = options->timed_calls && has_clock,
					 .stamp_cost = stamps ? measure_stamp_cost() : 0});
}

/* Views put a thread that took a signal first, so a child's SIGPIPE or SIGTERM is not told of. */
static void write_fatal_signal(const struct run_recorder *run_recorder,
			       const struct process_entry *entry, int number)
{
	if (entry->pid != run_recorder->first && !signal_dumps_core(number))
		return;
	bool seen = entry->last_signal.si_signo == number;
	chunk_for_signal(run_recorder->chunks, seen ? entry->signalled_tid : entry->pid,
			 seen ? &entry->last_signal : &(siginfo_t){.si_signo = number},
			 entry->last_seen);
}

void run_recorder_observe(struct run_recorder *run_recorder, const struct event *event)
{
	struct process_entry *entry = find_process(run_recorder, event->pid);
	if (entry && event->kind == EVENT_SIGNAL) {
		error_free(thread_read_siginfo(event->thread, &entry->last_signal));
		entry->signalled_tid = event->tid;
	} else if (entry && event->kind == EVENT_EXITED) {
		if (WIFSIGNALED(event->status))
			write_fatal_signal(run_recorder, entry, WTERMSIG(event->status));
		end_process(
			run_recorder, entry,
			(struct chunk_process_end){.time = trace_now(), .status = event->status});
	}
}

uint64_t run_recorder_tick(struct run_recorder *run_recorder)
{
	bool due = clock_nanoseconds() >= run_recorder->next_tick;
	if (due || spool_is_full(run_recorder->spool)) {
		catch_up(run_recorder, due);
		spool_sift(run_recorder->spool);
	}
	if (due)
		run_recorder->next_tick = clock_nanoseconds() + TICK_NANOSECONDS;
	return run_recorder->next_tick;
}

struct chunk_sink run_recorder_chunks(struct run_recorder *run_recorder)
{
	return run_recorder->chunks;
}

void run_recorder_keep_history(struct run_recorder *run_recorder, bool keep)
{
	bool changes = run_recorder->muted == keep;
	run_recorder->muted = !keep;
	if (!changes || !run_recorder->spool)
		return;
	for (struct process *process = NULL;
	     (process = tracer_next_process(run_recorder->tracer, process));) {
		struct process_entry *entry = find_process(run_recorder, process_pid(process));
		if (entry)
			describe_new_code(run_recorder, entry, process);
		flush_process(run_recorder, process);
	}
	spool_mute(run_recorder->spool, run_recorder->muted);
}

int run_recorder_failure(struct run_recorder *run_recorder)
{
	return spool_failure(run_recorder->spool);
}

void run_recorder_leave(struct run_recorder *run_recorder)
{
	run_recorder->leaving = true;
}

struct error *run_recorder_finish(struct run_recorder *run_recorder)
{
	CLEANUP(map_deinit) struct map left = map_copy(&run_recorder->processes);
	for (size_t i = 0; i < left.capacity; i++)
		if (left.slots[i].value)
			end_as_detached(run_recorder,
					find_process(run_recorder, (pid_t)left.slots[i].key));
	struct error *error = run_recorder->spool ? spool_finish(run_recorder->spool) : NULL;
	map_deinit(&run_recorder->processes);
	free(run_recorder);
	return error;
}
