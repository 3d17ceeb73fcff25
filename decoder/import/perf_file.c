#include "decoder/import/perf_file.h"

#include <zstd.h>

#define PIPE_HEADER_BYTES 16
#define SECTION_BYTES 16
#define FEATURE_BUILD_ID 2
#define FEATURE_OSRELEASE 4
#define FEATURE_CPUID 9
#define MISC_BUILD_ID_SIZE 0x8000
#define BUILD_ID_FIELD 24
#define SHA1_BYTES 20

/* Returns a reader over a part of the file, or over as much of that part as is there. */
static struct reader part_of(struct bytes file, uint64_t offset, uint64_t size)
{
	offset = MIN(offset, file.size);
	return reader_over(offset ? file.data + offset : file.data, MIN(size, file.size - offset));
}

static struct reader read_section(struct reader *header, struct bytes file)
{
	uint64_t offset = reader_number(header, 8);
	return part_of(file, offset, reader_number(header, 8));
}

const char *perf_file_text(struct reader *fields)
{
	const char *text = reader_text(fields);
	size_t size = text ? strlen(text) + 1 : 0;
	reader_bytes(fields, MIN(align_up(size, 8) - size, reader_left(fields)));
	return text ? text : "";
}

static void add_attr(struct perf_file *file, const uint8_t *bytes, size_t size, struct reader ids)
{
	struct perf_event_attr attr = {0};
	memcpy(&attr, bytes, MIN(size, PERF_ATTR_SIZE_VER0));
	vector_push(&file->attrs, attr);
	while (reader_left(&ids) >= 8)
		map_put(&file->attr_numbers, reader_number(&ids, 8), file->attrs.count);
}

static void take_feature(struct perf_file *file, uint64_t feature, struct reader section)
{
	char **text = feature == FEATURE_CPUID       ? &file->cpu
		      : feature == FEATURE_OSRELEASE ? &file->release
						     : NULL;
	size_t size = reader_left(&section);
	if (feature == FEATURE_BUILD_ID)
		buffer_append(&file->build_ids, reader_bytes(&section, size), size);
	else if (text && !*text && reader_bytes(&section, 4))
		*text = xstrdup(perf_file_text(&section));
}

/* Reads the feature sections. One follows the records for each bit that is set in `bits`. */
static void read_features(struct perf_file *file, struct bytes bytes, uint64_t offset,
			  uint64_t bits)
{
	struct reader sections = part_of(bytes, offset, UINT64_MAX);
	for (int feature = 0; feature <= FEATURE_CPUID; feature++)
		if (bits >> feature & 1)
			take_feature(file, feature, read_section(&sections, bytes));
}

struct error *perf_file_open(struct perf_file *file, const char *name, struct bytes bytes)
{
	*file = (struct perf_file){0};
	struct reader header = reader_over(bytes.data, bytes.size);
	const uint8_t *magic = reader_bytes(&header, 8);
	if (!magic || memcmp(magic, "PERFILE2", 8) != 0)
		return error_new("%s is not a perf.data file; give raw packets with --pt", name);
	if (reader_number(&header, 8) == PIPE_HEADER_BYTES) {
		file->records = part_of(bytes, PIPE_HEADER_BYTES, UINT64_MAX);
		return NULL;
	}
	uint64_t attr_size = reader_number(&header, 8);
	struct reader attrs = read_section(&header, bytes);
	uint64_t offset = reader_number(&header, 8);
	uint64_t size = reader_number(&header, 8);
	reader_bytes(&header, SECTION_BYTES);
	uint64_t features = reader_number(&header, 8);
	if (attr_size <= SECTION_BYTES)
		reader_fail(&header, "the size of an event's attributes is wrong");
	TRY(reader_check(&header, name));

	for (const uint8_t *attr; (attr = reader_bytes(&attrs, attr_size));) {
		struct reader ids = reader_over(attr + attr_size - SECTION_BYTES, SECTION_BYTES);
		add_attr(file, attr, attr_size - SECTION_BYTES, read_section(&ids, bytes));
	}
	/* perf fills in the size as it ends, so a perf that was killed leaves 0. */
	file->records = part_of(bytes, offset, size ? size : UINT64_MAX);
	file->cut = file->records.size != size;
	if (!file->cut)
		read_features(file, bytes, offset + size, features);
	return NULL;
}

void perf_file_deinit(struct perf_file *file)
{
	vector_deinit(&file->attrs);
	map_deinit(&file->attr_numbers);
	buffer_deinit(&file->build_ids);
	buffer_deinit(&file->expanded);
	free(file->cpu);
	free(file->release);
	ZSTD_freeDCtx(file->decompressor);
}

static bool read_record(struct reader *records, struct perf_file_record *record)
{
	*record = (struct perf_file_record){.type = reader_number(records, 4), .cpu = -1};
	record->misc = reader_number(records, 2);
	size_t size = reader_number(records, 2) - sizeof(struct perf_event_header);
	const uint8_t *fields = reader_bytes(records, size);
	record->fields = reader_over(fields, fields ? size : 0);
	return fields;
}

/* Reads the fields that end a record of the kernel's. Where events differ in these, the last is the
 * event's id. The records that perf makes up have zeros there. */
static void read_trailer(const struct perf_file *file, struct perf_file_record *record)
{
	const struct bytes all = {record->fields.data, record->fields.size};
	if (!file->attrs.count || record->type == PERF_RECORD_SAMPLE || all.size < 8)
		return;
	const struct perf_event_attr *attr = file->attrs.items;
	struct reader last = part_of(all, all.size - 8, 8);
	if (attr->sample_type & PERF_SAMPLE_IDENTIFIER)
		attr += (map_get(&file->attr_numbers, reader_number(&last, 8)) ?: 1) - 1;
	uint64_t fields = attr->sample_type &
			  (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID |
			   PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER);
	size_t size = sizeof(uint64_t) * __builtin_popcountll(fields);
	if (!attr->sample_id_all || size > all.size)
		return;
	struct reader trailer = part_of(all, all.size - size, size);
	if (fields & PERF_SAMPLE_TID) {
		record->pid = (pid_t)reader_number(&trailer, 4);
		record->tid = (pid_t)reader_number(&trailer, 4);
	}
	if (fields & PERF_SAMPLE_TIME)
		record->time = reader_number(&trailer, 8);
	reader_bytes(&trailer,
		     sizeof(uint64_t) * __builtin_popcountll(
						fields & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID)));
	if (fields & PERF_SAMPLE_CPU)
		record->cpu = (int)reader_number(&trailer, 4);
}

/* Decompresses some more, after what is left of the earlier output. Returns false at damage. */
static bool expand(struct perf_file *file)
{
	struct buffer *expanded = &file->expanded;
	expanded->size -= file->expanded_used;
	if (expanded->size)
		memmove(expanded->data, expanded->data + file->expanded_used, expanded->size);
	file->expanded_used = 0;
	file->decompressor = file->decompressor ?: ZSTD_createDCtx();
	ZSTD_inBuffer in = {file->compressed.data, file->compressed.size, file->compressed.offset};
	ZSTD_outBuffer out = {buffer_reserve(expanded, ZSTD_DStreamOutSize()),
			      ZSTD_DStreamOutSize()};
	if (!file->decompressor ||
	    ZSTD_isError(ZSTD_decompressStream(file->decompressor, &out, &in)))
		return false;
	file->compressed.offset = in.pos;
	file->has_more = in.pos < in.size || out.pos == out.size;
	expanded->size += out.pos;
	return true;
}

/* Reads a record that was compressed. Returns false if no whole one has come yet, or at damage. */
static bool read_expanded(struct perf_file *file, struct perf_file_record *record)
{
	while (file->expanded.size || file->has_more) {
		struct reader rest =
			part_of(bytes_of(&file->expanded), file->expanded_used, UINT64_MAX);
		if (read_record(&rest, record)) {
			file->expanded_used += rest.offset;
			return true;
		}
		file->damaged = rest.size > UINT16_MAX;
		if (file->damaged || !file->has_more)
			break;
		file->damaged = !expand(file);
		if (file->damaged)
			break;
	}
	return false;
}

/* Acts on one of perf's own records, which in a pipe also stand for the parts of a file's header.
 */
static void take_own_record(struct perf_file *file, struct perf_file_record *record)
{
	struct reader *fields = &record->fields;
	const struct bytes all = {fields->data, fields->size};
	uint32_t type = record->type;
	if (type == PERF_FILE_ATTR) {
		size_t size = reader_number(fields, 8) >> 32;
		add_attr(file, all.data, all.size, part_of(all, size, UINT64_MAX));
	} else if (type == PERF_FILE_FEATURE) {
		uint64_t feature = reader_number(fields, 8);
		take_feature(file, feature, *fields);
	} else if (type == PERF_FILE_BUILD_ID) {
		size_t header = sizeof(struct perf_event_header);
		buffer_append(&file->build_ids, all.data - header, header + all.size);
	} else if (type == PERF_FILE_COMPRESSED || type == PERF_FILE_COMPRESSED2) {
		file->compressed = type == PERF_FILE_COMPRESSED
					   ? *fields
					   : part_of(all, 8, reader_number(fields, 8));
		file->has_more = true;
	} else if (type == PERF_FILE_AUXTRACE || type == PERF_FILE_TRACING_DATA) {
		uint64_t size = reader_number(fields, type == PERF_FILE_AUXTRACE ? 8 : 4);
		file->cut |= size > reader_left(&file->records);
		record->payload.size = MIN(size, reader_left(&file->records));
		record->payload.data = reader_bytes(&file->records, record->payload.size);
	}
}

bool perf_file_next(struct perf_file *file, struct perf_file_record *record)
{
	if (!read_expanded(file, record)) {
		bool at_end = !reader_left(&file->records);
		if (at_end || file->damaged || !read_record(&file->records, record)) {
			file->cut |= !at_end || file->damaged ||
				     file->expanded_used < file->expanded.size;
			return false;
		}
		take_own_record(file, record);
	}
	if (record->type < PERF_FILE_ATTR)
		read_trailer(file, record);
	return true;
}

struct bytes perf_file_build_id(const struct perf_file *file, const char *path)
{
	struct reader entries = reader_over(file->build_ids.data, file->build_ids.size);
	for (struct perf_file_record entry; read_record(&entries, &entry);) {
		reader_bytes(&entry.fields, 4); /* the pid */
		const uint8_t *id = reader_bytes(&entry.fields, BUILD_ID_FIELD);
		if (id && strcmp(perf_file_text(&entry.fields), path) == 0)
			return (struct bytes){id, entry.misc & MISC_BUILD_ID_SIZE
							  ? MIN(id[SHA1_BYTES], SHA1_BYTES)
							  : SHA1_BYTES};
	}
	return (struct bytes){0};
}
