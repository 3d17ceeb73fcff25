/* Runs the probes behind --snapshot-on and --slower-than, which are called triggers.
 *
 * Triggers are found, placed and told of new libraries as other probes are. But they must also fire
 * in threads that are not recorded, as under --threads. So they have points of their own, which are
 * real breakpoints under every recorder, and they follow the tracer's events and not the
 * recording's. They keep no hits. */
#include "server/probe/triggers.h"

#include "base/clock.h"
#include "server/probe/points/goroutine.h"
#include "server/probe/points/interpret.h"
#include "server/probe/probe_space.h"

/* A call that --slower-than is timing. */
struct watched_call {
	pid_t pid;
	pid_t tid;
	address_t sp; /* where the return address is */
	address_t return_address;
	uint64_t deadline; /* in CLOCK_MONOTONIC ns; UINT64_MAX once it has been acted on */
	const struct routine *routine;
	struct goroutine_call goroutine; /* If it has a `g`, this stands for `tid` and `sp`. */
};

struct triggers {
	struct probed_files files;
	struct tracer *tracer;
	struct snapshot_taker *taker;
	struct map spaces; /* a pid, to its struct probe_space */
	VECTOR(struct watched_call) calls;
	bool ended; /* no trigger will fire again */
};

struct error *triggers_create(const struct probe_options *options, struct triggers **result)
{
	struct triggers *triggers = *result = xcalloc(1, sizeof(*triggers));
	return probe_list_read_triggers(&triggers->files.probes, options);
}

void triggers_destroy(struct triggers *triggers)
{
	if (!triggers)
		return;
	for (size_t i = 0; i < triggers->spaces.capacity; i++)
		probe_space_destroy((void *)(uintptr_t)triggers->spaces.slots[i].value);
	map_deinit(&triggers->spaces);
	vector_deinit(&triggers->calls);
	probed_files_deinit(&triggers->files);
	free(triggers);
}

struct error *triggers_check(struct triggers *triggers, struct process *process)
{
	for (struct process *each = NULL;
	     (each = tracer_next_process(process_tracer(process), each));)
		probed_files_open_mapped(&triggers->files, each);
	return probed_files_check(&triggers->files, process);
}

/* Returns the points of a process, and places them if the process is new. A forked child has its
 * parent's breakpoints, so nothing is done for the child until it hits one. */
static struct probe_space *space_of(struct triggers *triggers, struct process *process)
{
	struct probe_space *space =
		(void *)(uintptr_t)map_get(&triggers->spaces, process_pid(process));
	if (space)
		return space;
	space = probe_space_create(process_space(process), false, NULL);
	space->points.owner = OWNER_TRIGGERS;
	map_put(&triggers->spaces, process_pid(process), (uintptr_t)space);
	probe_space_update(space, &triggers->files, process);
	return space;
}

void triggers_begin(struct triggers *triggers, struct process *process,
		    struct snapshot_taker *taker)
{
	triggers->tracer = process_tracer(process);
	triggers->taker = taker;
	struct tracer_policy *policy = tracer_policy(triggers->tracer);
	policy->exec_events = policy->exiting_events = true;
	if (taker->wants(taker, process))
		space_of(triggers, process);
}

/* Drops the calls of a thread that has come back up to `sp`: they have returned, or a longjmp or an
 * exception has left them. */
static void close_calls_below(struct triggers *triggers, pid_t tid, address_t sp)
{
	for (size_t i = triggers->calls.count; i-- > 0;)
		if (triggers->calls.items[i].tid == tid && triggers->calls.items[i].sp < sp &&
		    !triggers->calls.items[i].goroutine.g)
			vector_remove(&triggers->calls, i);
}

static void close_go_calls_below(struct triggers *triggers, struct thread *thread)
{
	const struct user_regs_struct *registers = thread_registers(thread);
	for (size_t i = triggers->calls.count; i-- > 0;) {
		const struct watched_call *call = &triggers->calls.items[i];
		if (call->goroutine.g && call->goroutine.g == registers->r14 &&
		    call->pid == process_pid(thread_process(thread)) &&
		    call->goroutine.depth > goroutine_call_at(thread, registers->rsp).depth)
			vector_remove(&triggers->calls, i);
	}
}

static void forget_program(struct triggers *triggers, pid_t pid)
{
	for (size_t i = triggers->calls.count; i-- > 0;)
		if (triggers->calls.items[i].pid == pid)
			vector_remove(&triggers->calls, i);
	probe_space_destroy((void *)(uintptr_t)map_get(&triggers->spaces, pid));
	map_remove(&triggers->spaces, pid);
}

static address_t word_at(struct thread *thread, address_t address)
{
	address_t word = 0;
	process_read(thread_process(thread), address, &word, sizeof(word));
	return word;
}

/* A recursive call cannot be slower than the one around it, so only the outermost is timed. */
static void start_timing(struct triggers *triggers, struct points *points, struct thread *thread,
			 struct probe_binding binding)
{
	struct process *process = thread_process(thread);
	address_t sp = thread_registers(thread)->rsp;
	uint64_t now = clock_nanoseconds();
	uint64_t limit = MIN(binding.routine->probe->limit_nanoseconds, UINT64_MAX - now);
	struct watched_call call = {process_pid(process), thread_tid(thread), sp,
				    word_at(thread, sp),  now + limit,        binding.routine};
	if (binding.routine->in_go)
		call.goroutine = goroutine_call_at(thread, sp);
	for (size_t i = triggers->calls.count; i-- > 0;) {
		const struct watched_call *outer = &triggers->calls.items[i];
		if (outer->routine != call.routine || outer->goroutine.g != call.goroutine.g ||
		    (call.goroutine.g ? outer->pid != call.pid : outer->tid != call.tid))
			continue;
		address_t outer_sp = call.goroutine.g
					     ? sp + call.goroutine.depth - outer->goroutine.depth
					     : outer->sp;
		if (outer_sp > sp && word_at(thread, outer_sp) == outer->return_address)
			return;
		vector_remove(&triggers->calls, i);
	}
	if (!watch_return(points, process, binding, call.return_address))
		return;
	vector_push(&triggers->calls, call);
}

static void on_breakpoint(struct triggers *triggers, struct thread *thread)
{
	struct probe_space *space = space_of(triggers, thread_process(thread));
	address_t pc = thread_registers(thread)->rip;
	close_calls_below(triggers, thread_tid(thread), thread_registers(thread)->rsp);
	close_go_calls_below(triggers, thread);
	const binding_list *bindings = points_at(&space->points, pc);
	const struct chunk_site *called = NULL;
	bool libraries_changed = false;
	for (size_t i = 0; bindings && i < bindings->count; i++) {
		const struct routine *routine = bindings->items[i].routine;
		if (bindings->items[i].returning)
			continue;
		if (routine->probe->watches_loader)
			libraries_changed = true;
		else if (routine->probe->limit)
			start_timing(triggers, &space->points, thread, bindings->items[i]);
		/* A function is named in preference to an inlined copy that starts with it. */
		else if (!called || (!called->function && routine->site.about.function))
			called = &routine->site.about;
	}
	if (libraries_changed)
		probe_space_update(space, &triggers->files, thread_process(thread));
	if (!called)
		return;
	AUTO_FREE char *reason = xasprintf("snapshot at a call to %s", called->name);
	triggers->taker->take(triggers->taker, thread, reason);
}

void triggers_handle(struct triggers *triggers, const struct event *event)
{
	if (event->kind == EVENT_EXEC || event->kind == EVENT_EXITED)
		forget_program(triggers, event->pid);
	if (event->kind == EVENT_EXITING)
		close_calls_below(triggers, event->tid, UINT64_MAX);
	else if (event->kind == EVENT_EXEC && !triggers->ended &&
		 triggers->taker->wants(triggers->taker, thread_process(event->thread)))
		space_of(triggers, thread_process(event->thread));
	else if (event->kind == EVENT_BREAKPOINT && !triggers->ended)
		on_breakpoint(triggers, event->thread);
}

/* A call that a longjmp or an exception has left is still listed, so the stack has the last word.
 */
static void save_if_open(struct triggers *triggers, const struct watched_call *call)
{
	struct process *process = tracer_find_process(triggers->tracer, call->pid);
	if (!process)
		return;
	process_pause(process);
	struct thread *thread = tracer_find_thread(triggers->tracer, call->tid);
	if (call->goroutine.g && !thread)
		thread = process_next_thread(process, NULL);
	if (!thread)
		return;
	address_t sp = call->goroutine.g ? goroutine_call_find(process, call->goroutine)
		       : thread_registers(thread)->rsp <= call->sp ? call->sp
								   : 0;
	if (!sp || word_at(thread, sp) != call->return_address)
		return;
	AUTO_FREE char *reason =
		xasprintf("snapshot of a call to %s that has taken over %s",
			  call->routine->site.about.name, call->routine->probe->limit);
	triggers->taker->take(triggers->taker, thread, reason);
}

uint64_t triggers_tick(struct triggers *triggers)
{
	uint64_t next = UINT64_MAX;
	vector_each(call, &triggers->calls) {
		if (!triggers->taker->used_up && call->deadline <= clock_nanoseconds()) {
			call->deadline = UINT64_MAX;
			save_if_open(triggers, call);
		}
		next = MIN(next, call->deadline);
	}
	if (triggers->ended || !triggers->taker->used_up)
		return next;
	for (struct process *each = NULL; (each = tracer_next_process(triggers->tracer, each));)
		process_clear_breakpoints(each, OWNER_TRIGGERS);
	triggers->calls.count = 0;
	triggers->ended = true;
	return UINT64_MAX;
}

void triggers_end(struct triggers *triggers)
{
	vector_each(each, &triggers->files.probes) {
		const struct probe *probe = *each;
		if (probe->matched || probe->watches_loader)
			continue;
		if (probe->met_inlined)
			notice("%s: the function is inlined everywhere, and so has no calls to "
			       "time; "
			       "name its caller",
			       probe->label);
		else if (!triggers->taker->used_up)
			notice("%s: no program or library had such a function; check the name with "
			       "nm -C",
			       probe->label);
	}
	triggers->calls.count = 0;
	triggers->ended = true;
}
