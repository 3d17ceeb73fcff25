/* The `pt` and `bts` recorders. Threads run natively under both, and the CPU does the recording. */
#include <zlib.h>

#include "server/record/hardware/bts.h"
#include "server/record/hardware/save.h"

static struct error *check(const struct tap_kind *kind)
{
	struct tap_setup setup;
	TRY(tap_setup_init(&setup, kind));
	return tap_self_test(&setup);
}

static size_t read_program(void *context, address_t address, void *bytes, size_t size)
{
	return process_read(context, address, bytes, size);
}

/* GDB decodes against memory as it is now, and cannot tell if that is not what ran. */
static bool ran_only_present_code(const struct tapped *tapped, struct hardware_piece piece,
				  struct code_source *source)
{
	if (code_history_is_intact(tapped->tap.code))
		return true;
	CLEANUP(code_store_destroy) struct code_store *store = NULL;
	if (error_report(code_store_create(source, &store)))
		return false;
	piece.code = store;
	CLEANUP(flow_close)
	struct flow *flow = flow_against_memory(pt_read(&piece, &tapped->tap.setup->origin),
						read_program, thread_process(tapped->thread));
	for (struct flow_item item; flow_next(flow, &item);)
		if (item.kind == FLOW_GAP && item.gap == FLOW_GAP_CODE)
			return false;
	return true;
}

static struct error *read_history(struct thread *thread, const struct history_mark *since,
				  history_fn *use, void *context)
{
	(void)since;
	struct tapped *tapped = tapped_of(thread);
	const struct tap_setup *setup = tapped->tap.setup;
	CLEANUP(buffer_deinit) struct buffer tail = {0};
	tapped_copy_tail(tapped, &tail);
	tapped_look_at_code(tapped);

	struct history_source code =
		code_history_source(tapped->tap.code, read_program, thread_process(thread));
	CLEANUP(code_store_destroy) struct code_store *store = NULL;
	TRY(code_store_create(&code.source, &store));
	struct hardware_piece piece = {tail.data, tail.size, tapped->tap.start, tapped_pc(tapped),
				       store};
	/* A ring's head has no count of laps, so only the contents can say that nothing ran. */
	uint64_t contents = crc32_z(0, tail.data, tail.size) << 32 ^ tail.size ^ piece.pc << 8;
	struct history history = {
		.flow = setup->kind->decode(&piece, &setup->origin),
		.end = {tapped->generation, contents},
	};
	if (setup->kind == &pt_tap && tail.size &&
	    ran_only_present_code(tapped, piece, &code.source))
		history.raw_pt = (struct raw_pt){tail.data, tail.size, &setup->origin};
	struct error *error = use(context, &history);
	flow_close(&history.flow);
	return error;
}

static struct error *check_pt(void)
{
	return check(&pt_tap);
}

static struct error *start_pt(struct thread *thread, uint64_t size)
{
	return station_start(&pt_tap, thread, size);
}

static void describe_cpu(struct chunk_recording *about)
{
	struct machine machine;
	if (error_report(machine_read(&machine)))
		return;
	about->cpu_family = machine.family;
	about->cpu_model = machine.model;
	about->cpu_stepping = machine.stepping;
}

static struct error *check_bts(void)
{
	return check(&bts_tap);
}

static struct error *start_bts(struct thread *thread, uint64_t size)
{
	return station_start(&bts_tap, thread, size);
}

static void note_diversion(struct thread *thread, address_t from, int signal)
{
	struct tapped *tapped = tapped_of(thread);
	if (tapped)
		bts_note_diversion(&tapped->tap, from, tapped_pc(tapped), signal);
}

#define SHARED_HOOKS                                                                               \
	.stop = station_stop, .destroy = station_destroy, .read = read_history, .mark = save_mark, \
	.oldest = save_oldest, .hold = save_hold, .write = save_write, .drain = save_drain,        \
	.observer.executed = station_executed, .observer.space_gone = station_space_gone,          \
	.observer.poll = station_poll

const struct recorder pt_recorder = {
	.name = "pt",
	.capabilities = RECORDER_HAS_CLOCK,
	.default_size = 1 << 20,
	.check = check_pt,
	.start = start_pt,
	.describe_cpu = describe_cpu,
	SHARED_HOOKS,
};

const struct recorder bts_recorder = {
	.name = "bts",
	.default_size = 8 << 20, /* 16 bytes for each branch */
	.only_by_name = true,
	.check = check_bts,
	.start = start_bts,
	.observer.diverted = note_diversion,
	SHARED_HOOKS,
};
