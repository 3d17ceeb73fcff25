/* Reads the pages of ftrace's rings, of which each CPU has one, as one stream of records in order
 * of time. The pages may come from the running kernel or from a crash dump. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/vector.h"

/* A page starts with a time, and with a word that has the size of its records and two flags. */
#define RING_PAGE_BYTES 4096
#define RING_PAGE_HEADER_BYTES 16

struct ring_record {
	uint64_t time;
	unsigned cpu;
	uint16_t type; /* the id of its event */
	pid_t tid;     /* 0 on an idle CPU */
	struct bytes data;
	bool after_loss; /* the ring has dropped records just before this one */
	uint64_t lost;   /* how many, or 0 if the ring does not say */
};

/* Where a field lies in the records of an event. The offset is 0 if there is no such field. */
struct ring_field {
	uint16_t offset;
	uint16_t size;
};

/* A zeroed set is empty. */
typedef VECTOR(struct ring_queue *) ring_pages;

typedef void ring_record_fn(void *context, const struct ring_record *record);

void ring_pages_deinit(ring_pages *pages);
/* Copies a page to the end of its CPU's queue. */
void ring_pages_add(ring_pages *pages, unsigned cpu, const uint8_t page[RING_PAGE_BYTES]);
/* Passes on the records that are no later than `until`, and keeps the others for the next call. */
void ring_pages_read(ring_pages *pages, uint64_t until, ring_record_fn *take, void *context);

/* Returns the time at which the latest of the waiting pages starts, or 0. */
uint64_t ring_pages_latest_start(const ring_pages *pages);

bool ring_page_is_empty(const uint8_t page[RING_PAGE_BYTES]);
/* Returns the time of a page's first record. */
uint64_t ring_page_time(const uint8_t page[RING_PAGE_BYTES]);
/* Marks a page as one before which records have been dropped. */
void ring_page_mark_loss(uint8_t page[RING_PAGE_BYTES]);
/* Returns a field's value, or 0 if the record lacks the field. */
uint64_t ring_record_number(const struct ring_record *record, struct ring_field field);
/* Returns the bytes of an array. A field of `is_dynamic` data says where the array is. */
struct bytes ring_record_bytes(const struct ring_record *record, struct ring_field field,
			       bool is_dynamic);
