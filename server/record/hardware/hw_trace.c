#include "server/record/hardware/hw_trace.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/reader.h"

static uint64_t raw_nanoseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC_RAW, &now);
	return (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + (uint64_t)now.tv_nsec;
}

struct error *tap_setup_init(struct tap_setup *setup, const struct tap_kind *kind)
{
	*setup = (struct tap_setup){.kind = kind};
	TRY(machine_read(&setup->machine));
	TRY(kind->configure(setup));
	setup->first_nanoseconds = raw_nanoseconds();
	setup->first_tsc = trace_now();
	return NULL;
}

struct error *tap_open(struct tap *tap, pid_t tid)
{
	TRY(perf_event_open(&tap->event, &tap->setup->machine, tap->setup->kind->request(tap),
			    tid));
	tap->aux_tail = 0;
	tap->interrupted = false;
	perf_event_enable(&tap->event);
	return NULL;
}

void tap_deinit(struct tap *tap)
{
	perf_event_close(&tap->event);
	buffer_deinit(&tap->trace);
}

void tap_poll(struct tap *tap)
{
	if (tap->event.page)
		tap->setup->kind->drain(tap, false);
}

/* PT's head and the last of BTS's records are published only as the thread leaves its CPU, and
 * ptrace can report a stop before that. Disabling the event forces it. */
static void stop_and_drain(struct tap *tap)
{
	perf_event_disable(&tap->event);
	tap->setup->kind->drain(tap, true);
}

void tap_flush(struct tap *tap, address_t pc)
{
	if (!tap->event.page)
		return;
	stop_and_drain(tap);
	if (tap->sink)
		tap_sink(tap, tap->trace.size, pc);
	perf_event_enable(&tap->event);
}

void tap_copy_tail(struct tap *tap, struct buffer *tail)
{
	if (!tap->event.page)
		return;
	stop_and_drain(tap);
	tap->setup->kind->copy_tail(tap, tail);
	perf_event_enable(&tap->event);
}

void tap_close(struct tap *tap, address_t pc)
{
	if (!tap->event.page)
		return;
	if (tap->sink) {
		tap_flush(tap, pc);
	} else {
		struct buffer tail = {0};
		tap_copy_tail(tap, &tail);
		buffer_deinit(&tap->trace);
		tap->trace = tail;
	}
	perf_event_close(&tap->event);
}

void tap_sink(struct tap *tap, size_t size, address_t pc)
{
	if (!size && (!pc || pc == tap->start))
		return;
	tap->sink(tap, (struct bytes){tap->trace.data, size}, pc);
	tap->trace.size -= size;
	if (tap->trace.size)
		memmove(tap->trace.data, tap->trace.data + size, tap->trace.size);
	tap->start = pc;
	tap->after_loss = false;
}

/* The raw clock runs in step with the TSC, so a time between two moments that are known on both
 * converts exactly. That needs no cap_user_time, which virtual machines lack. */
uint64_t tap_tsc(const struct tap *tap, uint64_t nanoseconds)
{
	const struct tap_setup *setup = tap->setup;
	uint64_t now = raw_nanoseconds(), tsc = trace_now();
	uint64_t age = now - MIN(nanoseconds, now), span = MAX(now - setup->first_nanoseconds, 1);
	return tsc - (uint64_t)((unsigned __int128)age * (tsc - setup->first_tsc) / span);
}

void tap_take_mapping(struct tap *tap, const struct perf_event_header *record)
{
	struct reader fields = reader_over(record + 1, record->size - sizeof(*record));
	reader_bytes(&fields, 8); /* pid and tid */
	struct code_mapping mapping = {0};
	address_t address = reader_number(&fields, 8);
	mapping.range = range_sized(address, reader_number(&fields, 8));
	mapping.offset = reader_number(&fields, 8);
	reader_bytes(&fields, 8); /* the device */
	mapping.inode = reader_number(&fields, 8);
	reader_bytes(&fields, 16); /* the inode's generation, the protection and the flags */
	size_t path_size = reader_left(&fields) - MIN(reader_left(&fields), 8);
	const char *path = (const char *)reader_bytes(&fields, path_size);
	uint64_t made = reader_number(&fields, 8);
	if (fields.failure || !memchr(path, '\0', path_size))
		return;
	mapping.path = (char *)(strcmp(path, "//anon") == 0 ? "" : path);

	mapping.seen = tap_tsc(tap, made);
	uint64_t now = raw_nanoseconds();
	mapping.seen_date = time(NULL) - (time_t)((now - MIN(made, now)) / NANOSECONDS_PER_SECOND);
	code_history_add(tap->code, mapping);
}
