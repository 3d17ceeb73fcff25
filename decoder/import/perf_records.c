#include "decoder/import/perf_records.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/sorted.h"

void perf_records_deinit(struct perf_records *records)
{
	vector_each(ring, &records->rings)
		perf_ring_deinit(ring);
	vector_each(copy, &records->copies)
		free(*copy);
	vector_deinit(&records->rings);
	vector_deinit(&records->changes);
	vector_deinit(&records->switches);
	vector_deinit(&records->copies);
	map_deinit(&records->ring_numbers);
	perf_file_deinit(&records->file);
}

/* Turns a length of time by perf's clock into ticks, or gives 0 if the file does not tell how. */
static uint64_t ticks_of(const struct perf_records *records, uint64_t nanoseconds)
{
	const uint64_t *info = records->info;
	if (!info[INFO_HAS_TIME_ZERO] || !info[INFO_TIME_MULT] || info[INFO_TIME_SHIFT] >= 64)
		return 0;
	return ((unsigned __int128)nanoseconds << info[INFO_TIME_SHIFT]) / info[INFO_TIME_MULT];
}

uint64_t perf_records_ticks_per_second(const struct perf_records *records)
{
	return ticks_of(records, NANOSECONDS_PER_SECOND);
}

static uint64_t time_of(const struct perf_records *records, const struct perf_file_record *record)
{
	return record->time ? ticks_of(records, record->time - records->info[INFO_TIME_ZERO]) : 0;
}

/* A record that was compressed lasts only until the next is read. */
static const void *keep(struct perf_records *records, const void *bytes, size_t size)
{
	vector_push(&records->copies, xmemdup(bytes, size));
	return records->copies.items[records->copies.count - 1];
}

static const char *keep_text(struct perf_records *records, struct reader *fields)
{
	const char *text = perf_file_text(fields);
	return keep(records, text, strlen(text) + 1);
}

static struct perf_ring *ring_of(struct perf_records *records, pid_t tid, int cpu)
{
	int owner = records->info[INFO_PER_CPU] ? cpu : tid;
	if (!map_get(&records->ring_numbers, owner)) {
		vector_push(&records->rings, (struct perf_ring){owner});
		map_put(&records->ring_numbers, owner, records->rings.count);
	}
	return &records->rings.items[map_get(&records->ring_numbers, owner) - 1];
}

static void add_switch(struct perf_records *records, const struct perf_file_record *record,
		       int kind, pid_t pid, pid_t tid)
{
	uint64_t time = time_of(records, record);
	if (time && record->cpu >= 0)
		vector_push(&records->switches, (struct cpu_switch){time, records->switches.count,
								    kind, record->cpu, pid, tid});
}

/* Starts a change from a record whose fields begin with a pid and a tid. */
static struct task_change read_change(const struct perf_records *records,
				      struct perf_file_record *record, int kind)
{
	struct task_change change = {time_of(records, record), records->changes.count, kind};
	change.pid = (pid_t)reader_number(&record->fields, 4);
	if (kind == TASK_BORN || kind == TASK_ENDED)
		change.parent = (pid_t)reader_number(&record->fields, 4);
	change.tid = (pid_t)reader_number(&record->fields, 4);
	return change;
}

static void take_mapping(struct perf_records *records, struct perf_file_record *record)
{
	struct reader *fields = &record->fields;
	if (record->misc & PERF_RECORD_MISC_MMAP_DATA ||
	    (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER)
		return;
	struct task_change change = read_change(records, record, TASK_MAPPED);
	struct chunk_map map = {.protection = PROT_READ | PROT_EXEC};
	address_t address = reader_number(fields, 8);
	map.range = range_sized(address, reader_number(fields, 8));
	map.offset = reader_number(fields, 8);
	if (record->type == PERF_RECORD_MMAP2) {
		const uint8_t *identity = reader_bytes(fields, 24);
		if (identity && record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID)
			map.build_id = (struct bytes){keep(records, identity + 4, 20),
						      MIN(identity[0], 20)};
		/* Code that can be written, here or through another mapping, need not be the
		 * file's. */
		map.protection |= reader_number(fields, 4) & PROT_WRITE;
		map.protection |= reader_number(fields, 4) & MAP_SHARED ? PROT_WRITE : 0;
	}
	map.path = keep_text(records, fields);
	change.mapping = (struct perf_mapping){map, change.time ?: records->last_read,
					       change.time ?: UINT64_MAX};
	if (!fields->failure)
		vector_push(&records->changes, change);
}

/* A thread that calls exec may take a new id, and one that exits is not seen to leave its CPU. */
static void take_task(struct perf_records *records, struct perf_file_record *record, int kind)
{
	struct task_change change = read_change(records, record, kind);
	if (kind == TASK_NAMED || kind == TASK_EXECUTED)
		change.name = keep_text(records, &record->fields);
	if (record->fields.failure)
		return;
	vector_push(&records->changes, change);
	if (kind == TASK_EXECUTED || kind == TASK_ENDED)
		add_switch(records, record, kind == TASK_ENDED ? SWITCH_OUT : SWITCH_IN, change.pid,
			   change.tid);
}

static void take_packets(struct perf_records *records, struct perf_file_record *record)
{
	struct reader *fields = &record->fields;
	struct aux_span span = {reader_number(fields, 8), record->payload};
	uint64_t now = reader_number(fields, 8);
	reader_bytes(fields, 4); /* the ring's index */
	pid_t tid = (pid_t)reader_number(fields, 4);
	int cpu = (int)reader_number(fields, 4);
	if (fields->failure)
		return;
	struct perf_ring *ring = ring_of(records, tid, cpu);
	vector_push(&ring->spans, span);
	/* Under --per-thread, records have no times. But perf takes them just before it takes the
	 * packets, and that moment is known. */
	for (; now && records->undated < records->changes.count; records->undated++) {
		struct perf_mapping *mapping = &records->changes.items[records->undated].mapping;
		if (mapping->latest == UINT64_MAX)
			mapping->latest = now;
	}
	records->last_read = now;
}

static void take_aux(struct perf_records *records, struct perf_file_record *record)
{
	uint64_t position = reader_number(&record->fields, 8);
	struct range written = range_sized(position, reader_number(&record->fields, 8));
	uint64_t flags = reader_number(&record->fields, 8);
	if (!(flags & (PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL)))
		return;
	struct perf_ring *ring = ring_of(records, record->tid, record->cpu);
	vector_push(&ring->holes, flags & PERF_AUX_FLAG_PARTIAL
					  ? written
					  : (struct range){written.end, written.end});
}

static void take_record(struct perf_records *records, struct perf_file_record *record)
{
	records->near_time = time_of(records, record) ?: records->near_time;
	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		take_mapping(records, record);
		break;
	case PERF_RECORD_COMM:
		take_task(records, record,
			  record->misc & PERF_RECORD_MISC_COMM_EXEC ? TASK_EXECUTED : TASK_NAMED);
		break;
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		take_task(records, record,
			  record->type == PERF_RECORD_FORK ? TASK_BORN : TASK_ENDED);
		break;
	case PERF_RECORD_ITRACE_START: {
		struct task_change started = read_change(records, record, TASK_NAMED);
		add_switch(records, record, SWITCH_IN, started.pid, started.tid);
		break;
	}
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		add_switch(records, record,
			   record->misc & PERF_RECORD_MISC_SWITCH_OUT ? SWITCH_OUT : SWITCH_IN,
			   record->pid, record->tid);
		records->has_switches = true;
		break;
	case PERF_RECORD_LOST:
		add_switch(records, record, SWITCHES_LOST, 0, 0);
		records->lost = true;
		break;
	case PERF_RECORD_AUX:
		take_aux(records, record);
		break;
	case PERF_FILE_AUXTRACE:
		take_packets(records, record);
		break;
	case PERF_FILE_AUXTRACE_INFO:
		records->has_pt = (uint32_t)reader_number(&record->fields, 8) == AUXTRACE_INTEL_PT;
		for (size_t i = 0; i < INFO_COUNT; i++)
			records->info[i] = reader_number(&record->fields, 8);
		break;
	default:
		break;
	}
}

static int compare_changes(const void *left, const void *right)
{
	const struct task_change *a = left, *b = right;
	return sorted_compare(&a->time, &b->time) ?: sorted_compare(&a->order, &b->order);
}

static int compare_switches(const void *left, const void *right)
{
	const struct cpu_switch *a = left, *b = right;
	return a->cpu - b->cpu ?: sorted_compare(&a->time, &b->time) ?: sorted_compare(&a->order, &b->order);
}

struct error *perf_records_read(struct perf_records *records, const char *name, struct bytes file)
{
	*records = (struct perf_records){0};
	TRY(perf_file_open(&records->file, name, file));
	for (struct perf_file_record record; perf_file_next(&records->file, &record);)
		take_record(records, &record);
	records->near_time = records->near_time ?: records->last_read;
	/* perf empties one CPU's ring after another, so the file is in no order. */
	if (records->info[INFO_PER_CPU])
		SORT_VECTOR(&records->changes, compare_changes);
	SORT_VECTOR(&records->switches, compare_switches);
	return NULL;
}
