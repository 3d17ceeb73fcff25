/* The saved target with values: it gives the file's log a replayer, and lets past.h show it.
 *
 * A core is the present, which cannot run on. A trace file has no memory, so its present is the
 * replayer's too. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/wait.h>

#include "server/process/tracer.h"
#include "server/replay/cpu.h"
#include "server/replay/saved_log.h"
#include "server/target/past.h"
#include "server/target/saved_internal.h"

#define MOST_SHORTENINGS 4

struct saved_past {
	saved_logs parts;
	struct saved_log *log; /* the part that is served */
	struct past_source source;
	struct replayer *replayer; /* NULL until saved_target_start */
	struct replay_cache cache;
	int epoll_fd; /* watches the replayer, which stays readable if it dies */
	struct tracer_policy policy;
	pid_t resumed; /* a thread that was told to run on from the present, or 0 */
	struct error *(*read_xstate)(struct target *target, pid_t tid, struct buffer *xstate);
};

static struct saved_past *state_of(struct target *target)
{
	return saved_of(target)->past;
}

static pid_t pid_of(struct target *target)
{
	return saved_of(target)->image->process.pid;
}

static struct tracer_policy *policy(struct target *target)
{
	return &state_of(target)->policy;
}

static int event_fd(struct target *target)
{
	return state_of(target)->epoll_fd;
}

static bool next_event(struct target *target, struct event *event)
{
	struct saved_past *past = state_of(target);
	epoll_wait(past->epoll_fd, &(struct epoll_event){0}, 1, 0);
	*event = (struct event){EVENT_HISTORY_ENDS, pid_of(target), past->resumed};
	past->resumed = 0;
	return event->tid;
}

static bool any_resumed(struct target *target)
{
	return state_of(target)->resumed;
}

static void resume(struct target *target, pid_t tid, const struct resume *how)
{
	if (how->step || !state_of(target)->resumed)
		state_of(target)->resumed = tid;
}

static void leave_thread(struct target *target, pid_t tid)
{
	(void)target, (void)tid;
}

static void halt_all(struct target *target)
{
	state_of(target)->resumed = 0;
}

/* The layer above keeps the debugger's breakpoints, and the present never runs into any. */
static struct error *set_breakpoint(struct target *target, pid_t pid, unsigned owner,
				    enum breakpoint_kind kind, struct range range, bool inserted)
{
	(void)target, (void)pid, (void)kind, (void)range;
	return inserted && owner != OWNER_DEBUGGER ? error_new("a saved process has no tracepoints")
						   : NULL;
}

static void clear_breakpoints(struct target *target, pid_t pid, unsigned owner)
{
	(void)target, (void)pid, (void)owner;
}

static unsigned breakpoint_owners(struct target *target, pid_t pid, address_t address)
{
	(void)target, (void)pid, (void)address;
	return 0;
}

/* A write in the present is the start of a function call, which needs a process to run in. */
static struct error *enter_past(struct target *target, pid_t tid)
{
	struct target_thread thread;
	if (tid && !target->ops->find_thread(target, tid, &thread))
		return error_errno(ESRCH, "thread %d", tid);
	TRY(past_show_end(target, pid_of(target), NULL));
	return !tid || target->ops->find_thread(target, tid, &thread)
		       ? NULL
		       : error_errno(ESRCH, "thread %d", tid);
}

static struct error *write_general(struct target *target, pid_t tid,
				   const struct user_regs_struct *general)
{
	return enter_past(target, tid) ?: target->write->general(target, tid, general);
}

static struct error *write_xstate(struct target *target, pid_t tid, const struct buffer *xstate)
{
	return enter_past(target, tid) ?: target->write->xstate(target, tid, xstate);
}

static struct error *write_siginfo(struct target *target, pid_t tid, const siginfo_t *info)
{
	return enter_past(target, tid) ?: target->write->siginfo(target, tid, info);
}

static struct error *write_memory(struct target *target, pid_t pid, address_t address,
				  const void *bytes, size_t size)
{
	if (pid != pid_of(target))
		return error_errno(ESRCH, "process %d", pid);
	return enter_past(target, 0) ?: target->write->memory(target, pid, address, bytes, size);
}

/* The past's XSAVE areas have this machine's layout, so the core's are given that one too. */
static struct error *read_xstate(struct target *target, pid_t tid, struct buffer *xstate)
{
	CLEANUP(buffer_deinit) struct buffer stored = {0};
	TRY(state_of(target)->read_xstate(target, tid, &stored));
	error_free(cpu_adopt_xstate(bytes_of(&stored), xstate));
	return NULL;
}

static struct error *start_replayer(struct saved_past *past)
{
	TRY(replayer_start(past->log->trace->source.fd, past->log, past->cache, &past->replayer));
	if (epoll_ctl(past->epoll_fd, EPOLL_CTL_ADD, replayer_fd(past->replayer),
		      &(struct epoll_event){EPOLLIN | EPOLLET}) < 0)
		return error_errno(errno, "cannot wait for the replayer");
	return NULL;
}

/* A replayer that has failed is replaced, since the rest of the log may still be of use. */
static struct error *reach_present(struct target *target, pid_t pid, struct replayer **replayer)
{
	(void)pid;
	struct saved_past *past = state_of(target);
	if (past->replayer && replayer_has_failed(past->replayer)) {
		pid_t old = replayer_id(past->replayer);
		replayer_stop(past->replayer);
		waitpid(old, NULL, 0);
		past->replayer = NULL;
	}
	*replayer = NULL;
	if (!past->replayer)
		TRY(start_replayer(past));
	*replayer = past->replayer;
	return NULL;
}

/* A core whose replay cannot reach its end is left with its branches. */
static enum values_state state(struct target *target, pid_t pid)
{
	(void)pid;
	const struct replayer *replayer = state_of(target)->replayer;
	return replayer && replayer_has_failed(replayer) && !replayer_has_moved(replayer)
		       ? VALUES_NONE
		       : VALUES_IN_PRESENT;
}

static bool is_code(struct target *target, pid_t pid, address_t address)
{
	(void)target, (void)pid, (void)address;
	return true;
}

/* Returns the last part that begins before a time, or else the first. */
static struct saved_log *part_before(const saved_logs *parts, uint64_t time)
{
	struct saved_log *log = &parts->items[parts->count - 1];
	while (log != parts->items && log->blocks[log->snapshots.items[0].block].time >= time)
		log--;
	return log;
}

static struct error *choose_log(struct saved *saved, const struct trace_thread *first)
{
	struct saved_past *past = saved->past;
	struct range window = saved->window.range;
	bool ends_with_thread =
		!window.end && !saved->trace->core && first->ended && first->tid != first->pid;
	uint64_t end = ends_with_thread ? first->end_time : window.end ?: UINT64_MAX;
	TRY(saved_logs_find(&past->parts, saved->trace, saved->image));
	past->log = part_before(&past->parts, end);
	if (!past->log->is_last && saved->has_memory)
		return error_new("the end of the log of values in %s is damaged",
				 saved->trace->name);
	uint64_t stop = past->log->blocks[past->log->count - 1].stop;
	if (saved->trace->core && stop && stop < past->log->snapshots.items[0].ticks)
		notice("%s shows a moment from before its values begin, so going back starts from "
		       "the "
		       "end of process %d",
		       saved->trace->name, first->pid);
	if (window.end || ends_with_thread)
		saved_log_end_at(past->log, end, ends_with_thread ? first->tid : 0);
	saved_log_begin_at(past->log, window.begin);
	if (past->parts.count > 1 && !saved->trace->core)
		notice("the values of process %d are in %zu parts, and this is part %zu. 'trview "
		       "info' gives the time of each, and -r chooses one",
		       first->pid, past->parts.count, (size_t)(past->log - past->parts.items) + 1);
	return NULL;
}

struct error *saved_past_create(struct saved *saved, const struct trace_thread *first,
				const struct saved_options *options)
{
	struct saved_past *past = saved->past = xmalloc(sizeof(*past));
	*past = (struct saved_past){
		.source = {reach_present, is_code, state, .has_no_present = !saved->has_memory},
		.cache = {!options->no_cache, options->cache_size},
		.epoll_fd = -1};
	struct error *error = choose_log(saved, first);
	if (error) {
		saved_past_destroy(saved);
		return error;
	}
	if (saved->image->values.ended)
		notice("the values of process %d end before it does: %s", first->pid,
		       saved->image->values.ended);
	saved->target.layout = xsave_layout_of_host();
	saved->target.runs_backwards = true;
	return NULL;
}

/* Shortens a log whose replay has failed, to where it was still exact. If that was nowhere, the
 * last snapshot is given up. Returns false if nothing is left. */
static bool shorten(struct saved_log *log, uint64_t checked)
{
	if (checked && checked < log->end_ticks) {
		saved_log_end_before(log, checked);
		return log->end_ticks == checked;
	}
	if (log->snapshots.count == 1)
		return false;
	log->snapshots.count--;
	return true;
}

/* A trace file has nothing but its values, so one that is damaged, or that this CPU cannot replay
 * to its end, is shown as far as it goes. */
static struct error *show_what_replays(struct saved *saved)
{
	struct target *target = &saved->target;
	struct saved_log *log = saved->past->log;
	uint64_t checked = 0, end = log->end_ticks;
	struct error *failure = past_show_end(target, pid_of(target), &checked);
	for (int tries = 0; failure && tries < MOST_SHORTENINGS && shorten(log, checked); tries++) {
		struct error *again = past_show_end(target, pid_of(target), &checked);
		error_free(again);
		if (again)
			continue;
		if (log->end_ticks < end) {
			saved->threads.items[0].stop.kind = EVENT_NONE;
			notice("%s: %s. The process is shown as it was at its last input before "
			       "that",
			       saved->trace->name, failure->message);
		}
		error_free(failure);
		return NULL;
	}
	return failure;
}

struct error *saved_target_start(struct target *target)
{
	static const struct target_run run = {
		policy,         event_fd,          next_event,       any_resumed,
		resume,         leave_thread,      leave_thread,     halt_all,
		set_breakpoint, clear_breakpoints, breakpoint_owners};
	static const struct target_write write = {write_general, write_xstate, write_siginfo,
						  write_memory};
	struct saved *saved = saved_of(target);
	struct saved_past *past = saved->past;
	if (!past)
		return NULL;
	past->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	TRY(start_replayer(past));
	past->read_xstate = saved->ops.read_xstate;
	saved->ops.read_xstate = read_xstate;
	target->run = &run;
	target->write = &write;
	past_create(target, &past->source);
	if (!past->source.has_no_present)
		return NULL;
	if (!saved->trace->core)
		return error_wrap(show_what_replays(saved), "%s", saved->trace->name);
	/* The core still has its registers and its branches. */
	error_report(
		error_wrap(past_show_end(target, pid_of(target), NULL), "%s", saved->trace->name));
	return NULL;
}

const struct saved_log *saved_past_log(const struct saved *saved)
{
	return saved->past->log;
}

void saved_past_destroy(struct saved *saved)
{
	if (!saved->past)
		return;
	past_destroy(saved->target.past);
	replayer_stop(saved->past->replayer);
	cleanup_close(&saved->past->epoll_fd);
	saved_logs_deinit(&saved->past->parts);
	free(saved->past);
	saved->past = NULL;
}
