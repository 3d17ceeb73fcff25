#include "decoder/format/chunk.h"

#include <string.h>
#include <zlib.h>
#include <zstd.h>

#include "decoder/format/varint.h"

#define FLAG_ZSTD 1
#define CHECKED_HEADER_BYTES (CHUNK_HEADER_BYTES - 4)

enum chunk_field_kind {
	FIELD_NONE,
	FIELD_NUMBER,
	FIELD_FLAG,
	FIELD_TEXT,
	FIELD_BYTES
};

struct chunk_field {
	enum chunk_field_kind kind;
	uint16_t offset;
	uint16_t size;
};

#define FIELD(kind, member)                                                                        \
	{                                                                                          \
		kind, offsetof(struct chunk, member), sizeof(__typeof__((struct chunk){0}.member)) \
	}
#define NUMBER(member) FIELD(FIELD_NUMBER, member)
#define FLAG(member) FIELD(FIELD_FLAG, member)
#define TEXT(member) FIELD(FIELD_TEXT, member)
#define BYTES(member) FIELD(FIELD_BYTES, member)

#define THREAD_FIELDS NUMBER(thread.pid), NUMBER(thread.tid), NUMBER(thread.time)
#define RANGE_FIELDS                                                                               \
	NUMBER(map.pid), NUMBER(map.time), NUMBER(map.range.begin), NUMBER(map.range.end)
#define HISTORY_FIELDS                                                                             \
	NUMBER(history.tid), NUMBER(history.start), NUMBER(history.pc), FLAG(history.after_loss),  \
		NUMBER(history.first_time), NUMBER(history.last_time)

/* Each row lists the fields of one type of chunk, in the order of the file. A row may only ever
 * grow at its end. */
static const struct chunk_field layouts[][13] = {
	[CHUNK_RECORDING] = {TEXT(recording.recorder), TEXT(recording.writer),
			     TEXT(recording.reason), TEXT(recording.left_out),
			     FLAG(recording.whole), FLAG(recording.timed_calls),
			     NUMBER(recording.stamp_cost), NUMBER(recording.cpu_family),
			     NUMBER(recording.cpu_model), NUMBER(recording.cpu_stepping),
			     TEXT(recording.threads), FLAG(recording.only_values)},
	[CHUNK_CLOCK] = {NUMBER(clock.time), NUMBER(clock.ticks_per_second),
			 NUMBER(clock.monotonic_ns), NUMBER(clock.realtime_ns)},
	[CHUNK_PROCESS] = {NUMBER(process.pid), NUMBER(process.parent), NUMBER(process.time),
			   NUMBER(process.origin), TEXT(process.program), BYTES(process.arguments),
			   BYTES(process.auxv)},
	[CHUNK_PROCESS_END] = {NUMBER(process_end.pid), NUMBER(process_end.time),
			       FLAG(process_end.detached), NUMBER(process_end.status),
			       FLAG(process_end.unseen)},
	[CHUNK_THREAD] = {THREAD_FIELDS, TEXT(thread.name)},
	[CHUNK_THREAD_NAME] = {THREAD_FIELDS, TEXT(thread.name)},
	[CHUNK_THREAD_END] = {THREAD_FIELDS},
	[CHUNK_MAP] = {RANGE_FIELDS, NUMBER(map.offset), NUMBER(map.protection), TEXT(map.path),
		       BYTES(map.build_id), FLAG(map.dated), NUMBER(map.checksums.code),
		       NUMBER(map.checksums.functions), NUMBER(map.checksums.lines)},
	[CHUNK_UNMAP] = {RANGE_FIELDS},
	[CHUNK_PATHS] = {NUMBER(paths.table), NUMBER(paths.first_id), NUMBER(paths.count)},
	[CHUNK_BLOCKS] = {HISTORY_FIELDS, NUMBER(history.execs), NUMBER(history.table),
			  NUMBER(history.word_count), NUMBER(history.time_bytes),
			  BYTES(history.summary), NUMBER(history.graph_bytes)},
	[CHUNK_PT] = {HISTORY_FIELDS, NUMBER(history.mtc_period), NUMBER(history.tsc_art_numerator),
		      NUMBER(history.tsc_art_denominator)},
	[CHUNK_BTS] = {HISTORY_FIELDS},
	[CHUNK_CALLS] = {HISTORY_FIELDS},
	[CHUNK_SIGNAL] = {NUMBER(signal.tid), NUMBER(signal.time), NUMBER(signal.number),
			  NUMBER(signal.code), NUMBER(signal.address), NUMBER(signal.sender)},
	[CHUNK_STACK] = {NUMBER(stack.tid), NUMBER(stack.pc)},
	[CHUNK_SITE] = {NUMBER(site.id), NUMBER(site.kind), NUMBER(site.flags), TEXT(site.name),
			TEXT(site.module), NUMBER(site.function), BYTES(site.fields),
			NUMBER(site.size)},
	[CHUNK_HITS] = {NUMBER(hits.tid), NUMBER(hits.lane), NUMBER(hits.first_time),
			NUMBER(hits.last_time)},
	[CHUNK_VALUES] = {NUMBER(values.pid), NUMBER(values.log), NUMBER(values.sequence),
			  NUMBER(values.flags), NUMBER(values.ticks), NUMBER(values.time),
			  TEXT(values.ended)},
	[CHUNK_CPU] = {TEXT(cpu.name), TEXT(cpu.features)},
	[CHUNK_FILE] = {TEXT(file.path), BYTES(file.build_id), NUMBER(file.role), TEXT(file.name),
			NUMBER(file.offset), NUMBER(file.size)},
};

static const struct chunk_field *layout_of(unsigned type)
{
	return layouts[type < ARRAY_SIZE(layouts) ? type : 0];
}

void chunk_encode_fields(const struct chunk *chunk, struct buffer *fields)
{
	for (const struct chunk_field *field = layout_of(chunk->type); field->kind; field++) {
		const void *member = (const char *)chunk + field->offset;
		if (field->kind == FIELD_BYTES) {
			const struct bytes *bytes = member;
			varint_append_counted(fields, bytes->data, bytes->size);
		} else if (field->kind == FIELD_TEXT) {
			const char *text = *(const char *const *)member ?: "";
			varint_append_counted(fields, text, strlen(text) + 1);
		} else {
			uint64_t value = 0;
			memcpy(&value, member, field->size);
			varint_append(fields, value);
		}
	}
}

static void decode_field(const struct chunk_field *field, struct reader *reader, void *member)
{
	/* A field that an older writer did not know is zero or empty. */
	uint64_t value = reader_left(reader) ? varint_read(reader) : 0;
	if (field->kind == FIELD_NUMBER) {
		memcpy(member, &value, field->size);
	} else if (field->kind == FIELD_FLAG) {
		*(bool *)member = value;
	} else if (field->kind == FIELD_BYTES) {
		*(struct bytes *)member = (struct bytes){reader_bytes(reader, value), value};
	} else {
		const char *text = value ? (const char *)reader_bytes(reader, value) : "";
		if (text && value && text[value - 1])
			reader_fail(reader, "a text has no end");
		*(const char **)member = text;
	}
}

struct error *chunk_decode_fields(struct chunk *chunk, unsigned type, struct bytes fields)
{
	memset(chunk, 0, sizeof(*chunk));
	chunk->type = type;
	struct reader reader = reader_over(fields.data, fields.size);
	for (const struct chunk_field *field = layout_of(type); field->kind; field++)
		decode_field(field, &reader, (char *)chunk + field->offset);
	return reader_check(&reader, "its fields");
}

uint32_t chunk_header_checksum(const uint8_t bytes[CHUNK_HEADER_BYTES], struct bytes fields)
{
	uint32_t sum = crc32_z(0, bytes, CHECKED_HEADER_BYTES);
	return fields.size ? crc32_z(sum, fields.data, fields.size) : sum;
}

uint32_t chunk_body_checksum(struct bytes stored)
{
	return stored.size ? crc32_z(0, stored.data, stored.size) : 0;
}

void chunk_encode_header(struct chunk_header *header, struct bytes fields,
			 uint8_t bytes[CHUNK_HEADER_BYTES])
{
	const uint32_t words[] = {header->type | (header->compressed ? FLAG_ZSTD << 16 : 0),
				  header->fields_size, header->stored_size, header->body_size,
				  header->body_checksum};
	memcpy(bytes, CHUNK_SYNC, CHUNK_SYNC_BYTES); // NOLINT(bugprone-not-null-terminated-result)
	memcpy(bytes + CHUNK_SYNC_BYTES, words, sizeof(words));
	header->checksum = chunk_header_checksum(bytes, fields);
	memcpy(bytes + CHECKED_HEADER_BYTES, &header->checksum, sizeof(header->checksum));
}

bool chunk_decode_header(struct chunk_header *header, const uint8_t bytes[CHUNK_HEADER_BYTES])
{
	struct reader reader = reader_over(bytes, CHUNK_HEADER_BYTES);
	if (memcmp(reader_bytes(&reader, CHUNK_SYNC_BYTES), CHUNK_SYNC, CHUNK_SYNC_BYTES) != 0)
		return false;
	header->type = reader_number(&reader, 2);
	header->compressed = reader_number(&reader, 2) & FLAG_ZSTD;
	header->fields_size = reader_number(&reader, 4);
	header->stored_size = reader_number(&reader, 4);
	header->body_size = reader_number(&reader, 4);
	header->body_checksum = reader_number(&reader, 4);
	header->checksum = reader_number(&reader, 4);
	return header->fields_size <= CHUNK_MAX_FIELDS && header->body_size <= CHUNK_MAX_BODY &&
	       (header->compressed ? header->stored_size <= header->body_size
				   : header->stored_size == header->body_size);
}

void chunk_encode(const struct chunk *chunk, int level, struct buffer *out)
{
	size_t start = out->size, fields_at = start + CHUNK_HEADER_BYTES, plain = chunk->body.size;
	buffer_append(out, (uint8_t[CHUNK_HEADER_BYTES]){0}, CHUNK_HEADER_BYTES);
	chunk_encode_fields(chunk, out);
	struct chunk_header header = {chunk->type, .fields_size = out->size - fields_at,
				      .body_size = plain};
	/* zstd fails if the result would be no smaller. */
	size_t stored =
		ZSTD_compress(buffer_reserve(out, plain), plain, chunk->body.data, plain, level);
	header.compressed = !ZSTD_isError(stored);
	header.stored_size = header.compressed ? stored : plain;
	if (header.compressed)
		out->size += stored;
	else
		buffer_append(out, chunk->body.data, plain);
	header.body_checksum = chunk_body_checksum(
		(struct bytes){out->data + fields_at + header.fields_size, header.stored_size});
	chunk_encode_header(&header, (struct bytes){out->data + fields_at, header.fields_size},
			    out->data + start);
}

void trailer_encode_footer(uint64_t size, struct buffer *out)
{
	buffer_append(out, &size, sizeof(size));
	buffer_append_text(out, TRAILER_MAGIC);
}

struct chunk_signal chunk_signal_of(pid_t tid, uint64_t time, const siginfo_t *info)
{
	struct chunk_signal signal = {tid, time, info->si_signo, info->si_code};
	if (info->si_code > 0)
		signal.address = (uintptr_t)info->si_addr;
	else
		signal.sender = info->si_pid;
	return signal;
}
