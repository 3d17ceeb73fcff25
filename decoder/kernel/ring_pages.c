#include "decoder/kernel/ring_pages.h"

#include <traceevent/kbuffer.h>

#include "base/reader.h"

#define SIZE_MASK ((1 << 27) - 1)
#define LOSS_FLAG_BYTE 11
#define LOSS_FLAG 0x80
/* Every record starts with its event's id, two bytes of flags, and its thread. */
#define RECORD_HEADER_BYTES 8
#define RECORD_TID_OFFSET 4

struct ring_queue {
	struct buffer waiting; /* whole pages */
	size_t taken;          /* how many bytes of `waiting` are done with */
	struct kbuffer *parser;
	/* The page being parsed. libtraceevent reads a little past a damaged one. */
	uint8_t page[RING_PAGE_BYTES + 64];
	struct ring_record next; /* `data.data` is NULL if there is none in hand */
};

void ring_pages_deinit(ring_pages *pages)
{
	vector_each(queue, pages) {
		buffer_deinit(&(*queue)->waiting);
		kbuffer_free((*queue)->parser);
		free(*queue);
	}
	vector_deinit(pages);
}

void ring_pages_add(ring_pages *pages, unsigned cpu, const uint8_t page[RING_PAGE_BYTES])
{
	while (pages->count <= cpu) {
		struct ring_queue *queue = xcalloc(1, sizeof(*queue));
		queue->parser = kbuffer_alloc(KBUFFER_LSIZE_8, KBUFFER_ENDIAN_LITTLE);
		queue->next.cpu = pages->count;
		vector_push(pages, queue);
	}
	buffer_append(&pages->items[cpu]->waiting, page, RING_PAGE_BYTES);
}

uint64_t ring_page_time(const uint8_t page[RING_PAGE_BYTES])
{
	struct reader reader = reader_over(page, RING_PAGE_BYTES);
	return reader_number(&reader, 8);
}

uint64_t ring_pages_latest_start(const ring_pages *pages)
{
	uint64_t time = 0;
	vector_each(each, pages) {
		const struct buffer *waiting = &(*each)->waiting;
		if (waiting->size)
			time = MAX(time,
				   ring_page_time(waiting->data + waiting->size - RING_PAGE_BYTES));
	}
	return time;
}

static size_t records_size(const uint8_t *page)
{
	struct reader reader = reader_over(page + sizeof(uint64_t), sizeof(uint64_t));
	return reader_number(&reader, sizeof(uint64_t)) & SIZE_MASK;
}

bool ring_page_is_empty(const uint8_t page[RING_PAGE_BYTES])
{
	return !records_size(page);
}

void ring_page_mark_loss(uint8_t page[RING_PAGE_BYTES])
{
	page[LOSS_FLAG_BYTE] |= LOSS_FLAG;
}

/* Takes the record at which the parser stands. Returns false at the end of the page, or at damage,
 * which loses the rest of the page. */
static bool take_record(struct ring_queue *queue)
{
	unsigned long long time;
	const uint8_t *data = kbuffer_read_event(queue->parser, &time);
	if (!data)
		return false;
	size_t offset = data - queue->page, size = kbuffer_event_size(queue->parser);
	if (offset > RING_PAGE_BYTES || size > RING_PAGE_BYTES - offset ||
	    size < RECORD_HEADER_BYTES) {
		queue->next.after_loss = true;
		return false;
	}
	queue->next.time = time;
	queue->next.data = (struct bytes){data, size};
	memcpy(&queue->next.type, data, sizeof(queue->next.type));
	memcpy(&queue->next.tid, data + RECORD_TID_OFFSET, sizeof(queue->next.tid));
	return true;
}

/* libtraceevent skips a discarded record by the length that it states, without a check. */
static bool has_sound_lengths(const uint8_t *page)
{
	enum {
		PADDING = 29,
		STAMP_BYTES = 8
	};
	if (records_size(page) > RING_PAGE_BYTES - RING_PAGE_HEADER_BYTES)
		return false;
	struct reader reader = reader_over(page + RING_PAGE_HEADER_BYTES, records_size(page));
	while (reader_left(&reader)) {
		unsigned kind = reader_number(&reader, 4) & 31;
		reader_bytes(&reader, kind > PADDING            ? STAMP_BYTES - 4
				      : kind && kind != PADDING ? 4 * (size_t)kind
								: reader_number(&reader, 4) - 4);
	}
	return !reader.failure;
}

static void load_pages(struct ring_queue *queue)
{
	while (!queue->next.data.data && queue->taken < queue->waiting.size) {
		memcpy(queue->page, queue->waiting.data + queue->taken, RING_PAGE_BYTES);
		queue->taken += RING_PAGE_BYTES;
		if (!has_sound_lengths(queue->page)) {
			queue->next.after_loss = true;
			continue;
		}
		kbuffer_load_subbuffer(queue->parser, queue->page);
		int missed = kbuffer_missed_events(queue->parser);
		queue->next.after_loss |= missed != 0;
		queue->next.lost += MAX(missed, 0);
		take_record(queue);
	}
}

static void step(struct ring_queue *queue)
{
	queue->next = (struct ring_record){.cpu = queue->next.cpu};
	kbuffer_next_event(queue->parser, NULL);
	if (!take_record(queue))
		load_pages(queue);
}

void ring_pages_read(ring_pages *pages, uint64_t until, ring_record_fn *take, void *context)
{
	vector_each(queue, pages)
		load_pages(*queue);
	for (;;) {
		struct ring_queue *first = NULL;
		uint64_t limit = until; /* up to which no other CPU has a record */
		vector_each(each, pages) {
			const struct ring_record *next = &(*each)->next;
			if (!next->data.data || next->time > limit)
				continue;
			if (first)
				limit = MAX(first->next.time, next->time);
			if (!first || next->time < first->next.time)
				first = *each;
		}
		if (!first)
			break;
		for (; first->next.data.data && first->next.time <= limit; step(first))
			take(context, &first->next);
	}
	vector_each(each, pages) {
		struct ring_queue *queue = *each;
		queue->waiting.size -= queue->taken;
		if (queue->waiting.size)
			memmove(queue->waiting.data, queue->waiting.data + queue->taken,
				queue->waiting.size);
		queue->taken = 0;
	}
}

uint64_t ring_record_number(const struct ring_record *record, struct ring_field field)
{
	uint64_t number = 0;
	if (field.offset && field.offset + (size_t)field.size <= record->data.size)
		memcpy(&number, record->data.data + field.offset, MIN(field.size, sizeof(number)));
	return number;
}

struct bytes ring_record_bytes(const struct ring_record *record, struct ring_field field,
			       bool is_dynamic)
{
	if (is_dynamic) {
		uint32_t place = ring_record_number(record, field);
		field = (struct ring_field){(uint16_t)place, place >> 16};
	}
	if (!field.offset || field.offset > record->data.size)
		return (struct bytes){record->data.data, 0};
	return (struct bytes){record->data.data + field.offset,
			      MIN(field.size, record->data.size - field.offset)};
}
