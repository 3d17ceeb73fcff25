/* One perf event on one thread, and its rings. A comment in perf_event.c that starts with a
 * function's name gives a rule of that function in Linux's kernel/events/core.c and ring_buffer.c.
 */
#pragma once

#include <linux/perf_event.h>
#include <sys/types.h>

#include "base/buffer.h"
#include "server/record/hardware/host.h"

/* A hybrid CPU has a PMU for each kind of core, and a hardware event counts on one of them only. */
#define MAX_CORE_KINDS 3

struct perf_request {
	const char *feature; /* for messages */
	struct perf_event_attr attr;
	size_t data_size; /* in bytes, and a power of two */
	size_t aux_size;  /* likewise, or 0 for no AUX ring */
	bool aux_overwrites;
	/* On a hybrid CPU, this lists the type of each kind of core's PMU; a 0 ends the list. */
	const uint32_t *core_pmus;
};

/* A zeroed event is closed. */
struct perf_event {
	int fd;
	struct perf_event_mmap_page *page;
	size_t data_size;
	uint8_t *aux;
	size_t aux_size;
	int other_fds[MAX_CORE_KINDS - 1]; /* for the other kinds of core; these share the ring */
	size_t other_count;
};

/* Opens an event, which starts disabled. It is for user space only, with a record for each
 * executable mapping. Records end in their time by CLOCK_MONOTONIC_RAW. A lack of locked memory is
 * an error with the number ENOMEM. */
struct error *perf_event_open(struct perf_event *event, const struct host_cpu *cpu,
			      struct perf_request request, pid_t tid) MUST_CHECK;
void perf_event_close(struct perf_event *event);

void perf_event_enable(const struct perf_event *event);
/* Disables the event, and returns once the kernel has published all that the CPU recorded. */
void perf_event_disable(const struct perf_event *event);

typedef void perf_record_fn(void *context, const struct perf_event_header *record);

/* Takes every record of the data ring, oldest first. Returns how many bytes they filled. */
size_t perf_event_drain(struct perf_event *event, perf_record_fn *take, void *context);

uint64_t perf_event_aux_head(const struct perf_event *event);
/* Appends the AUX ring's bytes between two positions, which are at most a ring apart. */
void perf_event_copy_aux(const struct perf_event *event, uint64_t from, uint64_t to,
			 struct buffer *bytes);
/* Lets the kernel write over an AUX ring up to a position. */
void perf_event_free_aux(struct perf_event *event, uint64_t position);
