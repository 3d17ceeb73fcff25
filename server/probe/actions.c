/* Carries out the actions of a probe: what follows `do` in its text. */
#include "server/probe/internal.h"

#define MAX_STACK_FRAMES 256
#define KEPT_CALLS 256

static void append_stack(struct hit_collector *collector, struct buffer *hit)
{
	struct probe_space *space = collector->space;
	struct thread *thread = collector->probed.thread;
	if (!space->unwinder)
		space->unwinder = unwinder_create(thread_process(thread));
	CLEANUP(backtrace_deinit) struct backtrace stack = unwinder_read(space->unwinder, thread);
	vector_insert(&stack.returns, 0, stack.pc);
	size_t count = MIN(stack.returns.count, MAX_STACK_FRAMES);
	hit_append_counted(hit, stack.returns.items, count * sizeof(address_t),
			   count < stack.returns.count ? COUNTED_CUT : 0);
}

/* Adds the calls since the thread's last hit to its `last_calls`. Calls inside the system's
 * libraries are left out. */
static struct error *note_calls(void *context, struct history *history)
{
	struct hit_collector *collector = context;
	__typeof__(&collector->last_calls) calls = &collector->last_calls;
	if (!history->continues)
		calls->count = 0;
	collector->read_to = history->end;
	for (struct flow_item item; flow_next(history->flow, &item);) {
		if (item.kind != FLOW_BLOCK ||
		    (item.class != INSN_CALL && item.class != INSN_INDIRECT_CALL) ||
		    probe_space_is_system(collector->space, item.last))
			continue;
		if (calls->count == 2 * (size_t)KEPT_CALLS) {
			memcpy(calls->items, calls->items + KEPT_CALLS,
			       KEPT_CALLS * sizeof(*calls->items));
			calls->count = KEPT_CALLS;
		}
		vector_push(calls, (struct call_edge){item.last, item.next});
	}
	return NULL;
}

static void append_history(struct hit_collector *collector, size_t wanted, struct buffer *hit)
{
	error_report(recording_read(collector->probes->recording, collector->probed.thread,
				    &collector->read_to, note_calls, collector));
	size_t count = MIN(collector->last_calls.count, wanted);
	size_t first = collector->last_calls.count - count;
	hit_append_counted(hit, count ? &collector->last_calls.items[first] : NULL,
			   count * sizeof(struct call_edge), 0);
}

/* Appends the call stack and the last calls, if the actions ask for them. A thread has moved on by
 * the time that a kernel event is read, so for such a hit the views find both in its history. */
static void append_lists(struct hit_collector *collector, const struct routine *routine,
			 struct buffer *hit, bool halted)
{
	struct probe *probe = routine->probe;
	for (size_t i = routine->fetches.count; i < routine->site.fields.count; i++) {
		enum field_format format = routine->site.fields.items[i].format;
		if (!format_is_counted(format))
			continue;
		if (!probe_fires(probe,
				 format == FORMAT_STACK ? ACTION_STACKTRACE : ACTION_HISTORY))
			hit_mark_fault(hit, i);
		else if (!halted)
			hit_append_counted(hit, NULL, 0, COUNTED_NULL);
		else if (format == FORMAT_STACK)
			append_stack(collector, hit);
		else
			append_history(collector, probe->text.actions[ACTION_HISTORY].calls, hit);
	}
}

/* Once a probe's actions are used up, its hits need not stop the thread, and it runs inline. */
static void go_inline_if_spent(struct hit_collector *collector, const struct routine *routine)
{
	struct thread *thread = collector->probed.thread;
	if (!routine->stopped || probe_needs_stub(routine->probe) ||
	    !collector->probed.points->inlined)
		return;
	collector->probes->files.routines.items[routine->site.about.id]->stops = false;
	points_refresh(collector->probed.points, thread_process(thread),
		       thread_registers(thread)->rip);
}

void actions_fire(struct probe_thread *probed, enum hit_lane lane, const struct routine *routine,
		  struct buffer *hit)
{
	struct hit_collector *collector = CONTAINER_OF(probed, struct hit_collector, probed);
	struct probes *probes = collector->probes;
	struct probe *probe = routine->probe;
	if (!probe) {
		collector_put(collector, lane, hit_in(hit));
		return;
	}
	/* A tracepoint's event is read after its thread has moved on. */
	bool halted = lane == LANE_PROBES;
	probes->libraries_changed |= probe->watches_loader;
	/* What the kernel saw before a switch must be read before it. */
	const struct probe_action *actions = probe->text.actions;
	if (halted && (actions[ACTION_TRACEON].left || actions[ACTION_TRACEOFF].left))
		probes_drain_rings(probes);
	bool tracing = probes->tracing;
	if (probe_fires(probe, ACTION_TRACEON))
		probes->tracing = probes->tracing_wanted = true;
	if (probes->tracing)
		append_lists(collector, routine, hit, halted);
	collector_put(collector, lane, hit_in(hit));
	probes->tracing = tracing;
	if (probe_fires(probe, ACTION_TRACEOFF))
		probes->tracing_wanted = false;
	if (probe_fires(probe, ACTION_SNAPSHOT))
		vector_push(&probes->snapshots, (struct due_snapshot){collector->tid, routine});
	if (halted)
		go_inline_if_spent(collector, routine);
}

static void switch_tracing(struct probes *probes)
{
	bool wanted = probes->tracing_wanted;
	for (struct process *each = NULL; (each = tracer_next_process(probes->tracer, each));)
		process_pause(each);
	vector_each(collector, &probes->collectors)
		collector_drain(*collector);
	probes->tracing = wanted;
	if (probes->run_recorder)
		run_recorder_keep_history(probes->run_recorder, wanted && probes->keeps_history);
}

void actions_finish(struct probes *probes)
{
	/* Saving a core reads kernel events, which may add to the list of snapshots. */
	for (size_t i = 0; i < probes->snapshots.count; i++) {
		struct due_snapshot due = probes->snapshots.items[i];
		struct thread *thread = tracer_find_thread(probes->tracer, due.tid);
		AUTO_FREE char *reason =
			xasprintf("snapshot at a hit of %s", due.routine->site.about.name);
		if (thread)
			probes->taker->take(probes->taker, thread, reason);
	}
	probes->snapshots.count = 0;
	if (probes->tracing_wanted != probes->tracing)
		switch_tracing(probes);
}
