/* Opens a trace by scanning its chunks, and finds the next sound chunk after any damage.
 * trace_index.c makes sense of the chunks. */
#include "decoder/format/trace.h"

#include <elf.h>
#include <inttypes.h>
#include <zstd.h>

#include "base/units.h"
#include "decoder/format/path_store.h"
#include "decoder/format/trace_index.h"
#include "decoder/format/wrong_file.h"

/* The scan gives up after this many large chunks that have a sound start and a wrong checksum. */
#define MAX_FALSE_STARTS 256
#define TOO_LARGE " (it is past the limit of 8 MiB of fields and 64 MiB of body)"

enum chunk_outcome {
	CHUNK_READ,
	CHUNK_DAMAGED,
	CHUNK_TOO_LARGE,
	CHUNK_CUT
};

struct chunk_scan {
	struct trace_index index;
	struct buffer fields;
	size_t false_starts;
	uint64_t chunks_end; /* of the last whole chunk */
};

/* Returns whether a chunk has text or bytes in its fields, which the trace goes on pointing
 * into. */
static bool keeps_fields(unsigned type)
{
	return type == CHUNK_RECORDING || type == CHUNK_PROCESS || type == CHUNK_THREAD ||
	       type == CHUNK_THREAD_NAME || type == CHUNK_MAP || type == CHUNK_SITE ||
	       type == CHUNK_CPU || type == CHUNK_FILE;
}

static enum chunk_outcome read_chunk(struct chunk_scan *scan, uint64_t *offset, uint64_t end)
{
	struct trace *trace = scan->index.trace;
	uint8_t bytes[CHUNK_HEADER_BYTES];
	struct stored_body body = {0};
	if (end - *offset < sizeof(bytes) ||
	    source_read(&trace->source, *offset, bytes, sizeof(bytes)) != sizeof(bytes))
		return CHUNK_CUT;
	if (!chunk_decode_header(&body.header, bytes))
		return body.header.fields_size > CHUNK_MAX_FIELDS ||
				       body.header.body_size > CHUNK_MAX_BODY
			       ? CHUNK_TOO_LARGE
			       : CHUNK_DAMAGED;
	body.offset = *offset + sizeof(bytes) + body.header.fields_size;
	if (body.offset > end)
		return CHUNK_DAMAGED;
	uint8_t *room = buffer_reserve(&scan->fields, body.header.fields_size + 1);
	struct bytes fields = {room, source_read(&trace->source, *offset + sizeof(bytes), room,
						 body.header.fields_size)};
	if (chunk_header_checksum(bytes, fields) != body.header.checksum) {
		scan->false_starts += fields.size > PAGE_BYTES;
		return CHUNK_DAMAGED;
	}
	if (body.header.stored_size > end - body.offset)
		return CHUNK_CUT;
	if (keeps_fields(body.header.type)) {
		uint8_t *kept = xmemdup(room, fields.size + 1);
		vector_push(&trace->memory, kept);
		fields.data = kept;
	}
	struct chunk chunk;
	struct error *error = chunk_decode_fields(&chunk, body.header.type, fields);
	error_free(error);
	if (error)
		return CHUNK_DAMAGED;
	trace_index_add(&scan->index, &chunk, &body);
	*offset = scan->chunks_end = body.offset + body.header.stored_size;
	return CHUNK_READ;
}

/* Returns the offset of the next place that could start a chunk, or `end`. */
static uint64_t find_sync(const struct source *source, uint64_t offset, uint64_t end)
{
	uint8_t window[4096];
	for (; offset < end; offset += sizeof(window) - CHUNK_SYNC_BYTES) {
		size_t size =
			source_read(source, offset, window, MIN(sizeof(window), end - offset));
		const uint8_t *found = memmem(window, size, CHUNK_SYNC, CHUNK_SYNC_BYTES);
		if (found)
			return offset + (found - window);
	}
	return end;
}

static void read_chunks(struct chunk_scan *scan, uint64_t offset, uint64_t end)
{
	struct trace *trace = scan->index.trace;
	bool lost = false;
	while (offset < end && scan->false_starts < MAX_FALSE_STARTS && !scan->index.full) {
		enum chunk_outcome outcome = read_chunk(scan, &offset, end);
		if (outcome == CHUNK_CUT)
			return;
		if (outcome != CHUNK_READ && !lost) {
			trace_add_problem(trace,
					  "the chunk at offset %" PRIu64
					  " is damaged%s, and is left out",
					  offset, outcome == CHUNK_TOO_LARGE ? TOO_LARGE : "");
			scan->index.damage++;
		}
		lost = outcome != CHUNK_READ;
		if (lost)
			offset = find_sync(&trace->source, offset + 1, end);
	}
}

static struct error *read_stream(struct chunk_scan *scan, struct extent stream)
{
	struct trace *trace = scan->index.trace;
	struct {
		char magic[TRACE_MAGIC_BYTES];
		uint32_t version;
	} header = {0};
	source_read(&trace->source, stream.offset, &header, MIN(sizeof(header), stream.size));
	if (memcmp(header.magic, TRACE_MAGIC, TRACE_MAGIC_BYTES) != 0 || !header.version) {
		trace_add_problem(trace, "the header of the trace is damaged");
		header.version = TRACE_VERSION;
	}
	if (header.version > TRACE_VERSION)
		return error_new("it is in version %" PRIu32
				 " of the trace format, and this release "
				 "reads up to version %d; use a newer trstub",
				 header.version, TRACE_VERSION);
	trace->version = header.version;
	read_chunks(scan, stream.offset + TRACE_HEADER_BYTES, stream.offset + stream.size);
	trace->last_chunks = (struct extent){0, scan->chunks_end};
	return NULL;
}

static void read_trailer(struct chunk_scan *scan)
{
	struct trace *trace = scan->index.trace;
	uint64_t end = trace->source.size - TRAILER_FOOTER_BYTES;
	struct {
		uint64_t size;
		char magic[sizeof(TRAILER_MAGIC) - 1];
	} footer = {0};
	source_read(&trace->source, end, &footer, sizeof(footer));
	trace->last_chunks = (struct extent){trace->source.size, 0};
	/* The memory of a process that was writing a core may itself end in a footer. */
	if (memcmp(footer.magic, TRAILER_MAGIC, sizeof(footer.magic)) != 0 || footer.size > end ||
	    end - footer.size < trace->core->end)
		return;
	trace->last_chunks = (struct extent){end - footer.size, footer.size};
	read_chunks(scan, end - footer.size, end);
}

static struct error *read_core(struct chunk_scan *scan)
{
	struct trace *trace = scan->index.trace;
	trace->core = xcalloc(1, sizeof(*trace->core));
	TRY(elf_core_init(trace->core, &trace->source));
	vector_each(note, &trace->core->traces)
		TRY(read_stream(scan, *note));
	read_trailer(scan);
	trace_index_add_core(&scan->index);
	trace->complete = (trace->complete || !trace->version) && !trace->core->cut;
	if (trace->core->cut)
		trace_add_problem(trace,
				  "the core ends early, after %s, and lacks the rest of "
				  "its memory; " CORE_CUT_CAUSES,
				  units_format_size(trace->source.size).text);
	return NULL;
}

static struct error *read_source(struct chunk_scan *scan)
{
	const struct source *source = &scan->index.trace->source;
	char start[TRACE_HEADER_BYTES + CHUNK_SYNC_BYTES] = "";
	source_read(source, 0, start, sizeof(start));
	if (!memcmp(start, ELFMAG, SELFMAG))
		return read_core(scan);
	/* Damage to the first bytes must not cost the whole file. */
	if (!memcmp(start, TRACE_MAGIC, TRACE_MAGIC_BYTES) ||
	    !memcmp(start + TRACE_HEADER_BYTES, CHUNK_SYNC, CHUNK_SYNC_BYTES))
		return read_stream(scan, (struct extent){0, source->size});
	return wrong_file_contents(source);
}

static struct error *open_source(const char *name, struct source source, struct trace **result)
{
	struct trace *trace = xcalloc(1, sizeof(*trace));
	trace->name = xstrdup(name);
	trace->source = source;
	trace->recording = (struct chunk_recording){
		.recorder = "", .writer = "", .reason = "", .left_out = "", .threads = ""};
	trace->cpu = (struct chunk_cpu){"", ""};
	trace->paths = path_store_create(trace);
	struct chunk_scan scan = {.index = {.trace = trace}};
	struct error *error = read_source(&scan);
	trace_index_deinit(&scan.index);
	buffer_deinit(&scan.fields);
	if (error)
		trace_close(&trace);
	*result = trace;
	return error_wrap(error, "%s", name);
}

struct error *trace_open(const char *path, struct trace **trace)
{
	struct source source;
	*trace = NULL;
	const char *kind = irregular_file_kind(path);
	if (kind)
		return error_wrap(wrong_file(kind), "%s", path);
	TRY(source_open(&source, path));
	return open_source(path, source, trace);
}

struct error *trace_open_memory(const char *name, const void *data, size_t size,
				struct trace **trace)
{
	return open_source(name, source_over(data, size), trace);
}

void trace_close(struct trace **pointer)
{
	struct trace *trace = *pointer;
	if (!trace)
		return;
	vector_each(image, &trace->images) {
		vector_deinit(&(*image)->mappings);
		vector_deinit(&(*image)->values.blocks);
		free(*image);
	}
	vector_each(file, &trace->files)
		vector_deinit(&file->parts);
	vector_deinit(&trace->files);
	map_deinit(&trace->value_blocks);
	vector_each(thread, &trace->threads) {
		vector_deinit(&(*thread)->names);
		vector_deinit(&(*thread)->pieces);
		vector_deinit(&(*thread)->hits);
		vector_deinit(&(*thread)->stack);
		free(*thread);
	}
	vector_each(site, &trace->sites) {
		if (*site)
			vector_deinit(&(*site)->fields);
		free(*site);
	}
	vector_deinit(&trace->sites);
	vector_each(problem, &trace->problems)
		free(*problem);
	vector_each(memory, &trace->memory)
		free(*memory);
	vector_deinit(&trace->images);
	vector_deinit(&trace->threads);
	vector_deinit(&trace->problems);
	vector_deinit(&trace->memory);
	path_store_destroy(trace->paths);
	if (trace->core)
		elf_core_deinit(trace->core);
	free(trace->core);
	source_close(&trace->source);
	free(trace->name);
	free(trace);
	*pointer = NULL;
}

const struct trace_thread *trace_find_thread(const struct trace *trace, pid_t tid)
{
	for (size_t i = trace->threads.count; i-- > 0;)
		if (trace->threads.items[i]->tid == tid)
			return trace->threads.items[i];
	return NULL;
}

const struct trace_thread *trace_signalled_thread(const struct trace *trace)
{
	vector_each(thread, &trace->threads)
		if ((*thread)->signal.number)
			return *thread;
	return NULL;
}

const char *trace_thread_name(const struct trace_thread *thread)
{
	return thread->names.count ? thread->names.items[thread->names.count - 1] : "";
}

uint64_t trace_thread_words(const struct trace_thread *thread)
{
	uint64_t words = 0;
	vector_each(piece, &thread->pieces)
		words += piece->history.word_count;
	return words;
}

const struct trace_mapping *trace_image_mapping(const struct trace_image *image, uint32_t epoch,
						address_t address)
{
	if (epoch >= EPOCH_DATED && epoch - EPOCH_DATED < image->mappings.count &&
	    range_contains(image->mappings.items[epoch - EPOCH_DATED].range, address))
		return &image->mappings.items[epoch - EPOCH_DATED];
	/* The mappings of one address are listed in the order in which they went. */
	const struct trace_mapping *dated = NULL;
	vector_each(mapping, &image->mappings) {
		if (!range_contains(mapping->range, address))
			continue;
		if (mapping->gone_at > epoch)
			return mapping;
		if (mapping->dated)
			dated = mapping;
	}
	return dated;
}

uint64_t trace_nanoseconds(const struct trace *trace, uint64_t ticks)
{
	uint64_t rate = trace->clock.ticks_per_second;
	return rate ? (uint64_t)((unsigned __int128)ticks * 1000000000 / rate) : ticks;
}

uint64_t trace_ticks(const struct trace *trace, uint64_t nanoseconds)
{
	uint64_t rate = trace->clock.ticks_per_second;
	return MIN(rate ? (unsigned __int128)nanoseconds * rate / 1000000000 : nanoseconds,
		   INT64_MAX);
}

static bool read_body(const struct source *source, const struct stored_body *body, uint64_t wanted,
		      struct buffer *bytes)
{
	const struct chunk_header *header = &body->header;
	bytes->size = 0;
	uint8_t *plain = buffer_reserve(bytes, header->body_size + 1);
	AUTO_FREE uint8_t *packed = header->compressed ? xmalloc(header->stored_size + 1) : NULL;
	uint8_t *stored = packed ? packed : plain;
	size_t size = source_read(source, body->offset, stored, header->stored_size);
	if (size != header->stored_size ||
	    chunk_body_checksum((struct bytes){stored, size}) != header->body_checksum)
		return false;
	size_t plain_size = header->body_size;
	if (packed && wanted < plain_size && ZSTD_getFrameContentSize(packed, size) == wanted) {
		size = MIN(size, ZSTD_findFrameCompressedSize(packed, size));
		plain_size = wanted;
	}
	if (packed && ZSTD_decompress(plain, plain_size, packed, size) != plain_size)
		return false;
	bytes->size = plain_size;
	return true;
}

bool source_read_body(const struct source *source, const struct stored_body *body,
		      struct buffer *bytes)
{
	return read_body(source, body, UINT64_MAX, bytes);
}

struct error *trace_read_body(const struct trace *trace, const struct stored_body *body,
			      struct buffer *bytes)
{
	return trace_read_body_start(trace, body, UINT64_MAX, bytes);
}

struct error *trace_read_body_start(const struct trace *trace, const struct stored_body *body,
				    uint64_t size, struct buffer *bytes)
{
	if (read_body(&trace->source, body, size, bytes))
		return NULL;
	return error_new("%s: the chunk at offset %" PRIu64 " is damaged, and is left out",
			 trace->name, body->offset - body->header.fields_size - CHUNK_HEADER_BYTES);
}

static struct bytes read_into(const struct trace *trace, uint64_t offset, size_t size,
			      struct buffer *room)
{
	room->size = 0;
	uint8_t *bytes = buffer_reserve(room, size + 1);
	return (struct bytes){bytes, source_read(&trace->source, offset, bytes, size)};
}

bool trace_body_is_sound(const struct trace *trace, const struct stored_body *body,
			 struct buffer *room)
{
	struct bytes stored = read_into(trace, body->offset, body->header.stored_size, room);
	return stored.size == body->header.stored_size &&
	       chunk_body_checksum(stored) == body->header.body_checksum;
}

struct bytes trace_read_summary(const struct trace *trace, const struct trace_piece *piece,
				struct buffer *room)
{
	size_t size = piece->body.header.fields_size;
	struct chunk chunk;
	struct error *error = chunk_decode_fields(
		&chunk, piece->type, read_into(trace, piece->body.offset - size, size, room));
	error_free(error);
	return error ? (struct bytes){0} : chunk.history.summary;
}
