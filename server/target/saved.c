/* Opens a core or a trace file as a target, chooses the threads to show, and serves their registers
 * and histories. */
#include <errno.h>
#include <stdio.h>

#include "base/command.h"
#include "base/printable.h"
#include "base/units.h"
#include "decoder/text/describe.h"
#include "server/record/recording.h"
#include "server/target/saved_internal.h"

/* This many bytes of each thread's history are served from a trace file. GDB needs some seconds,
 * and some 100 MB, to read that much. */
#define DEFAULT_TAIL_BYTES (UINT64_C(1) << 20)
/* The limits on what read_trace sends, from a trace file and from a core. */
#define MAX_TRACE_FOR_SCRIPTS (UINT64_C(64) << 20)
#define MAX_NOTE_FOR_SCRIPTS (UINT64_C(1) << 30)

static void destroy(struct target *target)
{
	struct saved *saved = saved_of(target);
	saved_past_destroy(saved);
	vector_deinit(&saved->threads);
	map_deinit(&saved->thread_by_tid);
	vector_deinit(&saved->modules);
	symbols_destroy(&saved->branch_symbols);
	trace_close(&saved->branches);
	symbols_destroy(&saved->symbols);
	trace_close(&saved->trace);
	free(saved);
}

static const struct saved_thread *thread_of(struct target *target, pid_t tid)
{
	const struct saved *saved = saved_of(target);
	uint64_t found = map_get(&saved->thread_by_tid, tid);
	return found ? &saved->threads.items[found - 1] : NULL;
}

static void keep_thread(struct saved *saved, struct saved_thread thread)
{
	vector_push(&saved->threads, thread);
	map_put(&saved->thread_by_tid, thread.trace->tid, saved->threads.count);
}

static struct error *get_thread(struct target *target, pid_t tid,
				const struct saved_thread **thread)
{
	*thread = thread_of(target, tid);
	return *thread ? NULL : error_errno(ESRCH, "thread %d", tid);
}

static void list_threads(struct target *target, thread_list *threads)
{
	vector_each(thread, &saved_of(target)->threads)
		vector_push(threads,
			    (struct target_thread){thread->trace->pid, thread->trace->tid});
}

static bool find_thread(struct target *target, pid_t tid, struct target_thread *found)
{
	const struct saved_thread *thread = thread_of(target, tid);
	if (thread)
		*found = (struct target_thread){thread->trace->pid, tid};
	return thread;
}

static struct thread_details describe_one(struct target *target, pid_t tid)
{
	const struct saved_thread *served = thread_of(target, tid);
	const struct trace_thread *thread =
		served ? served->trace : trace_find_thread(saved_of(target)->trace, tid);
	struct thread_details details = {.core = -1};
	if (thread)
		snprintf(details.name, sizeof(details.name), "%s", trace_thread_name(thread));
	return details;
}

static const struct event *last_event(struct target *target, pid_t tid)
{
	const struct saved_thread *thread = thread_of(target, tid);
	return thread ? &thread->stop : NULL;
}

static struct error *read_general(struct target *target, pid_t tid, struct registers *registers)
{
	const struct saved_thread *thread;
	TRY(get_thread(target, tid, &thread));
	const struct core_thread *state = thread->trace->state;
	registers->general =
		state ? state->registers : (struct user_regs_struct){.rip = thread->pc};
	registers->known = state ? GENERAL_ALL : GENERAL_BIT(rip);
	return NULL;
}

static struct error *read_xstate(struct target *target, pid_t tid, struct buffer *xstate)
{
	const struct saved_thread *thread;
	TRY(get_thread(target, tid, &thread));
	const struct core_thread *state = thread->trace->state;
	xstate->size = 0;
	if (state && state->xstate.size >= XSAVE_LEGACY_SIZE)
		buffer_append(xstate, state->xstate.data, state->xstate.size);
	return NULL;
}

static struct error *read_siginfo(struct target *target, pid_t tid, siginfo_t *info)
{
	const struct saved_thread *thread;
	TRY(get_thread(target, tid, &thread));
	const struct core_thread *state = thread->trace->state;
	const struct chunk_signal *signal = &thread->trace->signal;
	*info = (siginfo_t){.si_signo = signal->number, .si_code = signal->code};
	if (state && state->has_siginfo)
		*info = state->siginfo;
	else if (signal->code > 0)
		info->si_addr = (void *)(uintptr_t)signal->address;
	else
		info->si_pid = signal->sender;
	return NULL;
}

static struct error *read_auxv(struct target *target, pid_t pid, struct buffer *auxv)
{
	(void)pid;
	struct bytes saved = saved_of(target)->image->process.auxv;
	buffer_append(auxv, saved.data, saved.size);
	return NULL;
}

static uint64_t history_size(struct target *target, pid_t tid)
{
	const struct saved_thread *thread = thread_of(target, tid);
	uint64_t size =
		thread && saved_of(target)->trace->recording.only_values ? DEFAULT_TAIL_BYTES : 0;
	for (size_t i = thread ? thread->first_piece : 0; thread && i < thread->trace->pieces.count;
	     i++)
		size += thread->trace->pieces.items[i].body.header.body_size;
	return size ? align_up(size, RECORDING_MIN_SIZE) : 0;
}

static struct error *open_replayed(struct saved *saved, pid_t tid, struct flow **flow)
{
	TRY(saved_branches_need(saved));
	const struct trace_thread *thread = trace_find_thread(saved->branches, tid);
	if (!thread)
		return error_new("thread %d has no history", tid);
	*flow = &symbols_open_flow(saved->branch_symbols, thread,
				   trace_tail_piece(thread, DEFAULT_TAIL_BYTES))
			 ->flow;
	return NULL;
}

static struct error *read_history(struct target *target, pid_t tid,
				  const struct history_mark *since, history_fn *use, void *context)
{
	(void)since;
	const struct saved_thread *thread;
	TRY(get_thread(target, tid, &thread));
	struct saved *saved = saved_of(target);
	struct history history = {.end = {1, 1}};
	if (saved->trace->recording.only_values)
		TRY(open_replayed(saved, tid, &history.flow));
	else if (saved->window.range.end)
		history.flow = window_open(saved->window, saved->symbols, thread->trace);
	else
		history.flow =
			&symbols_open_flow(saved->symbols, thread->trace, thread->first_piece)
				 ->flow;
	struct error *error = use(context, &history);
	flow_close(&history.flow);
	return error;
}

static struct error *read_trace(struct target *target, pid_t pid, struct buffer *bytes)
{
	(void)pid;
	const struct trace *trace = saved_of(target)->trace;
	if (trace->recording.only_values) {
		TRY(saved_branches_need(saved_of(target)));
		trace = saved_of(target)->branches;
	}
	if (trace->core && !trace->core->traces.count)
		return error_new("this core holds no history");
	struct extent where =
		trace->core ? trace->core->traces.items[0] : (struct extent){0, trace->source.size};
	if (where.size > (trace->core ? MAX_NOTE_FOR_SCRIPTS : MAX_TRACE_FOR_SCRIPTS))
		return error_new("this trace is too large to send; use trview on it");
	bytes->size += source_read(&trace->source, where.offset, buffer_reserve(bytes, where.size),
				   where.size);
	return NULL;
}

static void name_packed_file(struct target *target, struct buffer *path)
{
	const struct trace *trace = saved_of(target)->trace;
	AUTO_FREE char *absolute = trace->files.count ? realpath(trace->name, NULL) : NULL;
	buffer_append_text(path, absolute ?: "");
}

static void describe(struct target *target, struct buffer *text)
{
	const struct saved *saved = saved_of(target);
	const struct trace *trace = saved->trace;
	AUTO_FREE char *name = printable(trace->name);
	buffer_printf(text, "%s: %s\n", trace->core ? "core" : "trace", name);
	if (trace->version)
		buffer_printf(text, "recorder: %s\n", trace->recording.recorder);
	buffer_printf(text, "process %d: ", saved->image->process.pid);
	describe_end(text, saved->image);
	vector_each(thread, &saved->threads) {
		uint64_t size = history_size(target, thread->trace->tid);
		if (!trace->recording.only_values)
			buffer_printf(text, "\n  thread %d: %s of history", thread->trace->tid,
				      units_format_size(size).text);
	}
	buffer_append_byte(text, '\n');
}

static const struct target_ops saved_ops = {
	.destroy = destroy,
	.list_threads = list_threads,
	.find_thread = find_thread,
	.describe_thread = describe_one,
	.last_event = last_event,
	.read_general = read_general,
	.read_xstate = read_xstate,
	.read_siginfo = read_siginfo,
	.read_memory = saved_read_memory,
	.read_auxv = read_auxv,
	.read_executable = saved_read_executable,
	.open_file = saved_open_file,
	.history_size = history_size,
	.read_history = read_history,
	.read_trace = read_trace,
	.name_packed_file = name_packed_file,
	.describe = describe,
};

/* Returns the thread that GDB is to start in, or NULL. */
static const struct trace_thread *choose_first(const struct trace *trace, pid_t tid)
{
	if (!tid && trace->core && trace->core->threads.count)
		tid = trace->core->threads.items[0].tid;
	if (tid)
		return trace_find_thread(trace, tid);
	const struct trace_thread *signalled = trace_signalled_thread(trace);
	return signalled || !trace->threads.count ? signalled : trace->threads.items[0];
}

static void add_thread(struct saved *saved, const struct trace_thread *thread, uint64_t tail_bytes)
{
	struct saved_thread added = {thread, .stop = {.pid = thread->pid, .tid = thread->tid}};
	/* A replay that is chosen by another thread may end before the signal came. */
	bool shows_signal = !saved->trace->recording.only_values || !saved->threads.count;
	if (shows_signal && thread->signal.number > 0 && thread->signal.number < NSIG) {
		added.stop.kind = EVENT_SIGNAL;
		added.stop.signal = thread->signal.number;
	}
	if (thread->pieces.count)
		added.pc = thread->pieces.items[thread->pieces.count - 1].history.pc;
	if (!saved->trace->core)
		added.first_piece = trace_tail_piece(thread, tail_bytes);
	if (thread->tid > 0 && !thread_of(&saved->target, thread->tid))
		keep_thread(saved, added);
}

/* Says whether a thread is shown beside `first`. Of a whole run, only the threads that lived to the
 * end are, because there may have been thousands. */
static bool belongs(const struct saved *saved, const struct trace_thread *thread,
		    const struct trace_thread *first)
{
	if (saved->trace->core && saved->trace->core->threads.count)
		return thread->state;
	uint64_t moment = first->ended ? first->end_time : saved->trace->end_time;
	bool outlived = !thread->ended || thread->end_time >= moment || thread->tid == thread->pid;
	return thread->image == saved->image && outlived &&
	       (thread->pieces.count || saved->trace->recording.only_values);
}

/* Says whether the file is a core with the thread's registers and some writable memory. */
static bool holds_stack(const struct trace *trace, const struct trace_thread *thread)
{
	if (!trace->core || !thread->state)
		return false;
	vector_each(segment, &trace->core->segments)
		if (segment->flags & PF_W && segment->stored.size)
			return true;
	return false;
}

static void choose_tail(struct saved *saved, const struct trace_thread *first, uint64_t bytes)
{
	saved->image = first->image;
	saved->epoch = first->image->epoch;
	add_thread(saved, first, bytes);
	vector_each(thread, &saved->trace->threads)
		if (belongs(saved, *thread, first))
			add_thread(saved, *thread, bytes);
}

static void add_if_in_window(struct saved *saved, const struct trace_thread *thread)
{
	struct window_end end = window_find_end(saved->window, saved->symbols, thread);
	if (!end.ran || thread->tid <= 0 || thread_of(&saved->target, thread->tid) ||
	    (saved->image && saved->image != end.image))
		return;
	if (!saved->image) {
		saved->image = end.image;
		saved->epoch = end.epoch;
	}
	keep_thread(saved, (struct saved_thread){thread, end.pc,
						 .stop = {.pid = thread->pid, .tid = thread->tid}});
}

/* Chooses the threads of `first`'s process that ran in the window. */
static struct error *choose_window(struct saved *saved, const struct trace_thread *first,
				   const char *text)
{
	TRY(window_parse(text, saved->trace, &saved->window));
	add_if_in_window(saved, first);
	vector_each(thread, &saved->trace->threads)
		if (*thread != first && (*thread)->pid == first->pid)
			add_if_in_window(saved, *thread);
	if (saved->threads.count)
		return NULL;
	return error_new(
		"process %d ran nothing in %s; 'trview timeline' shows which ran when, and "
		"--tid chooses one",
		first->pid, text);
}

/* A file with only values has no history in which to look for a window's threads. */
static struct error *choose_replayed(struct saved *saved, const struct trace_thread *first,
				     const char *window)
{
	choose_tail(saved, first, 0);
	if (!window)
		return NULL;
	TRY(window_parse(window, saved->trace, &saved->window));
	if (saved->window.counts_instructions)
		return usage_error("-r takes times for %s, such as 10ms~20ms: it holds values, and "
				   "no count of instructions",
				   saved->trace->name);
	while (saved->image->previous && saved->image->process.time >= saved->window.range.end)
		saved->image = saved->image->previous;
	saved->epoch = saved->image->epoch;
	const struct trace_image *image = saved->image;
	if (image->process.time >= saved->window.range.end ||
	    (image->ended && image->end.time < saved->window.range.begin))
		return error_new("process %d ran nothing in %s; --tid chooses another", first->pid,
				 window);
	if (saved->threads.count && (!image->ended || image->end.time > saved->window.range.end))
		saved->threads.items[0].stop.kind = EVENT_NONE;
	return NULL;
}

/* A core is of use without its values, and a trace file that has nothing else is not. */
static struct error *open_values(struct saved *saved, const struct trace_thread *first,
				 const struct saved_options *options)
{
	if (saved->trace->recording.only_values)
		return options->no_values
			       ? error_new("%s holds nothing but values", saved->trace->name)
			       : saved_past_create(saved, first, options);
	if (saved->image->values.blocks.count && !options->no_values)
		error_report(saved_past_create(saved, first, options));
	return NULL;
}

static struct error *load(struct saved *saved, const struct saved_options *options)
{
	TRY(trace_open(options->path, &saved->trace));
	const struct trace *trace = saved->trace;
	vector_each(problem, &trace->problems)
		notice("%s: %s", trace->name, *problem);
	if (!trace->complete && !trace->core)
		notice("%s was cut short, and is read up to the cut", trace->name);
	if (*trace->recording.left_out)
		return error_new("%s was filtered while recording, and holds no instructions for "
				 "GDB; read it with trview",
				 trace->name);
	const struct trace_thread *first = choose_first(trace, options->tid);
	if (!first)
		return error_new("%s has no %sthread; 'trview info' shows what it holds",
				 trace->name, options->tid ? "such " : "");
	saved->symbols = symbols_create(trace, options->sysroot);
	saved->has_memory = holds_stack(trace, first);
	if (trace->recording.only_values)
		TRY(choose_replayed(saved, first, options->window));
	else if (options->window)
		TRY(choose_window(saved, first, options->window));
	else
		choose_tail(saved, first, options->size ? options->size : DEFAULT_TAIL_BYTES);
	if (!saved->threads.count || first->pid <= 0)
		return error_new("%s is damaged: it describes no process", trace->name);
	/* A new client is shown the first thread that has an event. */
	if (options->tid && saved->threads.items[0].stop.kind == EVENT_NONE)
		saved->threads.items[0].stop.kind = EVENT_HALTED;

	const struct buffer none = {0}, *xstate = first->state ? &first->state->xstate : &none;
	saved->target.layout = xsave_layout_of_area(xstate->data, xstate->size);
	TRY(open_values(saved, first, options));
	saved_find_modules(saved);
	if (!saved->has_memory && !saved->past)
		saved->ops.list_libraries = saved_list_libraries;
	if (!trace->version)
		notice("%s is a plain core, with no history to step back through; 'trstub run' "
		       "makes cores that have one",
		       trace->name);
	return NULL;
}

struct error *saved_target_open(const struct saved_options *options, struct target **target)
{
	struct saved *saved = xcalloc(1, sizeof(*saved));
	saved->ops = saved_ops;
	saved->target.ops = &saved->ops;
	saved->sysroot = options->sysroot;
	*target = &saved->target;
	struct error *error = load(saved, options);
	if (error)
		target_destroy(target);
	return error;
}

bool saved_target_has_history(struct target *target)
{
	vector_each(thread, &saved_of(target)->threads)
		if (thread->trace->pieces.count)
			return true;
	return false;
}
