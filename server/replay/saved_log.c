#include "server/replay/saved_log.h"

#include "base/sorted.h"
#include "server/replay/cpu.h"
#include "server/replay/value_log.h"

void saved_log_end_before(struct saved_log *log, uint64_t ticks)
{
	if (ticks < log->snapshots.items[0].ticks)
		return;
	log->end_ticks = MIN(log->end_ticks, ticks);
	while (log->snapshots.items[log->snapshots.count - 1].ticks > log->end_ticks)
		log->snapshots.count--;
}

/* A replay is better started from an earlier snapshot than from the first that lacks memory. */
static void find_snapshots(struct saved_log *log)
{
	size_t begun = SIZE_MAX;
	for (size_t i = 0; i < log->count; i++) {
		const struct trace_value_block *block = &log->blocks[i];
		uint64_t last = log->snapshots.count
					? log->snapshots.items[log->snapshots.count - 1].ticks
					: 0;
		if (block->flags & VALUES_BEGIN_SNAPSHOT)
			begun = i;
		bool omits = block->flags & VALUES_OMIT_MEMORY;
		bool is_passed_over =
			omits && block->flags & VALUES_IN_SNAPSHOT && last && !log->omits_memory;
		if (block->flags & VALUES_END_SNAPSHOT && begun != SIZE_MAX &&
		    block->ticks > last && !is_passed_over)
			vector_push(&log->snapshots, (struct value_snapshot){block->ticks, begun});
		log->end_ticks = MAX(log->end_ticks, block->ticks);
		log->omits_memory |= omits && !is_passed_over;
	}
}

/* Returns the part that begins at a block. It has no snapshot if it cannot be replayed. */
static struct saved_log part_from(const struct trace *trace, const struct trace_values *values,
				  size_t first)
{
	size_t end = first + 1;
	while (end < values->blocks.count && !values->blocks.items[end].after_loss)
		end++;
	struct saved_log log = {trace, values->blocks.items + first, end - first,
				.is_last = end == values->blocks.count};
	find_snapshots(&log);
	uint64_t stop = log.blocks[log.count - 1].stop;
	log.is_stopped = stop != 0;
	if (stop && log.snapshots.count)
		saved_log_end_before(&log, stop);
	return log;
}

struct error *saved_logs_find(saved_logs *parts, const struct trace *trace,
			      const struct trace_image *image)
{
	const struct trace_values *values = &image->values;
	for (size_t first = 0; first < values->blocks.count;) {
		struct saved_log log = part_from(trace, values, first);
		first += log.count;
		if (log.snapshots.count)
			vector_push(parts, log);
	}
	if (parts->count)
		return NULL;
	return error_new("%s holds no values of process %d: %s", trace->name, image->process.pid,
			 values->ended          ? values->ended
			 : values->blocks.count ? "its first snapshot is not whole"
						: "none were recorded");
}

void saved_logs_deinit(saved_logs *parts)
{
	vector_each(log, parts)
		vector_deinit(&log->snapshots);
	vector_deinit(parts);
}

void saved_log_begin_at(struct saved_log *log, uint64_t time)
{
	while (log->snapshots.count > 1 && log->blocks[log->snapshots.items[1].block].time <= time)
		vector_remove(&log->snapshots, 0);
}

void saved_log_end_at(struct saved_log *log, uint64_t time, pid_t tid)
{
	struct value_reader reader = {log->trace->source.fd, log};
	struct value_cursor cursor = {log->snapshots.items[0].block};
	/* A block has the time at which it ended. */
	while (cursor.block < log->count && log->blocks[cursor.block].time < time)
		cursor.block = saved_log_block_after(log, cursor.block);
	uint64_t ticks = 0;
	for (const struct value_record *record; (record = value_read(&reader, &cursor));) {
		if (record->kind == VALUE_EVENT)
			ticks = ((const struct value_event *)(record + 1))->position.ticks;
		if (tid ? record->kind == VALUE_THREAD_END && record->tid == tid
			: record->kind == VALUE_EVENT && record->address >= time) {
			saved_log_end_before(log, ticks + !tid);
			break;
		}
	}
	buffer_deinit(&reader.records);
}

size_t saved_log_block_after(const struct saved_log *log, size_t block)
{
	uint32_t flags = log->blocks[block++].flags;
	if (flags & VALUES_IN_SNAPSHOT && !(flags & VALUES_END_SNAPSHOT))
		return block;
	while (block < log->count && log->blocks[block].flags & VALUES_IN_SNAPSHOT)
		block++;
	return block;
}

const struct value_snapshot *saved_log_snapshot_before(const struct saved_log *log, uint64_t ticks)
{
	size_t count = ticks ? COUNT_UP_TO(&log->snapshots, ticks - 1) : 0;
	return &log->snapshots.items[MAX(count, 1) - 1];
}

struct error *saved_log_explain(const struct saved_log *log, struct error *error)
{
	CLEANUP(buffer_deinit) struct buffer lacking = {0};
	if (error)
		cpu_list_lacking(log->trace->cpu.features, &lacking);
	if (!error || (!lacking.size && !log->omits_memory))
		return error;
	CLEANUP(buffer_deinit) struct buffer text = {0};
	buffer_append_text(&text, error->message);
	error_free(error);
	if (lacking.size)
		buffer_printf(&text, ". It was recorded on %s, and this CPU lacks %s",
			      log->trace->cpu.name, buffer_text(&lacking));
	if (log->omits_memory)
		buffer_append_text(&text,
				   ". The file leaves out memory that the program marked with "
				   "MADV_DONTDUMP, and a replay ends where that is used");
	return error_new("%s", buffer_text(&text));
}
