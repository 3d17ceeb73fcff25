#include "server/record/history_range.h"

#include "server/record/logger.h"
#include "server/record/space_paths.h"

uint64_t history_range_end(struct thread *thread)
{
	const struct recorder *recorder = recorder_of(thread);
	if (!recording_size(thread))
		return 0;
	if (!logger_log(thread))
		return recorder->mark ? recorder->mark(thread) : 0;
	logger_seal(thread);
	return logger_log(thread)->position;
}

/* The thread goes on in an empty log, whose positions follow those of the held one. */
uint64_t history_range_hold(struct thread *thread)
{
	uint64_t mark = history_range_end(thread);
	struct block_log *log = logger_log(thread);
	if (log) {
		vector_push(&thread_recording_of(thread)->held, *log);
		block_log_init(log, log->capacity * sizeof(*log->words), log->pc);
		log->oldest = log->position = mark;
	} else if (recording_size(thread) && recorder_of(thread)->hold) {
		recorder_of(thread)->hold(thread, true);
	}
	return mark;
}

static bool follows(const struct block_log *later, const struct block_log *earlier)
{
	return later->oldest == earlier->position;
}

void history_range_release(struct thread *thread)
{
	struct thread_recording *recorded = thread_recording_of(thread);
	struct block_log *log = logger_log(thread);
	if (!log && recording_size(thread) && recorder_of(thread)->hold)
		recorder_of(thread)->hold(thread, false);
	if (!log || !recorded->held.count)
		return;
	struct block_log held = recorded->held.items[--recorded->held.count];
	if (!follows(log, &held)) {
		block_log_deinit(&held);
		return;
	}
	for (size_t count; held.position < log->position;) {
		const uint32_t *words = block_log_span(log, held.position, &count);
		block_log_append(&held, words, count, log->pc);
	}
	held.pc = log->pc;
	block_log_deinit(log);
	*log = held;
}

void thread_recording_drop_held(struct thread_recording *recorded)
{
	vector_each(log, &recorded->held)
		block_log_deinit(log);
	vector_deinit(&recorded->held);
}

/* The held logs, oldest first, and then the one in use. */
static const struct block_log *nth_log(struct thread *thread, size_t index)
{
	const struct thread_recording *recorded = thread_recording_of(thread);
	return index < recorded->held.count ? &recorded->held.items[index] : logger_log(thread);
}

uint64_t history_range_oldest(struct thread *thread)
{
	if (logger_log(thread))
		return nth_log(thread, 0)->oldest;
	const struct recorder *recorder = recorder_of(thread);
	return recording_size(thread) && recorder->oldest ? recorder->oldest(thread) : 0;
}

uint64_t history_range_unbroken_from(struct thread *thread, uint64_t to)
{
	for (size_t i = thread_recording_of(thread)->held.count; i > 0; i--) {
		const struct block_log *log = nth_log(thread, i);
		if (log->oldest < to && !follows(log, nth_log(thread, i - 1)))
			return log->oldest;
	}
	return 0;
}

static void write_logs(struct thread *thread, struct path_writer *path_writer, uint64_t from,
		       uint64_t to)
{
	struct space_paths *paths = space_paths_of(process_space(thread_process(thread)));
	WITH_LOCKED(&paths->lock);
	struct block_writer *blocks = block_writer_create(path_writer, thread_tid(thread));
	for (size_t i = 0; i <= thread_recording_of(thread)->held.count; i++) {
		const struct block_log *log = nth_log(thread, i);
		block_writer_append_log(blocks, &paths->table, log, from, MIN(to, log->position));
	}
	block_writer_close(blocks, 0);
}

void history_range_write(struct thread *thread, struct trace_writer *writer,
			 struct path_writer *path_writer, uint64_t from, uint64_t to)
{
	if (logger_log(thread))
		write_logs(thread, path_writer, from, to);
	else if (recording_size(thread) && recorder_of(thread)->write)
		recorder_of(thread)->write(thread, writer, from, to);
}
