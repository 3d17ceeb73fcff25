/* The records of a perf.data file, as processes, mappings and each thread's packets. */
#include <elf.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "base/map.h"
#include "decoder/format/build_id.h"
#include "decoder/import/import.h"
#include "decoder/import/perf_file.h"

#define VDSO "[vdso]"

/* This enum lists the numbers in an AUXTRACE_INFO record for Intel PT, in order. Later ones may be
 * absent. */
enum {
	INFO_PMU_TYPE,
	INFO_TIME_SHIFT,
	INFO_TIME_MULT,
	INFO_TIME_ZERO,
	INFO_HAS_TIME_ZERO,
	INFO_SNAPSHOT = 8,
	INFO_PER_CPU,
	INFO_MTC_PERIOD_BITS = 11,
	INFO_TSC_ART_NUMERATOR,
	INFO_TSC_ART_DENOMINATOR,
	INFO_COUNT,
};

struct aux_span {
	uint64_t position; /* in the thread's ring, counting laps */
	struct bytes packets;
};

struct perf_thread {
	pid_t pid;
	pid_t tid;
	const char *name;
	VECTOR(struct aux_span) spans;
	VECTOR(uint64_t) truncations; /* positions */
};

struct perf_mapping {
	struct chunk_map map;
	uint64_t earliest; /* the mapping was made between `earliest` and `latest` */
	uint64_t latest;
};

struct perf_data {
	struct perf_file file;
	uint64_t info[INFO_COUNT];
	bool has_pt;
	bool compressed;
	uint64_t last_read; /* the TSC when perf last took packets */
	size_t undated;     /* the first mapping since then */
	VECTOR(struct perf_thread) threads;
	struct map thread_numbers;
	VECTOR(struct perf_mapping) mappings;
};

static void perf_data_deinit(struct perf_data *data)
{
	vector_each(thread, &data->threads) {
		vector_deinit(&thread->spans);
		vector_deinit(&thread->truncations);
	}
	vector_deinit(&data->threads);
	vector_deinit(&data->mappings);
	map_deinit(&data->thread_numbers);
	vector_deinit(&data->file.attrs);
}

/* Returns the thread with this id, and adds it if it is new. `pid` is 0 if the record does not
 * say. */
static struct perf_thread *thread_of(struct perf_data *data, pid_t pid, pid_t tid)
{
	if (!map_get(&data->thread_numbers, tid)) {
		vector_push(&data->threads, (struct perf_thread){tid, tid, ""});
		map_put(&data->thread_numbers, tid, data->threads.count);
	}
	struct perf_thread *thread = &data->threads.items[map_get(&data->thread_numbers, tid) - 1];
	thread->pid = pid ? pid : thread->pid;
	return thread;
}

static struct perf_thread *read_thread(struct perf_data *data, struct reader *fields)
{
	pid_t pid = (pid_t)reader_number(fields, 4);
	return thread_of(data, pid, (pid_t)reader_number(fields, 4));
}

/* Returns the time, as a TSC, in the trailer that follows a mapping's fields, or 0. */
static uint64_t read_time(const struct perf_data *data, struct reader *trailer)
{
	const uint64_t *info = data->info, needed = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
	bool timed = info[INFO_HAS_TIME_ZERO] && info[INFO_TIME_MULT] && info[INFO_TIME_SHIFT] < 64;
	vector_each(attr, &data->file.attrs)
		if (attr->mmap || attr->mmap2)
			timed &= attr->sample_id_all && (attr->sample_type & needed) == needed;
	reader_bytes(trailer, 8);
	uint64_t time = reader_number(trailer, 8);
	if (!timed || !time)
		return 0;
	return ((unsigned __int128)(time - info[INFO_TIME_ZERO]) << info[INFO_TIME_SHIFT]) /
	       info[INFO_TIME_MULT];
}

static void take_mapping(struct perf_data *data, struct perf_file_record *record)
{
	struct reader *fields = &record->fields;
	struct chunk_map map = {.pid = read_thread(data, fields)->pid,
				.protection = PROT_READ | PROT_EXEC};
	address_t address = reader_number(fields, 8);
	map.range = range_sized(address, reader_number(fields, 8));
	map.offset = reader_number(fields, 8);
	const uint8_t *identity =
		record->type == PERF_RECORD_MMAP2 ? reader_bytes(fields, 32) : NULL;
	map.path = perf_file_text(fields);
	if (fields->failure || record->misc & PERF_RECORD_MISC_MMAP_DATA ||
	    (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER)
		return;
	map.build_id = identity && record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID
			       ? (struct bytes){identity + 4, MIN(identity[0], 20)}
			       : perf_file_build_id(&data->file, map.path);
	uint64_t time = read_time(data, fields);
	vector_push(&data->mappings, (struct perf_mapping){map, time ? time : data->last_read,
							   time ? time : UINT64_MAX});
}

static void take_packets(struct perf_data *data, struct perf_file_record *record)
{
	struct reader *fields = &record->fields;
	struct aux_span span = {reader_number(fields, 8), record->payload};
	uint64_t now = reader_number(fields, 8);
	reader_bytes(fields, 4); /* the ring's index */
	struct perf_thread *thread = thread_of(data, 0, (pid_t)reader_number(fields, 4));
	if (!fields->failure)
		vector_push(&thread->spans, span);
	/* Under --per-thread, records have no times. But perf takes them just before it takes the
	 * packets, and that moment is known. */
	for (; now && data->undated < data->mappings.count; data->undated++)
		if (data->mappings.items[data->undated].latest == UINT64_MAX)
			data->mappings.items[data->undated].latest = now;
	data->last_read = now;
}

static void take_aux(struct perf_data *data, struct reader *fields)
{
	uint64_t end = reader_number(fields, 8);
	end += reader_number(fields, 8);
	uint64_t flags = reader_number(fields, 8);
	struct perf_thread *thread = read_thread(data, fields);
	if (flags & PERF_AUX_FLAG_TRUNCATED && !fields->failure)
		vector_push(&thread->truncations, end);
}

static void take_record(struct perf_data *data, struct perf_file_record *record)
{
	struct reader *fields = &record->fields;
	if (record->type == PERF_RECORD_MMAP || record->type == PERF_RECORD_MMAP2) {
		take_mapping(data, record);
	} else if (record->type == PERF_RECORD_COMM) {
		struct perf_thread *thread = read_thread(data, fields);
		thread->name = perf_file_text(fields);
	} else if (record->type == PERF_RECORD_AUX) {
		take_aux(data, fields);
	} else if (record->type == PERF_FILE_AUXTRACE) {
		take_packets(data, record);
	} else if (record->type == PERF_FILE_AUXTRACE_INFO) {
		data->has_pt = (uint32_t)reader_number(fields, 8) == AUXTRACE_INTEL_PT;
		for (size_t i = 0; i < INFO_COUNT; i++)
			data->info[i] = reader_number(fields, 8);
	}
	data->compressed |=
		record->type == PERF_FILE_COMPRESSED || record->type == PERF_FILE_COMPRESSED2;
}

static struct error *check(const struct perf_data *data, const char *name)
{
	static const char how[] = "record with 'perf record --per-thread -e intel_pt//u'";
	bool any = false;
	vector_each(thread, &data->threads)
		any |= thread->spans.count > 0;
	if (data->compressed)
		return error_new("%s has compressed records; %s, without -z", name, how);
	if (!data->has_pt || !any)
		return error_new("%s holds no Intel PT; %s", name, how);
	if (data->info[INFO_PER_CPU])
		return error_new("%s has a trace for each CPU, and not for each thread; %s", name,
				 how);
	return NULL;
}

static struct pt_origin find_origin(const struct perf_data *data, struct pt_origin origin)
{
	if (!origin.family && data->file.cpu &&
	    sscanf(data->file.cpu, "GenuineIntel,%3u,%3u,%3u", &origin.family, &origin.model,
		   &origin.stepping) != 3)
		origin = (struct pt_origin){0};
	uint64_t bits = data->info[INFO_MTC_PERIOD_BITS];
	vector_each(attr, &data->file.attrs)
		if (attr->type == data->info[INFO_PMU_TYPE] && bits)
			origin.mtc_period = (attr->config & bits) >> __builtin_ctzll(bits);
	origin.tsc_art_numerator = data->info[INFO_TSC_ART_NUMERATOR];
	origin.tsc_art_denominator = data->info[INFO_TSC_ART_DENOMINATOR];
	return origin;
}

/* Returns the contents of the vDSO, if `map` is one. The file has only its build id, so our own
 * vDSO serves if it has the same id. */
static struct bytes find_vdso(const struct chunk_map *map)
{
	const Elf64_Ehdr *header = (const void *)getauxval(AT_SYSINFO_EHDR);
	if (!header || strcmp(map->path, VDSO) != 0)
		return (struct bytes){0};
	struct bytes vdso = {(const uint8_t *)header,
			     header->e_shoff + (size_t)header->e_shnum * header->e_shentsize};
	struct source source = source_over(vdso.data, vdso.size);
	struct build_id id = build_id_of_file(&source);
	bool same = id.size && id.size == map->build_id.size &&
		    memcmp(id.bytes, map->build_id.data, id.size) == 0;
	return same ? vdso : (struct bytes){0};
}

static const struct chunk_map *find_replaced(const struct perf_data *data,
					     const struct perf_mapping *mapping)
{
	for (const struct perf_mapping *other = mapping; other-- > data->mappings.items;)
		if (other->map.pid == mapping->map.pid &&
		    range_overlaps(other->map.range, mapping->map.range))
			return &other->map;
	return NULL;
}

/* Where one mapping replaced another, both are dated, with unknown code for the time in doubt. */
static void write_mapping(struct trace_writer *writer, const struct perf_data *data,
			  const struct perf_mapping *mapping)
{
	const struct chunk_map *map = &mapping->map, *old = find_replaced(data, mapping);
	trace_write(writer,
		    &(struct chunk){.type = CHUNK_MAP, .map = *map, .body = find_vdso(map)});
	bool replaces = old && (strcmp(old->path, map->path) != 0 ||
				old->range.begin - old->offset != map->range.begin - map->offset);
	struct chunk dated = {.type = CHUNK_MAP, .map = {map->pid, mapping->earliest, map->range}};
	dated.map.dated = true;
	if (replaces && mapping->earliest < mapping->latest)
		trace_write(writer, &dated);
	dated.map = *map;
	dated.map.dated = true;
	dated.map.time = replaces ? mapping->latest : 0;
	if (replaces || !old)
		trace_write(writer, &dated);
}

static void write_process(struct trace_writer *writer, const struct perf_data *data, pid_t pid)
{
	struct chunk chunk = {.type = CHUNK_PROCESS,
			      .process = {.pid = pid, .origin = PROCESS_ATTACHED}};
	vector_each(mapping, &data->mappings)
		if (mapping->map.pid == pid && !chunk.process.program)
			chunk.process.program = mapping->map.path;
	trace_write(writer, &chunk);
	vector_each(mapping, &data->mappings)
		if (mapping->map.pid == pid)
			write_mapping(writer, data, mapping);
}

/* perf pads each span to eight bytes, which its positions do not count. Spans that were taken as
 * snapshots are never joined. */
static void write_thread(struct trace_writer *writer, const struct perf_data *data,
			 const struct perf_thread *thread, const struct pt_origin *origin)
{
	trace_write(writer,
		    &(struct chunk){.type = CHUNK_THREAD,
				    .thread = {thread->pid, thread->tid, .name = thread->name}});
	CLEANUP(buffer_deinit) struct buffer run = {0};
	bool after_loss = false;
	size_t cuts = 0;
	vector_each(span, &thread->spans) {
		const struct aux_span *next =
			span + 1 < thread->spans.items + thread->spans.count ? span + 1 : NULL;
		uint64_t size = span->packets.size, done = 0;
		bool joins = next && !data->info[INFO_SNAPSHOT] &&
			     next->position - span->position <= size &&
			     size - (next->position - span->position) < 8;
		if (joins)
			size = next->position - span->position;
		do {
			bool truncated = cuts < thread->truncations.count &&
					 thread->truncations.items[cuts] <= span->position + size;
			uint64_t end = size;
			if (truncated)
				end = MAX(thread->truncations.items[cuts], span->position + done) -
				      span->position;
			end = MIN(end, size);
			cuts += truncated;
			buffer_append(&run, span->packets.data + done, end - done);
			done = end;
			if (truncated || !joins) {
				import_write_packets(writer, thread->tid, bytes_of(&run),
						     after_loss, origin);
				run.size = 0;
				after_loss = true;
			}
		} while (done < size);
	}
}

struct error *import_perf_data(struct trace_writer *writer, const char *name, struct bytes file,
			       struct pt_origin origin)
{
	CLEANUP(perf_data_deinit) struct perf_data data = {0};
	TRY(perf_file_open(&data.file, name, file));
	for (struct perf_file_record record; perf_file_next(&data.file, &record);)
		take_record(&data, &record);
	TRY(check(&data, name));
	if (data.file.cut)
		notice("%s is cut short or damaged; what comes before that is imported", name);

	origin = find_origin(&data, origin);
	import_write_recording(writer, &origin);
	CLEANUP(map_deinit) struct map written = {0};
	vector_each(thread, &data.threads) {
		if (!thread->spans.count)
			continue;
		if (!map_get(&written, thread->pid))
			write_process(writer, &data, thread->pid);
		map_put(&written, thread->pid, true);
		write_thread(writer, &data, thread, &origin);
	}
	return NULL;
}
