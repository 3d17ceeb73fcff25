#include "server/record/history_range.h"

#include "server/record/logger.h"
#include "server/record/space_paths.h"

uint64_t tail_mark(struct thread *thread)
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
uint64_t tail_hold(struct thread *thread)
{
	uint64_t mark = tail_mark(thread);
	struct block_log *log = logger_log(thread);
	if (log) {
		vector_push(&track_of(thread)->held, *log);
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

void tail_release(struct thread *thread)
{
	struct track *track = track_of(thread);
	struct block_log *log = logger_log(thread);
	if (!log && recording_size(thread) && recorder_of(thread)->hold)
		recorder_of(thread)->hold(thread, false);
	if (!log || !track->held.count)
		return;
	struct block_log held = track->held.items[--track->held.count];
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

void track_drop_held(struct track *track)
{
	vector_each(log, &track->held)
		block_log_deinit(log);
	vector_deinit(&track->held);
}

/* The held logs, oldest first, and then the one in use. */
static const struct block_log *nth_log(struct thread *thread, size_t index)
{
	const struct track *track = track_of(thread);
	return index < track->held.count ? &track->held.items[index] : logger_log(thread);
}

uint64_t tail_oldest(struct thread *thread)
{
	if (logger_log(thread))
		return nth_log(thread, 0)->oldest;
	const struct recorder *recorder = recorder_of(thread);
	return recording_size(thread) && recorder->oldest ? recorder->oldest(thread) : 0;
}

uint64_t tail_unbroken_from(struct thread *thread, uint64_t to)
{
	for (size_t i = track_of(thread)->held.count; i > 0; i--) {
		const struct block_log *log = nth_log(thread, i);
		if (log->oldest < to && !follows(log, nth_log(thread, i - 1)))
			return log->oldest;
	}
	return 0;
}

static void write_logs(struct thread *thread, struct path_writer *paths, uint64_t from, uint64_t to)
{
	struct atlas *atlas = atlas_of(process_space(thread_process(thread)));
	WITH_ATLAS_LOCKED(atlas);
	struct block_writer *blocks = block_writer_create(paths, thread_tid(thread));
	for (size_t i = 0; i <= track_of(thread)->held.count; i++) {
		const struct block_log *log = nth_log(thread, i);
		block_writer_append_log(blocks, &atlas->paths, log, from, MIN(to, log->position));
	}
	block_writer_close(blocks, 0);
}

void tail_write(struct thread *thread, struct trace_writer *writer, struct path_writer *paths,
		uint64_t from, uint64_t to)
{
	if (logger_log(thread))
		write_logs(thread, paths, from, to);
	else if (recording_size(thread) && recorder_of(thread)->write)
		recorder_of(thread)->write(thread, writer, from, to);
}
