#include "decoder/calls/call_reader.h"

#include "decoder/calls/call_hits.h"
#include "decoder/calls/range_pieces.h"
#include "decoder/calls/span_pool.h"
#include "decoder/calls/span_skip.h"
#include "decoder/calls/stored_calls.h"
#include "decoder/format/read_ahead.h"
#include "decoder/hits/hit_reader.h"

/* At most this many items of a whole run are searched for the calls that are open at some point. */
#define SEARCH_ITEMS (UINT64_C(1) << 24)
/* A system call that waits is taken to use the CPU for at most this long. */
#define WAIT_LIMIT_NS 10000

struct call_reader {
	struct call_source source;
	struct trace_flow *flow;
	struct call_stack stack;
	struct call_clock clock;
	struct call_kernel *kernel;
	struct call_hits *hits;
	struct call_filter filter;
	bool started;
	struct call_unpacker stored; /* in use if stored.thread is set */
	struct call_rules stored_rules;
	struct span_pool *pool;   /* or NULL */
	struct call_spans *spans; /* of the piece that is being read */
	bool ended_early;
	bool coarse; /* The flow is coarse, and the stack is not used. */
	struct call_rules kernel_rules;

	/* From the first switch of context on, a second flow runs ahead of `flow`. */
	struct trace_flow *ahead;
	uint64_t position; /* in items */
	uint64_t ahead_position;
	struct call_stack ahead_stack;
	struct call_clock ahead_clock;
};

static uint64_t start_time(const struct call_source *source)
{
	const struct trace_thread *thread = source->thread;
	const struct trace *trace = symbols_trace(source->symbols);
	if (trace->recording.whole && !source->first_piece && thread->start_time)
		return thread->start_time;
	for (size_t i = source->first_piece; i < thread->pieces.count; i++)
		if (thread->pieces.items[i].history.first_time)
			return thread->pieces.items[i].history.first_time;
	return trace->start_time;
}

static uint64_t end_time(const struct trace *trace, const struct trace_thread *thread)
{
	if (thread->ended)
		return thread->end_time;
	const struct trace_image *image = thread->image;
	while (image->next)
		image = image->next;
	if (image->ended)
		return image->end.time;
	/* In a file that was cut, the thread may have done much since its last piece. */
	return trace->complete ? trace->end_time : 0;
}

static void follow_image(struct call_stack *stack, const struct trace_flow *flow)
{
	if (stack->image != flow->image || stack->epoch != flow->epoch)
		call_stack_set_image(stack, flow->image, flow->epoch);
}

static void ignore(void *context, struct call_event *event)
{
	(void)context;
	(void)event;
}

/* Follows a context that has been resumed until it is left again, to see where it returns to. */
static void look_ahead(struct call_stack *own, return_addresses *returns)
{
	struct call_reader *reader = CONTAINER_OF(own, struct call_reader, stack);
	const struct call_source *source = &reader->source;
	struct call_stack *stack = &reader->ahead_stack;
	if (!reader->ahead) {
		reader->ahead =
			symbols_open_flow(source->symbols, source->thread, source->first_piece);
		reader->ahead_clock =
			(struct call_clock){{ignore}, .stalled = &reader->ahead->stalled};
		*stack = (struct call_stack){source->symbols, &reader->ahead_clock,
					     .searching = true};
	}
	struct flow_item item;
	while (reader->ahead_position < reader->position && flow_next(&reader->ahead->flow, &item))
		reader->ahead_position++;
	if (reader->ahead_position != reader->position)
		return;
	stack->frames.count = stack->outer.count = stack->beyond_limit = 0;
	stack->switched = false;
	follow_image(stack, reader->ahead);
	call_stack_begin(stack, NULL, 0, returns->items[0]);
	while (!stack->switched &&
	       !(stack->frames.items[stack->frames.count - 1].roles & FUNCTION_UNWINDS) &&
	       flow_next(&reader->ahead->flow, &item) &&
	       ++reader->ahead_position - reader->position < SEARCH_ITEMS &&
	       (item.kind == FLOW_BLOCK || item.kind == FLOW_SIGNAL)) {
		follow_image(stack, reader->ahead);
		call_stack_take(stack, &item);
	}
	vector_append(returns, stack->outer.items, stack->outer.count);
}

static struct spanned_blocks *open_spans(void *context, size_t piece)
{
	struct call_reader *reader = context;
	reader->spans = span_pool_take(reader->pool, piece);
	if (reader->spans && reader->spans->stack_only)
		vector_each(call, &reader->spans->node_calls)
			call_filter_hear_of(&reader->filter, call);
	return reader->spans ? &reader->spans->piece : NULL;
}

static bool skip_span(void *context, size_t span)
{
	struct call_reader *reader = context;
	if (!span_skip(reader->spans, span, &reader->stack, &reader->filter, reader->source.sums))
		return false;
	reader->position += reader->spans->spans.items[span].blocks;
	return true;
}

static bool may_skip(const struct call_reader *reader)
{
	const struct call_source *source = &reader->source;
	const struct call_rules *rules = source->rules;
	if (!source->skips || reader->hits || reader->kernel || reader->stored.thread ||
	    rules->inlines || rules->runtime_is_library)
		return false;
	return source->blocks ? reader->filter.has_range
			      : source->sums || rules->depth || call_rules_choose(rules);
}

static bool accepts_tallies(void *context, const struct coarse_offer *offer)
{
	const struct call_reader *reader = context;
	struct moment until = reader->clock.now;
	until.time = MAX(until.time, offer->last_time);
	until.spent.instructions += offer->instructions;
	/* An edge in time falls at a stamp, so tallies that have every stamp find it exactly. */
	if (!offer->spacing && !reader->source.rules->instructions.end)
		return true;
	return !call_filter_meets_edge(&reader->filter, until) &&
	       (reader->filter.range != RANGE_INSIDE || offer->spacing <= reader->source.spacing);
}

static void speed_up(struct call_reader *reader)
{
	const struct call_source *source = &reader->source;
	reader->coarse = source->coarse && !reader->hits && !reader->kernel &&
			 !reader->stored.thread && !reader->filter.has_patterns;
	if (reader->coarse) {
		trace_flow_make_coarse(reader->flow,
				       (struct coarse_user){0, accepts_tallies, reader});
		return;
	}
	const struct span_settings settings = {
		reader->clock.interpolates, reader->clock.stamp_cost,
		!source->sums || !call_filter_takes_sums(&reader->filter) ||
			reader->filter.has_range || source->rules->on_cpu};
	if (may_skip(reader))
		reader->pool =
			span_pool_create(source->symbols, source->thread, source->first_piece,
					 range_pieces(source->symbols, source->thread,
						      source->first_piece, source->rules),
					 settings, source->helpers);
	if (reader->pool)
		trace_flow_use_spans(reader->flow,
				     (struct span_user){open_spans, skip_span, reader});
	else if (source->reads_ahead)
		reader->flow =
			read_ahead(reader->flow, symbols_trace(source->symbols), source->thread);
}

struct call_reader *call_reader_open(const struct call_source *source, struct call_sink sink)
{
	const struct trace *trace = symbols_trace(source->symbols);
	const struct call_rules *rules = source->rules;
	struct call_reader *reader = xcalloc(1, sizeof(*reader));
	reader->source = *source;
	reader->flow = symbols_open_flow(source->symbols, source->thread, source->first_piece);
	call_filter_init(&reader->filter, rules, source->thread, sink);
	reader->clock = (struct call_clock){
		.sink = {call_filter_take, &reader->filter},
		.interpolates = trace->recording.timed_calls && !source->blocks,
		.stamp_cost = trace->recording.stamp_cost,
		.wait_limit = rules->on_cpu ? trace_ticks(trace, WAIT_LIMIT_NS) : 0,
		.guesses_waits = rules->on_cpu && !trace_has_sites(trace, 1U << SITE_OFF_CPU),
		.end_time = end_time(trace, source->thread),
		.now = {start_time(source)},
		.stamp_time = start_time(source)};
	reader->hits = call_hits_open(source->symbols, source->thread, &reader->clock,
				      source->values, reader->clock.sink);
	if (reader->hits)
		reader->clock.sink = (struct call_sink){call_hits_take, reader->hits};
	reader->kernel = call_kernel_open(source->symbols, source->thread, &reader->clock);
	if (reader->kernel)
		reader->clock.sink = (struct call_sink){call_kernel_take, reader->kernel};
	if (thread_is_bystander(source->thread)) {
		reader->kernel_rules = *rules;
		reader->kernel_rules.kernel_alone = true;
		reader->filter.rules = &reader->kernel_rules;
	}
	reader->stack = (struct call_stack){
		.symbols = source->symbols,
		.clock = &reader->clock,
		.blocks = source->blocks,
		.inherited = !source->first_piece && thread_inherits_calls(trace, source->thread),
		.look_ahead = look_ahead};
	if (rules->inlines)
		reader->stack.inlines = rules->nest_libcall ? INLINES_ALL : INLINES_OF_PROGRAM;
	if (thread_has_stored_calls(source->thread)) {
		reader->stored =
			(struct call_unpacker){source->thread, &reader->stack, reader->clock.sink};
		/* Each stored call has passed a filter once, and the callers that let it pass may
		 * not have been stored. */
		reader->stored_rules = *rules;
		reader->stored_rules.nest_libcall = true;
		reader->filter.rules = &reader->stored_rules;
	}
	speed_up(reader);
	reader->clock.stalled = &reader->flow->stalled;
	return reader;
}

void call_reader_close(struct call_reader **pointer)
{
	struct call_reader *reader = *pointer;
	if (!reader)
		return;
	flow_close(&(struct flow *){&reader->flow->flow});
	span_pool_destroy(reader->pool);
	if (reader->ahead)
		flow_close(&(struct flow *){&reader->ahead->flow});
	call_stack_deinit(&reader->ahead_stack);
	call_stack_deinit(&reader->stack);
	call_clock_deinit(&reader->clock);
	call_kernel_close(reader->kernel);
	call_hits_close(reader->hits);
	call_filter_deinit(&reader->filter);
	call_unpacker_deinit(&reader->stored);
	free(reader);
	*pointer = NULL;
}

/* Calls that the history never returns to are still on the real stack, and this appends the
 * addresses in them. That stack is believed only if it agrees with all that the history knows,
 * which a smashed stack does not. */
static void add_real_callers(const struct call_stack *stack, const core_frames *real,
			     return_addresses *outer)
{
	size_t next = 0;
	bool agrees = true;
	for (size_t i = stack->frames.count; agrees && i-- > 0;) {
		const struct call_frame *frame = &stack->frames.items[i];
		if (frame->call.start == CALL_HANDLER)
			agrees = next < real->count && real->items[next++].interrupted;
		else if (frame->return_address)
			agrees = next < real->count &&
				 real->items[next++].pc == frame->return_address;
		else
			agrees = frame->base != i || (i == 0 && frame->call.start == CALL_EARLIER);
	}
	for (; agrees && next < real->count; next++)
		vector_push(outer, real->items[next].pc + real->items[next].interrupted);
}

call_frames call_reader_open_calls(const struct call_reader *reader, const core_frames *real)
{
	const call_frames *known = &reader->stack.frames;
	struct call_clock clock = {{ignore}};
	CLEANUP(call_stack_deinit)
	struct call_stack older = {reader->source.symbols, &clock, reader->stack.inlines};
	follow_image(&older, reader->flow);
	if (!reader->stored.thread)
		add_real_callers(&reader->stack, real, &older.outer);
	call_frames all = {0};
	if (older.outer.count) {
		/* The innermost frame stands for the oldest known call, and gives its site. */
		call_stack_begin(&older, older.outer.items, older.outer.count, 0);
		vector_append(&all, older.frames.items, older.frames.count - 1);
	}
	size_t oldest = all.count;
	vector_append(&all, known->items, known->count);
	if (oldest)
		all.items[oldest].call.site = older.frames.items[oldest].call.site;
	return all;
}

/* History that starts in the middle of a run shows its outer calls only by returning to them. */
static void search_outer_calls(const struct call_source *source, struct call_stack *stack)
{
	struct trace_flow *cursor =
		symbols_open_flow(source->symbols, source->thread, source->first_piece);
	CLEANUP(flow_close) struct flow *flow = &cursor->flow;
	stack->clock->stalled = &cursor->stalled;
	struct flow_item item;
	uint64_t limit =
		symbols_trace(source->symbols)->recording.whole ? SEARCH_ITEMS : UINT64_MAX;
	for (uint64_t i = 0;
	     i < limit && !stack->switched && flow_next(flow, &item) && item.kind != FLOW_EXEC;
	     i++) {
		follow_image(stack, cursor);
		if (i == 0)
			call_stack_begin(stack, NULL, 0, item.begin);
		const struct core_thread *state = source->thread->state;
		if (item.kind == FLOW_END && state && state->registers.rip == item.begin) {
			core_frames real = core_stack_unwind(source->symbols, source->thread);
			add_real_callers(stack, &real, &stack->outer);
			vector_deinit(&real);
		}
		call_stack_take(stack, &item);
	}
}

static bool starts_at_the_start(const struct call_source *source, const struct trace_image *image)
{
	const struct trace_thread *thread = source->thread;
	enum process_origin origin = image->process.origin;
	return symbols_trace(source->symbols)->recording.whole && !source->first_piece &&
	       origin != PROCESS_ATTACHED &&
	       (origin != PROCESS_FORKED || thread->tid != thread->pid);
}

static void begin(struct call_reader *reader, address_t pc)
{
	const struct call_source *source = &reader->source;
	const struct trace_thread *thread = source->thread;
	if (thread->has_stack && !source->first_piece) {
		call_stack_begin(&reader->stack, thread->stack.items, thread->stack.count, pc);
		return;
	}
	CLEANUP(call_clock_deinit) struct call_clock clock = {.sink = {ignore}};
	CLEANUP(call_stack_deinit)
	struct call_stack search = {source->symbols, &clock, .searching = true};
	reader->clock.starting = starts_at_the_start(source, reader->flow->image);
	if (!reader->clock.starting)
		search_outer_calls(source, &search);
	call_stack_begin(&reader->stack, search.outer.items, search.outer.count, pc);
}

static bool advance_coarsely(struct call_reader *reader, size_t items)
{
	struct call_clock *clock = &reader->clock;
	struct flow_item item;
	struct call_event block = {CALL_BLOCK, .item = &item};
	for (; items && !reader->ended_early && flow_next(&reader->flow->flow, &item); items--) {
		reader->ended_early = item.kind == FLOW_END || call_filter_is_done(&reader->filter);
		if (reader->ended_early) {
			call_clock_stamp(clock, clock->end_time, false);
			call_clock_give(clock, &(struct call_event){CALL_STOP, .item = &item});
		} else if (item.kind == FLOW_BLOCK) {
			call_clock_give(clock, &block);
			call_clock_run(clock, &item);
		}
	}
	return !items;
}

bool call_reader_advance(struct call_reader *reader, size_t items)
{
	if (reader->kernel_rules.kernel_alone)
		return call_kernel_advance(reader->kernel, items);
	if (reader->stored.thread)
		return call_unpacker_advance(&reader->stored, items);
	if (reader->coarse)
		return advance_coarsely(reader, items);
	if (reader->ended_early)
		return false;
	struct flow_item item = {FLOW_END};
	for (uint64_t end = reader->position + items; reader->position < end;) {
		if (!flow_next(&reader->flow->flow, &item))
			return false;
		reader->position++;
		follow_image(&reader->stack, reader->flow);
		if (!reader->started) {
			reader->started = true;
			begin(reader, item.begin);
		}
		call_stack_take(&reader->stack, &item);
	}
	/* Past the range, a sum gains nothing from how the open calls end. */
	reader->ended_early = reader->source.sums && item.kind == FLOW_BLOCK &&
			      call_filter_is_done(&reader->filter);
	if (reader->ended_early)
		call_stack_take(&reader->stack,
				&(struct flow_item){FLOW_END, item.next, item.next});
	return true;
}

const struct trace_flow *call_reader_flow(const struct call_reader *reader)
{
	return reader->flow;
}
