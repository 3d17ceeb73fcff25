/* Intel PT through perf_event_open. A comment that starts with a function's name gives a rule of
 * that function in Linux's arch/x86/events/intel/pt.c and kernel/events/ring_buffer.c.
 *
 * A tail stays in a ring that overwrites itself, until it is read. A whole run goes through a ring
 * that we must keep draining, because the kernel stops tracing when it is full. */
#include <stdio.h>

#include "base/reader.h"
#include "decoder/flow/pt_packets.h"
#include "server/record/hardware/hw_trace.h"

#define PMU "/sys/bus/event_source/devices/intel_pt/"
#define PIECE_BYTES (1 << 20)
/* An MTC every 2^6 ticks of the crystal clock is one every 2 or 3 microseconds. */
#define WANTED_MTC_PERIOD 6
/* A CPU never pads with this many zeros in a row. */
#define UNWRITTEN_BYTES 256

static char *pmu_file(const char *folder, const char *name)
{
	AUTO_FREE char *path = xasprintf(PMU "%s%s", folder, name);
	return host_read_file(path);
}

/* pt_cap_show prints hexadecimal, without 0x. */
static uint64_t capability(const char *name)
{
	AUTO_FREE char *text = pmu_file("caps/", name);
	return text ? strtoull(text, NULL, 16) : 0;
}

/* Sets a field of the event's configuration. The field's file in format/ holds "config:BIT" or
 * "config:LOW-HIGH", and is there whether or not the CPU has the feature. Returns false if the
 * kernel does not know the field. */
static bool set_field(struct perf_event_attr *attr, const char *name, uint64_t value)
{
	static const char prefix[] = "config:";
	AUTO_FREE char *text = pmu_file("format/", name);
	if (!text || strncmp(text, prefix, strlen(prefix)) != 0)
		return false;
	unsigned long low = strtoul(text + strlen(prefix), NULL, 10);
	attr->config |= low < 64 ? value << low : 0;
	return low < 64;
}

/* pt_event_valid: `mtc` needs its capability, and its period's bit even for period 0. */
static void configure_mtc(struct hw_setup *setup)
{
	uint64_t periods = capability("mtc") ? capability("mtc_periods") & 0xffff : 0;
	AUTO_FREE char *ratio = pmu_file("", "tsc_art_ratio");
	if (!periods || !ratio)
		return;
	char *rest;
	uint32_t numerator = strtoul(ratio, &rest, 10);
	uint32_t denominator = *rest == ':' ? strtoul(rest + 1, NULL, 10) : 0;
	uint64_t fine = periods & ((2 << WANTED_MTC_PERIOD) - 1);
	unsigned period = fine ? 63 - __builtin_clzll(fine) : __builtin_ctzll(periods);
	if (!numerator || !denominator || !set_field(&setup->attr, "mtc_period", period))
		return;
	set_field(&setup->attr, "mtc", 1);
	setup->origin.mtc_period = period;
	setup->origin.tsc_art_numerator = numerator;
	setup->origin.tsc_art_denominator = denominator;
}

static struct error *configure(struct hw_setup *setup)
{
	const struct host_cpu *cpu = &setup->cpu;
	AUTO_FREE char *type = pmu_file("", "type");
	if (!type && cpu->has_pt)
		return error_new(
			"there is no Intel PT here: the CPU has it, but the kernel offers no " PMU
			"; mount /sys, or see dmesg for why its driver did not start");
	if (!type)
		return host_cpu_lacks(cpu, "Intel PT");
	/* pt_config: without the `pt` bit, branches are traced. The PSB period stays at its least,
	 * 2 KB, which needs no capability and loses least where a ring wraps. */
	setup->attr.type = strtoul(type, NULL, 10);
	setup->origin = (struct pt_origin){cpu->family, cpu->model, cpu->stepping};
	if (set_field(&setup->attr, "tsc", 1))
		configure_mtc(setup);
	return NULL;
}

static struct perf_request request(const struct hw_trace *trace)
{
	/* perf_aux_output_end writes a record at each context switch, for either kind of ring. A
	 * mapping's record can take more than a page. */
	return (struct perf_request){
		.feature = "Intel PT",
		.attr = trace->setup->attr,
		.data_size = MIN(MAX(trace->ring_size / 16, 2 * PAGE_BYTES), 32 * PAGE_BYTES),
		.aux_size = trace->ring_size,
		.aux_overwrites = !trace->sink,
	};
}

static void take_aux_up_to(struct hw_trace *trace, uint64_t position)
{
	if (position <= trace->aux_tail)
		return;
	perf_event_copy_aux(&trace->event, trace->aux_tail, position, &trace->bytes);
	trace->aux_tail = position;
}

/* Ends the piece at a position after which trace is missing. The next piece starts at a PSB. */
static void lose_after(struct hw_trace *trace, uint64_t position)
{
	take_aux_up_to(trace, position);
	hw_trace_send(trace, trace->bytes.size, 0);
	trace->start = 0;
	trace->after_loss = trace->interrupted = true;
}

static void take_aux_record(struct hw_trace *trace, const struct perf_event_header *record)
{
	struct reader fields = reader_over(record + 1, record->size - sizeof(*record));
	uint64_t offset = reader_number(&fields, 8);
	uint64_t size = reader_number(&fields, 8);
	uint64_t flags = reader_number(&fields, 8);
	/* intel_pt_handle_vmx: PARTIAL means that a hypervisor on the CPU left holes in this span,
	 * and no packet says where. */
	if (flags & PERF_AUX_FLAG_PARTIAL && !trace->sink) {
		trace->interrupted = true;
	} else if (flags & PERF_AUX_FLAG_PARTIAL) {
		lose_after(trace, offset);
		trace->aux_tail = MAX(trace->aux_tail, offset + size);
	} else if (flags & PERF_AUX_FLAG_TRUNCATED && trace->sink) {
		lose_after(trace, offset + size);
	}
}

static void take_record(void *context, const struct perf_event_header *record)
{
	struct hw_trace *trace = context;
	if (record->type == PERF_RECORD_MMAP2)
		hw_trace_take_mapping(trace, record);
	else if (record->type == PERF_RECORD_AUX)
		take_aux_record(trace, record);
}

/* This is room for the largest record without a path, and for a PERF_RECORD_LOST before it. */
#define AUX_RECORD_ROOM 128

static void drain_whole_run(struct hw_trace *trace, bool stopped)
{
	/* perf_aux_output_end writes its record before it moves the head, so every flag up to this
	 * head is in the data ring, unless that was full. */
	struct perf_event *event = &trace->event;
	uint64_t head = perf_event_aux_head(event);
	/* perf_aux_output_begin disables the event with no record if it finds no room at all. */
	bool full = head - event->page->aux_tail + 1 >= event->aux_size;
	bool flag_lost =
		perf_event_drain(event, take_record, trace) + AUX_RECORD_ROOM > event->data_size;
	if (full || flag_lost)
		lose_after(trace, head);
	take_aux_up_to(trace, head);
	perf_event_free_aux(event, trace->aux_tail);

	/* The kernel disables a truncated event a moment after saying so. Disabling it ourselves
	 * waits for that, which would otherwise undo the enabling. */
	if (trace->interrupted && !stopped) {
		perf_event_disable(event);
		perf_event_enable(event);
	}
	trace->interrupted = false;

	address_t pc;
	for (size_t cut; (cut = pt_find_cut(trace->bytes.data, trace->bytes.size, PIECE_BYTES,
					    &pc)) < trace->bytes.size;)
		hw_trace_send(trace, cut, pc);
}

static void drain(struct hw_trace *trace, bool stopped)
{
	if (trace->sink)
		drain_whole_run(trace, stopped);
	else
		perf_event_drain(&trace->event, take_record, trace);
}

/* pt_update_head: in a ring that overwrites, the head is an offset with no count of laps. The ring
 * starts as zeros, though, so data past the head shows that it has wrapped. */
static bool has_wrapped(const struct perf_event *event, size_t head)
{
	if (event->aux_size - head < UNWRITTEN_BYTES)
		return true;
	for (size_t i = head; i < head + UNWRITTEN_BYTES; i++)
		if (event->aux[i])
			return true;
	return false;
}

static void copy_tail(struct hw_trace *trace, struct buffer *tail)
{
	const struct perf_event *event = &trace->event;
	size_t first = tail->size;
	size_t head = perf_event_aux_head(event) & (event->aux_size - 1);
	bool wrapped = !trace->sink && has_wrapped(event, head);
	if (wrapped)
		buffer_deinit(&trace->bytes); /* an earlier ring's, no longer joined to this one */
	buffer_append(tail, trace->bytes.data, trace->bytes.size);
	if (!trace->sink)
		perf_event_copy_aux(event, wrapped ? head : 0,
				    wrapped ? head + event->aux_size : head, tail);

	/* Bytes before the first PSB cannot be decoded. */
	size_t size = tail->size - first;
	size_t skip = pt_find_sync(tail->data + first, size, size - MIN(size, trace->size));
	if (trace->interrupted)
		skip = size;
	if (wrapped || size > trace->size || trace->interrupted) {
		trace->start = 0;
		trace->after_loss = true;
	}
	if (skip < size)
		memmove(tail->data + first, tail->data + first + skip, size - skip);
	tail->size -= skip;
}

const struct hw_kind pt_kind = {
	.chunk = CHUNK_PT,
	.tail_is_ring = true,
	.min_ring = PAGE_BYTES,
	.whole_run_ring = 32 << 20,
	.max_ring = 1 << 30,
	.configure = configure,
	.request = request,
	.drain = drain,
	.copy_tail = copy_tail,
	.decode = pt_read,
};
