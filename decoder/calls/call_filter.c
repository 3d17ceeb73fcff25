#include "decoder/calls/call_filter.h"

#include <fnmatch.h>

#include "decoder/calls/call_clock.h"
#include "decoder/hits/hit_reader.h"
#include "decoder/symbols/name.h"

enum list_match {
	MATCH_ONLY = 1 << 0,
	MATCH_NEVER = 1 << 1,
	MATCH_CALLER = 1 << 2,
	MATCH_HIDDEN = 1 << 3,
	MATCH_KNOWN = 1 << 4, /* A map cannot hold 0. */
};

static bool has_patterns(const struct call_rules *rules)
{
	return rules->only.count || rules->never.count || rules->callers.count ||
	       rules->hidden.count;
}

void call_rules_deinit(struct call_rules *rules)
{
	pattern_list_deinit(&rules->only);
	pattern_list_deinit(&rules->never);
	pattern_list_deinit(&rules->callers);
	pattern_list_deinit(&rules->hidden);
}

bool call_rules_choose(const struct call_rules *rules)
{
	return has_patterns(rules) || rules->least.ticks || rules->least.instructions ||
	       rules->times.end || rules->instructions.end;
}

void call_rules_append_key(const struct call_rules *rules, struct buffer *key)
{
	const pattern_list *lists[] = {&rules->only, &rules->never, &rules->callers,
				       &rules->hidden};
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		buffer_append(key, &lists[i]->count, sizeof(lists[i]->count));
		vector_each(pattern, lists[i])
			buffer_append(key, (*pattern)->text, strlen((*pattern)->text) + 1);
	}
	const uint64_t numbers[] = {rules->depth,
				    rules->least.ticks,
				    rules->least.instructions,
				    rules->times.begin,
				    rules->times.end,
				    rules->instructions.begin,
				    rules->instructions.end,
				    rules->no_libcall,
				    rules->nest_libcall,
				    rules->one_thread,
				    rules->runtime_is_library,
				    rules->inlines,
				    rules->on_cpu};
	buffer_append(key, numbers, sizeof(numbers));
}

static uint32_t full_depth(const struct call_rules *rules)
{
	return rules->depth ? MIN(rules->depth, UINT32_MAX) : UINT32_MAX;
}

void call_filter_init(struct call_filter *filter, const struct call_rules *rules,
		      const struct trace_thread *thread, struct call_sink sink)
{
	bool has_range = rules->times.end || rules->instructions.end;
	*filter = (struct call_filter){rules,
				       thread,
				       sink,
				       .has_patterns = has_patterns(rules),
				       .has_range = has_range,
				       .range = has_range ? RANGE_BEFORE : RANGE_INSIDE};
	vector_push(&filter->frames, (struct filter_frame){.depth_left = full_depth(rules),
							   .shown = true,
							   .chosen = !rules->only.count});
}

void call_filter_deinit(struct call_filter *filter)
{
	vector_each(frame, &filter->frames)
		free(frame->values);
	vector_deinit(&filter->frames);
	map_deinit(&filter->matches);
	map_deinit(&filter->suspended);
}

static __attribute__((noinline)) unsigned lists_matching(struct call_filter *filter,
							 const struct call *call)
{
	const struct call_rules *rules = filter->rules;
	unsigned found = map_get(&filter->matches, call_name_key(call));
	if (!found) {
		found = MATCH_KNOWN | MATCH_ONLY * call_is_named(call, &rules->only) |
			MATCH_NEVER * call_is_named(call, &rules->never) |
			MATCH_CALLER * call_is_named(call, &rules->callers) |
			MATCH_HIDDEN * call_is_named(call, &rules->hidden);
		map_put(&filter->matches, call_name_key(call), found);
	}
	return found;
}

/* Returns the moment at which an edge of the range was passed, between the latest event and
 * `now`. */
static struct moment edge_moment(const struct call_filter *filter, struct moment now, bool at_end)
{
	const struct call_rules *rules = filter->rules;
	struct range range = rules->times.end ? rules->times : rules->instructions;
	uint64_t edge = at_end ? range.end : range.begin;
	struct moment moment = filter->latest.time ? filter->latest : now;
	if (!rules->times.end) {
		moment.spent.instructions = edge;
	} else if (edge > moment.time) {
		moment.spent.ticks =
			MIN(moment.spent.ticks + (edge - moment.time), now.spent.ticks);
		moment.time = edge;
	}
	return moment;
}

/* Gives the CALL_ENTER events that were held back, outermost first, up to the frame whose index + 1
 * is `outer`. */
static void give_enters(struct call_filter *filter, uint32_t outer)
{
	struct filter_frame *frames = filter->frames.items;
	size_t first = outer;
	while (first > 1 && frames[first - 2].outer && !frames[frames[first - 2].outer - 1].shown)
		first = frames[first - 2].outer;
	for (struct filter_frame *frame = frames + first - 1; frame < frames + outer; frame++) {
		if (!frame->candidate || frame->shown)
			continue;
		frame->shown = true;
		/* A call counts in the first of its parts that is shown. */
		if (frame->call.serial && !frame->call.inlined)
			frame->call.continued = map_get(&filter->suspended, frame->call.serial);
		struct call_event event;
		event.kind = CALL_ENTER;
		event.depth = frame->depth - 1;
		event.at = frame->start;
		event.thread = filter->thread;
		event.values = frame->values;
		event.call = &frame->call;
		filter->sink.take(filter->sink.context, &event);
	}
}

static struct filter_frame *top(const struct call_filter *filter)
{
	return &filter->frames.items[filter->frames.count - 1];
}

/* Whether the rules can tell only at the end of a call that it is to be shown. */
static bool decides_at_end(const struct call_rules *rules)
{
	return rules->least.ticks || rules->least.instructions || rules->callers.count;
}

/* Calls that span an edge of the range are cut there. */
static void follow_range(struct call_filter *filter, struct moment *now)
{
	const struct call_rules *rules = filter->rules;
	struct range range = rules->times.end ? rules->times : rules->instructions;
	uint64_t position = rules->times.end ? now->time : now->spent.instructions;
	if (filter->range == RANGE_BEFORE && position >= range.begin) {
		filter->range = RANGE_INSIDE;
		filter->latest = edge_moment(filter, *now, false);
		vector_each(frame, &filter->frames)
			frame->start = filter->latest;
		if (top(filter)->outer && !decides_at_end(rules))
			give_enters(filter, top(filter)->outer);
	}
	if (filter->range == RANGE_INSIDE && position >= range.end) {
		filter->range = RANGE_AFTER;
		filter->latest = edge_moment(filter, *now, true);
	}
	if (filter->range == RANGE_AFTER)
		*now = filter->latest;
	filter->latest = *now;
}

/* Go's runtime and library are linked into the program, and are known by their packages. */
static bool is_go_library(const struct call *call)
{
	const struct function *function = call->function;
	const char *name = function->symbol;
	if (!strpbrk(name, "./:")) { /* Some of the runtime's assembly is in no package. */
		const char *file = debug_info_line(function->module, function->range.begin).file;
		return file && strstr(file, "_amd64.s");
	}
	return name_is_in_go_library(name);
}

bool call_in_runtime(const struct call *call)
{
	const struct function *function = call->function;
	return function->roles & FUNCTION_RUNTIME ||
	       (function->module->is_go && function->symbol && is_go_library(call));
}

/* Go's source cannot name the runtime's private functions, so the compiler or a signal calls them.
 */
static bool is_implicit(const struct call *call)
{
	return call->function->module->is_go && !fnmatch("runtime.[!A-Z]*", call->label->text, 0);
}

/* The C library in a static program can be told only by its lack of source lines. */
static bool is_linked_in_library(const struct call *call)
{
	struct module *module = call->function->module;
	return !call->inlined && debug_info_present(module) &&
	       !debug_info_line(module, call->function->range.begin).file &&
	       strcmp(call->label->text, "main") != 0;
}

/* Returns whether the kind of code that a call is in lets it be shown, and sets `*program` if that
 * code is the user's own. */
static bool admits(const struct call_rules *rules, const struct filter_frame *parent,
		   const struct call *call, bool *program)
{
	const struct function *function = call->function;
	*program = false;
	if (function->roles & (FUNCTION_EVENT | FUNCTION_KERNEL))
		return parent->outer || (function->roles & FUNCTION_KERNEL && rules->kernel_alone);
	const unsigned not_ours = FUNCTION_STARTUP | FUNCTION_WITHHELD | FUNCTION_RUST_LIBRARY;
	*program = !function->module->system && !(function->roles & not_ours) &&
		   !(rules->runtime_is_library && call_in_runtime(call));
	if (*program && rules->runtime_is_library && parent->call.function && !parent->program)
		*program = !is_linked_in_library(call);
	if (*program)
		return true;
	if (function->roles & FUNCTION_WITHHELD)
		return parent->call.function != function;
	if (rules->no_libcall || rules->nest_libcall)
		return !rules->no_libcall;
	return !(function->roles & FUNCTION_STARTUP) &&
	       (parent->program || call->start == CALL_HANDLER) &&
	       (!function->module->loader || call->through_stub);
}

/* Adds the frame of a call, and shows nothing yet. */
static struct filter_frame *open_frame(struct call_filter *filter, const struct call_event *event)
{
	const struct call_rules *rules = filter->rules;
	unsigned lists = filter->has_patterns ? lists_matching(filter, event->call) : 0;
	vector_reserve(&filter->frames, 1);
	struct filter_frame *frame = &filter->frames.items[filter->frames.count++];
	const struct filter_frame *parent = frame - 1;
	frame->call = *event->call;
	if (frame->call.continued && rules->one_thread && !event->at.spent.instructions)
		frame->call.continued = false;
	frame->start = event->at;
	frame->inner = (struct cost){0};
	frame->shown = false;
	frame->values = event->values ? xstrdup(event->values) : NULL;
	frame->wanted = lists & MATCH_CALLER;
	frame->excluded = parent->excluded || lists & MATCH_NEVER;
	frame->chosen = parent->chosen || lists & MATCH_ONLY;
	frame->depth_left = lists & MATCH_ONLY ? full_depth(rules) : parent->depth_left;
	bool admitted = admits(rules, parent, event->call, &frame->program) ||
			lists & (MATCH_ONLY | MATCH_CALLER);
	frame->candidate = admitted && frame->chosen && !frame->excluded &&
			   !(lists & MATCH_HIDDEN) && frame->depth_left &&
			   filter->range != RANGE_AFTER;
	frame->depth = parent->depth + frame->candidate;
	frame->depth_left -= frame->candidate;
	frame->outer = frame->candidate ? filter->frames.count : parent->outer;
	frame->folded = rules->runtime_is_library && !rules->nest_libcall && !frame->program &&
			!(lists & (MATCH_ONLY | MATCH_CALLER)) &&
			(frame->candidate ? frame->call.inlined || is_implicit(&frame->call)
					  : parent->folded);
	return frame;
}

static void take_enter(struct call_filter *filter, const struct call_event *event)
{
	const struct filter_frame *frame = open_frame(filter, event);
	bool shows = frame->candidate ? !frame->folded
				      : frame->folded && !frame->call.inlined &&
						filter->frames.items[frame->outer - 1].call.inlined;
	if (shows && filter->range == RANGE_INSIDE && !decides_at_end(filter->rules))
		give_enters(filter, frame->outer);
}

static void take_leave(struct call_filter *filter, struct call_event *event)
{
	const struct call_rules *rules = filter->rules;
	struct filter_frame *frame = top(filter);
	if (frame->candidate) {
		event->total = cost_since(event->at.spent, frame->start.spent);
		if (!frame->shown && !frame->folded && filter->range != RANGE_BEFORE &&
		    event->total.ticks >= rules->least.ticks &&
		    event->total.instructions >= rules->least.instructions &&
		    (!rules->callers.count || frame->wanted))
			give_enters(filter, frame->outer);
	}
	if (frame->shown && (event->call->serial || event->call->continued)) {
		frame->call.serial = event->call->serial;
		event->call = &frame->call;
		if (event->end == CALL_SUSPENDED)
			map_put(&filter->suspended, frame->call.serial, true);
		else
			map_remove(&filter->suspended, frame->call.serial);
	}
	if (frame->shown) {
		if (frame[-1].outer)
			cost_add(&filter->frames.items[frame[-1].outer - 1].inner, event->total);
		event->depth = frame->depth - 1;
		event->start_time = frame->start.time;
		event->self = cost_since(event->total, frame->inner);
		filter->sink.take(filter->sink.context, event);
	}
	if (frame->values)
		free(frame->values);
	filter->frames.count--;
}

static bool passes(const struct call_filter *filter, const struct call_event *event)
{
	const struct filter_frame *frame = top(filter);
	if (event->kind == CALL_STOP)
		return true;
	/* Kernel events that the loader causes are hidden, as the loader is. */
	if (event->kind == CALL_HIT && event->hit->site->about.kind >= SITE_KERNEL &&
	    !frame->outer && filter->frames.count > 1 &&
	    filter->frames.items[1].call.function->module->loader)
		return false;
	return filter->range == RANGE_INSIDE &&
	       ((event->kind != CALL_BLOCK && event->kind != CALL_HIT) ||
		(frame->chosen && !frame->excluded));
}

/* Takes the time off the CPU out of an event's moment. Such time comes as a call with nothing
 * inside it, for whose events this returns false. */
static bool leave_out_waits(struct call_filter *filter, struct call_event *event)
{
	struct cost since = cost_since(event->at.spent, filter->last_spent);
	bool off_cpu = event->kind <= CALL_LEAVE && event->call->function->roles & FUNCTION_EVENT;
	filter->last_spent = event->at.spent;
	if (off_cpu && event->kind == CALL_LEAVE)
		filter->off_cpu += since.ticks;
	/* The kernel does not report a wait from which the thread never wakes. */
	if (event->kind == CALL_STOP)
		filter->off_cpu +=
			since.ticks - MIN(since.ticks, CALL_CLOCK_SLOW_TICKS * since.instructions);
	event->at.spent.ticks -= MIN(event->at.spent.ticks, filter->off_cpu);
	return !off_cpu;
}

__attribute__((flatten)) void call_filter_take(void *context, struct call_event *event)
{
	struct call_filter *filter = context;
	event->thread = filter->thread;
	if (filter->rules->on_cpu && !leave_out_waits(filter, event))
		return;
	if (filter->has_range)
		follow_range(filter, &event->at);
	if (event->kind == CALL_STOP && top(filter)->folded && top(filter)->outer &&
	    filter->range == RANGE_INSIDE && !decides_at_end(filter->rules))
		give_enters(filter, top(filter)->outer);
	if (event->kind == CALL_ENTER) {
		take_enter(filter, event);
	} else if (event->kind == CALL_LEAVE) {
		event->count = 1;
		take_leave(filter, event);
	} else if (passes(filter, event)) {
		event->depth = top(filter)->depth;
		filter->sink.take(filter->sink.context, event);
	}
}

bool call_filter_meets_edge(const struct call_filter *filter, struct moment until)
{
	const struct call_rules *rules = filter->rules;
	if (!filter->has_range || filter->range == RANGE_AFTER)
		return false;
	struct range range = rules->times.end ? rules->times : rules->instructions;
	return (rules->times.end ? until.time : until.spent.instructions) >=
	       (filter->range == RANGE_BEFORE ? range.begin : range.end);
}

void call_filter_pass(struct call_filter *filter, struct moment at)
{
	filter->last_spent = at.spent;
	if (filter->has_range)
		follow_range(filter, &at);
}

void call_filter_hear_of(struct call_filter *filter, const struct call *call)
{
	if (filter->has_patterns)
		lists_matching(filter, call);
}

bool call_filter_enter_trial(struct call_filter *filter, const struct call *call)
{
	const struct filter_frame *frame =
		open_frame(filter, &(struct call_event){CALL_ENTER, .call = call});
	return frame->candidate && (!filter->rules->callers.count || frame->wanted);
}

void call_filter_leave_trial(struct call_filter *filter)
{
	filter->frames.count--;
}

bool call_filter_takes_sums(const struct call_filter *filter)
{
	return !decides_at_end(filter->rules);
}

void call_filter_enter_sum(struct call_filter *filter, const struct call *call)
{
	take_enter(filter, &(struct call_event){CALL_ENTER, .call = call});
}

void call_filter_leave_sum(struct call_filter *filter, uint32_t count, struct cost total)
{
	take_leave(filter,
		   &(struct call_event){CALL_LEAVE, .at.spent = total, .thread = filter->thread,
					.call = &top(filter)->call, .count = count});
}

static bool all_have_matched(const pattern_list *list)
{
	vector_each(pattern, list)
		if (!(*pattern)->matched)
			return false;
	return true;
}

bool call_filter_is_done(const struct call_filter *filter)
{
	const struct call_rules *rules = filter->rules;
	return filter->range == RANGE_AFTER && all_have_matched(&rules->only) &&
	       all_have_matched(&rules->never) && all_have_matched(&rules->callers) &&
	       all_have_matched(&rules->hidden);
}
