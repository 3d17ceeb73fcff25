#include "base/clock.h"
#include "server/probe/kernel/machine_threads.h"
#include "server/probe/kernel/ring_reader_internal.h"

#define FLUSH_INTERVAL 100000000

static void write_chunk(void *context, const struct chunk *chunk)
{
	const struct ring_reader *reader = context;
	if (reader->options.sink.take)
		chunk_sink_take(reader->options.sink, chunk);
}

/* Sites get their ids as routines do. A core holds every routine that is marked as written. */
static const struct hit_site *add_site(void *context, const struct hit_site *site)
{
	const struct ring_reader *reader = context;
	struct routine *routine =
		kernel_add_site(reader->options.kernel, site->about.kind, site->about.name, NULL);
	routine->site.about.module = site->about.module;
	routine->site.about.function = site->about.function;
	routine->site.about.size = site->about.size;
	routine->site_written = site->about.kind == SITE_KERNEL_FUNCTION;
	vector_append(&routine->site.fields, site->fields.items, site->fields.count);
	return &routine->site;
}

static void introduce(void *log, const struct ring_task_facts *facts)
{
	ring_log_introduce(log, facts);
}

void ring_reader_describe_machine(struct chunk_sink sink, const char *reason)
{
	chunk_sink_take(sink,
			&(struct chunk){CHUNK_RECORDING,
					.recording = {RING_RECORDER_NAME, PACKAGE_STRING, reason,
						      .whole = !*reason, .timed_calls = true}});
}

struct ring_reader *ring_reader_create(const struct ring_reader_options *options)
{
	const struct kernel *kernel = options->kernel;
	struct ring_reader *reader = xmalloc(sizeof(*reader));
	*reader = (struct ring_reader){*options, .own_pid = getpid()};
	struct ring_log_options log = {.symbols = &kernel->symbols,
				       .kept = kernel->options.full ? KEEP_FAULTS_TOO
								    : KEEP_SYSTEM_CALLS,
				       .whole_machine = kernel->options.system,
				       .off_cpu = kernel->off_cpu,
				       .own_pid = reader->own_pid,
				       .start_time = options->start_time,
				       .after_the_fact = options->after_the_fact,
				       .tracing = options->tracing,
				       .context = reader,
				       .write = write_chunk,
				       .add_site = add_site,
				       .take = ring_hits_take,
				       .forget = ring_hits_forget};
	memcpy(log.layouts, kernel->layouts, sizeof(log.layouts));
	reader->log = ring_log_create(&log);
	if (log.whole_machine)
		machine_threads_all(introduce, reader->log);
	return reader;
}

void ring_reader_add_page(void *context, unsigned cpu, const uint8_t page[RING_PAGE_BYTES])
{
	ring_pages_add(&((struct ring_reader *)context)->pages, cpu, page);
}

static void take_records(struct ring_reader *reader, uint64_t until)
{
	const struct kernel *kernel = reader->options.kernel;
	uint64_t ticks, nanoseconds;
	kernel_read_clocks(&ticks, &nanoseconds);
	ring_log_set_rate(reader->log, (double)(ticks - kernel->first_ticks) /
					       (double)(nanoseconds - kernel->first_nanoseconds));
	ring_pages_read(&reader->pages, until, ring_log_take, reader->log);
	ring_hits_stop_waiting(reader, reader->read_to);
	reader->read_to = until;
}

void ring_reader_drain(struct ring_reader *reader, struct ftrace_folder *folder)
{
	if (!reader)
		return;
	uint64_t now = trace_now();
	ftrace_folder_read(folder, now, ring_reader_add_page, reader);
	take_records(reader, now);
}

uint64_t ring_reader_tick(struct ring_reader *reader, struct ftrace_folder *folder)
{
	if (!reader)
		return UINT64_MAX;
	uint64_t now = clock_nanoseconds(), before = reader->read_to;
	if (now < reader->next_read)
		return reader->next_read;
	ring_reader_drain(reader, folder);
	if (now >= reader->next_flush) {
		ring_log_flush(reader->log, reader->read_to);
		/* This drops the past stops of the threads that have had no record to do it. */
		map_each(struct thread, thread, &reader->followed) {
			struct ring_task *task = ring_log_find(reader->log, thread_tid(thread));
			if (task)
				ring_task_was_held(task, before);
		}
		reader->next_flush = now + FLUSH_INTERVAL;
	}
	return reader->next_read = now + RING_READ_INTERVAL;
}

void ring_reader_finish(struct ring_reader **pointer, uint64_t end)
{
	AUTO_FREE struct ring_reader *reader = *pointer;
	if (!reader)
		return;
	take_records(reader, end);
	if (ring_log_losses(reader->log) && !reader->options.after_the_fact)
		notice("the kernel wrote records faster than they could be read, and some are "
		       "lost; raise --kernel-buffer, or ask for fewer");
	ring_log_finish(reader->log, end);
	ring_pages_deinit(&reader->pages);
	map_deinit(&reader->followed);
	map_deinit(&reader->syscall_sites);
	vector_deinit(&reader->waiting);
	*pointer = NULL;
}

void ring_reader_discard(struct ring_reader **reader)
{
	if (!*reader)
		return;
	(*reader)->options.sink.take = NULL;
	(*reader)->options.keep = NULL;
	(*reader)->options.after_the_fact = true;
	ring_reader_finish(reader, 0);
}

void ring_reader_follow(struct ring_reader *reader, struct thread *thread)
{
	if (!reader)
		return;
	map_put(&reader->followed, thread_tid(thread), (uintptr_t)thread);
	/* All that the thread has done up to now was to get it ready. */
	ring_log_follow(reader->log, process_pid(thread_process(thread)), thread_tid(thread))
		->held_since = 1;
}

void ring_reader_unfollow(struct ring_reader *reader, pid_t tid)
{
	if (!reader)
		return;
	struct ring_task *task = ring_log_find(reader->log, tid);
	if (task) {
		ring_hits_forget(reader, task);
		ring_reader_note_stop(reader, tid, false);
		ring_log_unfollow(reader->log, task, reader->read_to);
	}
	map_remove(&reader->followed, tid);
}

void ring_reader_note_stop(struct ring_reader *reader, pid_t tid, bool held)
{
	struct ring_task *task = reader ? ring_log_find(reader->log, tid) : NULL;
	if (!task || held == !!task->held_since)
		return;
	if (!held)
		vector_push(&task->holds, (struct range){task->held_since, trace_now()});
	task->held_since = held ? trace_now() : 0;
}
