#include "server/record/sink.h"

#include "server/record/history_range.h"
#include "server/record/logger.h"
#include "server/record/space_paths.h"

void **recording_sink_data(struct thread *thread)
{
	return &thread_recording_of(thread)->stream;
}

bool recording_is_whole(const struct thread *thread)
{
	return sink_of(thread) && sink_of(thread)->whole;
}

bool recording_ends_at_exec(struct thread *thread)
{
	return process_stats_of(thread_process(thread))->program == PROGRAM_SKIPPED;
}

void sink_hand_over(struct thread *thread, const struct path_table *paths)
{
	struct sink *sink = sink_of(thread);
	struct thread_recording *recorded = thread_recording_of(thread);
	const struct block_log *log = logger_log(thread);
	if (!sink || !sink->whole || !log)
		return;
	for (size_t count; recorded->handed < log->position; recorded->handed += count) {
		const uint32_t *words = block_log_span(log, recorded->handed, &count);
		sink->words(sink, recorded->stream, paths, words, count);
	}
}

static void hand_over_locking(struct thread *thread)
{
	if (!logger_log(thread))
		return;
	struct space_paths *paths = space_paths_of(process_space(thread_process(thread)));
	WITH_LOCKED(&paths->lock);
	sink_hand_over(thread, &paths->table);
}

void recording_drain(struct thread *thread)
{
	hand_over_locking(thread);
	if (recording_size(thread) && recorder_of(thread)->drain)
		recorder_of(thread)->drain(thread);
}

void recording_flush(struct thread *thread)
{
	thread_pause(thread);
	history_range_end(thread);
	recording_drain(thread);
}
