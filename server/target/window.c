#include "server/target/window.h"

#include "base/clock.h"
#include "base/command.h"
#include "base/units.h"

struct window_flow {
	struct flow flow;
	struct trace_window window;
	struct trace_flow *inner;
	uint64_t position; /* the latest time, or the instructions so far */
	bool ended;
};

static struct error *parse_edge(const char *text, const struct trace *trace, bool counts,
				uint64_t *edge)
{
	if (!*text)
		return NULL;
	if (counts)
		return units_parse_count(text, edge);
	uint64_t nanoseconds;
	TRY(units_parse_time(text, &nanoseconds));
	*edge = trace->start_time +
		(uint64_t)MIN((unsigned __int128)nanoseconds * trace->clock.ticks_per_second /
				      NANOSECONDS_PER_SECOND,
			      INT64_MAX);
	return NULL;
}

struct error *window_parse(const char *text, const struct trace *trace, struct trace_window *window)
{
	const char *tilde = strchr(text, '~');
	if (!tilde)
		return usage_error("-r needs FROM~TO, such as 10ms~20ms, 1s~ or ~5ms");
	if (trace->core)
		return usage_error("-r is for trace files; a core's memory is that of its end");
	*window = (struct trace_window){{0, UINT64_MAX}, !text[strspn(text, "0123456789~")]};
	AUTO_FREE char *from = xasprintf("%.*s", (int)(tilde - text), text);
	struct error *error =
		parse_edge(from, trace, window->counts_instructions, &window->range.begin);
	if (!error)
		error = parse_edge(tilde + 1, trace, window->counts_instructions,
				   &window->range.end);
	if (!error && window->range.begin >= window->range.end)
		error = error_new("the range '%s' is empty", text);
	return as_usage_error(error_wrap(error, "-r"));
}

/* Passes on the items inside the window. A block without a time of its own takes the latest time
 * before it. */
static bool next_item(struct flow *flow, struct flow_item *item)
{
	struct window_flow *self = CONTAINER_OF(flow, struct window_flow, flow);
	while (!self->ended && flow_next(&self->inner->flow, item)) {
		if (!self->window.counts_instructions)
			self->position = MAX(self->position, item->time);
		uint64_t position = self->position;
		if (self->window.counts_instructions && item->kind == FLOW_BLOCK)
			self->position += item->count;
		self->ended = item->kind == FLOW_END || position >= self->window.range.end;
		if (self->ended)
			*item = (struct flow_item){FLOW_END, item->begin, item->begin};
		if (self->ended || position >= self->window.range.begin)
			return true;
	}
	return false;
}

static void destroy(struct flow *flow)
{
	struct window_flow *self = CONTAINER_OF(flow, struct window_flow, flow);
	struct flow *inner = &self->inner->flow;
	flow_close(&inner);
	free(self);
}

struct flow *window_open(struct trace_window window, struct symbols *symbols,
			 const struct trace_thread *thread)
{
	size_t first = 0;
	for (size_t i = 0; !window.counts_instructions && i < thread->pieces.count; i++) {
		uint64_t time = thread->pieces.items[i].history.first_time;
		first = time && time < window.range.begin ? i : first;
	}
	struct window_flow *self = xmalloc(sizeof(*self));
	*self = (struct window_flow){{next_item, destroy},
				     window,
				     symbols_open_flow(symbols, thread, first),
				     window.counts_instructions ? 0 : thread->start_time};
	return &self->flow;
}

struct window_end window_find_end(struct trace_window window, struct symbols *symbols,
				  const struct trace_thread *thread)
{
	CLEANUP(flow_close) struct flow *flow = window_open(window, symbols, thread);
	const struct trace_flow *inner = CONTAINER_OF(flow, struct window_flow, flow)->inner;
	struct window_end end = {0};
	for (struct flow_item item; flow_next(flow, &item);)
		end = (struct window_end){end.ran || item.kind == FLOW_BLOCK, item.begin,
					  inner->image, inner->epoch};
	return end;
}
