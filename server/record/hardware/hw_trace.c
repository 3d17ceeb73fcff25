#include "server/record/hardware/hw_trace.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "base/reader.h"

struct error *hw_setup_init(struct hw_setup *setup, const struct hw_kind *kind)
{
	*setup = (struct hw_setup){.kind = kind};
	TRY(host_cpu_read(&setup->cpu));
	TRY(kind->configure(setup));
	setup->first_nanoseconds = clock_read(CLOCK_MONOTONIC_RAW);
	setup->first_tsc = trace_now();
	return NULL;
}

struct error *hw_trace_open(struct hw_trace *trace, pid_t tid)
{
	TRY(perf_event_open(&trace->event, &trace->setup->cpu, trace->setup->kind->request(trace),
			    tid));
	trace->aux_tail = 0;
	trace->interrupted = false;
	perf_event_enable(&trace->event);
	return NULL;
}

void hw_trace_deinit(struct hw_trace *trace)
{
	perf_event_close(&trace->event);
	buffer_deinit(&trace->bytes);
}

void hw_trace_poll(struct hw_trace *trace)
{
	if (trace->event.page)
		trace->setup->kind->drain(trace, false);
}

/* PT's head and the last of BTS's records are published only as the thread leaves its CPU, and
 * ptrace can report a stop before that. Disabling the event forces the kernel to publish them. */
static void stop_and_drain(struct hw_trace *trace)
{
	perf_event_disable(&trace->event);
	trace->setup->kind->drain(trace, true);
}

void hw_trace_flush(struct hw_trace *trace, address_t pc)
{
	if (!trace->event.page)
		return;
	stop_and_drain(trace);
	if (trace->sink)
		hw_trace_send(trace, trace->bytes.size, pc);
	perf_event_enable(&trace->event);
}

void hw_trace_copy_tail(struct hw_trace *trace, struct buffer *tail)
{
	if (!trace->event.page)
		return;
	stop_and_drain(trace);
	trace->setup->kind->copy_tail(trace, tail);
	perf_event_enable(&trace->event);
}

void hw_trace_close(struct hw_trace *trace, address_t pc)
{
	if (!trace->event.page)
		return;
	if (trace->sink) {
		hw_trace_flush(trace, pc);
	} else {
		struct buffer tail = {0};
		hw_trace_copy_tail(trace, &tail);
		buffer_deinit(&trace->bytes);
		trace->bytes = tail;
	}
	perf_event_close(&trace->event);
}

void hw_trace_send(struct hw_trace *trace, size_t size, address_t pc)
{
	if (!size && (!pc || pc == trace->start))
		return;
	trace->sink(trace, (struct bytes){trace->bytes.data, size}, pc);
	trace->bytes.size -= size;
	if (trace->bytes.size)
		memmove(trace->bytes.data, trace->bytes.data + size, trace->bytes.size);
	trace->start = pc;
	trace->after_loss = false;
}

/* The raw clock runs in step with the TSC, so a time between two moments that are known on both
 * converts exactly. That needs no cap_user_time, which virtual machines lack. */
uint64_t hw_trace_tsc(const struct hw_trace *trace, uint64_t nanoseconds)
{
	const struct hw_setup *setup = trace->setup;
	uint64_t now = clock_read(CLOCK_MONOTONIC_RAW), tsc = trace_now();
	uint64_t age = now - MIN(nanoseconds, now), span = MAX(now - setup->first_nanoseconds, 1);
	return tsc - (uint64_t)((unsigned __int128)age * (tsc - setup->first_tsc) / span);
}

void hw_trace_take_mapping(struct hw_trace *trace, const struct perf_event_header *record)
{
	struct reader fields = reader_over(record + 1, record->size - sizeof(*record));
	reader_bytes(&fields, 8); /* pid and tid */
	struct code_mapping mapping = {0};
	address_t address = reader_number(&fields, 8);
	mapping.range = range_sized(address, reader_number(&fields, 8));
	mapping.offset = reader_number(&fields, 8);
	reader_bytes(&fields, 8); /* the device */
	mapping.inode = reader_number(&fields, 8);
	reader_bytes(&fields, 8); /* the inode's generation */
	bool writable = reader_number(&fields, 4) & PROT_WRITE;
	bool shared = reader_number(&fields, 4) & MAP_SHARED;
	size_t path_size = reader_left(&fields) - MIN(reader_left(&fields), 8);
	const char *path = (const char *)reader_bytes(&fields, path_size);
	uint64_t made = reader_number(&fields, 8);
	if (fields.failure || !memchr(path, '\0', path_size))
		return;
	mapping.path = (char *)(strcmp(path, "//anon") == 0 ? "" : path);
	mapping.changeable = code_is_changeable(writable, shared, path);

	mapping.seen = hw_trace_tsc(trace, made);
	uint64_t now = clock_read(CLOCK_MONOTONIC_RAW);
	/* NTP moves the two clocks apart by less than one part in a thousand. The date must not be
	 * early, or a file that was written just before would seem to have changed since. */
	uint64_t age = now - MIN(made, now);
	mapping.seen_date = clock_read(CLOCK_REALTIME) - age + age / 1000;
	code_history_add(trace->code, mapping);
}
