/* The saved target with values: it gives the file's log a replayer, and lets past.h show it.
 *
 * A core is the present, which cannot run on. A trace file has no memory, so its present is the
 * replayer's too. */
#include <errno.h>
#include <sys/epoll.h>

#include "server/process/tracer.h"
#include "server/replay/cpu.h"
#include "server/replay/saved_log.h"
#include "server/target/past.h"
#include "server/target/saved_internal.h"

struct saved_past {
	struct saved_log log;
	struct past_source source;
	struct replayer *replayer; /* NULL until saved_target_start */
	int epoll_fd;              /* watches the replayer, which stays readable if it dies */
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
	TRY(past_show_end(target, pid_of(target)));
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

static struct error *reach_present(struct target *target, pid_t pid, struct replayer **replayer)
{
	(void)pid;
	*replayer = state_of(target)->replayer;
	return NULL;
}

static bool is_code(struct target *target, pid_t pid, address_t address)
{
	(void)target, (void)pid, (void)address;
	return true;
}

struct error *saved_past_create(struct saved *saved, const struct trace_thread *first)
{
	struct saved_past *past = saved->past = xmalloc(sizeof(*past));
	*past = (struct saved_past){
		.source = {reach_present, is_code, .has_no_present = !saved->has_memory},
		.epoll_fd = -1};
	struct error *error = saved_log_init(&past->log, saved->trace, saved->image);
	if (error) {
		saved_past_destroy(saved);
		return error;
	}
	if (saved->image->values.ended)
		notice("the values of process %d end before it does: %s", first->pid,
		       saved->image->values.ended);
	if (past->log.is_shortened && saved->has_memory) {
		saved_past_destroy(saved);
		return error_new("the end of the log of values in %s is damaged",
				 saved->trace->name);
	}
	if (saved->window.range.end) {
		saved_log_end_at(&past->log, saved->window.range.end, 0);
		saved_log_begin_at(&past->log, saved->window.range.begin);
	} else if (!saved->trace->core && first->ended && first->tid != first->pid) {
		saved_log_end_at(&past->log, first->end_time, first->tid);
	}
	saved->target.layout = xsave_layout_of_host();
	saved->target.runs_backwards = true;
	return NULL;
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
	TRY(replayer_start(saved->trace->source.fd, &past->log, &past->replayer));
	past->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (epoll_ctl(past->epoll_fd, EPOLL_CTL_ADD, replayer_fd(past->replayer),
		      &(struct epoll_event){EPOLLIN | EPOLLET}) < 0)
		return error_errno(errno, "cannot wait for the replayer");
	past->read_xstate = saved->ops.read_xstate;
	saved->ops.read_xstate = read_xstate;
	target->run = &run;
	target->write = &write;
	past_create(target, &past->source);
	if (!past->source.has_no_present)
		return NULL;
	struct error *error =
		error_wrap(past_show_end(target, pid_of(target)), "%s", saved->trace->name);
	if (!saved->trace->core)
		return error;
	error_report(error); /* The core still has its registers and its branches. */
	return NULL;
}

void saved_past_destroy(struct saved *saved)
{
	if (!saved->past)
		return;
	past_destroy(saved->target.past);
	replayer_stop(saved->past->replayer);
	cleanup_close(&saved->past->epoll_fd);
	saved_log_deinit(&saved->past->log);
	free(saved->past);
	saved->past = NULL;
}
