/* The `pt` and `bts` recorders. Threads run natively under both, and the CPU does the recording. */
#include <zlib.h>

#include "server/record/hardware/bts.h"
#include "server/record/hardware/hw_save.h"

static size_t read_program(void *context, address_t address, void *bytes, size_t size)
{
	return process_read(context, address, bytes, size);
}

/* Returns whether the history ran only code that is still in memory. GDB decodes raw PT against
 * memory as it is now, and cannot tell if that is not what ran. */
static bool ran_only_present_code(const struct hw_thread *hw, struct hardware_piece piece,
				  struct code_source *source)
{
	if (code_history_is_intact(hw->trace.code))
		return true;
	CLEANUP(code_store_destroy) struct code_store *store = NULL;
	if (error_report(code_store_create(source, &store)))
		return false;
	piece.code = store;
	CLEANUP(flow_close)
	struct flow *flow = flow_against_memory(pt_read(&piece, &hw->trace.setup->origin),
						read_program, thread_process(hw->thread));
	for (struct flow_item item; flow_next(flow, &item);)
		if (item.kind == FLOW_GAP && item.gap == FLOW_GAP_CODE)
			return false;
	return true;
}

static struct error *read_history(struct thread *thread, const struct history_mark *since,
				  history_fn *use, void *context)
{
	(void)since;
	struct hw_thread *hw = hw_thread_of(thread);
	const struct hw_setup *setup = hw->trace.setup;
	CLEANUP(buffer_deinit) struct buffer tail = {0};
	hw_thread_copy_tail(hw, &tail);
	hw_thread_update_code(hw);

	struct code_history_source code =
		code_history_source(hw->trace.code, read_program, thread_process(thread));
	CLEANUP(code_store_destroy) struct code_store *store = NULL;
	TRY(code_store_create(&code.source, &store));
	struct hardware_piece piece = {tail.data,        tail.size, hw->trace.start,
				       hw_thread_pc(hw), store,     trace_now()};
	/* A ring's head has no count of laps, so only the contents can say that nothing ran. */
	uint64_t contents = crc32_z(0, tail.data, tail.size) << 32 ^ tail.size ^ piece.pc << 8;
	struct history history = {
		.flow = setup->kind->decode(&piece, &setup->origin),
		.end = {hw->generation, contents},
	};
	if (setup->kind == &pt_kind && tail.size && ran_only_present_code(hw, piece, &code.source))
		history.raw_pt = (struct raw_pt){tail.data, tail.size, &setup->origin};
	struct error *error = use(context, &history);
	flow_close(&history.flow);
	return error;
}

static struct error *check_pt(void)
{
	return hw_self_test(&pt_kind);
}

static struct error *start_pt(struct thread *thread, uint64_t size)
{
	return hw_recorder_start(&pt_kind, thread, size);
}

static void describe_cpu(struct chunk_recording *about)
{
	struct host_cpu cpu;
	if (error_report(host_cpu_read(&cpu)))
		return;
	about->cpu_family = cpu.family;
	about->cpu_model = cpu.model;
	about->cpu_stepping = cpu.stepping;
}

static struct error *check_bts(void)
{
	return hw_self_test(&bts_kind);
}

static struct error *start_bts(struct thread *thread, uint64_t size)
{
	return hw_recorder_start(&bts_kind, thread, size);
}

static void note_diversion(struct thread *thread, address_t from, int signal)
{
	struct hw_thread *hw = hw_thread_of(thread);
	if (hw)
		bts_note_diversion(&hw->trace, from, hw_thread_pc(hw), signal);
}

#define SHARED_HOOKS                                                                               \
	.stop = hw_recorder_stop, .destroy = hw_recorder_destroy, .read = read_history,            \
	.mark = hw_save_mark, .oldest = hw_save_oldest, .hold = hw_save_hold,                      \
	.write = hw_save_write, .drain = hw_save_drain, .observer.executed = hw_recorder_executed, \
	.observer.space_gone = hw_recorder_space_gone, .observer.poll = hw_recorder_poll,          \
	.observer.memory_written = hw_recorder_memory_written,                                     \
	.observer.breakpoint_changed = hw_recorder_breakpoint_changed

const struct recorder pt_recorder = {
	.name = "pt",
	.capabilities = RECORDER_HAS_CLOCK,
	.default_size = 1 << 20,
	.check = check_pt,
	.start = start_pt,
	.describe_cpu = describe_cpu,
	.must_hand_over = hw_recorder_must_hand_over,
	.holds = hw_recorder_holds,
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
