#include "server/replay/saved_log.h"

#include "base/sorted.h"
#include "server/replay/cpu.h"
#include "server/replay/value_log.h"

static void end_before(struct saved_log *log, uint64_t ticks)
{
	if (ticks < log->snapshots.items[0].ticks)
		return;
	log->end_ticks = MIN(log->end_ticks, ticks);
	while (log->snapshots.items[log->snapshots.count - 1].ticks > log->end_ticks)
		log->snapshots.count--;
}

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
		if (block->flags & VALUES_END_SNAPSHOT && begun != SIZE_MAX && block->ticks > last)
			vector_push(&log->snapshots, (struct value_snapshot){block->ticks, begun});
		log->end_ticks = MAX(log->end_ticks, block->ticks);
		log->omits_memory |= block->flags & VALUES_OMIT_MEMORY;
	}
}

struct error *saved_log_init(struct saved_log *log, const struct trace *trace,
			     const struct trace_image *image)
{
	const struct trace_values *values = &image->values;
	*log = (struct saved_log){trace};
	for (size_t first = values->blocks.count, end = first; end && !log->snapshots.count;
	     end = first) {
		while (--first && !values->blocks.items[first].after_loss)
			;
		*log = (struct saved_log){trace, values->blocks.items + first, end - first};
		find_snapshots(log);
		log->is_shortened = end < values->blocks.count;
	}
	if (!log->snapshots.count)
		return error_new("%s holds no values of process %d: %s", trace->name,
				 image->process.pid,
				 values->ended          ? values->ended
				 : values->blocks.count ? "its first snapshot is not whole"
							: "none were recorded");
	end_before(log, values->stop);
	return NULL;
}

void saved_log_deinit(struct saved_log *log)
{
	vector_deinit(&log->snapshots);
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
			end_before(log, ticks + !tid);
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
