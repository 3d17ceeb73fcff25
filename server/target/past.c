#include "server/target/past.h"

#include <errno.h>
#include <poll.h>

#include "server/process/tracer.h"

struct resumed_thread {
	pid_t tid;
	struct resume how;
};

struct placed_breakpoint {
	pid_t pid;
	struct past_watchpoint place;
	bool too_large; /* for the debug registers, so that only the past has it */
};

struct past {
	struct target base; /* the hooks that the target had before */
	const struct past_source *source;
	struct target_ops ops;
	struct target_run run;
	struct target_launch launch;
	VECTOR(struct placed_breakpoint) breakpoints; /* the debugger's */

	pid_t pid; /* the process that is shown in its past, or is going there; or 0 */
	struct replayer *replayer; /* of that process, once it has been asked to move */
	bool owns_replayer;   /* its source has let go of it, so it goes when the past is left */
	past_threads threads; /* of that process; empty until it has left the present */
	struct event last;
	VECTOR(struct resumed_thread) resumed;
	struct past_move aim; /* has the goal of the next move */
	struct hop hop;       /* that the last move found */
	struct event refusal; /* stands for a resume in the present, unless its `tid` is 0 */
	bool move_is_due;
	bool moving;
	bool at_end; /* what is shown is the end of the log, where the present's last event holds */
};

static struct past *past_of(struct target *target)
{
	return target->past;
}

static const struct target *base(const struct target *target)
{
	return &target->past->base;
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

static struct resumed_thread *find_resumed(struct past *past, pid_t tid)
{
	vector_each(resumed, &past->resumed)
		if (resumed->tid == tid)
			return resumed;
	return NULL;
}

static void list_threads(struct target *target, thread_list *threads)
{
	struct past *past = past_of(target);
	size_t first = threads->count;
	base(target)->ops->list_threads(target, threads);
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
		return base(target)->ops->find_thread(target, tid, found) &&
		       !shows(target, found->pid);
	*found = (struct target_thread){past_of(target)->pid, tid,
					find_resumed(past_of(target), tid)};
	return true;
}

static const struct event *last_event(struct target *target, pid_t tid)
{
	if (!past_thread(target, tid) || past_of(target)->at_end)
		return base(target)->ops->last_event(target, tid);
	return past_of(target)->last.tid == tid ? &past_of(target)->last : NULL;
}

static struct error *read_general(struct target *target, pid_t tid, struct registers *registers)
{
	if (!past_thread(target, tid))
		return base(target)->ops->read_general(target, tid, registers);
	registers->general = past_thread(target, tid)->registers;
	registers->known = GENERAL_ALL;
	return NULL;
}

static struct error *read_xstate(struct target *target, pid_t tid, struct buffer *xstate)
{
	return past_thread(target, tid)
		       ? replayer_read_xstate(past_of(target)->replayer, tid, xstate)
		       : base(target)->ops->read_xstate(target, tid, xstate);
}

static struct error *read_siginfo(struct target *target, pid_t tid, siginfo_t *info)
{
	if (!past_thread(target, tid) ||
	    (past_of(target)->at_end && base(target)->ops->last_event(target, tid)))
		return base(target)->ops->read_siginfo(target, tid, info);
	*info = past_thread(target, tid)->siginfo;
	return NULL;
}

static size_t read_memory(struct target *target, pid_t pid, address_t address, void *bytes,
			  size_t size)
{
	if (!shows(target, pid))
		return base(target)->ops->read_memory(target, pid, address, bytes, size);
	return past_of(target)->moving
		       ? 0
		       : replayer_read_memory(past_of(target)->replayer, address, bytes, size);
}

static struct error *write_general(struct target *target, pid_t tid,
				   const struct user_regs_struct *general)
{
	if (!past_thread(target, tid))
		return base(target)->write->general(target, tid, general);
	TRY(replayer_write(past_of(target)->replayer, PAST_WRITE_REGISTERS, tid, 0,
			   (struct bytes){(const void *)general, sizeof(*general)}));
	past_thread(target, tid)->registers = *general;
	return NULL;
}

static struct error *write_xstate(struct target *target, pid_t tid, const struct buffer *xstate)
{
	if (!past_thread(target, tid))
		return base(target)->write->xstate(target, tid, xstate);
	return replayer_write(past_of(target)->replayer, PAST_WRITE_XSTATE, tid, 0,
			      bytes_of(xstate));
}

static struct error *write_siginfo(struct target *target, pid_t tid, const siginfo_t *info)
{
	if (!past_thread(target, tid))
		return base(target)->write->siginfo(target, tid, info);
	past_thread(target, tid)->siginfo = *info;
	return NULL;
}

static struct error *write_memory(struct target *target, pid_t pid, address_t address,
				  const void *bytes, size_t size)
{
	return shows(target, pid) ? replayer_write(past_of(target)->replayer, PAST_WRITE_MEMORY, 0,
						   address, (struct bytes){bytes, size})
				  : base(target)->write->memory(target, pid, address, bytes, size);
}

/* The live process gets each breakpoint too, for when the debugger runs on into the present. But it
 * may have data where the past has code, or where the debugger has put a call's return address. */
static struct error *set_breakpoint(struct target *target, pid_t pid, unsigned owner,
				    enum breakpoint_kind kind, struct range range, bool inserted)
{
	struct past *past = past_of(target);
	bool only_past = inserted && kind == BREAKPOINT_SOFTWARE && shows(target, pid) &&
			 !past->source->is_code(target, pid, range.begin);
	struct error *error = only_past ? NULL
					: base(target)->run->set_breakpoint(target, pid, owner,
									    kind, range, inserted);
	bool too_large = error && error->number == ENOSPC && kind > BREAKPOINT_HARDWARE;
	if (owner != OWNER_DEBUGGER || (error && inserted && !too_large))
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
		vector_push(&past->breakpoints,
			    (struct placed_breakpoint){pid, {range, kind}, too_large});
	if (!inserted && !known)
		return error;
	error_free(error);
	return NULL;
}

/* A watchpoint that the present lacks would miss its writes without a word. */
static void resume_present(struct target *target, pid_t pid, pid_t tid, const struct resume *how)
{
	struct past *past = past_of(target);
	vector_each(breakpoint, &past->breakpoints)
		if (breakpoint->pid == pid && breakpoint->too_large) {
			if (!past->refusal.tid || how->step)
				past->refusal = (struct event){EVENT_HISTORY_ENDS, pid, tid};
			return;
		}
	base(target)->run->resume(target, tid, how);
}

static void resume(struct target *target, pid_t tid, const struct resume *how)
{
	struct past *past = past_of(target);
	struct target_thread thread;
	bool found = find_thread(target, tid, &thread);
	if (!how->backwards && (!past->pid || (found && thread.pid != past->pid))) {
		resume_present(target, found ? thread.pid : 0, tid, how);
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
		base(target)->run->pass_breakpoint(target, tid);
}

static void return_to_present(struct past *past)
{
	if (past->owns_replayer)
		replayer_stop(past->replayer);
	else if (past->replayer)
		replayer_follow(past->replayer);
	past->owns_replayer = false;
	past->replayer = NULL;
	past->pid = 0;
	past->threads.count = past->resumed.count = 0;
	past->move_is_due = past->moving = past->at_end = false;
}

/* Returns false if the process has no past to move in. */
static bool begin_move(struct target *target)
{
	struct past *past = past_of(target);
	struct past_move move = past->aim;
	move.from_present = !past->threads.count;
	past->aim = (struct past_move){0};
	struct past_stops stops = {.passed_signals =
					   base(target)->run->policy(target)->pass_signals};
	if (move.from_present &&
	    (error_report(past->source->reach_present(target, past->pid, &past->replayer)) ||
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

/* Returns the threads that the process in the past has in the present. The caller frees the list.
 */
static thread_list present_threads(struct target *target)
{
	thread_list threads = {0};
	base(target)->ops->list_threads(target, &threads);
	for (size_t i = threads.count; i-- > 0;)
		if (threads.items[i].pid != past_of(target)->pid)
			vector_remove(&threads, i);
	return threads;
}

/* Returns the event of a thread in the present that must be reported again before the thread may
 * move: a signal that it has yet to get, or the last stop before its exit. */
static const struct event *event_of_present(struct target *target)
{
	AUTO_VECTOR thread_list threads = present_threads(target);
	vector_each(thread, &threads) {
		const struct event *last = base(target)->ops->last_event(target, thread->tid);
		if (last && (last->kind == EVENT_SIGNAL ||
			     (last->kind == EVENT_BREAKPOINT && last->from_recorder)))
			return last;
	}
	return NULL;
}

/* The debugger's resume goes on in the present. Any signal that it passes was the past's. */
static void run_on(struct target *target)
{
	struct past *past = past_of(target);
	AUTO_VECTOR thread_list threads = present_threads(target);
	vector_each(thread, &threads) {
		const struct resumed_thread *resumed = find_resumed(past, thread->tid);
		struct resume how = resumed ? resumed->how : (struct resume){0};
		how.signal = 0;
		if (resumed || past->resumed.count > 1 || !past->resumed.items[0].how.step)
			resume_present(target, past->pid, thread->tid, &how);
	}
	return_to_present(past);
}

static struct event event_for(struct target *target, const struct past_stop *stop)
{
	static const enum event_kind kinds[] = {
		[PAST_STEPPED] = EVENT_STEPPED,       [PAST_BREAKPOINT] = EVENT_BREAKPOINT,
		[PAST_WATCHPOINT] = EVENT_BREAKPOINT, [PAST_SIGNAL] = EVENT_SIGNAL,
		[PAST_BEGIN] = EVENT_HISTORY_BEGINS,  [PAST_END] = EVENT_HISTORY_ENDS,
		[PAST_CANCELLED] = EVENT_HALTED,      [PAST_ARRIVED] = EVENT_HISTORY_BEGINS};
	struct past *past = past_of(target);
	struct event event = {kinds[stop->reason], past->pid, stop->tid,
			      .signal = stop->siginfo.si_signo};
	const struct resumed_thread *resumed = find_resumed(past, stop->tid);
	if (stop->reason == PAST_ARRIVED) {
		vector_each(each, &past->resumed)
			if (each->how.step && past_thread(target, each->tid))
				event = (struct event){EVENT_STEPPED, past->pid, each->tid};
	} else if (stop->reason == PAST_WATCHPOINT) {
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
	struct past *past = past_of(target);
	struct past_stop stop;
	past->moving = false;
	if (error_report(error_wrap(replayer_end_move(past->replayer, &stop, &past->threads),
				    "process %d is shown as it is now", past->pid))) {
		AUTO_VECTOR thread_list threads = present_threads(target);
		*event = (struct event){EVENT_HISTORY_ENDS, past->pid,
					threads.count ? threads.items[0].tid : 0};
		return_to_present(past);
		if (past->source->has_no_present &&
		    !error_report(past_show_end(target, event->pid, NULL)))
			event->tid = past->threads.items[0].tid;
		return event->tid;
	}
	const struct event *present = event_of_present(target);
	past->hop = stop.hop;
	bool was_at_end = past->at_end;
	past->at_end = stop.reason == PAST_END || (stop.reason == PAST_ARRIVED && stop.is_present);
	if (past->source->has_no_present) {
		bool repeats = present && stop.reason == PAST_END && !was_at_end &&
			       past_thread(target, present->tid);
		*event = past->last = repeats ? *present : event_for(target, &stop);
		return true;
	}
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

struct error *past_show_end(struct target *target, pid_t pid, uint64_t *checked)
{
	struct past *past = past_of(target);
	struct past_stop stop;
	TRY(past->source->reach_present(target, pid, &past->replayer));
	replayer_begin_move(past->replayer, (struct past_move){.from_present = true},
			    &(struct past_stops){0});
	struct error *error = replayer_end_move(past->replayer, &stop, &past->threads);
	if (checked)
		*checked = stop.checked;
	if (error) {
		return_to_present(past);
		return error;
	}
	past->pid = pid;
	past->at_end = true;
	return NULL;
}

static bool next_event_of_past(struct target *target, struct event *event)
{
	struct past *past = past_of(target);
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
	bool ended = past->moving &&
		     poll(&(struct pollfd){replayer_fd(past->replayer), POLLIN}, 1, 0) &&
		     end_move(target, event);
	if (ended || !past->refusal.tid)
		return ended;
	notice("the present has only four debug registers of eight bytes for watchpoints; to go "
	       "on, "
	       "delete some, or `set can-use-hw-watchpoints 0`");
	*event = past->refusal;
	past->refusal.tid = 0;
	return true;
}

static bool next_event(struct target *target, struct event *event)
{
	if (!next_event_of_past(target, event) && !base(target)->run->next_event(target, event))
		return false;
	if (event->kind == EVENT_BREAKPOINT && event->from_recorder) {
		notice("process %d is about to exit; go back now, or continue to let it",
		       event->pid);
		event->kind = EVENT_HISTORY_ENDS;
	}
	struct past *past = past_of(target);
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
	       past_of(target)->refusal.tid || base(target)->run->any_resumed(target);
}

static void halt_all(struct target *target)
{
	struct past *past = past_of(target);
	struct event unused;
	if (past->moving) {
		replayer_cancel(past->replayer);
		end_move(target, &unused);
	}
	past->resumed.count = past->refusal.tid = 0;
	past->move_is_due = false;
	if (!past->threads.count)
		return_to_present(past);
	base(target)->run->halt_all(target);
}

static void kill_process(struct target *target, pid_t pid)
{
	if (past_of(target)->pid == pid)
		return_to_present(past_of(target));
	base(target)->launch->kill(target, pid);
}

static void detach_process(struct target *target, pid_t pid)
{
	if (past_of(target)->pid == pid)
		return_to_present(past_of(target));
	base(target)->launch->detach(target, pid);
}

void past_create(struct target *target, const struct past_source *source)
{
	static const struct target_write write = {write_general, write_xstate, write_siginfo,
						  write_memory};
	struct past *past = target->past = xmalloc(sizeof(*past));
	*past = (struct past){*target, source, *target->ops, *target->run};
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
	target->ops = &past->ops;
	target->run = &past->run;
	target->write = &write;
	target->runs_backwards = true;
	if (!target->launch)
		return;
	past->launch = *target->launch;
	past->launch.kill = kill_process;
	past->launch.detach = detach_process;
	target->launch = &past->launch;
}

enum values_state past_state(struct target *target, pid_t pid)
{
	const struct past_source *source = past_of(target)->source;
	return shows(target, pid) && !past_of(target)->at_end ? VALUES_IN_PAST
							      : source->state(target, pid);
}

struct error *past_set_recording(struct target *target, pid_t pid, bool on)
{
	struct past *past = past_of(target);
	if (!on && past->pid == pid && past->source->set_recording)
		return_to_present(past);
	return past->source->set_recording ? past->source->set_recording(target, pid, on) : NULL;
}

static struct error *find_replayer(struct target *target, pid_t pid, struct replayer **replayer)
{
	*replayer = past_of(target)->replayer;
	return shows(target, pid) ? NULL
				  : past_of(target)->source->reach_present(target, pid, replayer);
}

struct error *past_locate(struct target *target, pid_t pid, pid_t tid, uint64_t known,
			  struct past_place *place, struct buffer *words)
{
	struct replayer *replayer;
	*place = (struct past_place){.is_present = true};
	TRY(find_replayer(target, pid, &replayer));
	return replayer ? replayer_locate(replayer, !shows(target, pid), tid, known, place, words)
			: NULL;
}

struct error *past_aim(struct target *target, pid_t pid, pid_t id, struct past_move move)
{
	struct replayer *replayer;
	TRY(find_replayer(target, pid, &replayer));
	if (id && (!replayer || replayer_id(replayer) != id))
		return error_new("that moment is in a past that has been dropped");
	past_of(target)->aim = move;
	past_of(target)->hop = (struct hop){HOP_NONE};
	return NULL;
}

struct hop past_last_hop(struct target *target)
{
	return past_of(target)->hop;
}

void past_stop_replayer(struct past *past, struct replayer *replayer)
{
	if (replayer && past->replayer == replayer)
		past->owns_replayer = true;
	else
		replayer_stop(replayer);
}

void past_destroy(struct past *past)
{
	if (!past)
		return;
	return_to_present(past);
	vector_deinit(&past->breakpoints);
	vector_deinit(&past->threads);
	vector_deinit(&past->resumed);
	free(past);
}
