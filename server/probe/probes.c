/* Follows threads and address spaces as they come and go, as an observer of the recording, and
 * takes the tracer's events that are for probes. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/command.h"
#include "server/probe/internal.h"
#include "server/probe/triggers.h"

#define TICK_NANOSECONDS 100000000

static struct probes *probes_of(struct recording_observer *observer)
{
	return CONTAINER_OF(observer, struct probes, observer);
}

static void collect_space(struct probes *probes, struct armed_space *space,
			  void (*collect)(struct subject *subject))
{
	uint64_t now = trace_now();
	vector_each(subject, &probes->subjects)
		if ((*subject)->space == space)
			collect(*subject);
	if (space->audit)
		audit_settle(space->audit, now);
}

/* `elder` is what the thread's space was forked from, if it is new; or NULL. */
static void move_in(struct subject *subject, struct thread *thread, struct armed_space *elder)
{
	struct probes *probes = subject->probes;
	struct process *process = thread_process(thread);
	uintptr_t key = (uintptr_t)process_space(process);
	struct armed_space *space = (void *)(uintptr_t)map_get(&probes->spaces, key);
	if (!space) {
		bool inlined = recording_can(probes->recording, RECORDER_TRANSLATES);
		if (elder && elder->audit)
			collect_space(probes, elder, outbox_collect);
		space = armed_space_create(process_space(process), inlined, elder);
		space->audit = probes->audits ? audit_create(elder ? elder->audit : NULL) : NULL;
		map_put(&probes->spaces, key, (uintptr_t)space);
		if (!elder && probes->catalog.probes.count)
			armed_space_update(space, &probes->catalog, process);
	}
	space->threads++;
	subject->space = space;
	subject->tid = thread_tid(thread);
	probe_thread_attach(&subject->probed, thread, &space->points);
}

static void move_out(struct subject *subject)
{
	struct armed_space *space = subject->space;
	outbox_flush(subject);
	outbox_clear(subject);
	probe_thread_detach(&subject->probed);
	vector_deinit(&subject->last_calls);
	subject->read_to = (struct history_mark){0};
	subject->space = NULL;
	if (--space->threads)
		return;
	map_remove(&subject->probes->spaces, (uintptr_t)space->points.space);
	if (space->audit)
		audit_destroy(space->audit, space);
	armed_space_destroy(space);
}

static void on_served(struct probe_thread *probed)
{
	kernel_note_wait(&CONTAINER_OF(probed, struct subject, probed)->kernel, trace_now());
}

static void on_held(struct thread *thread, bool held)
{
	struct subject *subject = subject_of(thread);
	if (subject && subject->kernel.tap)
		kernel_note_stop(&subject->kernel, held);
}

static void on_started(struct recording_observer *observer, struct thread *thread,
		       struct thread *parent)
{
	struct probes *probes = probes_of(observer);
	struct subject *subject = xmalloc(sizeof(*subject));
	struct subject *elder = parent ? subject_of(parent) : NULL;
	*subject = (struct subject){.probed.take = outbox_take,
				    .probes = probes,
				    .kernel = {probes->kernel, &subject->probed}};
	move_in(subject, thread, elder ? elder->space : NULL);
	vector_push(&probes->subjects, subject);
	/* The child of a fork returns from its parent's calls. */
	if (elder && subject->probed.stack == thread_registers(parent)->rsp) {
		vector_append(&subject->probed.frames, elder->probed.frames.items,
			      elder->probed.frames.count);
		subject->probed.stack = elder->probed.stack;
	}
	kernel_attach(&subject->kernel);
	if (subject->kernel.tap)
		subject->probed.served = on_served;
}

static void on_ending(struct recording_observer *observer, struct thread *thread)
{
	struct probes *probes = probes_of(observer);
	AUTO_FREE struct subject *subject = subject_of(thread);
	syscall_events_leave(&subject->kernel, false);
	move_out(subject);
	kernel_detach(&subject->kernel);
	for (size_t i = probes->subjects.count; i-- > 0;)
		if (probes->subjects.items[i] == subject)
			vector_remove(&probes->subjects, i);
}

/* The subject stays with the thread from one program to the next. */
static void on_program_ended(struct recording_observer *observer, struct thread *thread)
{
	struct subject *subject = probes_of(observer)->executing = subject_of(thread);
	move_out(subject);
}

static void on_executed(struct recording_observer *observer, struct thread *thread)
{
	move_in(probes_of(observer)->executing, thread, NULL);
}

/* Addresses in a hit mean what was mapped when its chunk was written. */
static void on_unmapping(struct recording_observer *observer, struct thread *thread,
			 struct range range)
{
	struct probes *probes = probes_of(observer);
	struct armed_space *space = subject_of(thread)->space;
	bool known = false;
	vector_each(placement, &space->placements)
		known |= range_overlaps(placement->code, range);
	if (known)
		collect_space(probes, space, outbox_flush);
}

bool probes_need_recording(const struct probes *probes)
{
	return probes && (probes->catalog.probes.count || probes->kernel);
}

struct error *probes_create(const struct probe_options *options, struct probes **result)
{
	struct probes *probes = *result = xcalloc(1, sizeof(*probes));
	probes->audits = options->leaks.count;
	probes->keeps_history = !options->events_only;
	if (options->snapshot_on.count || options->slower_than.count)
		TRY(triggers_create(options, &probes->triggers));
	TRY(probe_list_read(&probes->catalog.probes, options));
	if (options->events.count)
		TRY(kernel_create(&options->events, &probes->catalog.routines, actions_fire,
				  &probes->kernel));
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
	kernel_destroy(probes->kernel);
	catalog_deinit(&probes->catalog);
	map_deinit(&probes->spaces);
	vector_deinit(&probes->subjects);
	vector_deinit(&probes->snapshots);
	free(probes);
	*pointer = NULL;
}

struct error *probes_check(struct probes *probes, struct process *process)
{
	if (probes && probes->kernel)
		TRY(kernel_check(probes->kernel, process_next_thread(process, NULL)));
	if (!probes || !probes->catalog.probes.count)
		return NULL;
	arming_open_files(&probes->catalog, process);
	return catalog_check(&probes->catalog, process);
}

/* Those in the program, and then those in the kernel; NULL past the last. */
static struct probe *probe_at(const struct probes *probes, size_t index)
{
	const probe_list *list = &probes->catalog.probes;
	if (index >= list->count && probes->kernel) {
		index -= list->count;
		list = &probes->kernel->probes;
	}
	return index < list->count ? list->items[index] : NULL;
}

/* Whichever switch is named first is taken to be the first to fire. */
static bool starts_tracing(const struct probes *probes)
{
	const struct probe *probe;
	for (size_t i = 0; (probe = probe_at(probes, i)); i++)
		if (probe->text.actions[ACTION_TRACEON].asked ||
		    probe->text.actions[ACTION_TRACEOFF].asked)
			return !probe->text.actions[ACTION_TRACEON].asked;
	return true;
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

void probes_begin(struct probes *probes, struct recording *recording, struct process *process,
		  struct run_recorder *run_recorder, struct snapshot_taker *taker)
{
	if (probes && probes->triggers)
		triggers_begin(probes->triggers, process, taker);
	if (!probes_need_recording(probes))
		return;
	probes->tracer = process_tracer(process);
	probes->recording = recording;
	probes->run_recorder = run_recorder;
	probes->taker = taker;
	probes->audits &= !run_recorder;
	probes->tracing = probes->tracing_wanted = starts_tracing(probes);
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
		core_trace_set_extra_chunks(taker->core_trace, outbox_extra_chunks, probes);
	if (run_recorder)
		run_recorder_keep_history(run_recorder, probes->tracing && probes->keeps_history);
	tracer_policy(probes->tracer)->all_syscalls |= probes->kernel && probes->kernel->syscalls;
}

static void take_hit(struct probe_thread *probed, const struct routine *routine, struct buffer *hit)
{
	actions_fire(probed, LANE_PROBES, routine, hit);
}

/* A real breakpoint may be someone else's too. */
static bool on_breakpoint(struct subject *subject, struct thread *thread, bool reported)
{
	struct probes *probes = subject->probes;
	struct probe_thread *probed = &subject->probed;
	const struct user_regs_struct *registers = thread_registers(thread);
	if (points_at(probed->points, registers->rip) && probed->done.pc != registers->rip) {
		interpret_point(probed, take_hit);
		if (probed->points->inlined)
			probed->done = (struct arrival){registers->rip, registers->rsp};
	}
	if (probes->libraries_changed)
		armed_space_update(subject->space, &probes->catalog, thread_process(thread));
	probes->libraries_changed = false;
	pid_t tid = subject->tid;
	actions_finish(probes);
	if (!tracer_find_thread(probes->tracer, tid))
		return true;
	if (reported)
		thread_resume(thread, &(struct resume){0});
	return reported;
}

bool probes_handle(struct probes *probes, const struct event *event)
{
	struct subject *subject = probes && event->thread ? subject_of(event->thread) : NULL;
	if (subject && event->kind == EVENT_SYSCALL_ENTRY)
		syscall_events_enter(&subject->kernel, event->syscall);
	else if (subject && event->kind == EVENT_SYSCALL_RETURN)
		syscall_events_leave(&subject->kernel, true);
	else if (subject && event->kind == EVENT_BREAKPOINT &&
		 on_breakpoint(subject, event->thread, event->from_recorder))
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
	bool due = probes->run_recorder && clock_nanoseconds() >= probes->next_tick;
	vector_each(subject, &probes->subjects) {
		struct armed_space *space = (*subject)->space;
		if ((*subject)->probed.wants_drain)
			probe_thread_drain(&(*subject)->probed);
		if (space->audit && audit_is_full(space->audit))
			collect_space(probes, space, outbox_collect);
		if (due)
			outbox_flush(*subject);
		else
			kernel_drain(&(*subject)->kernel);
	}
	actions_finish(probes);
	if (due)
		probes->next_tick = clock_nanoseconds() + TICK_NANOSECONDS;
	uint64_t next = probes->triggers ? triggers_tick(probes->triggers) : UINT64_MAX;
	return probes->run_recorder ? MIN(next, probes->next_tick) : next;
}

void probes_leave(struct probes *probes)
{
	if (probes && probes->triggers)
		triggers_end(probes->triggers);
	for (size_t i = 0; probes && i < probes->subjects.count; i++) {
		const struct subject *subject = probes->subjects.items[i];
		armed_space_release(subject->space, thread_process(subject->probed.thread));
	}
}

void probes_report(struct probes *probes)
{
	if (!probes)
		return;
	const struct probe *probe;
	for (size_t i = 0; (probe = probe_at(probes, i)); i++)
		if (probe->text.actions[ACTION_COUNT].asked && probe->matched)
			notice("%s: %" PRIu64 " %s", probe->label, probe->counted,
			       probe->counted == 1 ? "hit" : "hits");
	catalog_report(&probes->catalog);
}
