#include "server/record/hardware/save.h"

#include <sys/mman.h>

#include "decoder/format/build_id.h"

/* The chunk points into `id`. A mapping whose code cannot be had again gets no path. */
static struct chunk dated_map(pid_t pid, const struct code_mapping *mapping, struct build_id *id)
{
	struct chunk chunk = {
		.type = CHUNK_MAP,
		.map = {.pid = pid,
			.time = mapping->replaces ? mapping->seen : 0,
			.range = mapping->range,
			.offset = mapping->offset,
			.protection = PROT_READ | PROT_EXEC,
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

static struct chunk history_chunk(const struct tapped *tapped, struct bytes body, address_t pc)
{
	const struct tap *tap = &tapped->tap;
	const struct pt_origin *origin = &tap->setup->origin;
	return (struct chunk){
		.type = tap->setup->kind->chunk,
		.history = {.tid = thread_tid(tapped->thread),
			    .start = tap->start,
			    .pc = pc,
			    .after_loss = tap->after_loss,
			    .mtc_period = origin->mtc_period,
			    .tsc_art_numerator = origin->tsc_art_numerator,
			    .tsc_art_denominator = origin->tsc_art_denominator},
		.body = body,
	};
}

void save_to_sink(struct tap *tap, struct bytes piece, address_t pc)
{
	struct tapped *tapped = CONTAINER_OF(tap, struct tapped, tap);
	struct sink *sink = sink_of(tapped->thread);
	void *stream = thread_recording_of(tapped->thread)->stream;
	if (tap->after_loss) /* records of mappings were lost too */
		code_history_look(tap->code, space_maps_fd(tapped->space));
	/* The sink hears of no mapping that comes and goes between its looks. */
	vector_each(mapping, &tap->code->mappings) {
		if (mapping->saved_for == tapped->pid || (!mapping->inode && !mapping->replaces))
			continue;
		mapping->saved_for = tapped->pid;
		struct build_id id;
		struct chunk chunk = dated_map(tapped->pid, mapping, &id);
		sink->piece(sink, stream, &chunk);
	}
	struct chunk chunk = history_chunk(tapped, piece, pc);
	sink->piece(sink, stream, &chunk);
}

/* PT decodes only from a PSB, and the one sure way to get one is a new event. */
static void cut_whole_run(struct tapped *tapped)
{
	struct thread *thread = tapped->thread;
	address_t pc = tapped_pc(tapped);
	if (!tapped->tap.event.page || !tapped->tap.setup->kind->tail_is_ring) {
		tap_flush(&tapped->tap, pc);
		return;
	}
	tap_close(&tapped->tap, pc);
	if (pc && thread_is_live(thread))
		tapped_reopen(tapped);
}

uint64_t save_mark(struct thread *thread)
{
	struct tapped *tapped = tapped_of(thread);
	if (tapped->tap.sink)
		cut_whole_run(tapped);
	return ++tapped->marks;
}

/* Marks are only counted, so this says no more than whether the start has been lost. */
uint64_t save_oldest(struct thread *thread)
{
	struct tapped *tapped = tapped_of(thread);
	if (tapped->held.count)
		return tapped->held.items[0].after_loss;
	CLEANUP(buffer_deinit) struct buffer tail = {0};
	tapped_copy_tail(tapped, &tail);
	return tapped->tap.after_loss;
}

void save_drain(struct thread *thread)
{
	tap_poll(&tapped_of(thread)->tap);
}

static void hold(struct tapped *tapped)
{
	struct tap *tap = &tapped->tap;
	address_t pc = tapped_pc(tapped);
	tap_close(tap, pc);
	vector_push(&tapped->held,
		    (struct held_tail){tap->trace, tap->start, pc, tap->after_loss, tapped->marks});
	tap->trace = (struct buffer){0};
	tap->start = pc;
	tap->after_loss = false;
	tapped_reopen(tapped);
}

/* Puts the held tail back in front. If the ring has wrapped since, the next read drops it. */
static void release(struct tapped *tapped)
{
	struct tap *tap = &tapped->tap;
	struct held_tail held = tapped->held.items[--tapped->held.count];
	if (tap->after_loss) {
		buffer_deinit(&held.trace);
		return;
	}
	buffer_append(&held.trace, tap->trace.data, tap->trace.size);
	buffer_deinit(&tap->trace);
	tap->trace = held.trace;
	tap->start = held.start;
	tap->after_loss = held.after_loss;
}

void save_hold(struct thread *thread, bool held)
{
	struct tapped *tapped = tapped_of(thread);
	if (held && !tapped->tap.sink)
		hold(tapped);
	else if (!held && tapped->held.count)
		release(tapped);
}

/* A chunk's body has a limit, which only the largest of tails passes. The newest part counts. */
static struct bytes fitting(const struct buffer *trace, address_t *start)
{
	size_t excess = trace->size - MIN(trace->size, CHUNK_MAX_BODY);
	if (excess)
		*start = 0;
	return (struct bytes){trace->data + excess, trace->size - excess};
}

static void write_tail(const struct tapped *tapped, struct trace_writer *writer,
		       struct held_tail tail)
{
	struct chunk chunk = history_chunk(tapped, fitting(&tail.trace, &tail.start), tail.pc);
	chunk.history.start = tail.start;
	chunk.history.after_loss = tail.after_loss || !tail.start;
	trace_write(writer, &chunk);
}

/* The mappings of today are in every core. These are the ones that the history needs besides. */
static void write_former_code(struct tapped *tapped, struct trace_writer *writer)
{
	struct code_history *code = tapped->tap.code;
	tapped_look_at_code(tapped);
	vector_each(mapping, &code->mappings) {
		if (!mapping->replaces && code_history_still_has(code, mapping))
			continue;
		struct build_id id;
		struct chunk chunk = dated_map(tapped->pid, mapping, &id);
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

/* A trace can be parted only where it was held, so other marks stand for the nearest such place. */
void save_write(struct thread *thread, struct trace_writer *writer, uint64_t from, uint64_t to)
{
	struct tapped *tapped = tapped_of(thread);
	if (is_first_recorded(thread))
		write_former_code(tapped, writer);
	vector_each(held, &tapped->held) {
		if (held->mark > from)
			write_tail(tapped, writer, *held);
		if (held->mark >= to)
			return;
	}
	CLEANUP(buffer_deinit) struct buffer trace = {0};
	tapped_copy_tail(tapped, &trace);
	const struct tap *tap = &tapped->tap;
	write_tail(tapped, writer,
		   (struct held_tail){trace, tap->start, tapped_pc(tapped), tap->after_loss});
}
