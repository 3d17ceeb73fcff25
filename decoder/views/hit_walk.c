#include "decoder/views/hit_walk.h"

#include "decoder/views/output/json.h"

struct hit_walker {
	const struct view *view;
	struct hit_reader *reader;
	hit_visitor *visit;
	void *context;
	struct hit_context around;
};

uint64_t hit_key(pid_t tid, uint64_t time, const struct hit_site *site)
{
	return map_hash_bytes((const uint64_t[]){tid, time, site->about.id}, 3 * sizeof(uint64_t));
}

bool hit_is_in_range(const struct view *view, const struct hit *hit)
{
	return !view->rules.times.end || range_contains(view->rules.times, hit->raw->time);
}

static bool is_under(const struct hit_context *around, const pattern_list *patterns)
{
	for (size_t i = 0; patterns->count && i < around->stack.count; i++)
		if (call_is_named(&around->stack.items[i], patterns))
			return true;
	return false;
}

static void visit_until(struct hit_walker *walk, uint64_t time)
{
	const struct call_rules *rules = &walk->view->rules;
	for (const struct hit *hit; (hit = hit_reader_peek(walk->reader)) && hit->raw->time < time;
	     hit_reader_skip(walk->reader))
		if (hit_is_in_range(walk->view, hit) && !is_under(&walk->around, &rules->never) &&
		    (!rules->only.count || is_under(&walk->around, &rules->only)))
			walk->visit(walk->context, hit, &walk->around);
}

static void take_call(void *context, struct call_event *event)
{
	struct hit_walker *walk = context;
	struct hit_context *around = &walk->around;
	visit_until(walk, event->kind == CALL_STOP ? UINT64_MAX : event->at.time);
	if (event->kind == CALL_ENTER) {
		vector_push(&around->stack, *event->call);
		around->recent[around->calls++ % WALK_RECENT_CALLS] = *event->call;
	} else if (event->kind == CALL_LEAVE && around->stack.count) {
		around->stack.count--;
	}
}

void hit_walk(const struct view *view, uint32_t kinds, hit_visitor *visit, void *context)
{
	struct view one = *view;
	one.rules = (struct call_rules){.nest_libcall = view->rules.nest_libcall,
					.no_libcall = view->rules.no_libcall,
					.inlines = view->rules.inlines};
	one.threads.count = 1;
	vector_each(thread, &view->threads) {
		struct hit_walker walk = {view, hit_reader_open(view->trace, thread, 1, kinds),
					  visit, context};
		one.threads.items = thread;
		if (view->trace->recording.timed_calls && hit_reader_peek(walk.reader))
			view_read_calls(&one, (struct call_sink){take_call, &walk}, 0);
		visit_until(&walk, UINT64_MAX);
		hit_reader_close(&walk.reader);
		vector_deinit(&walk.around.stack);
	}
}

uint64_t hit_stack_hash(const struct hit_context *around)
{
	uint64_t hash = 0;
	vector_each(call, &around->stack)
		hash = map_hash_bytes((const uint64_t[]){hash, call->label->id, call->site.address},
				      3 * sizeof(uint64_t));
	return hash;
}

static void append_line(struct buffer *text, const struct call *call)
{
	bool shown = call && (call->inlined || (call->site.module && !call->site.module->system));
	struct source_line line = shown ? call_line(call) : (struct source_line){0};
	buffer_append_text(text, line.file ? " (" : "");
	source_line_append(text, line);
	buffer_append_text(text, line.file ? ")\n" : "\n");
}

static address_t address_in(const struct hit_value *value, size_t index)
{
	address_t address;
	memcpy(&address, value->bytes.data + index * sizeof(address), sizeof(address));
	return address;
}

/* Appends the hit's own stacktrace, out to main or to the function that the thread started in.
 * Returns its outermost address, or 0 if the hit has none. */
static address_t append_unwound(struct buffer *text, struct symbols *symbols, const struct hit *hit)
{
	struct hit_value values[SITE_MAX_FIELDS];
	hit_values(hit->site, hit->raw, values);
	const struct hit_value *stack = values;
	while (stack < values + hit->site->fields.count && stack->field->format != FORMAT_STACK)
		stack++;
	size_t count = stack < values + hit->site->fields.count
			       ? stack->bytes.size / sizeof(address_t)
			       : 0;
	size_t end = 0;
	for (size_t i = 0; i < count; i++) {
		struct place place =
			symbols_place(symbols, hit->image, hit->epoch, address_in(stack, i) - !!i);
		hit_append_place(text, symbols, hit, address_in(stack, i), i);
		buffer_append_byte(text, '\n');
		if (place.module && !place.module->system &&
		    !(place.function && place.function->roles & FUNCTION_STARTUP))
			end = text->size;
	}
	text->size = end ? end : text->size;
	return count ? address_in(stack, count - 1) : 0;
}

void hit_append_stack(struct buffer *text, struct symbols *symbols, const struct hit *hit,
		      const struct hit_context *around, address_t caller)
{
	address_t outermost = append_unwound(text, symbols, hit);
	if (outermost && outermost < KERNEL_ADDRESSES)
		return;
	/* The kernel gives its own part of a stack, and the history gives the rest. */
	size_t count = around ? around->stack.count : 0;
	while (outermost && count &&
	       around->stack.items[count - 1].function->roles & (FUNCTION_KERNEL | FUNCTION_EVENT))
		count--;
	size_t shown = count;
	if (caller) {
		hit_append_place(text, symbols, hit, caller, true);
		buffer_append_byte(text, '\n');
		struct place place = symbols_place(symbols, hit->image, hit->epoch, caller - 1);
		/* The hit of a release comes inside the releasing function, so the calls from
		 * `caller`'s function inwards are left out. */
		for (size_t i = count; place.function && i-- > 0 && count - i <= 2;) {
			if (around->stack.items[i].label ==
			    symbols_label(symbols, place.function)) {
				shown = i;
				break;
			}
		}
	}
	for (size_t i = shown; i-- > 0;) {
		buffer_append_text(text, around->stack.items[i].label->text);
		append_line(text, i + 1 < count ? &around->stack.items[i + 1] : NULL);
	}
}

void hit_append_history(struct buffer *text, struct symbols *symbols, const struct hit *hit,
			const struct hit_value *value, const struct hit_context *around)
{
	for (size_t i = 0; i + 1 < value->bytes.size / sizeof(address_t); i += 2) {
		struct place to =
			symbols_place(symbols, hit->image, hit->epoch, address_in(value, i + 1));
		buffer_printf(text, "%s, from ",
			      symbols_label(symbols, symbols_function(symbols, &to,
								      address_in(value, i + 1)))
				      ->text);
		hit_append_place(text, symbols, hit, address_in(value, i), false);
		buffer_append_byte(text, '\n');
	}
	uint64_t wanted = MIN(strtoul(value->field->choices, NULL, 10), WALK_RECENT_CALLS);
	for (uint64_t i = around && !value->bytes.size ? MIN(wanted, around->calls) : 0; i; i--) {
		const struct call *call = &around->recent[(around->calls - i) % WALK_RECENT_CALLS];
		buffer_append_text(text, call->label->text);
		append_line(text, call);
	}
}

void lines_indent(struct buffer *text, const char *lines, const char *indent)
{
	for (size_t length; *lines; lines += length + (lines[length] != 0)) {
		length = strcspn(lines, "\n");
		buffer_printf(text, "%s%.*s\n", indent, (int)length, lines);
	}
}

void lines_to_json(struct json *json, const char *key, const char *lines)
{
	AUTO_FREE char *copy = xstrdup(lines);
	json_open(json, key, '[');
	for (char *rest, *line = strtok_r(copy, "\n", &rest); line;
	     line = strtok_r(NULL, "\n", &rest))
		json_text(json, NULL, line);
	json_close(json, ']');
}
