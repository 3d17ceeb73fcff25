/* The Branch Trace Store, through perf's sampling interface. A comment that starts with a
 * function's name gives a rule of that function in Linux's arch/x86/events/intel/ds.c and core.c.
 * The intel_bts PMU is no use: it is absent under page table isolation, and needs privileges.
 *
 * Records of mappings share the ring with the samples, so it cannot be left to overwrite itself.
 * The ring is drained all the time, and the tail is kept in ordinary memory. */
#include "server/record/hardware/bts.h"

#include "base/reader.h"

#define PIECE_BYTES (4 << 20)
/* alloc_bts_buffer: the CPU has 64 KiB, for records of 24 bytes. Each becomes a sample of 32. */
#define MAX_BATCH_BYTES ((64 << 10) / 24 * 32)

/* On the models from Nehalem to Ivy Bridge, a record can have a wrong source address after a change
 * of power state. */
static bool reports_wrong_addresses(const struct host_cpu *cpu)
{
	static const uint8_t models[] = {0x1a, 0x1e, 0x1f, 0x25, 0x2a,
					 0x2c, 0x2d, 0x2e, 0x2f, 0x3a};
	return cpu->family == 6 && cpu->model <= UINT8_MAX &&
	       memchr(models, (int)cpu->model, sizeof(models));
}

/* init_hw_perf_events: only a hybrid CPU has PMUs of these names. */
static void find_core_pmus(struct hw_setup *setup)
{
	static const char *const names[MAX_CORE_KINDS] = {"cpu_core", "cpu_atom", "cpu_lowpower"};
	for (size_t i = 0, count = 0; i < MAX_CORE_KINDS; i++) {
		AUTO_FREE char *path = xasprintf("/sys/bus/event_source/devices/%s/type", names[i]);
		AUTO_FREE char *type = host_read_file(path);
		if (type)
			setup->core_pmus[count++] = strtoul(type, NULL, 10);
	}
}

static struct error *configure(struct hw_setup *setup)
{
	/* Without BTS the same event could open as an interrupt at every branch. */
	const struct host_cpu *cpu = &setup->cpu;
	if (!cpu->intel || !cpu->has_bts)
		return host_cpu_lacks(cpu, "BTS");
	if (reports_wrong_addresses(cpu))
		return error_new(
			"the BTS of this CPU, family 6 model %#x, reports wrong addresses; it "
			"takes a Haswell or later",
			cpu->model);
	/* intel_pmu_has_bts_period: branch instructions, with a fixed period of 1, mean BTS. */
	setup->attr = (struct perf_event_attr){
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_ADDR,
	};
	find_core_pmus(setup);
	return NULL;
}

static struct perf_request request(const struct hw_trace *trace)
{
	return (struct perf_request){.feature = "BTS",
				     .attr = trace->setup->attr,
				     .data_size = trace->ring_size,
				     .core_pmus = trace->setup->core_pmus};
}

static void add(struct hw_trace *trace, uint64_t from, uint64_t to)
{
	buffer_append(&trace->bytes, &(struct bts_record){from, to}, sizeof(struct bts_record));
}

/* intel_pmu_drain_bts_buffer puts the source in the IP and the target in the ADDR. The time field,
 * which lies between them, is that of the whole batch. */
static void take_sample(struct hw_trace *trace, const struct perf_event_header *record)
{
	struct reader fields = reader_over(record + 1, record->size - sizeof(*record));
	address_t from = reader_number(&fields, 8);
	uint64_t time = reader_number(&fields, 8);
	address_t to = reader_number(&fields, 8);
	if (time != trace->batch_time)
		add(trace, BTS_MARK_TIME, hw_trace_tsc(trace, time));
	trace->batch_time = time;
	/* Older kernels leave in the branches to and from kernel addresses, which are dropped
	 * here. */
	if (!fields.failure && !((from | to) >> 63))
		add(trace, from, to);
}

static void take_record(void *context, const struct perf_event_header *record)
{
	struct hw_trace *trace = context;
	if (record->type == PERF_RECORD_SAMPLE)
		take_sample(trace, record);
	else if (record->type == PERF_RECORD_MMAP2)
		hw_trace_take_mapping(trace, record);
	else if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_THROTTLE)
		add(trace, BTS_MARK_LOST, 0);
}

static const struct bts_record *record_at(const struct hw_trace *trace, size_t offset)
{
	return (const struct bts_record *)(trace->bytes.data + offset);
}

static void keep_newest(struct hw_trace *trace, size_t size)
{
	if (trace->bytes.size <= size)
		return;
	memmove(trace->bytes.data, trace->bytes.data + trace->bytes.size - size, size);
	trace->bytes.size = size;
	trace->start = 0;
	trace->after_loss = true;
}

/* Sends full pieces to the sink. Each ends after a branch if possible, because the branch's target
 * says where the thread then stood. */
static void sink_pieces(struct hw_trace *trace)
{
	while (trace->bytes.size > PIECE_BYTES) {
		size_t cut = PIECE_BYTES;
		while (cut && record_at(trace, cut - sizeof(struct bts_record))->from >= BTS_MARK)
			cut -= sizeof(struct bts_record);
		if (cut)
			hw_trace_send(trace, cut,
				      record_at(trace, cut - sizeof(struct bts_record))->to);
		else
			hw_trace_send(trace, PIECE_BYTES, 0);
	}
}

/* The kernel drops a whole batch that does not fit, and the PERF_RECORD_LOST comes only with the
 * next batch that does. So if the ring was last seen with no room for a batch, the end may be
 * missing. */
static void drain(struct hw_trace *trace, bool stopped)
{
	size_t used = perf_event_drain(&trace->event, take_record, trace);
	if (used)
		trace->may_have_lost = used + MAX_BATCH_BYTES >= trace->event.data_size;
	if (stopped && trace->may_have_lost) {
		add(trace, BTS_MARK_LOST, 0);
		trace->may_have_lost = false;
	}
	if (trace->sink)
		sink_pieces(trace);
	else if (trace->bytes.size >= trace->size + trace->size / 2)
		keep_newest(trace, trace->size);
}

static void copy_tail(struct hw_trace *trace, struct buffer *tail)
{
	if (!trace->sink)
		keep_newest(trace, trace->size);
	buffer_append(tail, trace->bytes.data, trace->bytes.size);
}

void bts_note_diversion(struct hw_trace *trace, address_t from, address_t to, int signal)
{
	if (!trace->event.page)
		return;
	perf_event_disable(&trace->event);
	drain(trace, true);
	add(trace, BTS_MARK_AT, from);
	add(trace, signal ? BTS_MARK_SIGNAL + signal : BTS_MARK_JUMP, to);
	perf_event_enable(&trace->event);
}

static struct flow *decode(const struct hardware_piece *piece, const struct pt_origin *origin)
{
	(void)origin;
	return bts_read(piece);
}

const struct hw_kind bts_kind = {
	.chunk = CHUNK_BTS,
	.min_ring = 128 << 10, /* the least that holds a batch */
	.whole_run_ring = 8 << 20,
	.max_ring = 4 << 20,
	.configure = configure,
	.request = request,
	.drain = drain,
	.copy_tail = copy_tail,
	.decode = decode,
};
