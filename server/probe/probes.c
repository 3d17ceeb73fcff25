/* Follows threads and address spaces as they come and go, as an observer of the recording, and
 * takes the tracer's events that are for probes. */
#include <assert.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/command.h"
#include "server/probe/internal.h"
#include "server/probe/kernel/rings.h"
#include "server/probe/triggers.h"

#define TICK_NANOSECONDS 100000000

static struct probes *probes_of(struct recording_observer *observer)
{
	return CONTAINER_OF(observer, struct probes, observer);
}

static void collect_space(struct probes *probes, struct probe_space *space,
			  void (*collect)(struct hit_collector *collector))
{
	uint64_t now = trace_now();
	vector_each(collector, &probes->collectors)
		if ((*collector)->space == space)
			collect(*collector);
	if (space->leak_check)
		leak_check_catch_up(space->leak_check, now);
}

/* Puts a thread in the probe space of its address space, which is made if it is new. `origin` is
 * the space of the thread that created this one, or NULL. */
static void enter_space(struct hit_collector *collector, struct thread *thread,
			struct probe_space *origin)
{
	struct probes *probes = collector->probes;
	struct process *process = thread_process(thread);
	uintptr_t key = (uintptr_t)process_space(process);
	struct probe_space *space = (void *)(uintptr_t)map_get(&probes->spaces, key);
	if (!space) {
		bool inlined = recording_can(probes->recording, RECORDER_TRANSLATES);
		if (origin && origin->leak_check)
			collect_space(probes, origin, collector_drain);
		space = probe_space_create(process_space(process), inlined, origin);
		if (probes->lost_blocks)
			space->leak_check = leak_check_create(
				origin ? origin->leak_check : NULL,
				collector == probes->executing || !process_was_attached(process));
		map_put(&probes->spaces, key, (uintptr_t)space);
		if (!origin && probes->files.probes.count)
			probe_space_update(space, &probes->files, process);
	}
	space->threads++;
	collector->space = space;
	collector->tid = thread_tid(thread);
	probe_thread_attach(&collector->probed, thread, &space->points);
}

static void leave_space(struct hit_collector *collector)
{
	assert(collector); /* Every recorded thread has one. */
	struct probe_space *space = collector->space;
	collector_flush(collector);
	for (int lane = 0; lane < HIT_LANES; lane++) {
		buffer_deinit(&collector->lanes[lane].older.body);
		buffer_deinit(&collector->lanes[lane].newer.body);
	}
	memset(collector->lanes, 0, sizeof(collector->lanes));
	probe_thread_detach(&collector->probed);
	vector_deinit(&collector->last_calls);
	collector->read_to = (struct history_mark){0};
	collector->space = NULL;
	if (--space->threads)
		return;
	map_remove(&collector->probes->spaces, (uintptr_t)space->points.space);
	if (space->leak_check && !collector->probes->run_recorder) {
		leak_check_catch_up(space->leak_check, UINT64_MAX);
		leak_check_report_releases(space);
	}
	if (space->leak_check)
		leak_check_destroy(space->leak_check);
	probe_space_destroy(space);
}

static void on_served(struct probe_thread *probed)
{
	kernel_note_wait(&CONTAINER_OF(probed, struct hit_collector, probed)->kernel, trace_now());
}

static void on_held(struct thread *thread, bool held)
{
	struct hit_collector *collector = collector_of(thread);
	if (collector && collector->kernel.perf)
		kernel_note_stop(&collector->kernel, held);
	if (collector)
		ring_reader_note_stop(collector->probes->rings, collector->tid, held);
}

static void on_started(struct recording_observer *observer, struct thread *thread,
		       struct thread *parent)
{
	struct probes *probes = probes_of(observer);
	struct hit_collector *collector = xmalloc(sizeof(*collector));
	struct hit_collector *origin = parent ? collector_of(parent) : NULL;
	*collector = (struct hit_collector){.probed.take = collector_take,
					    .probes = probes,
					    .kernel = {probes->kernel, &collector->probed}};
	enter_space(collector, thread, origin ? origin->space : NULL);
	vector_push(&probes->collectors, collector);
	/* The child of a fork returns from its parent's calls. */
	if (origin && collector->probed.stack == thread_registers(parent)->rsp) {
		vector_append(&collector->probed.frames, origin->probed.frames.items,
			      origin->probed.frames.count);
		collector->probed.stack = origin->probed.stack;
	}
	ring_reader_follow(probes->rings, thread);
	kernel_attach(&collector->kernel);
	if (collector->kernel.perf)
		collector->probed.served = on_served;
}

static void on_ending(struct recording_observer *observer, struct thread *thread)
{
	struct probes *probes = probes_of(observer);
	AUTO_FREE struct hit_collector *collector = collector_of(thread);
	syscall_events_leave(&collector->kernel, false);
	probes_drain_rings(probes);
	ring_reader_unfollow(probes->rings, collector->tid);
	leave_space(collector);
	kernel_detach(&collector->kernel);
	for (size_t i = probes->collectors.count; i-- > 0;)
		if (probes->collectors.items[i] == collector)
			vector_remove(&probes->collectors, i);
}

/* A thread keeps its collector across an exec. */
static void on_program_ended(struct recording_observer *observer, struct thread *thread)
{
	struct hit_collector *collector = probes_of(observer)->executing = collector_of(thread);
	leave_space(collector);
}

static void on_executed(struct recording_observer *observer, struct thread *thread)
{
	struct probes *probes = probes_of(observer);
	pid_t old_tid = probes->executing->tid;
	enter_space(probes->executing, thread, NULL);
	probes->executing = NULL;
	if (old_tid != thread_tid(thread)) {
		ring_reader_unfollow(probes->rings, old_tid);
		ring_reader_follow(probes->rings, thread);
	}
}

/* Addresses in a hit mean what was mapped when its chunk was written, so hits are written before a
 * loaded file goes. */
static void on_unmapping(struct recording_observer *observer, struct thread *thread,
			 struct range range)
{
	struct probes *probes = probes_of(observer);
	struct probe_space *space = collector_of(thread)->space;
	bool known = false;
	vector_each(loaded, &space->loaded_files)
		known |= range_overlaps(loaded->code, range);
	/* Before an exec, while the recorder's own addresses can still be told. */
	if (range.end == UINT64_MAX)
		probes_drain_rings(probes);
	if (known)
		collect_space(probes, space, collector_flush);
}

bool probes_need_recording(const struct probes *probes)
{
	return probes && (probes->files.probes.count || probes->kernel);
}

bool probes_follow_calls(const struct probes *probes)
{
	return probes && probes->kernel && probes->kernel->syscalls;
}

static const struct routine *add_lost_blocks_site(routine_list *all)
{
	struct routine *routine = routine_create(all, 0);
	routine->site.about.kind = SITE_LOST_BLOCKS;
	routine->site.about.name = "lost blocks";
	vector_push(&routine->site.fields, (struct site_field){"addresses", FORMAT_BYTES});
	return routine;
}

struct error *probes_create(const struct probe_options *options, struct probes **result)
{
	struct probes *probes = *result = xcalloc(1, sizeof(*probes));
	if (options->leaks.count)
		probes->lost_blocks = add_lost_blocks_site(&probes->files.routines);
	probes->keeps_history = !options->events_only;
	if (options->snapshot_on.count || options->slower_than.count)
		TRY(triggers_create(options, &probes->triggers));
	TRY(probe_list_read(&probes->files.probes, options));
	struct kernel_options kernel = options->kernel;
	kernel.has_program = true;
	if (probe_options_need_kernel(options))
		TRY(kernel_create(&kernel, &options->events, &options->probes,
				  &probes->files.routines, actions_fire, &probes->kernel));
	if (probes_need_recording(probes) || probes->triggers)
		return NULL;
	probes_destroy(result);
	return options->events_only
		       ? usage_error(
				 "--events-only would keep nothing; add --probe, -A, -E or --leaks")
		       : NULL;
}

void probes_destroy(struct probes **pointer)
{
	struct probes *probes = *pointer;
	if (!probes)
		return;
	triggers_destroy(probes->triggers);
	ring_reader_discard(&probes->rings);
	kernel_destroy(probes->kernel);
	probed_files_deinit(&probes->files);
	map_deinit(&probes->spaces);
	vector_deinit(&probes->collectors);
	vector_deinit(&probes->snapshots);
	free(probes);
	*pointer = NULL;
}

struct error *probes_check(struct probes *probes, struct process *process)
{
	if (probes && probes->kernel)
		TRY(kernel_check(probes->kernel, process_next_thread(process, NULL)));
	if (probes && probes->triggers)
		TRY(triggers_check(probes->triggers, process));
	if (!probes || !probes->files.probes.count)
		return NULL;
	probed_files_open_mapped(&probes->files, process);
	return probed_files_check(&probes->files, process);
}

/* Indexes the probes in the program and then those in the kernel. Returns NULL past the last. */
static struct probe *probe_at(const struct probes *probes, size_t index)
{
	const probe_list *list = &probes->files.probes;
	if (index >= list->count && probes->kernel) {
		index -= list->count;
		list = &probes->kernel->probes;
	}
	return index < list->count ? list->items[index] : NULL;
}

uint64_t probes_snapshots_wanted(const struct probes *probes, uint64_t if_unlimited)
{
	uint64_t count = 0;
	const struct probe *probe;
	for (size_t i = 0; probes && (probe = probe_at(probes, i)); i++) {
		uint64_t limit = probe->text.actions[ACTION_SNAPSHOT].left;
		count += limit > UINT32_MAX ? if_unlimited : limit;
	}
	return count;
}

static void ask_for_snapshot(void *context, pid_t tid, const struct routine *routine)
{
	struct probes *probes = context;
	vector_push(&probes->snapshots, (struct due_snapshot){tid, routine});
}

/* The ring reader has judged whether tracing was on at the hit. */
static void keep_for_cores(struct thread *thread, const struct raw_hit *hit)
{
	struct hit_collector *collector = collector_of(thread);
	if (!collector)
		return;
	bool tracing = collector->probes->tracing;
	collector->probes->tracing = true;
	collector_put(collector, LANE_RING, hit);
	collector->probes->tracing = tracing;
}

static struct error *begin_rings(struct probes *probes)
{
	AUTO_VECTOR tid_list threads = {0};
	for (struct process *each = NULL; (each = tracer_next_process(probes->tracer, each));)
		for (struct thread *thread = NULL; (thread = process_next_thread(each, thread));)
			vector_push(&threads, thread_tid(thread));
	TRY(rings_start(probes->kernel, &threads));
	struct ring_reader_options options = {probes->kernel, .start_time = trace_now(),
					      .tracing = &probes->tracing_wanted, .context = probes,
					      .snapshot = ask_for_snapshot};
	if (probes->run_recorder)
		options.sink = run_recorder_chunks(probes->run_recorder);
	else
		options.keep = keep_for_cores;
	probes->rings = ring_reader_create(&options);
	return NULL;
}

struct error *probes_begin(struct probes *probes, struct recording *recording,
			   struct process *process, struct run_recorder *run_recorder,
			   struct snapshot_taker *taker)
{
	if (probes)
		probes->taker = taker;
	if (probes && probes->triggers)
		triggers_begin(probes->triggers, process, taker);
	if (!probes_need_recording(probes))
		return NULL;
	probes->tracer = process_tracer(process);
	probes->recording = recording;
	probes->run_recorder = run_recorder;
	tracer_policy(probes->tracer)->exiting_events |= probes->lost_blocks != NULL;
	probes->tracing = probes->tracing_wanted = probe_list_starts_tracing(
		&probes->files.probes,
		!probes->kernel || probe_list_starts_tracing(&probes->kernel->probes, true));
	probes->observer = (struct recording_observer){.started = on_started,
						       .ending = on_ending,
						       .program_ended = on_program_ended,
						       .executed = on_executed,
						       .unmapping = on_unmapping};
	recording_observe(recording, &probes->observer);
	static const struct observer stops = {.held = on_held};
	if (probes->kernel)
		tracer_observe(probes->tracer, &stops);
	if (taker)
		core_trace_set_extra_chunks(taker->core_trace, collector_extra_chunks, probes);
	if (run_recorder)
		run_recorder_keep_history(run_recorder, probes->tracing && probes->keeps_history);
	tracer_policy(probes->tracer)->all_syscalls |=
		probes->kernel && (probes->kernel->syscalls || kprobes_need_stops(probes->kernel));
	return probes->kernel && rings_are_needed(probes->kernel) ? begin_rings(probes) : NULL;
}

void probes_add_process(struct probes *probes, struct process *process)
{
	if (probes && probes->triggers)
		triggers_begin(probes->triggers, process, probes->taker);
}

static void take_hit(struct probe_thread *probed, const struct routine *routine, struct buffer *hit)
{
	actions_fire(probed, LANE_PROBES, routine, hit);
}

/* Runs the point at which a thread has stopped. `reported` says that inline code asked for the
 * stop. Otherwise the breakpoint is real and may be a trigger's too, so the thread is left halted.
 * Returns true if the thread has been resumed or is gone. */
static bool on_breakpoint(struct hit_collector *collector, struct thread *thread, bool reported)
{
	struct probes *probes = collector->probes;
	struct probe_thread *probed = &collector->probed;
	const struct user_regs_struct *registers = thread_registers(thread);
	if (points_at(probed->points, registers->rip) && probed->done.pc != registers->rip) {
		struct arrival arrival = {registers->rip, registers->rsp};
		if (!points_take_preempted(probed->points, thread_process(thread), arrival))
			interpret_point(probed, take_hit);
		if (probed->points->inlined)
			probed->done = arrival;
	}
	if (probes->libraries_changed)
		probe_space_update(collector->space, &probes->files, thread_process(thread));
	probes->libraries_changed = false;
	pid_t tid = collector->tid;
	actions_finish(probes);
	if (!tracer_find_thread(probes->tracer, tid))
		return true;
	if (reported)
		thread_resume(thread, &(struct resume){0});
	return reported;
}

/* Looks at the heap when the first thread is seen on its way out with the whole process. The child
 * of a vfork leaves the heap to its parent. Returns false if the thread is gone. */
static bool on_exiting(struct hit_collector *collector, const struct event *event)
{
	struct probes *probes = collector->probes;
	struct probe_space *space = collector->space;
	struct leak_check *check = space->leak_check;
	struct process *process = thread_process(event->thread);
	if (thread_registers(event->thread)->orig_rax == SYS_exit && space->threads > 1) {
		leak_check_end_stack(check, collector->probed.stack,
				     thread_registers(event->thread)->fs_base);
		return true;
	}
	vector_each(other, &probes->collectors)
		if ((*other)->space == space && thread_process((*other)->probed.thread) != process)
			return true;
	bool searches = probes->run_recorder && check->is_whole;
	if (check->ended || !(searches || (event->status && check->fault.time)))
		return true;
	check->ended = true;
	process_pause(process);
	if (!tracer_find_thread(probes->tracer, event->tid) || !collector_of(event->thread))
		return tracer_find_thread(probes->tracer, event->tid);
	collect_space(probes, space, collector_drain);
	address_vector lost = {0};
	if (!probes->run_recorder)
		leak_check_report_fault(space, process);
	else if (check->has_calls && lost_blocks_find(space, process, &lost))
		collector_put_lost(collector, &lost);
	vector_deinit(&lost);
	return true;
}

/* Fires the actions of the kernel probes that a system call has hit, before the thread goes on.
 * Returns false if the thread is gone. */
static bool act_on_kernel_probes(struct hit_collector *collector)
{
	struct probes *probes = collector->probes;
	pid_t tid = collector->tid;
	if (!probes->rings || !kprobes_need_stops(probes->kernel))
		return true;
	probes_drain_rings(probes);
	ring_reader_settle(probes->rings, tid);
	actions_finish(probes);
	tracer_policy(probes->tracer)->all_syscalls =
		probes->kernel->syscalls || kprobes_need_stops(probes->kernel);
	return tracer_find_thread(probes->tracer, tid);
}

bool probes_handle(struct probes *probes, const struct event *event)
{
	struct hit_collector *collector =
		probes && event->thread ? collector_of(event->thread) : NULL;
	struct leak_check *check = collector ? collector->space->leak_check : NULL;
	if (check && event->kind == EVENT_SIGNAL && !probes->run_recorder)
		leak_check_note_signal(check, event->thread);
	if (check && event->kind == EVENT_EXITING && !on_exiting(collector, event))
		return true;
	if (collector && event->kind == EVENT_SYSCALL_RETURN && !act_on_kernel_probes(collector))
		return true;
	if (collector && event->kind == EVENT_SYSCALL_ENTRY && probes->kernel &&
	    probes->kernel->syscalls)
		syscall_events_enter(&collector->kernel, event->syscall);
	else if (collector && event->kind == EVENT_SYSCALL_RETURN)
		syscall_events_leave(&collector->kernel, true);
	else if (collector && event->kind == EVENT_BREAKPOINT &&
		 on_breakpoint(collector, event->thread, event->from_recorder))
		return true;
	if (probes && probes->triggers)
		triggers_handle(probes->triggers, event);
	if (event->kind == EVENT_BREAKPOINT)
		thread_pass_breakpoint(event->thread);
	return false;
}

uint64_t probes_tick(struct probes *probes)
{
	if (!probes)
		return UINT64_MAX;
	uint64_t next_read = probes->rings
				     ? ring_reader_tick(probes->rings, &probes->kernel->folder)
				     : UINT64_MAX;
	bool due = probes->run_recorder && clock_nanoseconds() >= probes->next_tick;
	vector_each(collector, &probes->collectors) {
		struct probe_space *space = (*collector)->space;
		if ((*collector)->probed.wants_drain)
			probe_thread_drain(&(*collector)->probed);
		if (space->leak_check && leak_check_is_full(space->leak_check))
			collect_space(probes, space, collector_drain);
		if (due)
			collector_flush(*collector);
		else
			kernel_drain(&(*collector)->kernel);
	}
	actions_finish(probes);
	if (due)
		probes->next_tick = clock_nanoseconds() + TICK_NANOSECONDS;
	uint64_t next = probes->triggers ? triggers_tick(probes->triggers) : UINT64_MAX;
	next = MIN(next, next_read);
	return probes->run_recorder ? MIN(next, probes->next_tick) : next;
}

void probes_leave(struct probes *probes)
{
	if (probes && probes->rings) {
		uint64_t now = trace_now();
		probes_drain_rings(probes);
		ring_reader_finish(&probes->rings, now);
	}
	if (probes && probes->triggers)
		triggers_end(probes->triggers);
	for (size_t i = 0; probes && i < probes->collectors.count; i++) {
		const struct hit_collector *collector = probes->collectors.items[i];
		probe_space_release(collector->space, thread_process(collector->probed.thread));
	}
}

void probes_report(struct probes *probes)
{
	if (!probes)
		return;
	probe_list_report_counts(&probes->files.probes);
	if (probes->kernel)
		probe_list_report_counts(&probes->kernel->probes);
	probed_files_report(&probes->files);
}
