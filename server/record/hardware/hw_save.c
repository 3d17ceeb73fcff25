#include "server/record/hardware/hw_save.h"

#include <sys/mman.h>

#include "decoder/format/build_id.h"

/* A whole run looks for changed code a few times a second. */
#define COMPARING_TICKS 300000000

/* Makes the dated CHUNK_MAP for a mapping. The chunk points into `id`. A mapping whose code cannot
 * be read again gets no path. */
static struct chunk dated_map(pid_t pid, const struct code_mapping *mapping, struct build_id *id)
{
	struct chunk chunk = {
		.type = CHUNK_MAP,
		.map = {.pid = pid,
			.time = mapping->since,
			.range = mapping->range,
			.offset = mapping->offset,
			.protection =
				PROT_READ | PROT_EXEC | (mapping->changeable ? PROT_WRITE : 0),
			.dated = true},
	};
	CLEANUP(source_close) struct source file = {.fd = -1};
	if (code_mapping_file_is_intact(mapping) &&
	    !error_report(source_open(&file, mapping->path))) {
		*id = build_id_of_file(&file);
		chunk.map.path = mapping->path;
		chunk.map.build_id = (struct bytes){id->bytes, id->size};
	}
	return chunk;
}

static struct chunk history_chunk(const struct hw_thread *hw, struct bytes body, address_t pc)
{
	const struct hw_trace *trace = &hw->trace;
	const struct pt_origin *origin = &trace->setup->origin;
	return (struct chunk){
		.type = trace->setup->kind->chunk,
		.history = {.tid = thread_tid(hw->thread),
			    .start = trace->start,
			    .pc = pc,
			    .after_loss = trace->after_loss,
			    .mtc_period = origin->mtc_period,
			    .tsc_art_numerator = origin->tsc_art_numerator,
			    .tsc_art_denominator = origin->tsc_art_denominator},
		.body = body,
	};
}

/* The sink reads the process's mappings only now and then, and would miss one that came and went in
 * between. So the dated mappings go with the history. The sink's copy of generated code may be of
 * any version, so only code that has had one version can be decoded. */
static void save_mappings(struct hw_thread *hw)
{
	struct sink *sink = sink_of(hw->thread);
	vector_each(mapping, &hw->trace.code->mappings) {
		if (mapping->saved_for == hw->pid ||
		    (!mapping->inode && !mapping->since && !mapping->changeable))
			continue;
		mapping->saved_for = hw->pid;
		struct build_id id;
		struct chunk chunk = dated_map(hw->pid, mapping, &id);
		if (!mapping->inode)
			chunk.map.protection |= PROT_WRITE;
		sink->piece(sink, thread_recording_of(hw->thread)->stream, &chunk);
	}
}

void hw_save_piece(struct hw_trace *trace, struct bytes piece, address_t pc)
{
	struct hw_thread *hw = CONTAINER_OF(trace, struct hw_thread, trace);
	struct sink *sink = sink_of(hw->thread);
	void *stream = thread_recording_of(hw->thread)->stream;
	if (trace->after_loss) /* records of mappings may have been lost too */
		code_history_refresh(trace->code, space_maps_fd(hw->space));
	save_mappings(hw);
	struct chunk chunk = history_chunk(hw, piece, pc);
	sink->piece(sink, stream, &chunk);
}

static void save_changes(struct hw_thread *hw)
{
	if (hw->space == process_space(thread_process(hw->thread)))
		hw_thread_update_code(hw);
	save_mappings(hw);
}

/* Sends all of a whole run's history so far, such that what follows decodes by itself. PT decodes
 * only from a PSB, and the one sure way to get a PSB is a new event. */
static void cut_whole_run(struct hw_thread *hw)
{
	struct thread *thread = hw->thread;
	address_t pc = hw_thread_pc(hw);
	if (!hw->trace.event.page || !hw->trace.setup->kind->tail_is_ring) {
		hw_trace_flush(&hw->trace, pc);
		return;
	}
	hw_trace_close(&hw->trace, pc);
	if (pc && thread_is_live(thread))
		hw_thread_reopen(hw);
}

uint64_t hw_save_mark(struct thread *thread)
{
	struct hw_thread *hw = hw_thread_of(thread);
	if (hw->trace.sink) {
		save_changes(hw);
		cut_whole_run(hw);
	}
	return ++hw->marks;
}

/* A hardware trace's marks are only a count, so the result is 1 if the start of the history has
 * been lost, and otherwise 0. */
uint64_t hw_save_oldest(struct thread *thread)
{
	struct hw_thread *hw = hw_thread_of(thread);
	if (hw->held.count)
		return hw->held.items[0].after_loss;
	CLEANUP(buffer_deinit) struct buffer tail = {0};
	hw_thread_copy_tail(hw, &tail);
	return hw->trace.after_loss;
}

void hw_save_drain(struct thread *thread)
{
	struct hw_thread *hw = hw_thread_of(thread);
	hw_trace_poll(&hw->trace);
	if (hw->trace.sink && trace_now() - hw->trace.code->compared > COMPARING_TICKS)
		save_changes(hw);
}

static void hold(struct hw_thread *hw)
{
	struct hw_trace *trace = &hw->trace;
	address_t pc = hw_thread_pc(hw);
	hw_trace_close(trace, pc);
	vector_push(&hw->held, (struct held_tail){trace->bytes, trace->start, pc, trace->after_loss,
						  hw->marks});
	trace->bytes = (struct buffer){0};
	trace->start = pc;
	trace->after_loss = false;
	hw_thread_reopen(hw);
}

/* Puts the latest held tail back in front of the trace. If the ring has wrapped since, the next
 * read drops it. */
static void release(struct hw_thread *hw)
{
	struct hw_trace *trace = &hw->trace;
	struct held_tail held = hw->held.items[--hw->held.count];
	if (trace->after_loss) {
		buffer_deinit(&held.bytes);
		return;
	}
	buffer_append(&held.bytes, trace->bytes.data, trace->bytes.size);
	buffer_deinit(&trace->bytes);
	trace->bytes = held.bytes;
	trace->start = held.start;
	trace->after_loss = held.after_loss;
}

void hw_save_hold(struct thread *thread, bool held)
{
	struct hw_thread *hw = hw_thread_of(thread);
	if (held && !hw->trace.sink)
		hold(hw);
	else if (!held && hw->held.count)
		release(hw);
}

/* The very largest tails do not fit in a chunk's body, and only their newest part is written. */
static void write_tail(const struct hw_thread *hw, struct trace_writer *writer,
		       struct held_tail tail)
{
	size_t size = MIN(tail.bytes.size, CHUNK_MAX_BODY), excess = tail.bytes.size - size;
	struct chunk chunk =
		history_chunk(hw, (struct bytes){tail.bytes.data + excess, size}, tail.pc);
	chunk.history.start = excess ? 0 : tail.start;
	chunk.history.after_loss = tail.after_loss || !chunk.history.start;
	trace_write(writer, &chunk);
}

/* Writes the mappings that the history needs besides the present ones, which every core has. */
static void write_former_code(struct hw_thread *hw, struct trace_writer *writer)
{
	struct code_history *code = hw->trace.code;
	hw_thread_update_code(hw);
	vector_each(mapping, &code->mappings) {
		if (code_history_only_has(code, mapping))
			continue;
		struct build_id id;
		struct chunk chunk = dated_map(hw->pid, mapping, &id);
		trace_write(writer, &chunk);
	}
}

static bool is_first_recorded(const struct thread *thread)
{
	const struct thread *first = NULL;
	do
		first = process_next_thread(thread_process(thread), first);
	while (first && !recording_size(first));
	return first == thread;
}

/* A hardware trace can be split only where it was held, so any other mark stands for the nearest
 * such place. */
void hw_save_write(struct thread *thread, struct trace_writer *writer, uint64_t from, uint64_t to)
{
	struct hw_thread *hw = hw_thread_of(thread);
	if (is_first_recorded(thread))
		write_former_code(hw, writer);
	vector_each(held, &hw->held) {
		if (held->mark > from)
			write_tail(hw, writer, *held);
		if (held->mark >= to)
			return;
	}
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	hw_thread_copy_tail(hw, &bytes);
	const struct hw_trace *trace = &hw->trace;
	write_tail(hw, writer,
		   (struct held_tail){bytes, trace->start, hw_thread_pc(hw), trace->after_loss});
}
