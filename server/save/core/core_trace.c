#include "server/save/core/core_trace.h"

#include "base/map.h"
#include "server/record/history_range.h"
#include "server/save/chunks.h"

/* A process remembers at most this many unmappings. History from before the latest one to be
 * forgotten is not saved. */
#define MAX_UNMAPPINGS 4096

/* An unmapping records code that has gone, and how far each thread's history had got by then. */
struct unmapping {
	code_maps code;
	struct range range;
	uint64_t time;
	struct map marks; /* a thread's serial, to where its history then ended */
};

struct tracked_process {
	size_t threads;
	enum process_origin origin;
	VECTOR(struct unmapping) unmappings;
	struct map forgotten;      /* the marks of the latest unmapping to be forgotten */
	struct unwinder *unwinder; /* while an attach goes through the threads */
};

struct tracked_thread {
	struct tracked_process *process;
	uint64_t serial; /* unlike a tid, never used again */
	uint64_t start_time;
	struct backtrace stack; /* the calls that were open where its history starts */
};

struct core_trace {
	struct sink sink;
	struct map processes;               /* pid to struct tracked_process */
	const struct thread_choice *choice; /* or NULL */
	uint64_t serials;
	extra_chunks_fn *extra_chunks;
	void *extra_chunks_context;
};

/* Returns NULL for a thread that is not tracked here. A snapshot may be taken during a whole run,
 * whose threads belong to another sink. */
static struct tracked_thread *tracked_of(struct thread *thread)
{
	return recording_is_whole(thread) ? NULL : *recording_sink_data(thread);
}

static void forget_oldest(struct tracked_process *tracked)
{
	map_deinit(&tracked->forgotten);
	tracked->forgotten = tracked->unmappings.items[0].marks;
	code_maps_deinit(&tracked->unmappings.items[0].code);
	vector_remove(&tracked->unmappings, 0);
}

static void forget_unmappings(struct tracked_process *tracked)
{
	while (tracked->unmappings.count)
		forget_oldest(tracked);
	vector_deinit(&tracked->unmappings);
	map_deinit(&tracked->forgotten);
}

static void on_started(struct recording_observer *observer, struct thread *thread,
		       struct thread *parent)
{
	struct core_trace *core_trace = CONTAINER_OF(observer, struct core_trace, sink.observer);
	struct process *process = thread_process(thread);
	pid_t pid = process_pid(process);
	struct tracked_process *tracked = map_pointer(&core_trace->processes, pid);
	if (!tracked) {
		tracked = xcalloc(1, sizeof(*tracked));
		tracked->origin = process_origin_of(process, parent);
		map_put(&core_trace->processes, pid, (uintptr_t)tracked);
	}
	tracked->threads++;
	struct tracked_thread own = {tracked, ++core_trace->serials, trace_now()};
	if (!parent && process_was_attached(process))
		own.stack = thread_unwind_at_start(thread, &tracked->unwinder);
	*recording_sink_data(thread) = xmemdup(&own, sizeof(own));
}

static void on_ending(struct recording_observer *observer, struct thread *thread)
{
	struct core_trace *core_trace = CONTAINER_OF(observer, struct core_trace, sink.observer);
	AUTO_FREE struct tracked_thread *own = tracked_of(thread);
	*recording_sink_data(thread) = NULL;
	backtrace_deinit(&own->stack);
	if (--own->process->threads)
		return;
	map_remove(&core_trace->processes, process_pid(thread_process(thread)));
	forget_unmappings(own->process);
	unwinder_destroy(&own->process->unwinder);
	free(own->process);
}

static void on_executed(struct recording_observer *observer, struct thread *thread)
{
	(void)observer;
	struct tracked_thread *own = tracked_of(thread);
	forget_unmappings(own->process);
	unwinder_destroy(&own->process->unwinder);
	backtrace_deinit(&own->stack);
}

static uint64_t mark_in(const struct map *marks, struct thread *thread)
{
	return tracked_of(thread) ? map_get(marks, tracked_of(thread)->serial) : 0;
}

static bool precedes_all_history(const struct unmapping *unmapping, const struct process *process)
{
	for (struct thread *thread = NULL; (thread = process_next_thread(process, thread));)
		if (mark_in(&unmapping->marks, thread) > history_range_oldest(thread))
			return false;
	return true;
}

static void on_unmapping(struct recording_observer *observer, struct thread *thread,
			 struct range range)
{
	(void)observer;
	struct process *process = thread_process(thread);
	struct unmapping unmapping = {.range = range, .time = trace_now()};
	if (range.end != UINT64_MAX) /* an exec takes the history with it */
		code_maps_read(&unmapping.code, process, range, true);
	bool has_file = false;
	vector_each(map, &unmapping.code)
		has_file |= code_map_is_file(map);
	if (has_file)
		process_pause(process);
	if (!has_file || !tracked_of(thread)) {
		code_maps_deinit(&unmapping.code);
		return;
	}
	for (struct thread *each = NULL; (each = process_next_thread(process, each));) {
		uint64_t mark = history_range_end(each);
		if (mark)
			map_put(&unmapping.marks, tracked_of(each)->serial, mark);
	}
	struct tracked_process *tracked = tracked_of(thread)->process;
	vector_push(&tracked->unmappings, unmapping);
	while (tracked->unmappings.count > MAX_UNMAPPINGS ||
	       (tracked->unmappings.count &&
		precedes_all_history(tracked->unmappings.items, process)))
		forget_oldest(tracked);
}

struct core_trace *core_trace_create(void)
{
	struct core_trace *core_trace = xcalloc(1, sizeof(*core_trace));
	core_trace->sink = (struct sink){.observer.started = on_started,
					 .observer.ending = on_ending,
					 .observer.executed = on_executed,
					 .observer.unmapping = on_unmapping};
	return core_trace;
}

void core_trace_destroy(struct core_trace *core_trace)
{
	if (core_trace)
		map_deinit(&core_trace->processes);
	free(core_trace);
}

struct sink *core_trace_sink(struct core_trace *core_trace)
{
	return &core_trace->sink;
}

void core_trace_set_choice(struct core_trace *core_trace, const struct thread_choice *choice)
{
	core_trace->choice = choice;
}

void core_trace_set_extra_chunks(struct core_trace *core_trace, extra_chunks_fn *extra_chunks,
				 void *context)
{
	core_trace->extra_chunks = extra_chunks;
	core_trace->extra_chunks_context = context;
}

/* The chunks are made by a writer of their own, and later go between those of a core's trace. That
 * trace has the first table of paths, and each slot stands for one of the following. History from
 * before the latest unmapping is left out, so that what is kept has one place among unmappings. */
void core_trace_keep_ended(struct thread *thread, struct thread_past *past, unsigned slot)
{
	past->ended = true;
	past->slot = slot;
	memcpy(past->name, thread_read_name(past->tid).text, sizeof(past->name));
	if (!tracked_of(thread))
		return;
	const struct tracked_process *tracked = tracked_of(thread)->process;
	uint64_t from = MAX(mark_in(&tracked->forgotten, thread),
			    history_range_unbroken_from(thread, past->mark));
	vector_each(unmapping, &tracked->unmappings)
		if (unmapping->time < past->time)
			from = MAX(from, mark_in(&unmapping->marks, thread));
	CLEANUP(buffer_deinit) struct buffer trace = {0};
	struct trace_writer *writer = trace_writer_to_buffer(&trace);
	size_t header = trace.size;
	for (unsigned i = 0; i <= slot; i++)
		trace_writer_new_table(writer);
	struct path_writer *paths = path_writer_create(writer);
	if (from < past->mark)
		history_range_write(thread, writer, paths, from, past->mark);
	buffer_append(&past->history, trace.data + header, trace.size - header);
	path_writer_destroy(paths);
	error_free(trace_writer_finish(writer));
}

struct core_trace_writing {
	const struct recording *recording;
	const struct snapshot *snapshot;
	struct process *process;
	struct trace_writer *writer;
	struct buffer *trace; /* what `writer` appends to */
	struct chunk_sink chunks;
	struct path_writer *paths;
	const struct thread_choice *choice;
};

static uint64_t last_mark(const struct snapshot *snapshot, struct thread *thread)
{
	const struct thread_past *past = snapshot_past_of(snapshot, thread);
	return past ? past->mark : history_range_end(thread);
}

static void write_ended_thread(const struct core_trace_writing *out, const struct thread_past *past)
{
	trace_write(out->writer,
		    &(struct chunk){CHUNK_THREAD, .thread = {process_pid(out->process), past->tid,
							     0, past->name}});
}

/* Writes the histories of the ended threads whose moments lie in a range of times. */
static void write_ended_histories(const struct core_trace_writing *out, struct range times)
{
	vector_each(past, &out->snapshot->others)
		if ((*past)->ended && range_contains(times, (*past)->time))
			buffer_append(out->trace, (*past)->history.data, (*past)->history.size);
}

static void write_threads(const struct core_trace_writing *out, const struct map *forgotten)
{
	if (out->snapshot->ended_first)
		write_ended_thread(out, out->snapshot->ended_first);
	for (struct thread *thread = NULL;
	     (thread = snapshot_next_thread(out->snapshot, thread));) {
		const struct tracked_thread *own = tracked_of(thread);
		pid_t tid = thread_tid(thread);
		struct thread_name name = thread_read_name(tid);
		trace_write(out->writer,
			    &(struct chunk){CHUNK_THREAD,
					    .thread = {process_pid(out->process), tid,
						       own ? own->start_time : 0, name.text}});
		if (own && !history_range_oldest(thread) && !mark_in(forgotten, thread) &&
		    !history_range_unbroken_from(thread, last_mark(out->snapshot, thread)))
			chunk_for_stack(out->chunks, tid, &own->stack);
	}
	vector_each(past, &out->snapshot->others)
		if ((*past)->ended && *past != out->snapshot->ended_first)
			write_ended_thread(out, *past);
}

/* Writes each thread's history between two sets of marks. With `to` NULL, the history runs up to
 * the snapshot. */
static void write_histories(const struct core_trace_writing *out, const struct map *from,
			    const struct map *to)
{
	const struct snapshot *snapshot = out->snapshot;
	for (struct thread *thread = NULL; (thread = snapshot_next_thread(snapshot, thread));) {
		uint64_t last = last_mark(snapshot, thread);
		uint64_t begin =
			MAX(mark_in(from, thread), history_range_unbroken_from(thread, last));
		uint64_t end = to ? MIN(mark_in(to, thread), last) : last;
		if (begin < end && (!out->choice || thread_choice_includes(out->choice, thread)))
			history_range_write(thread, out->writer, out->paths, begin, end);
	}
}

static void write_code_and_history(const struct core_trace_writing *out,
				   const struct tracked_process *tracked)
{
	pid_t pid = process_pid(out->process);
	const struct map *from = &tracked->forgotten;
	uint64_t time = 0;
	CLEANUP(code_maps_deinit) code_maps present = {0};
	code_maps_read(&present, out->process, ALL_ADDRESSES, true);
	vector_each(unmapping, &tracked->unmappings) {
		vector_each(map, &unmapping->code)
			chunk_for_code(out->chunks, out->recording, pid, map, NULL);
		write_histories(out, from, &unmapping->marks);
		write_ended_histories(out, (struct range){time, unmapping->time});
		time = unmapping->time;
		chunk_for_unmapping(out->chunks, pid, unmapping->range);
		from = &unmapping->marks;
	}
	write_histories(out, from, NULL);
	write_ended_histories(out, (struct range){time, UINT64_MAX});
	vector_each(map, &present)
		chunk_for_code(out->chunks, out->recording, pid, map, out->process);
}

void core_trace_write(struct core_trace *core_trace, const struct recording *recording,
		      const struct snapshot *snapshot, struct buffer *trace)
{
	static const struct tracked_process unrecorded = {.origin = PROCESS_ATTACHED};
	struct core_trace_writing out = {recording, snapshot, thread_process(snapshot->thread),
					 trace_writer_to_buffer(trace), trace};
	out.chunks = chunk_sink_to_writer(out.writer);
	out.choice = core_trace->choice;
	out.paths = path_writer_create(out.writer);
	pid_t pid = process_pid(out.process);
	const struct tracked_process *tracked =
		map_pointer(&core_trace->processes, pid) ?: &unrecorded;

	chunk_for_recording(out.chunks, recording,
			    (struct chunk_recording){
				    .recorder = recording_recorder_name(recording, out.process),
				    .reason = snapshot->reason});
	chunk_for_process(out.chunks, out.process, tracked->origin, 0);
	write_threads(&out, &tracked->forgotten);
	write_code_and_history(&out, tracked);
	if (snapshot->signal)
		chunk_for_signal(out.chunks, thread_tid(snapshot->thread), snapshot->signal,
				 snapshot->past ? snapshot->past->time : trace_now());
	if (snapshot->ends)
		trace_write(out.writer,
			    &(struct chunk){
				    CHUNK_PROCESS_END,
				    .process_end = {pid, trace_now(), .status = snapshot->status}});
	if (core_trace->extra_chunks)
		core_trace->extra_chunks(core_trace->extra_chunks_context, out.process, out.writer);
	path_writer_destroy(out.paths);
	error_free(trace_writer_finish(out.writer)); /* writing to memory does not fail */
}
