#include "decoder/format/trace_index.h"

#include <elf.h>
#include <sys/mman.h>

#include "base/auxv.h"
#include "base/sorted.h"
#include "decoder/format/build_id.h"
#include "decoder/format/path_store.h"

#define MAX_PROBLEMS 20
/* Threads that have ended count towards this limit too. The same limit applies to images. */
#define MAX_THREADS 1000000
/* This limit covers the stacks of all threads together. Stacks are the only bodies that stay in
 * memory. */
#define MAX_STACK_BYTES (UINT64_C(256) << 20)

void trace_add_problem(struct trace *trace, const char *format, ...)
{
	if (trace->problems.count == MAX_PROBLEMS)
		return;
	struct buffer text = {0};
	va_list arguments;
	va_start(arguments, format);
	buffer_vprintf(&text, format, arguments);
	va_end(arguments);
	vector_push(&trace->problems, buffer_text(&text));
}

static bool is_full(struct trace_index *index)
{
	struct trace *trace = index->trace;
	if (!index->full && MAX(trace->threads.count, trace->images.count) > MAX_THREADS) {
		index->full = true;
		trace_add_problem(trace,
				  "it is past the limit of %d threads or programs, and is read "
				  "only that far",
				  MAX_THREADS);
	}
	return index->full;
}

static void note_time(struct trace *trace, uint64_t time)
{
	if (time && (!trace->start_time || time < trace->start_time))
		trace->start_time = time;
	trace->end_time = MAX(trace->end_time, time);
}

static struct trace_image *known_image(struct trace_index *index, pid_t pid)
{
	uint64_t found = map_get(&index->image_by_pid, pid);
	return found ? index->trace->images.items[found - 1] : NULL;
}

static struct trace_image *add_image(struct trace_index *index, const struct chunk_process *process)
{
	struct trace *trace = index->trace;
	struct trace_image *image = xcalloc(1, sizeof(*image));
	image->index = trace->images.count;
	image->process = *process;
	struct trace_image *previous = known_image(index, process->pid);
	if (previous && process->origin == PROCESS_EXECUTED) {
		previous->next = image;
		image->previous = previous;
	}
	vector_push(&trace->images, image);
	vector_push(&index->live, (live_mappings){0});
	map_put(&index->image_by_pid, process->pid, trace->images.count);
	note_time(trace, process->time);
	return image;
}

/* The chunk that introduces a process or a thread may have been lost, so image_of and thread_of
 * make one up where needed. */
static struct trace_image *image_of(struct trace_index *index, pid_t pid)
{
	struct trace_image *image = known_image(index, pid);
	return image ? image
		     : add_image(index, &(struct chunk_process){.pid = pid,
								.origin = PROCESS_ATTACHED,
								.program = ""});
}

static struct trace_thread *add_thread(struct trace_index *index, pid_t pid, pid_t tid)
{
	struct trace *trace = index->trace;
	struct trace_thread *thread = xcalloc(1, sizeof(*thread));
	*thread = (struct trace_thread){.index = trace->threads.count,
					.pid = pid,
					.tid = tid,
					.image = image_of(index, pid)};
	vector_push(&trace->threads, thread);
	vector_push(&index->damage_at_thread, index->damage);
	map_put(&index->thread_by_tid, tid, trace->threads.count);
	return thread;
}

static struct trace_thread *thread_of(struct trace_index *index, pid_t pid, pid_t tid)
{
	const struct trace *trace = index->trace;
	uint64_t found = map_get(&index->thread_by_tid, tid);
	if (found)
		return trace->threads.items[found - 1];
	if (!pid)
		pid = trace->images.count == 1 ? trace->images.items[0]->process.pid : tid;
	return add_thread(index, pid, tid);
}

static void name_thread(struct trace_thread *thread, const char *name)
{
	if (*name && strcmp(name, trace_thread_name(thread)) != 0)
		vector_push(&thread->names, name);
}

static void take_thread(struct trace_index *index, const struct chunk *chunk)
{
	const struct chunk_thread *about = &chunk->thread;
	struct trace_thread *thread = chunk->type == CHUNK_THREAD
					      ? add_thread(index, about->pid, about->tid)
					      : thread_of(index, about->pid, about->tid);
	note_time(index->trace, about->time);
	if (chunk->type == CHUNK_THREAD_END) {
		thread->ended = true;
		thread->end_time = about->time;
		return;
	}
	if (chunk->type == CHUNK_THREAD)
		thread->start_time = about->time;
	name_thread(thread, about->name);
}

static void add_mapping(struct trace_image *image, live_mappings *live,
			struct trace_mapping mapping)
{
	size_t place = COUNT_UP_TO(live, mapping.range.begin);
	vector_insert(live, place, (struct live_mapping){mapping.range, image->mappings.count});
	mapping.gone_at = EPOCH_NEVER;
	vector_push(&image->mappings, mapping);
}

/* Ends the mappings that overlap a range. Their parts outside the range live on, as new
 * mappings. */
static void unmap(struct trace_image *image, live_mappings *live, struct range range)
{
	uint32_t next_epoch = MIN(image->epoch + 1, EPOCH_DATED - 1);
	for (;;) {
		size_t after = COUNT_UP_TO(live, range.end - 1);
		if (!after || !range_overlaps(live->items[after - 1].range, range))
			return;
		struct trace_mapping *gone = &image->mappings.items[live->items[after - 1].index];
		vector_remove(live, after - 1);
		struct trace_mapping below = *gone;
		struct trace_mapping above = *gone;
		image->epoch = gone->gone_at = next_epoch;
		below.range.end = range.begin;
		above.range.begin = range.end;
		above.offset += range.end - gone->range.begin;
		if (below.range.begin < below.range.end)
			add_mapping(image, live, below);
		if (above.range.begin < above.range.end)
			add_mapping(image, live, above);
	}
}

static void take_map(struct trace_index *index, const struct chunk *chunk,
		     const struct stored_body *body)
{
	const struct chunk_map *map = &chunk->map;
	if (map->range.begin >= map->range.end)
		return;
	struct trace_image *image = image_of(index, map->pid);
	struct trace_mapping mapping = {.range = map->range,
					.offset = map->offset,
					.protection = map->protection,
					.path = map->path,
					.build_id = map->build_id,
					.checksums = map->checksums,
					.contents = *body,
					.contents_address = map->range.begin,
					.dated = map->dated,
					.since = map->time};
	if (mapping.dated) {
		vector_push(&image->mappings, mapping);
		return;
	}
	live_mappings *live = &index->live.items[image->index];
	unmap(image, live, map->range);
	if (chunk->type == CHUNK_MAP)
		add_mapping(image, live, mapping);
}

static void take_history(struct trace_index *index, const struct chunk *chunk,
			 const struct stored_body *body)
{
	struct trace_thread *thread = thread_of(index, 0, chunk->history.tid);
	thread->image = image_of(index, thread->pid);
	size_t *damage = &index->damage_at_thread.items[thread->index];
	vector_push(&thread->pieces,
		    (struct trace_piece){.type = chunk->type,
					 .history = chunk->history,
					 .body = *body,
					 .image = thread->image,
					 .epoch = thread->image->epoch,
					 .after_damage = *damage != index->damage});
	thread->pieces.items[thread->pieces.count - 1].history.summary.data = NULL;
	*damage = index->damage;
	note_time(index->trace, chunk->history.first_time);
	note_time(index->trace, chunk->history.last_time);
}

static void take_stack(struct trace_index *index, pid_t tid, const struct stored_body *body)
{
	CLEANUP(buffer_deinit) struct buffer bytes = {0};
	struct trace_thread *thread = thread_of(index, 0, tid);
	if (thread->has_stack)
		return;
	index->stack_bytes += body->header.body_size;
	if (index->stack_bytes > MAX_STACK_BYTES) {
		trace_add_problem(index->trace,
				  "the stack of thread %d is past the limit of 256 MiB "
				  "for all stacks, and is left out",
				  tid);
		return;
	}
	if (error_report(trace_read_body(index->trace, body, &bytes)))
		return;
	thread->has_stack = true;
	vector_append(&thread->stack, bytes.data, bytes.size / sizeof(address_t));
}

static void take_site(struct trace *trace, const struct chunk_site *about)
{
	if (about->id >> SITE_ID_BITS)
		return;
	while (trace->sites.count <= about->id)
		vector_push(&trace->sites, NULL);
	if (trace->sites.items[about->id])
		return;
	struct hit_site site = {*about};
	hit_site_decode(&site);
	trace->sites.items[about->id] = xmemdup(&site, sizeof(site));
}

static void take_hits(struct trace_index *index, const struct chunk_hits *about,
		      const struct stored_body *body)
{
	struct trace_thread *thread = thread_of(index, 0, about->tid);
	const struct trace_image *image = image_of(index, thread->pid);
	vector_push(&thread->hits, (struct trace_hits){*about, *body, image, image->epoch});
	note_time(index->trace, about->first_time);
	note_time(index->trace, about->last_time);
}

static void take_process_end(struct trace_index *index, const struct chunk_process_end *end)
{
	struct trace_image *image = image_of(index, end->pid);
	image->ended = true;
	image->end = *end;
	note_time(index->trace, end->time);
}

/* A log belongs to the program that its process runs as its first block comes. Its last block may
 * come after the next program has begun. A program's second log follows its first as if blocks had
 * been lost. */
static struct trace_values *values_of(struct trace_index *index, const struct chunk_values *about)
{
	uint64_t found = map_get(&index->image_by_log, about->log);
	if (found)
		return &index->trace->images.items[found - 1]->values;
	struct trace_image *image = image_of(index, about->pid);
	image->values.ended = NULL;
	map_put(&index->image_by_log, about->log, image->index + 1);
	if (map_get(&index->thread_by_tid, about->pid))
		thread_of(index, about->pid, about->pid)->image = image;
	return &image->values;
}

static uint64_t value_block_key(uint32_t log, uint64_t sequence)
{
	return (uint64_t)log << 32 ^ sequence;
}

/* The map's values are the index of an image plus 1, above the index of its block. */
const struct stored_body *trace_find_value_block(const struct trace *trace, uint32_t log,
						 uint64_t sequence)
{
	uint64_t found = map_get(&trace->value_blocks, value_block_key(log, sequence));
	return found ? &trace->images.items[(found >> 32) - 1]
				->values.blocks.items[(uint32_t)found]
				.body
		     : NULL;
}

static void take_values(struct trace_index *index, const struct chunk_values *about,
			const struct stored_body *body)
{
	struct trace_values *values = values_of(index, about);
	if (body->header.body_size) {
		map_put(&index->trace->value_blocks, value_block_key(about->log, about->sequence),
			map_get(&index->image_by_log, about->log) << 32 | values->blocks.count);
		vector_push(&values->blocks,
			    (struct trace_value_block){
				    *body, about->flags, about->ticks, about->time,
				    about->sequence != values->next_sequence, !about->sequence});
		values->next_sequence = about->sequence + 1;
	}
	if (about->flags & VALUES_STOP && values->blocks.count &&
	    about->sequence == values->next_sequence)
		values->blocks.items[values->blocks.count - 1].stop = about->ticks;
	if (*about->ended && !values->ended) {
		vector_push(&index->trace->memory, xstrdup(about->ended));
		values->ended = index->trace->memory.items[index->trace->memory.count - 1];
	}
	if (!index->trace->core)
		note_time(index->trace, about->time);
}

static void take_file(struct trace *trace, const struct chunk_file *about,
		      const struct stored_body *body)
{
	if (!about->offset)
		vector_push(&trace->files, (struct trace_file){*about});
	struct trace_file *file =
		trace->files.count ? &trace->files.items[trace->files.count - 1] : NULL;
	if (!file || file->about.offset != about->offset ||
	    strcmp(file->about.name, about->name) != 0)
		return;
	vector_push(&file->parts, *body);
	file->about.offset += body->header.body_size;
}

void trace_index_add(struct trace_index *index, const struct chunk *chunk,
		     const struct stored_body *body)
{
	struct trace *trace = index->trace;
	if (is_full(index))
		return;
	switch (chunk->type) {
	case CHUNK_RECORDING:
		trace->recording = chunk->recording;
		break;
	case CHUNK_CLOCK:
		trace->clock = chunk->clock;
		note_time(trace, chunk->clock.time);
		break;
	case CHUNK_PROCESS:
		add_image(index, &chunk->process);
		break;
	case CHUNK_PROCESS_END:
		take_process_end(index, &chunk->process_end);
		break;
	case CHUNK_THREAD:
	case CHUNK_THREAD_NAME:
	case CHUNK_THREAD_END:
		take_thread(index, chunk);
		break;
	case CHUNK_MAP:
	case CHUNK_UNMAP:
		take_map(index, chunk, body);
		break;
	case CHUNK_PATHS:
		path_store_add(trace->paths, &chunk->paths, body);
		break;
	case CHUNK_BLOCKS:
	case CHUNK_PT:
	case CHUNK_BTS:
	case CHUNK_CALLS:
		take_history(index, chunk, body);
		break;
	case CHUNK_SIGNAL:
		thread_of(index, 0, chunk->signal.tid)->signal = chunk->signal;
		note_time(trace, chunk->signal.time);
		break;
	case CHUNK_STACK:
		take_stack(index, chunk->stack.tid, body);
		break;
	case CHUNK_SITE:
		take_site(trace, &chunk->site);
		break;
	case CHUNK_HITS:
		take_hits(index, &chunk->hits, body);
		break;
	case CHUNK_VALUES:
		take_values(index, &chunk->values, body);
		break;
	case CHUNK_CPU:
		trace->cpu = chunk->cpu;
		break;
	case CHUNK_FILE:
		take_file(trace, &chunk->file, body);
		break;
	case CHUNK_END:
		trace->complete = true;
		break;
	default:
		break;
	}
}

static size_t read_core(void *context, address_t address, void *bytes, size_t size)
{
	return elf_core_read(context, address, bytes, size);
}

static void add_core_files(struct trace_index *index, pid_t pid)
{
	struct trace *trace = index->trace;
	struct bytes id = {0};
	const char *id_path = "";
	vector_each(file, &trace->core->files) {
		if (file->offset == 0) {
			struct build_id found =
				build_id_read(read_core, trace->core, file->range.begin);
			uint8_t *kept = xmemdup(found.bytes, sizeof(found.bytes));
			vector_push(&trace->memory, kept);
			id = (struct bytes){kept, found.size};
			id_path = file->path;
		}
		/* gcore leaves out the segments of code altogether. */
		const struct core_segment *segment =
			elf_core_segment(trace->core, file->range.begin);
		bool executable = !segment || segment->flags & PF_X;
		struct chunk chunk = {
			.type = CHUNK_MAP,
			.map = {.pid = pid,
				.range = file->range,
				.offset = file->offset,
				.protection = PROT_READ | (executable ? PROT_EXEC : 0),
				.path = file->path}};
		if (!strcmp(id_path, file->path))
			chunk.map.build_id = id;
		take_map(index, &chunk, &(struct stored_body){0});
	}
}

static void describe_core_process(struct elf_core *core, struct trace_image *image)
{
	struct chunk_process *process = &image->process;
	if (!process->auxv.size)
		process->auxv = bytes_of(&core->auxv);
	if (*process->program)
		return;
	process->parent = core->parent;
	process->arguments = (struct bytes){(const uint8_t *)core->command, strlen(core->command)};
	vector_each(file, &core->files)
		if (range_contains(file->range, auxv_get(process->auxv, AT_ENTRY)))
			process->program = file->path;
}

static struct chunk_signal core_signal(const struct core_thread *state)
{
	if (state->has_siginfo && state->siginfo.si_signo == state->signal)
		return chunk_signal_of(state->tid, 0, &state->siginfo);
	return (struct chunk_signal){.tid = state->tid, .number = state->signal};
}

void trace_index_add_core(struct trace_index *index)
{
	struct trace *trace = index->trace;
	struct elf_core *core = trace->core;
	struct trace_image *image = image_of(index, core->pid);
	describe_core_process(core, image);
	if (!image->mappings.count)
		add_core_files(index, core->pid);
	vector_each(state, &core->threads) {
		if (is_full(index))
			break;
		struct trace_thread *thread = thread_of(index, core->pid, state->tid);
		thread->state = state;
		if (!thread->names.count && state->tid == core->pid)
			name_thread(thread, core->name);
		if (state == core->threads.items && !trace->version)
			thread->signal = core_signal(state);
	}
}

void trace_index_deinit(struct trace_index *index)
{
	vector_each(live, &index->live)
		vector_deinit(live);
	vector_deinit(&index->live);
	vector_deinit(&index->damage_at_thread);
	map_deinit(&index->image_by_pid);
	map_deinit(&index->thread_by_tid);
	map_deinit(&index->image_by_log);
}
