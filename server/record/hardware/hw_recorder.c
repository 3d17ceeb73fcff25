#include "server/record/hardware/hw_recorder.h"

#include <errno.h>

#include "server/record/hardware/save.h"

struct station {
	struct tap_setup setup;
	VECTOR(struct tapped *) all;
	uint64_t generations;
	size_t ring_limit;    /* for want of locked memory */
	size_t limit_threads; /* how many there were when it was set */
	size_t limit_told;
};

static struct tracer *tracer_of(const struct thread *thread)
{
	return process_tracer(thread_process(thread));
}

static struct station *station_of(const struct thread *thread)
{
	return *recorder_state(tracer_of(thread));
}

struct tapped *tapped_of(struct thread *thread)
{
	return thread_recording_of(thread)->state;
}

address_t tapped_pc(const struct tapped *tapped)
{
	bool same_program = tapped->space == process_space(thread_process(tapped->thread));
	return same_program ? thread_registers(tapped->thread)->rip : 0;
}

void tapped_look_at_code(struct tapped *tapped)
{
	vector_each(other, &station_of(tapped->thread)->all)
		if ((*other)->space == tapped->space)
			tap_poll(&(*other)->tap);
	code_history_look(tapped->tap.code, space_maps_fd(tapped->space));
}

/* Starts an empty history in the thread's present program. */
static void begin(struct station *station, struct tapped *tapped)
{
	tapped->space = process_space(thread_process(tapped->thread));
	tapped->generation = ++station->generations;
	struct code_history **code = &space_layers(tapped->space)->code_history;
	if (!*code) {
		*code = xcalloc(1, sizeof(**code));
		code_history_look(*code, space_maps_fd(tapped->space));
	}
	const struct sink *sink = sink_of(tapped->thread);
	tapped->tap = (struct tap){
		.setup = &station->setup,
		.code = *code,
		.sink = sink && sink->whole ? save_to_sink : NULL,
		.start = tapped_pc(tapped),
	};
}

static void end(struct tapped *tapped)
{
	tap_deinit(&tapped->tap);
	vector_each(held, &tapped->held)
		buffer_deinit(&held->trace);
	vector_deinit(&tapped->held);
}

static struct error *open_tap(struct station *station, struct tapped *tapped)
{
	struct tap *tap = &tapped->tap;
	const struct tap_kind *kind = station->setup.kind;
	size_t ring = tap->sink ? kind->whole_run_ring : MIN(tapped->wanted_size, kind->most_ring);
	tap->ring_size = MAX(MIN(ring, station->ring_limit), kind->least_ring);
	tap->size = kind->tail_is_ring && !tap->sink ? tap->ring_size : tapped->wanted_size;
	thread_recording_of(tapped->thread)->granted = tap->size;
	TRY(tap_open(tap, thread_tid(tapped->thread)));
	struct error *error = tracer_watch(tracer_of(tapped->thread), tap->event.fd);
	if (error)
		perf_event_close(&tap->event);
	return error;
}

static void give_up(struct tapped *tapped, struct error *error)
{
	error_report(error_wrap(error, "thread %d goes on unrecorded", thread_tid(tapped->thread)));
	process_stats_of(thread_process(tapped->thread))->unrecorded++;
	end(tapped);
	tapped->tap.start = 0;
	tapped->tap.after_loss = true;
}

void tapped_reopen(struct tapped *tapped)
{
	struct error *error = open_tap(station_of(tapped->thread), tapped);
	if (error)
		give_up(tapped, error);
}

void tapped_copy_tail(struct tapped *tapped, struct buffer *tail)
{
	tap_copy_tail(&tapped->tap, tail);
	if (!tapped->tap.interrupted)
		return;
	notice("thread %d lost its history, because a virtual machine stopped Intel PT on its CPU; "
	       "use --recorder soft while one runs",
	       thread_tid(tapped->thread));
	tap_close(&tapped->tap, 0);
	tapped_reopen(tapped);
}

static struct tapped *find_over_limit(const struct station *station)
{
	vector_each(tapped, &station->all)
		if ((*tapped)->tap.event.page && (*tapped)->tap.ring_size > station->ring_limit)
			return *tapped;
	return NULL;
}

/* perf_mmap gives locked memory to whoever asks first. Halving the largest rings, as often as it
 * takes, leaves all threads with the same. Returns false if none can be halved. */
static bool shrink_rings(struct station *station, size_t refused)
{
	size_t largest = refused;
	vector_each(tapped, &station->all)
		if ((*tapped)->tap.event.page)
			largest = MAX(largest, (*tapped)->tap.ring_size);
	if (largest <= station->setup.kind->least_ring)
		return false;
	station->ring_limit = largest / 2;
	station->limit_threads = station->all.count;
	for (struct tapped *tapped; (tapped = find_over_limit(station));) {
		/* Pausing can end any thread, and so free any tap. */
		struct thread *thread = tapped->thread;
		thread_pause(thread);
		if (!thread_is_live(thread) || !(tapped = tapped_of(thread)) ||
		    !tapped->tap.event.page)
			continue;
		tap_close(&tapped->tap, tapped_pc(tapped));
		tapped_reopen(tapped);
	}
	return true;
}

static void tell_of_limit(struct station *station)
{
	if (station->ring_limit >= station->limit_told)
		return;
	station->limit_told = station->ring_limit;
	notice("locked memory is short, so each thread's trace buffer is now at most %zu KiB; "
	       "raise "
	       "'ulimit -l' for more",
	       station->ring_limit >> 10);
}

/* The thread, and its tap with it, may be gone on return. */
static struct error *open_making_room(struct station *station, struct thread *thread)
{
	if (station->all.count <= station->limit_threads / 4)
		station->ring_limit = SIZE_MAX;
	while (thread_is_live(thread)) {
		struct tapped *tapped = tapped_of(thread);
		struct error *error = open_tap(station, tapped);
		if (!error) {
			tell_of_limit(station);
			break;
		}
		if (error->number != ENOMEM || !shrink_rings(station, tapped->tap.ring_size))
			return error;
		error_free(error);
	}
	return NULL;
}

static struct error *make_station(const struct tap_kind *kind, struct thread *thread)
{
	struct station station = {.ring_limit = SIZE_MAX, .limit_told = SIZE_MAX};
	TRY(tap_setup_init(&station.setup, kind));
	*recorder_state(tracer_of(thread)) = xmemdup(&station, sizeof(station));
	return NULL;
}

struct error *station_start(const struct tap_kind *kind, struct thread *thread, uint64_t size)
{
	if (!station_of(thread))
		TRY(make_station(kind, thread));
	struct station *station = station_of(thread);
	struct tapped *tapped = tapped_of(thread);
	if (tapped && tapped->wanted_size == size)
		return NULL;
	bool fresh = !tapped;
	if (fresh) {
		tapped = thread_recording_of(thread)->state = xmalloc(sizeof(*tapped));
		*tapped = (struct tapped){.thread = thread,
					  .pid = process_pid(thread_process(thread))};
		vector_push(&station->all, tapped);
		begin(station, tapped);
	}
	tap_close(&tapped->tap, tapped_pc(tapped));
	tapped->wanted_size = size;
	struct error *error = open_making_room(station, thread);
	if (!thread_is_live(thread))
		return error;
	if (error && fresh)
		station_stop(thread);
	else if (error)
		end(tapped);
	return error_wrap(error, "cannot record thread %d", thread_tid(thread));
}

void station_stop(struct thread *thread)
{
	struct tapped *tapped = tapped_of(thread);
	if (!tapped)
		return;
	struct station *station = station_of(thread);
	tap_poll(&tapped->tap); /* its mappings matter to the other threads */
	for (size_t i = 0; i < station->all.count; i++)
		if (station->all.items[i] == tapped)
			vector_remove(&station->all, i);
	end(tapped);
	free(tapped);
	thread_recording_of(thread)->state = NULL;
}

void station_destroy(void *state)
{
	struct station *station = state;
	vector_deinit(&station->all);
	free(station);
}

/* An event survives an exec with the old program's trace in its ring, unless the new program is
 * set-uid, when the kernel takes it away. A new event suits both cases. */
void station_executed(struct thread *thread)
{
	struct tapped *tapped = tapped_of(thread);
	if (!tapped)
		return;
	end(tapped);
	begin(station_of(thread), tapped);
	struct error *error = open_making_room(station_of(thread), thread);
	if (error && thread_is_live(thread))
		give_up(tapped, error);
	else
		error_free(error);
}

void station_space_gone(struct space *space)
{
	struct code_history *code = space_layers(space)->code_history;
	if (code)
		code_history_deinit(code);
	free(code);
}

void station_poll(struct tracer *tracer)
{
	struct station *station = *recorder_state(tracer);
	if (station)
		vector_each(tapped, &station->all)
			tap_poll(&(*tapped)->tap);
}
