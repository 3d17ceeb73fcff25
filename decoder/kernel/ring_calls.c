/* Turns the records of the function_graph tracer into hits, and chooses the calls to keep. */
#include <fnmatch.h>
#include <inttypes.h>

#include "decoder/kernel/ring_log_internal.h"

#define MAX_FRAMES 256

enum {
	CALL_FUNCTION,
	CALL_DEPTH
};
enum {
	STACK_COUNT,
	STACK_ADDRESSES
};

enum ring_function_kind {
	RING_ORDINARY,
	RING_SYSTEM_CALL,
	RING_BOUNDARY, /* runs on the way into a system call or back to user space */
	RING_STOP,     /* stops a thread for its tracer */
	RING_TRAP,     /* turns a breakpoint or a single step into a signal */
	RING_TRACER,   /* runs only because something is being traced */
};

static const struct {
	const char *glob;
	enum ring_function_kind kind;
} function_kinds[] = {
	{"__x64_sys_*", RING_SYSTEM_CALL},
	{"__ia32_*sys_*", RING_SYSTEM_CALL},
	{"__x64_compat_sys_*", RING_SYSTEM_CALL},
	{"__do_sys_*", RING_SYSTEM_CALL},
	{"syscall_trace_enter*", RING_BOUNDARY},
	{"syscall_exit_*", RING_BOUNDARY},
	{"exit_to_user_mode_*", RING_BOUNDARY},
	{"fpregs_assert_state_consistent", RING_BOUNDARY},
	{"ptrace_notify", RING_STOP},
	{"ptrace_stop*", RING_STOP},
	{"notify_die", RING_TRAP},
	{"send_sigtrap", RING_TRAP},
	{"do_int3*", RING_TRAP},
	{"kprobe_*_handler", RING_TRACER},
	{"kretprobe_*_handler", RING_TRACER},
	{"optimized_callback", RING_TRACER},
	{"__traceiter_*", RING_TRACER},
	{"stack_trace_save*", RING_TRACER},
};

struct ring_function {
	const struct kernel_symbol *symbol; /* NULL if the address has no name */
	const struct hit_site *site;        /* NULL until it is needed */
	enum ring_function_kind kind;
};

static struct ring_function *find_function(struct ring_log *log, address_t address)
{
	struct ring_function *function = map_pointer(&log->functions, address);
	if (function)
		return function;
	function = xcalloc(1, sizeof(*function));
	function->symbol = kallsyms_function_at(log->options.symbols, address);
	for (size_t i = 0; function->symbol && i < ARRAY_SIZE(function_kinds); i++)
		if (!fnmatch(function_kinds[i].glob, function->symbol->name, 0))
			function->kind = function_kinds[i].kind;
	map_put(&log->functions, address, (uintptr_t)function);
	return function;
}

static const struct hit_site *site_of(struct ring_log *log, struct ring_function *function,
				      address_t address)
{
	if (function->site)
		return function->site;
	struct range range = function->symbol ? function->symbol->range : range_sized(address, 1);
	function->site = map_pointer(&log->sites_by_function, range.begin);
	if (!function->site) {
		AUTO_FREE char *number = xasprintf("0x%" PRIx64, address);
		struct hit_site site = {{.kind = SITE_KERNEL_FUNCTION,
					 .name = function->symbol ? function->symbol->name : number,
					 .module = KERNEL_PATH,
					 .function = range.begin,
					 .size = range.end - range.begin}};
		function->site = log->options.add_site(log->options.context, &site);
		map_put(&log->sites_by_function, range.begin, (uintptr_t)function->site);
	}
	return function->site;
}

const char *ring_log_name_address(struct ring_log *log, address_t address)
{
	if (!kallsyms_function_at(log->options.symbols, address))
		return NULL;
	struct ring_function *function = find_function(log, address);
	ring_log_describe_site(log, site_of(log, function, address));
	return function->symbol->name;
}

void ring_log_read_stack(struct ring_log *log, const struct ring_record *record, ring_stack *stack)
{
	struct ring_field field = log->options.layouts[RING_STACK].fields[STACK_ADDRESSES];
	uint64_t count = ring_log_field(log, record, RING_STACK, STACK_COUNT);
	for (field.size = sizeof(address_t); count--; field.offset += field.size) {
		address_t address = ring_record_number(record, field);
		if (address < KERNEL_ADDRESSES || address == UINT64_MAX)
			return;
		/* The tracer's own trampolines have no place in the stack of the traced code. */
		const struct kernel_symbol *symbol =
			kallsyms_function_at(log->options.symbols, address - 1);
		if (symbol && (!strcmp(symbol->name, "return_to_handler") ||
			       strstr(symbol->name, "_trampoline")))
			continue;
		ring_log_name_address(log, address - !!stack->count);
		ring_log_name_address(log, address - 1);
		vector_push(stack, address);
	}
}

static void count_stall(struct ring_task *task, uint64_t from, uint64_t to)
{
	from = MAX(from, MAX(task->stall_counted, task->last_call_time));
	task->stall += to - MIN(from, to);
	task->stall_counted = MAX(task->stall_counted, to);
}

bool ring_task_was_held(struct ring_task *task, uint64_t time)
{
	size_t past = 0;
	for (; past < task->holds.count && task->holds.items[past].end <= time; past++)
		count_stall(task, task->holds.items[past].begin, task->holds.items[past].end);
	task->holds.count -= past;
	if (past)
		memmove(task->holds.items, task->holds.items + past,
			task->holds.count * sizeof(*task->holds.items));
	uint64_t since = task->holds.count ? task->holds.items[0].begin : task->held_since;
	if (!since || since > time)
		return false;
	count_stall(task, since, time);
	return true;
}

/* Returns the time for the thread's next hit, before which it puts any time that the recorder took.
 * The clocks of two CPUs may differ a little. */
static uint64_t catch_up(struct ring_log *log, struct ring_task *task, uint64_t time)
{
	time = MAX(time, task->last_call_time);
	if (task->stall && task->frames.count)
		ring_log_put_own(log, task, RING_SITE_STALL, time, task->stall, 0);
	task->stall = 0;
	return task->last_call_time = time;
}

void ring_calls_lose(struct ring_log *log, struct ring_task *task, uint64_t time)
{
	task->frames.count = 0;
	task->losses_seen = log->losses;
	if (task->last_call_time || task->role == TASK_RECORDED)
		ring_log_put_own(log, task, RING_SITE_GAP, catch_up(log, task, time), 0, 0);
}

static bool keeps_outermost(const struct ring_log *log, struct ring_task *task,
			    enum ring_function_kind kind, bool held)
{
	const struct ring_log_options *options = &log->options;
	task->in_own_fault &= kind == RING_ORDINARY || kind == RING_TRACER;
	if (held || task->in_own_call || task->in_own_fault || task->role == TASK_AWAITED ||
	    (options->own_pid && task->pid == options->own_pid) ||
	    (options->tracing && !*options->tracing))
		return false;
	if (kind == RING_SYSTEM_CALL || options->kept == KEEP_EVERY_CALL)
		return true;
	return options->kept == KEEP_FAULTS_TOO && kind != RING_BOUNDARY &&
	       (kind == RING_ORDINARY || task->role == TASK_BYSTANDER);
}

/* An interrupt can come between a change of depth and its record. So a call may be two levels
 * deeper than the innermost open one, or at its level, with no record missing. */
static bool follows_on(const struct ring_task *task, uint32_t depth, enum ring_function_kind kind)
{
	if (!task->frames.count)
		return true;
	uint32_t outer = task->frames.items[task->frames.count - 1].depth;
	return task->frames.count < MAX_FRAMES &&
	       (depth > outer || (depth == outer && kind != RING_SYSTEM_CALL));
}

void ring_calls_enter(struct ring_log *log, struct ring_task *task,
		      const struct ring_record *record)
{
	struct ring_frame frame = {ring_log_field(log, record, RING_ENTRY, CALL_FUNCTION),
				   ring_log_field(log, record, RING_ENTRY, CALL_DEPTH)};
	struct ring_function *function = find_function(log, frame.function);
	if (task->losses_seen != log->losses || !follows_on(task, frame.depth, function->kind))
		ring_calls_lose(log, task, record->time);
	size_t count = task->frames.count;
	bool held = ring_task_was_held(task, record->time);
	frame.kept = count ? task->frames.items[count - 1].kept &&
				     (function->kind != RING_STOP || task->role != TASK_RECORDED)
			   : keeps_outermost(log, task, function->kind, held);
	frame.kept &= function->kind != RING_TRACER;
	if (frame.kept) {
		const struct hit_site *site = site_of(log, function, frame.function);
		ring_log_put(log, task, LANE_KERNEL_CALLS, site,
			     &(struct raw_hit){site->about.id,
					       .time = catch_up(log, task, record->time)});
	}
	vector_push(&task->frames, frame);
}

void ring_calls_leave(struct ring_log *log, struct ring_task *task,
		      const struct ring_record *record)
{
	uint32_t depth = ring_log_field(log, record, RING_RETURN, CALL_DEPTH);
	const struct ring_frame *frame =
		task->frames.count ? &task->frames.items[task->frames.count - 1] : NULL;
	if (!frame || depth > frame->depth)
		return;
	if (task->losses_seen != log->losses || depth != frame->depth ||
	    frame->function != ring_log_field(log, record, RING_RETURN, CALL_FUNCTION)) {
		ring_calls_lose(log, task, record->time);
		return;
	}
	ring_task_was_held(task, record->time);
	if (frame->kept)
		ring_log_put_own(log, task, RING_SITE_RETURN, catch_up(log, task, record->time), 0,
				 0);
	task->frames.count--;
}
