#include "server/record/hardware/hw_recorder.h"

#include <errno.h>

#include "server/record/hardware/code_changes.h"
#include "server/record/hardware/hw_save.h"

/* There is one hw_recorder for each tracer. It is made when the first thread is recorded. */
struct hw_recorder {
	struct hw_setup setup;
	VECTOR(struct hw_thread *) threads;
	uint64_t generations;
	size_t ring_limit;    /* in bytes; lowered when locked memory runs out */
	size_t limit_threads; /* how many threads there were when the limit was set */
	size_t limit_announced;
};

static struct tracer *tracer_of(const struct thread *thread)
{
	return process_tracer(thread_process(thread));
}

static struct hw_recorder *hw_recorder_of(const struct thread *thread)
{
	return *recorder_hardware_state(tracer_of(thread));
}

struct hw_thread *hw_thread_of(struct thread *thread)
{
	return thread_recording_of(thread)->state;
}

address_t hw_thread_pc(const struct hw_thread *hw)
{
	bool same_program = hw->space == process_space(thread_process(hw->thread));
	return same_program ? thread_registers(hw->thread)->rip : 0;
}

void hw_thread_update_code(struct hw_thread *hw)
{
	vector_each(other, &hw_recorder_of(hw->thread)->threads)
		if ((*other)->space == hw->space)
			hw_trace_poll(&(*other)->trace);
	code_history_refresh(hw->trace.code, space_maps_fd(hw->space));
	code_changes_find(hw->trace.code, hw->thread);
}

/* Starts an empty history in the thread's present program. */
static void begin(struct hw_recorder *recorder, struct hw_thread *hw)
{
	hw->space = process_space(thread_process(hw->thread));
	hw->generation = ++recorder->generations;
	struct code_history **code = &space_layers(hw->space)->code_history;
	if (!*code) {
		*code = xcalloc(1, sizeof(**code));
		/* Without timing packets, PT tells the time only at each PSB. */
		bool timed = recorder->setup.kind != &pt_kind ||
			     recorder->setup.origin.tsc_art_numerator;
		(*code)->clock_lag = timed ? PT_CLOCK_LAG_TICKS : UINT64_MAX;
		code_history_refresh(*code, space_maps_fd(hw->space));
		code_changes_find(*code, hw->thread);
	}
	const struct sink *sink = sink_of(hw->thread);
	hw->trace = (struct hw_trace){
		.setup = &recorder->setup,
		.code = *code,
		.sink = sink && sink->whole ? hw_save_piece : NULL,
		.start = hw_thread_pc(hw),
	};
}

static void end(struct hw_thread *hw)
{
	hw_trace_deinit(&hw->trace);
	vector_each(held, &hw->held)
		buffer_deinit(&held->bytes);
	vector_deinit(&hw->held);
}

static struct error *open_trace(struct hw_recorder *recorder, struct hw_thread *hw)
{
	struct hw_trace *trace = &hw->trace;
	const struct hw_kind *kind = recorder->setup.kind;
	size_t ring = trace->sink ? kind->whole_run_ring : MIN(hw->wanted_size, kind->max_ring);
	trace->ring_size = MAX(MIN(ring, recorder->ring_limit), kind->min_ring);
	trace->size = kind->tail_is_ring && !trace->sink ? trace->ring_size : hw->wanted_size;
	thread_recording_of(hw->thread)->granted = trace->size;
	TRY(hw_trace_open(trace, thread_tid(hw->thread)));
	struct error *error = tracer_watch(tracer_of(hw->thread), trace->event.fd);
	if (error)
		perf_event_close(&trace->event);
	return error;
}

static void give_up(struct hw_thread *hw, struct error *error)
{
	error_report(error_wrap(error, "thread %d goes on unrecorded", thread_tid(hw->thread)));
	process_stats_of(thread_process(hw->thread))->unrecorded++;
	end(hw);
	hw->trace.start = 0;
	hw->trace.after_loss = true;
}

void hw_thread_reopen(struct hw_thread *hw)
{
	struct error *error = open_trace(hw_recorder_of(hw->thread), hw);
	if (error)
		give_up(hw, error);
}

void hw_thread_copy_tail(struct hw_thread *hw, struct buffer *tail)
{
	hw_trace_copy_tail(&hw->trace, tail);
	if (!hw->trace.interrupted)
		return;
	notice("thread %d lost its history, because a virtual machine stopped Intel PT on its CPU; "
	       "use --recorder soft while one runs",
	       thread_tid(hw->thread));
	hw_trace_close(&hw->trace, 0);
	hw_thread_reopen(hw);
}

static struct hw_thread *find_over_limit(const struct hw_recorder *recorder)
{
	vector_each(hw, &recorder->threads)
		if ((*hw)->trace.event.page && (*hw)->trace.ring_size > recorder->ring_limit)
			return *hw;
	return NULL;
}

/* perf_mmap gives locked memory to whoever asks first. Halving the largest rings, as often as it
 * takes, leaves all threads with rings of the same size. `refused` is the size that could not be
 * had. Returns false if none can be halved. */
static bool shrink_rings(struct hw_recorder *recorder, size_t refused)
{
	size_t largest = refused;
	vector_each(hw, &recorder->threads)
		if ((*hw)->trace.event.page)
			largest = MAX(largest, (*hw)->trace.ring_size);
	if (largest <= recorder->setup.kind->min_ring)
		return false;
	recorder->ring_limit = largest / 2;
	recorder->limit_threads = recorder->threads.count;
	for (struct hw_thread *hw; (hw = find_over_limit(recorder));) {
		/* Pausing can end any thread, and so free any hw_thread. */
		struct thread *thread = hw->thread;
		thread_pause(thread);
		if (!thread_is_live(thread) || !(hw = hw_thread_of(thread)) ||
		    !hw->trace.event.page)
			continue;
		hw_trace_close(&hw->trace, hw_thread_pc(hw));
		hw_thread_reopen(hw);
	}
	return true;
}

static void announce_limit(struct hw_recorder *recorder)
{
	if (recorder->ring_limit >= recorder->limit_announced)
		return;
	recorder->limit_announced = recorder->ring_limit;
	notice("locked memory is short, so each thread's trace buffer is now at most %zu KiB; "
	       "raise 'ulimit -l' for more",
	       recorder->ring_limit >> 10);
}

/* Opens the thread's event, and shrinks the rings of other threads if locked memory is short. The
 * thread and its hw_thread may be gone on return. */
static struct error *open_making_room(struct hw_recorder *recorder, struct thread *thread)
{
	if (recorder->threads.count <= recorder->limit_threads / 4)
		recorder->ring_limit = SIZE_MAX;
	while (thread_is_live(thread)) {
		struct hw_thread *hw = hw_thread_of(thread);
		struct error *error = open_trace(recorder, hw);
		if (!error) {
			announce_limit(recorder);
			break;
		}
		if (error->number != ENOMEM || !shrink_rings(recorder, hw->trace.ring_size))
			return error;
		error_free(error);
	}
	return NULL;
}

struct error *hw_recorder_start(const struct hw_kind *kind, struct thread *thread, uint64_t size)
{
	if (!hw_recorder_of(thread)) {
		struct hw_recorder made = {.ring_limit = SIZE_MAX, .limit_announced = SIZE_MAX};
		TRY(hw_setup_init(&made.setup, kind));
		*recorder_hardware_state(tracer_of(thread)) = xmemdup(&made, sizeof(made));
	}
	struct hw_recorder *recorder = hw_recorder_of(thread);
	struct hw_thread *hw = hw_thread_of(thread);
	if (hw && hw->wanted_size == size)
		return NULL;
	bool fresh = !hw;
	if (fresh) {
		hw = thread_recording_of(thread)->state = xmalloc(sizeof(*hw));
		*hw = (struct hw_thread){.thread = thread,
					 .pid = process_pid(thread_process(thread))};
		vector_push(&recorder->threads, hw);
		begin(recorder, hw);
	}
	hw_trace_close(&hw->trace, hw_thread_pc(hw));
	hw->wanted_size = size;
	struct error *error = open_making_room(recorder, thread);
	if (!thread_is_live(thread))
		return error;
	if (error && fresh)
		hw_recorder_stop(thread);
	else if (error)
		end(hw);
	return error_wrap(error, "cannot record thread %d", thread_tid(thread));
}

void hw_recorder_stop(struct thread *thread)
{
	struct hw_thread *hw = hw_thread_of(thread);
	if (!hw)
		return;
	struct hw_recorder *recorder = hw_recorder_of(thread);
	hw_trace_poll(&hw->trace); /* the other threads need its records of mappings */
	for (size_t i = 0; i < recorder->threads.count; i++)
		if (recorder->threads.items[i] == hw)
			vector_remove(&recorder->threads, i);
	end(hw);
	free(hw);
	thread_recording_of(thread)->state = NULL;
}

void hw_recorder_destroy(void *state)
{
	struct hw_recorder *recorder = state;
	vector_deinit(&recorder->threads);
	free(recorder);
}

/* An event survives an exec with the old program's trace in its ring, unless the new program is
 * set-uid, when the kernel takes it away. A new event suits both cases. */
void hw_recorder_executed(struct thread *thread)
{
	struct hw_thread *hw = hw_thread_of(thread);
	if (!hw)
		return;
	end(hw);
	begin(hw_recorder_of(thread), hw);
	struct error *error = open_making_room(hw_recorder_of(thread), thread);
	if (error && thread_is_live(thread))
		give_up(hw, error);
	else
		error_free(error);
}

void hw_recorder_space_gone(struct space *space)
{
	struct code_history *code = space_layers(space)->code_history;
	if (code)
		code_history_deinit(code);
	free(code);
}

void hw_recorder_memory_written(struct space *space, struct range range)
{
	struct code_history *code = space_layers(space)->code_history;
	if (!code || !code_history_overlaps(code, range))
		return;
	code_history_refresh(code, space_maps_fd(space));
	code_history_add_change(code, range, trace_now());
}

void hw_recorder_breakpoint_changed(struct space *space, address_t address)
{
	struct code_history *code = space_layers(space)->code_history;
	if (code)
		map_put(&code->breakpoint_pages, align_down(address, PAGE_BYTES), true);
}

bool hw_recorder_must_hand_over(struct thread *thread, const struct syscall *call)
{
	const struct hw_thread *hw = hw_thread_of(thread);
	return hw && (hw->trace.code->writes_code ||
		      (call && code_changes_allowed_by(hw->trace.code, thread, call)));
}

bool hw_recorder_holds(struct thread *thread)
{
	return hw_thread_of(thread) && hw_thread_of(thread)->held.count;
}

void hw_recorder_poll(struct tracer *tracer)
{
	struct hw_recorder *recorder = *recorder_hardware_state(tracer);
	if (recorder)
		vector_each(hw, &recorder->threads)
			hw_trace_poll(&(*hw)->trace);
}
