/* The kernel's side of the two rings, after kernel/events/ring_buffer.c and Intel's pt.c and ds.c.
 * Whatever the kernel may publish late is published as late as it may be. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <time.h>

#include "simulator.h"

#define SAMPLE_FIELDS (PERF_SAMPLE_IP | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)

static bool any_full;

bool ring_lets_reader_in(void)
{
	bool was_full = any_full;
	any_full = false;
	return was_full || !knob("deaf");
}

static void wake(const struct simulated_event *event, bool urgent)
{
	any_full |= urgent;
	if (urgent || !knob("deaf"))
		eventfd_write(event->fd, 1);
}

static uint64_t now(const struct simulated_event *event)
{
	/* The default clock is the scheduler's, which is none of the others. */
	struct timespec time;
	clock_gettime(event->attr.use_clockid ? event->attr.clockid : CLOCK_TAI, &time);
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static size_t trailer_size(const struct simulated_event *event)
{
	return event->attr.sample_id_all && event->attr.sample_type & PERF_SAMPLE_TIME ? 8 : 0;
}

static void put_data(struct simulated_event *event, const void *bytes, size_t size)
{
	uint8_t *ring = (uint8_t *)event->page + PAGE;
	for (size_t i = 0; i < size; i++)
		memcpy(ring + event->data_head++ % event->data_size, (const uint8_t *)bytes + i, 1);
}

static void put_record(struct simulated_event *event, uint32_t type, const void *fields,
		       size_t size)
{
	size_t trailer = type == PERF_RECORD_SAMPLE ? 0 : trailer_size(event);
	struct perf_event_header header = {type, PERF_RECORD_MISC_USER, 8 + size + trailer};
	put_data(event, &header, sizeof(header));
	put_data(event, fields, size);
	put_data(event, &(uint64_t){now(event)}, trailer);
}

/* All of a batch fits, or all is lost. A loss is told just before the next batch that fits. */
static bool begin_output(struct simulated_event *event, size_t size)
{
	if (!event->data_size)
		return false;
	if (event->lost)
		size += 24 + trailer_size(event);
	if (event->data_writable &&
	    event->data_head - event->page->data_tail + size >= event->data_size) {
		event->lost++;
		wake(event, true);
		return false;
	}
	if (event->lost)
		put_record(event, PERF_RECORD_LOST, (uint64_t[]){0, event->lost}, 16);
	event->lost = 0;
	return true;
}

static void end_output(struct simulated_event *event)
{
	event->page->data_head = event->data_head;
	uint64_t watermark = event->attr.watermark ? event->attr.wakeup_watermark : 0;
	watermark = watermark ? watermark : event->data_size / 2;
	if (event->data_head - event->data_woken > watermark) {
		event->data_woken += watermark;
		wake(event, false);
	}
}

static void output(struct simulated_event *event, uint32_t type, const void *fields, size_t size)
{
	if (!begin_output(event, 8 + size + trailer_size(event)))
		return;
	put_record(event, type, fields, size);
	end_output(event);
}

static void drain_bts(struct simulated_event *event)
{
	uint64_t fields = event->attr.sample_type & SAMPLE_FIELDS;
	size_t count = event->bts_count, size = 8 * __builtin_popcountll(fields);
	event->bts_count = 0;
	if (!count || !begin_output(event, count * (8 + size)))
		return;
	uint64_t time = now(event);
	for (size_t i = 0; i < count; i++) {
		uint64_t sample[3], *next = sample;
		if (fields & PERF_SAMPLE_IP)
			*next++ = event->bts[i][0];
		if (fields & PERF_SAMPLE_TIME)
			*next++ = time;
		if (fields & PERF_SAMPLE_ADDR)
			*next++ = event->bts[i][1];
		put_record(event, PERF_RECORD_SAMPLE, sample, size);
	}
	end_output(event);
}

void ring_bts_add(struct simulated_event *event, uint64_t from, uint64_t to)
{
	event->bts[event->bts_count][0] = from;
	event->bts[event->bts_count++][1] = to;
	if (event->bts_count == BTS_BATCH)
		drain_bts(event);
}

static void end_aux(struct simulated_event *event)
{
	if (!event->aux_open)
		return;
	uint64_t record[] = {event->aux_published, event->aux_position - event->aux_published,
			     event->aux_flags};
	uint64_t head = event->aux_position;
	if (!event->aux_writable) { /* an offset, with no count of laps */
		record[0] = head %= event->aux_size;
		record[1] = event->aux_size;
		record[2] |= PERF_AUX_FLAG_OVERWRITE;
	}
	if (record[1] || event->aux_flags)
		output(event, PERF_RECORD_AUX, record, sizeof(record));
	event->page->aux_head = head;
	event->aux_published = event->aux_position;
	event->aux_open = event->pt.timed = false;
	event->aux_flags = 0;
}

/* The CPU is told where to stop as the transaction begins, and can stop only at a page's end. */
static void begin_aux(struct simulated_event *event)
{
	event->aux_open = true;
	event->aux_limit = UINT64_MAX;
	if (event->aux_writable)
		event->aux_limit = (event->page->aux_tail + event->aux_size) / PAGE * PAGE;
}

static void truncate_aux(struct simulated_event *event)
{
	/* With no room at all from the start, there is not even a record. */
	if (event->aux_position == event->aux_published)
		event->aux_open = false;
	else
		event->aux_flags |= PERF_AUX_FLAG_TRUNCATED;
	end_aux(event);
	event->enabled = false;
	wake(event, true);
}

void ring_aux_write(struct simulated_event *event, const void *bytes, size_t size)
{
	uint64_t watermark =
		event->attr.aux_watermark ? event->attr.aux_watermark : event->aux_size / 2;
	log_bytes(event->log ? event->log : "emitted", bytes, size);
	for (size_t i = 0; i < size && event->enabled && event->aux; i++) {
		if (!event->aux_open)
			begin_aux(event);
		if (event->aux_position >= event->aux_limit) {
			truncate_aux(event);
			break;
		}
		event->aux[event->aux_position++ % event->aux_size] = ((const uint8_t *)bytes)[i];
		if (event->aux_writable && event->aux_position % watermark == 0 && !knob("deaf")) {
			end_aux(event);
			wake(event, false);
		}
	}
}

void ring_publish(struct simulated_event *event)
{
	if (event->is_pt)
		end_aux(event);
	else
		drain_bts(event);
}

void ring_note_mapping(struct simulated_event *event, uint64_t address)
{
	if (!event || !event->enabled || !event->attr.mmap2)
		return;
	scheduler_note(event->tid, TASK_MAPPED, address);
	struct {
		uint32_t pid, tid;
		uint64_t address, size, offset;
		uint32_t major, minor;
		uint64_t inode, generation;
		uint32_t protection, flags;
		char path[PAGE];
	} record = {event->tid, event->tid};
	char line[PAGE + 128], access[5] = "";
	snprintf(line, sizeof(line), "/proc/%d/maps", event->tid);
	FILE *maps = fopen(line, "re");
	for (uint64_t end = 0; maps && end <= address && fgets(line, sizeof(line), maps);) {
		strcpy(record.path, "//anon");
		sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %4095[^\n]",
		       &record.address, &end, access, &record.offset, &record.major, &record.minor,
		       &record.inode, record.path);
		record.size = end - record.address;
	}
	if (maps)
		fclose(maps);
	record.protection = PROT_READ | PROT_EXEC | (access[1] == 'w' ? PROT_WRITE : 0);
	record.flags = access[3] == 's' ? MAP_SHARED : MAP_PRIVATE;
	output(event, PERF_RECORD_MMAP2, &record,
	       sizeof(record) - PAGE + strlen(record.path) / 8 * 8 + 8);
}
