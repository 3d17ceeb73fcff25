#include "decoder/import/perf_file.h"

#define PIPE_HEADER_BYTES 16
#define SECTION_BYTES 16
#define FEATURE_BUILD_ID 2
#define FEATURE_CPUID 9
#define MISC_BUILD_ID_SIZE 0x8000
#define BUILD_ID_FIELD 24
#define SHA1_BYTES 20

/* Returns a reader over a part of the file, or over as much of that part as is there. */
static struct reader part_of(struct bytes file, uint64_t offset, uint64_t size)
{
	offset = MIN(offset, file.size);
	return reader_over(file.data + offset, MIN(size, file.size - offset));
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

static void add_attr(struct perf_file *file, const uint8_t *bytes, size_t size)
{
	struct perf_event_attr attr = {0};
	memcpy(&attr, bytes, MIN(size, PERF_ATTR_SIZE_VER0));
	vector_push(&file->attrs, attr);
}

/* Reads the feature sections. One follows the records for each bit that is set in `bits`. */
static void read_features(struct perf_file *file, struct bytes bytes, uint64_t offset,
			  uint64_t bits)
{
	struct reader sections = part_of(bytes, offset, UINT64_MAX);
	for (int feature = 0; feature <= FEATURE_CPUID; feature++) {
		if (!(bits >> feature & 1))
			continue;
		struct reader section = read_section(&sections, bytes);
		if (feature == FEATURE_BUILD_ID)
			file->build_ids = (struct bytes){section.data, section.size};
		if (feature == FEATURE_CPUID && reader_bytes(&section, 4))
			file->cpu = perf_file_text(&section);
	}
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

	for (const uint8_t *attr; (attr = reader_bytes(&attrs, attr_size));)
		add_attr(file, attr, attr_size);
	/* perf fills in the size as it ends, so a perf that was killed leaves 0. */
	file->records = part_of(bytes, offset, size ? size : UINT64_MAX);
	file->cut = file->records.size != size;
	if (!file->cut)
		read_features(file, bytes, offset + size, features);
	return NULL;
}

static bool read_record(struct reader *records, struct perf_file_record *record)
{
	*record = (struct perf_file_record){.type = reader_number(records, 4)};
	record->misc = reader_number(records, 2);
	size_t size = reader_number(records, 2) - sizeof(struct perf_event_header);
	const uint8_t *fields = reader_bytes(records, size);
	record->fields = reader_over(fields, fields ? size : 0);
	return fields;
}

bool perf_file_next(struct perf_file *file, struct perf_file_record *record)
{
	if (!reader_left(&file->records))
		return false;
	if (!read_record(&file->records, record)) {
		file->cut = true;
		return false;
	}
	if (record->type == PERF_FILE_ATTR)
		add_attr(file, record->fields.data, record->fields.size);
	if (record->type == PERF_FILE_AUXTRACE || record->type == PERF_FILE_TRACING_DATA) {
		uint64_t size =
			reader_number(&record->fields, record->type == PERF_FILE_AUXTRACE ? 8 : 4);
		file->cut |= size > reader_left(&file->records);
		record->payload.size = MIN(size, reader_left(&file->records));
		record->payload.data = reader_bytes(&file->records, record->payload.size);
	}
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
