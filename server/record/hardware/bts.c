/* The Branch Trace Store, through perf's sampling interface. The rules named here are those of
 * Linux's arch/x86/events/intel/ds.c and core.c. The intel_bts PMU is no use: it is absent under
 * page table isolation, and needs privileges.
 *
 * Records of mappings share the ring with the samples, so it cannot be left to overwrite itself. It
 * is drained all the time, and the tail is kept in ordinary memory. */
#include "server/record/hardware/bts.h"

#include "base/reader.h"

#define PIECE_BYTES (4 << 20)
/* alloc_bts_buffer: the CPU has 64 KiB, for records of 24 bytes. Each becomes a sample of 32. */
#define MAX_BATCH_BYTES ((64 << 10) / 24 * 32)

/* Nehalem to Ivy Bridge. After a change of power state, their records can have a wrong source. */
static bool reports_wrong_addresses(const struct machine *machine)
{
	static const uint8_t models[] = {0x1a, 0x1e, 0x1f, 0x25, 0x2a,
					 0x2c, 0x2d, 0x2e, 0x2f, 0x3a};
	return machine->family == 6 && machine->model <= UINT8_MAX &&
	       memchr(models, (int)machine->model, sizeof(models));
}

static struct error *configure(struct tap_setup *setup)
{
	/* Without BTS the same event could open as an interrupt at every branch. */
	const struct machine *machine = &setup->machine;
	if (!machine->intel || !machine->has_bts)
		return machine_lacks(machine, "BTS");
	if (reports_wrong_addresses(machine))
		return error_new(
			"the BTS of this CPU, family 6 model %#x, reports wrong addresses; it "
			"takes a Haswell or later",
			machine->model);
	/* intel_pmu_has_bts_period: branch instructions, with a fixed period of 1, mean BTS. */
	setup->attr = (struct perf_event_attr){
		.type = PERF_TYPE_HARDWARE,
		.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.sample_period = 1,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_ADDR,
	};
	return NULL;
}

static struct perf_request request(const struct tap *tap)
{
	return (struct perf_request){
		.feature = "BTS", .attr = tap->setup->attr, .data_size = tap->ring_size};
}

static void add(struct tap *tap, uint64_t from, uint64_t to)
{
	buffer_append(&tap->trace, &(struct bts_record){from, to}, sizeof(struct bts_record));
}

/* intel_pmu_drain_bts_buffer puts the source in the IP and the target in the ADDR. The time between
 * them is that of the batch. */
static void take_sample(struct tap *tap, const struct perf_event_header *record)
{
	struct reader fields = reader_over(record + 1, record->size - sizeof(*record));
	address_t from = reader_number(&fields, 8);
	uint64_t time = reader_number(&fields, 8);
	address_t to = reader_number(&fields, 8);
	if (time != tap->batch_time)
		add(tap, BTS_MARK_TIME, tap_tsc(tap, time));
	tap->batch_time = time;
	/* Older kernels leave in the branches to and from themselves. */
	if (!fields.failure && !((from | to) >> 63))
		add(tap, from, to);
}

static void take_record(void *context, const struct perf_event_header *record)
{
	struct tap *tap = context;
	if (record->type == PERF_RECORD_SAMPLE)
		take_sample(tap, record);
	else if (record->type == PERF_RECORD_MMAP2)
		tap_take_mapping(tap, record);
	else if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_THROTTLE)
		add(tap, BTS_MARK_LOST, 0);
}

static const struct bts_record *record_at(const struct tap *tap, size_t offset)
{
	return (const struct bts_record *)(tap->trace.data + offset);
}

static void keep_newest(struct tap *tap, size_t size)
{
	if (tap->trace.size <= size)
		return;
	memmove(tap->trace.data, tap->trace.data + tap->trace.size - size, size);
	tap->trace.size = size;
	tap->start = 0;
	tap->after_loss = true;
}

static void sink_pieces(struct tap *tap)
{
	while (tap->trace.size > PIECE_BYTES) {
		size_t cut = PIECE_BYTES;
		while (cut && record_at(tap, cut - sizeof(struct bts_record))->from >= BTS_MARK)
			cut -= sizeof(struct bts_record);
		if (cut)
			tap_sink(tap, cut, record_at(tap, cut - sizeof(struct bts_record))->to);
		else
			tap_sink(tap, PIECE_BYTES, 0);
	}
}

/* The kernel drops a whole batch that does not fit, and the PERF_RECORD_LOST comes only with the
 * next that does. So if the ring was last seen with no room for one, the end may be missing. */
static void drain(struct tap *tap, bool stopped)
{
	size_t used = perf_event_drain(&tap->event, take_record, tap);
	if (used)
		tap->may_have_lost = used + MAX_BATCH_BYTES >= tap->event.data_size;
	if (stopped && tap->may_have_lost) {
		add(tap, BTS_MARK_LOST, 0);
		tap->may_have_lost = false;
	}
	if (tap->sink)
		sink_pieces(tap);
	else if (tap->trace.size >= tap->size + tap->size / 2)
		keep_newest(tap, tap->size);
}

static void copy_tail(struct tap *tap, struct buffer *tail)
{
	if (!tap->sink)
		keep_newest(tap, tap->size);
	buffer_append(tail, tap->trace.data, tap->trace.size);
}

void bts_note_diversion(struct tap *tap, address_t from, address_t to, int signal)
{
	if (!tap->event.page)
		return;
	perf_event_disable(&tap->event);
	drain(tap, true);
	add(tap, BTS_MARK_AT, from);
	add(tap, signal ? BTS_MARK_SIGNAL + signal : BTS_MARK_JUMP, to);
	perf_event_enable(&tap->event);
}

static struct flow *decode(const struct hardware_piece *piece, const struct pt_origin *origin)
{
	(void)origin;
	return bts_read(piece);
}

const struct tap_kind bts_tap = {
	.chunk = CHUNK_BTS,
	.least_ring = 128 << 10, /* the least that holds a batch */
	.whole_run_ring = 8 << 20,
	.most_ring = 4 << 20,
	.configure = configure,
	.request = request,
	.drain = drain,
	.copy_tail = copy_tail,
	.decode = decode,
};
