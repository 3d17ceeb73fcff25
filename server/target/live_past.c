/* The live target with values: it shows one of its processes as it was, for as long as the debugger
 * is in that process's past. The hooks here answer for that process from its replayer, and leave
 * all else to the live target's own. */
#include <poll.h>

#include "server/process/modules.h"
#include "server/replay/capture/capture.h"
#include "server/replay/play/service.h"
#include "server/target/live_internal.h"

struct resumed_thread {
	pid_t tid;
	struct resume how;
};

struct placed_breakpoint {
	pid_t pid;
	struct past_watchpoint place;
};

struct live_past {
	struct target_ops ops;
	struct target_run run;
	struct target_write write;
	struct target_launch launch;
	struct target_record record;
	struct capturer *capturer;
	VECTOR(struct placed_breakpoint) breakpoints; /* the debugger's */

	pid_t pid; /* the process that is shown in its past, or is going there; or 0 */
	struct replayer *replayer; /* of that process, once it has been asked to move */
	bool owns_replayer;        /* its capture has ended, so it goes when the past is left */
	past_threads threads;      /* of that process; empty until it has left the present */
	struct event last;
	VECTOR(struct resumed_thread) resumed;
	bool move_is_due;
	bool moving;
};

static struct live_past *past_of(struct target *target)
{
	return live_of(target)->past;
}

static bool shows(struct target *target, pid_t pid)
{
	return past_of(target)->threads.count && past_of(target)->pid == pid;
}

static struct past_thread *past_thread(struct target *target, pid_t tid)
{
	vector_each(thread, &past_of(target)->threads)
		if (thread->tid == tid)
			return thread;
	return NULL;
}

static struct resumed_thread *find_resumed(struct live_past *past, pid_t tid)
{
	vector_each(resumed, &past->resumed)
		if (resumed->tid == tid)
			return resumed;
	return NULL;
}

static void list_threads(struct target *target, thread_list *threads)
{
	struct live_past *past = past_of(target);
	size_t first = threads->count;
	live_ops.list_threads(target, threads);
	for (size_t i = threads->count; i-- > first;)
		if (shows(target, threads->items[i].pid))
			vector_remove(threads, i);
	vector_each(thread, &past->threads)
		vector_push(threads, (struct target_thread){past->pid, thread->tid,
							    find_resumed(past, thread->tid)});
}

static bool find_thread(struct target *target, pid_t tid, struct target_thread *found)
{
	if (!past_thread(target, tid))
		return live_ops.find_thread(target, tid, found) && !shows(target, found->pid);
	*found = (struct target_thread){past_of(target)->pid, tid,
					find_resumed(past_of(target), tid)};
	return true;
}

static const struct event *last_event(struct target *target, pid_t tid)
{
	if (!past_thread(target, tid))
		return live_ops.last_event(target, tid);
	return past_of(target)->last.tid == tid ? &past_of(target)->last : NULL;
}

static struct error *read_general(struct target *target, pid_t tid, struct registers *registers)
{
	if (!past_thread(target, tid))
		return live_ops.read_general(target, tid, registers);
	registers->general = past_thread(target, tid)->registers;
	registers->known = GENERAL_ALL;
	return NULL;
}

static struct error *read_xstate(struct target *target, pid_t tid, struct buffer *xstate)
{
	return past_thread(target, tid)
		       ? replayer_read_xstate(past_of(target)->replayer, tid, xstate)
		       : live_ops.read_xstate(target, tid, xstate);
}

static struct error *read_siginfo(struct target *target, pid_t tid, siginfo_t *info)
{
	if (!past_thread(target, tid))
		return live_ops.read_siginfo(target, tid, info);
	*info = past_thread(target, tid)->siginfo;
	return NULL;
}

static size_t read_memory(struct target *target, pid_t pid, address_t address, void *bytes,
			  size_t size)
{
	if (!shows(target, pid))
		return live_ops.read_memory(target, pid, address, bytes, size);
	return past_of(target)->moving
		       ? 0
		       : replayer_read_memory(past_of(target)->replayer, address, bytes, size);
}

static struct error *write_general(struct target *target, pid_t tid,
				   const struct user_regs_struct *general)
{
	if (!past_thread(target, tid)) {
		if (live_thread(target, tid))
			capture_will_write_registers(live_thread(target, tid));
		return live_write_ops.general(target, tid, general);
	}
	TRY(replayer_write(past_of(target)->replayer, PAST_WRITE_REGISTERS, tid, 0,
			   (struct bytes){(const void *)general, sizeof(*general)}));
	past_thread(target, tid)->registers = *general;
	return NULL;
}

static struct error *write_xstate(struct target *target, pid_t tid, const struct buffer *xstate)
{
	if (past_thread(target, tid))
		return replayer_write(past_of(target)->replayer, PAST_WRITE_XSTATE, tid, 0,
				      bytes_of(xstate));
	TRY(live_write_ops.xstate(target, tid, xstate));
	capture_note_xstate(live_thread(target, tid));
	return NULL;
}

static struct error *write_siginfo(struct target *target, pid_t tid, const siginfo_t *info)
{
	if (!past_thread(target, tid))
		return live_write_ops.siginfo(target, tid, info);
	past_thread(target, tid)->siginfo = *info;
	return NULL;
}

static struct error *write_memory(struct target *target, pid_t pid, address_t address,
				  const void *bytes, size_t size)
{
	return shows(target, pid) ? replayer_write(past_of(target)->replayer, PAST_WRITE_MEMORY, 0,
						   address, (struct bytes){bytes, size})
				  : live_write_ops.memory(target, pid, address, bytes, size);
}

static bool is_live_code(struct target *target, pid_t pid, address_t address)
{
	struct process *process = live_process(target, pid);
	const code_maps *modules = process ? process_modules(process) : &(code_maps){0};
	vector_each(map, modules)
		if (range_contains(map->range, address))
			return true;
	return false;
}

/* The live process gets each breakpoint too, for when the debugger runs on into the present. But it
 * may have data where the past has code, or where the debugger has put a call's return address. */
static struct error *set_breakpoint(struct target *target, pid_t pid, unsigned owner,
				    enum breakpoint_kind kind, struct range range, bool inserted)
{
	struct live_past *past = past_of(target);
	bool only_past = inserted && kind == BREAKPOINT_SOFTWARE && shows(target, pid) &&
			 !is_live_code(target, pid, range.begin);
	struct error *error =
		only_past ? NULL
			  : live_run_ops.set_breakpoint(target, pid, owner, kind, range, inserted);
	if (owner != OWNER_DEBUGGER || (error && inserted))
		return error;
	bool known = false;
	for (size_t i = past->breakpoints.count; i-- > 0;) {
		const struct placed_breakpoint *old = &past->breakpoints.items[i];
		if (old->pid == pid && old->place.kind == kind &&
		    !memcmp(&old->place.range, &range, sizeof(range))) {
			vector_remove(&past->breakpoints, i);
			known = true;
		}
	}
	if (inserted)
		vector_push(&past->breakpoints, (struct placed_breakpoint){pid, {range, kind}});
	if (!inserted && !known)
		return error;
	error_free(error);
	return NULL;
}

static void resume(struct target *target, pid_t tid, const struct resume *how)
{
	struct live_past *past = past_of(target);
	struct target_thread thread;
	bool found = find_thread(target, tid, &thread);
	if (!how->backwards && (!past->pid || (found && thread.pid != past->pid))) {
		live_run_ops.resume(target, tid, how);
		return;
	}
	if (!found || (past->pid && thread.pid != past->pid))
		return;
	past->pid = thread.pid;
	past->move_is_due = true;
	if (!find_resumed(past, tid))
		vector_push(&past->resumed, (struct resumed_thread){tid});
	find_resumed(past, tid)->how = *how;
}

static void pass_breakpoint(struct target *target, pid_t tid)
{
	if (!past_of(target)->pid)
		live_run_ops.pass_breakpoint(target, tid);
}

static void return_to_present(struct live_past *past)
{
	if (past->owns_replayer)
		replayer_stop(past->replayer);
	else if (past->replayer)
		replayer_follow(past->replayer);
	past->owns_replayer = false;
	past->replayer = NULL;
	past->pid = 0;
	past->threads.count = past->resumed.count = 0;
	past->move_is_due = past->moving = false;
}

/* Returns false if the process has no past to move in. */
static bool begin_move(struct target *target)
{
	struct live_past *past = past_of(target);
	struct past_move move = {!past->threads.count};
	struct past_stops stops = {.passed_signals = live_run_ops.policy(target)->pass_signals};
	struct process *process = live_process(target, past->pid);
	if (move.from_present &&
	    (!process || error_report(capture_reach_present(process, (void **)&past->replayer)) ||
	     !past->replayer))
		return false;
	vector_each(resumed, &past->resumed) {
		move.backwards |= resumed->how.backwards;
		if (resumed->how.step)
			move.stepping = resumed->tid;
	}
	vector_each(breakpoint, &past->breakpoints) {
		if (breakpoint->pid == past->pid && breakpoint->place.kind > BREAKPOINT_HARDWARE)
			vector_push(&stops.watchpoints, breakpoint->place);
		else if (breakpoint->pid == past->pid)
			map_put(&stops.breakpoints, breakpoint->place.range.begin, true);
	}
	replayer_begin_move(past->replayer, move, &stops);
	map_deinit(&stops.breakpoints);
	vector_deinit(&stops.watchpoints);
	return true;
}

/* Returns the event of a live thread that must be reported again before the thread may move: a
 * signal that it has yet to get, or the last stop before its exit. */
static const struct event *event_of_present(struct target *target)
{
	struct process *process = live_process(target, past_of(target)->pid);
	for (struct thread *thread = NULL;
	     process && (thread = process_next_thread(process, thread));) {
		const struct event *last = thread_last_event(thread);
		if (last->kind == EVENT_SIGNAL ||
		    (last->kind == EVENT_BREAKPOINT && last->from_recorder))
			return last;
	}
	return NULL;
}

/* The debugger's resume goes on in the live process. Any signal that it passes was the past's. */
static void run_on(struct target *target)
{
	struct live_past *past = past_of(target);
	struct process *process = live_process(target, past->pid);
	for (struct thread *thread = NULL;
	     process && (thread = process_next_thread(process, thread));) {
		const struct resumed_thread *resumed = find_resumed(past, thread_tid(thread));
		struct resume how = resumed ? resumed->how : (struct resume){0};
		how.signal = 0;
		if (resumed || past->resumed.count > 1 || !past->resumed.items[0].how.step)
			live_run_ops.resume(target, thread_tid(thread), &how);
	}
	return_to_present(past);
}

static struct event event_for(struct target *target, const struct past_stop *stop)
{
	static const enum event_kind kinds[] = {
		[PAST_STEPPED] = EVENT_STEPPED,       [PAST_BREAKPOINT] = EVENT_BREAKPOINT,
		[PAST_WATCHPOINT] = EVENT_BREAKPOINT, [PAST_SIGNAL] = EVENT_SIGNAL,
		[PAST_BEGIN] = EVENT_HISTORY_BEGINS,  [PAST_END] = EVENT_HISTORY_ENDS,
		[PAST_CANCELLED] = EVENT_HALTED};
	struct live_past *past = past_of(target);
	struct event event = {kinds[stop->reason], past->pid, stop->tid,
			      .signal = stop->siginfo.si_signo};
	const struct resumed_thread *resumed = find_resumed(past, stop->tid);
	if (stop->reason == PAST_WATCHPOINT) {
		event.breakpoint = stop->watchpoint.kind;
		event.address = stop->watchpoint.range.begin;
	} else if (stop->reason == PAST_BREAKPOINT) {
		event.address = past_thread(target, stop->tid)->registers.rip;
		if (resumed && resumed->how.step) /* A step ends before a breakpoint is hit. */
			event.kind = EVENT_STEPPED;
	}
	return event;
}

/* Takes the end of a move. Returns false if that gives no event. */
static bool end_move(struct target *target, struct event *event)
{
	struct live_past *past = past_of(target);
	struct past_stop stop;
	past->moving = false;
	if (error_report(error_wrap(replayer_end_move(past->replayer, &stop, &past->threads),
				    "process %d is shown as it is now", past->pid))) {
		struct process *process = live_process(target, past->pid);
		struct thread *thread = process ? process_next_thread(process, NULL) : NULL;
		*event = (struct event){EVENT_HISTORY_ENDS, past->pid,
					thread ? thread_tid(thread) : 0};
		return_to_present(past);
		return thread;
	}
	const struct event *present = event_of_present(target);
	if (stop.reason == PAST_END && !present) {
		run_on(target);
		return false;
	}
	*event = past->last = stop.reason == PAST_END ? *present : event_for(target, &stop);
	if (stop.reason == PAST_END ||
	    (stop.is_present && !present && stop.reason != PAST_BEGIN &&
	     event->kind != EVENT_BREAKPOINT) ||
	    (stop.is_present && stop.reason == PAST_CANCELLED))
		return_to_present(past);
	return true;
}

static bool next_event_of_past(struct target *target, struct event *event)
{
	struct live_past *past = past_of(target);
	if (past->move_is_due) {
		past->move_is_due = false;
		past->moving = begin_move(target);
		if (!past->moving) {
			*event = (struct event){EVENT_HISTORY_BEGINS, past->pid,
						past->resumed.items[0].tid};
			return_to_present(past);
			return true;
		}
	}
	return past->moving && poll(&(struct pollfd){replayer_fd(past->replayer), POLLIN}, 1, 0) &&
	       end_move(target, event);
}

static bool next_event(struct target *target, struct event *event)
{
	if (!next_event_of_past(target, event) && !live_run_ops.next_event(target, event))
		return false;
	if (event->kind == EVENT_BREAKPOINT && event->from_recorder) {
		notice("process %d is about to exit; go back now, or continue to let it",
		       event->pid);
		event->kind = EVENT_HISTORY_ENDS;
	}
	struct live_past *past = past_of(target);
	if (event->kind == EVENT_EXITED && event->pid == past->pid)
		return_to_present(past);
	for (size_t i = past->breakpoints.count; i-- > 0;)
		if ((event->kind == EVENT_EXEC || event->kind == EVENT_EXITED) &&
		    past->breakpoints.items[i].pid == event->pid)
			vector_remove(&past->breakpoints, i);
	event->thread = NULL;
	return true;
}

static bool any_resumed(struct target *target)
{
	return past_of(target)->move_is_due || past_of(target)->moving ||
	       live_run_ops.any_resumed(target);
}

static void halt_all(struct target *target)
{
	struct live_past *past = past_of(target);
	struct event unused;
	if (past->moving) {
		replayer_cancel(past->replayer);
		end_move(target, &unused);
	}
	past->resumed.count = 0;
	past->move_is_due = false;
	if (!past->threads.count)
		return_to_present(past);
	live_run_ops.halt_all(target);
}

static void kill_process(struct target *target, pid_t pid)
{
	if (past_of(target)->pid == pid)
		return_to_present(past_of(target));
	live_launch_ops.kill(target, pid);
}

static void detach_process(struct target *target, pid_t pid)
{
	if (past_of(target)->pid == pid)
		return_to_present(past_of(target));
	live_launch_ops.detach(target, pid);
}

/* Values need the threads to go on running translated. */
static void keep_recording(struct target *target, pid_t tid)
{
	(void)target, (void)tid;
}

static void on_log(void *context, void **replayer, int fd)
{
	struct live *live = context;
	if (fd >= 0) {
		if (!error_report(replayer_start(fd, (struct replayer **)replayer)))
			error_report(tracer_watch(live->tracer, replayer_fd(*replayer)));
		return;
	}
	if (live->past->replayer == *replayer)
		live->past->owns_replayer = true;
	else
		replayer_stop(*replayer);
	*replayer = NULL;
}

struct error *live_past_create(struct live *live)
{
	if (!recording_can(live->recording, RECORDER_TRANSLATES) || live->options.threads)
		return error_new("--values needs the soft recorder, and every thread recorded");
	struct live_past *past = live->past = xmalloc(sizeof(*past));
	*past = (struct live_past){live_ops,
				   live_run_ops,
				   {write_general, write_xstate, write_siginfo, write_memory},
				   live_launch_ops,
				   live_record_ops};
	past->ops.list_threads = list_threads;
	past->ops.find_thread = find_thread;
	past->ops.last_event = last_event;
	past->ops.read_general = read_general;
	past->ops.read_xstate = read_xstate;
	past->ops.read_siginfo = read_siginfo;
	past->ops.read_memory = read_memory;
	past->run.next_event = next_event;
	past->run.any_resumed = any_resumed;
	past->run.resume = resume;
	past->run.pass_breakpoint = pass_breakpoint;
	past->run.halt_all = halt_all;
	past->run.set_breakpoint = set_breakpoint;
	past->launch.kill = kill_process;
	past->launch.detach = detach_process;
	past->record.stop = keep_recording;
	live->target = (struct target){
		&past->ops,    &past->run,          &past->write,          &past->launch,
		&past->record, live->target.layout, .runs_backwards = true};
	return capturer_create(live->tracer, on_log, live, &past->capturer);
}

void live_past_destroy(struct live_past *past)
{
	if (!past)
		return;
	return_to_present(past);
	capturer_destroy(past->capturer);
	vector_deinit(&past->breakpoints);
	vector_deinit(&past->threads);
	vector_deinit(&past->resumed);
	free(past);
}
