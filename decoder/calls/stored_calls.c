#include "decoder/calls/stored_calls.h"

#include "base/printable.h"
#include "decoder/format/varint.h"

#define CHUNK_BYTES (UINT32_C(1) << 19)
/* The detail of a STORED_LEAVE is its enum call_end, and above these bits the call's serial. */
#define END_BITS 2
#define MAX_DEPTH (UINT32_C(1) << 21)

enum stored_record {
	STORED_MODULE,
	STORED_SHAPE,
	STORED_ENTER,
	STORED_LEAVE,
	STORED_GAP,
	STORED_EXEC,
	STORED_STOP,
};

static uint64_t number_module(struct call_packer *packer, const struct module *module)
{
	if (!module || !module->index)
		return 0;
	if (!map_get(&packer->modules, module->index)) {
		varint_append(&packer->body, STORED_MODULE);
		varint_append_counted(&packer->body, module->path, strlen(module->path));
		varint_append_counted(&packer->body, module->build_id.data, module->build_id.size);
		map_put(&packer->modules, module->index, packer->modules.count + 1);
	}
	return map_get(&packer->modules, module->index);
}

static unsigned flags_of(const struct call *call)
{
	return call->through_stub | call->continued << 1;
}

static uint64_t hash_call(const struct call *call)
{
	const uint64_t parts[] = {(uintptr_t)call->function, call->label->id,
				  (uintptr_t)call->site.module, call->site.address,
				  call->start << 16 | call->signal << 8 | flags_of(call)};
	uint64_t hash = 0;
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		hash = (hash ^ parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
		hash ^= hash >> 32;
	}
	return hash;
}

/* A shape is a function with the site and the manner of a call to it. This returns the shape's
 * number in the chunk, and writes the shape at its first use. */
static uint64_t number_shape(struct call_packer *packer, const struct call *call)
{
	uint64_t hash = hash_call(call);
	uint64_t number = map_get(&packer->shapes, hash);
	if (number)
		return number;
	const struct function *function = call->function;
	uint64_t module = number_module(packer, function->module);
	uint64_t site_module = number_module(packer, call->site.module);
	const uint64_t fields[] = {
		STORED_SHAPE,       module,      function->range.begin, site_module,
		call->site.address, call->start, call->signal,          flags_of(call)};
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		varint_append(&packer->body, fields[i]);
	const char *name =
		call->label == function->labels[DEMANGLE_SIMPLE] ? "" : call->label->text;
	varint_append_counted(&packer->body, name, strlen(name));
	map_put(&packer->shapes, hash, number = packer->shapes.count + 1);
	return number;
}

/* A call that qualified late has an earlier moment than a gap inside it, so the differences may
 * wrap. */
static void put_event(struct call_packer *packer, enum stored_record record, uint64_t detail,
		      struct moment at)
{
	varint_append(&packer->body, record);
	varint_append(&packer->body, detail);
	varint_append(&packer->body, at.time - packer->latest.time);
	varint_append(&packer->body, at.spent.ticks - packer->latest.spent.ticks);
	varint_append(&packer->body, at.spent.instructions - packer->latest.spent.instructions);
	packer->latest = at;
	if (!packer->first_time)
		packer->first_time = at.time;
}

void call_packer_flush(struct call_packer *packer)
{
	if (!packer->body.size)
		return;
	struct chunk chunk = {CHUNK_CALLS, .history = {packer->tid, .pc = packer->pc,
						       .first_time = packer->first_time,
						       .last_time = packer->latest.time}};
	trace_write_streams(packer->writer, &chunk, &packer->body, packer->body.size);
	map_deinit(&packer->modules);
	map_deinit(&packer->shapes);
	packer->latest = (struct moment){0};
	packer->first_time = 0;
}

/* Open calls may still qualify after the stop, which is therefore written last. */
void call_packer_take(void *context, struct call_event *event)
{
	struct call_packer *packer = context;
	if (event->kind == CALL_ENTER) {
		put_event(packer, STORED_ENTER, number_shape(packer, event->call), event->at);
	} else if (event->kind == CALL_LEAVE && event->end != CALL_UNFINISHED) {
		put_event(packer, STORED_LEAVE,
			  (uint64_t)event->call->serial << END_BITS | event->end, event->at);
	} else if (event->kind == CALL_GAP) {
		put_event(packer, STORED_GAP, event->item->gap, event->at);
	} else if (event->kind == CALL_EXEC) {
		put_event(packer, STORED_EXEC, 0, event->at);
	} else if (event->kind == CALL_STOP) {
		packer->stopped = true;
		packer->stop = event->at;
		packer->pc = event->item->begin;
	}
	if (packer->body.size >= CHUNK_BYTES)
		call_packer_flush(packer);
}

void call_packer_close(struct call_packer *packer)
{
	if (packer->stopped)
		put_event(packer, STORED_STOP, 0, packer->stop);
	call_packer_flush(packer);
}

static struct bytes read_counted(struct reader *reader)
{
	uint64_t size = varint_read(reader);
	const uint8_t *data = reader_bytes(reader, size);
	return data ? (struct bytes){data, size} : (struct bytes){(const uint8_t *)"", 0};
}

static bool are_equal(struct bytes a, struct bytes b)
{
	return a.size == b.size && (!a.size || !memcmp(a.data, b.data, a.size));
}

static struct module *no_module(const struct call_unpacker *self)
{
	return symbols_module(self->stack->symbols, self->thread->image, NULL);
}

static struct module *read_module(struct call_unpacker *self)
{
	struct bytes path = read_counted(&self->rest);
	struct bytes id = read_counted(&self->rest);
	for (const struct trace_image *image = self->thread->image; image;
	     image = image->previous) {
		vector_each(mapping, &image->mappings) {
			struct bytes own = {(const uint8_t *)mapping->path, strlen(mapping->path)};
			if (are_equal(own, path) && are_equal(mapping->build_id, id))
				return symbols_module(self->stack->symbols, image, mapping);
		}
	}
	return no_module(self);
}

static struct code_address read_address(struct call_unpacker *self)
{
	uint64_t number = varint_read(&self->rest);
	struct module *module =
		number - 1 < self->modules.count ? self->modules.items[number - 1] : NULL;
	return (struct code_address){module, varint_read(&self->rest)};
}

static struct call read_shape(struct call_unpacker *self)
{
	struct symbols *symbols = self->stack->symbols;
	struct code_address entry = read_address(self);
	struct call call = {symbols_function_at(symbols,
						entry.module ? entry.module : no_module(self),
						entry.address),
			    .site = read_address(self)};
	uint64_t start = varint_read(&self->rest);
	call.start = start <= CALL_RETURNED_INTO && start != CALL_INLINED ? start : CALL_CALLED;
	call.signal = varint_read(&self->rest);
	uint64_t flags = varint_read(&self->rest);
	call.through_stub = flags & 1;
	call.continued = flags & 2;
	call.label = symbols_label(symbols, call.function);
	struct bytes name = read_counted(&self->rest);
	if (name.size) {
		AUTO_FREE char *raw = xasprintf("%.*s", (int)name.size, name.data);
		AUTO_FREE char *text = printable(raw);
		call.label = symbols_label_text(symbols, text);
	}
	return call;
}

static void give(const struct call_unpacker *self, struct call_event *event)
{
	event->at = self->latest;
	self->sink.take(self->sink.context, event);
}

static void give_item(const struct call_unpacker *self, enum call_event_kind kind,
		      struct flow_item item)
{
	struct place place =
		symbols_place(self->stack->symbols, self->image, self->image->epoch, item.begin);
	give(self,
	     &(struct call_event){kind, .item = &item, .place = &place, .image = self->image});
}

static void leave_to(const struct call_unpacker *self, size_t depth, enum call_end end)
{
	while (self->stack->frames.count > depth) {
		struct call call = self->stack->frames.items[--self->stack->frames.count].call;
		give(self, &(struct call_event){CALL_LEAVE, .call = &call, .end = end});
	}
}

static void read_event(struct call_unpacker *self, uint64_t record)
{
	struct call_stack *stack = self->stack;
	uint64_t detail = varint_read(&self->rest);
	struct moment at = self->base;
	at.time += varint_read(&self->rest);
	at.spent.ticks += varint_read(&self->rest);
	at.spent.instructions += varint_read(&self->rest);
	if (record == STORED_ENTER &&
	    (detail - 1 >= self->shapes.count || stack->frames.count == MAX_DEPTH))
		reader_fail(&self->rest, "a call is not known");
	if (self->rest.failure)
		return;
	self->base = self->latest = at;
	if (record == STORED_ENTER) {
		vector_push(&stack->frames, (struct call_frame){self->shapes.items[detail - 1]});
		give(self,
		     &(struct call_event){CALL_ENTER, .call = &self->shapes.items[detail - 1]});
	} else if (record == STORED_LEAVE && stack->frames.count) {
		enum call_end end = detail & ((1 << END_BITS) - 1);
		stack->frames.items[stack->frames.count - 1].call.serial = detail >> END_BITS;
		leave_to(self, stack->frames.count - 1,
			 end == CALL_UNFINISHED ? CALL_UNWOUND : end);
	} else if (record == STORED_GAP) {
		give_item(self, CALL_GAP,
			  (struct flow_item){FLOW_GAP, .gap = MIN(detail, FLOW_GAP_DAMAGED)});
	} else if (record == STORED_EXEC) {
		give_item(self, CALL_EXEC, (struct flow_item){FLOW_EXEC});
	}
}

/* What a lost record closed cannot be known, so every open call is left. */
static void give_damage(const struct call_unpacker *self)
{
	give_item(self, CALL_GAP, (struct flow_item){FLOW_GAP, .gap = FLOW_GAP_DAMAGED});
	leave_to(self, 0, CALL_UNWOUND);
}

static void read_record(struct call_unpacker *self)
{
	uint64_t record = varint_read(&self->rest);
	if (record == STORED_MODULE) {
		struct module *module = read_module(self);
		vector_push(&self->modules, module);
	} else if (record == STORED_SHAPE) {
		struct call shape = read_shape(self);
		vector_push(&self->shapes, shape);
	} else {
		read_event(self, record);
	}
	if (self->rest.failure)
		give_damage(self);
}

static void open_piece(struct call_unpacker *self)
{
	const struct trace_piece *piece = &self->thread->pieces.items[self->next_piece++];
	self->modules.count = self->shapes.count = self->body.size = 0;
	self->base = (struct moment){0};
	self->image = piece->image;
	if (piece->type != CHUNK_CALLS)
		return;
	const struct trace *trace = symbols_trace(self->stack->symbols);
	if (error_report(trace_read_body(trace, &piece->body, &self->body)) || piece->after_damage)
		give_damage(self);
	self->rest = reader_over(self->body.data, self->body.size);
}

/* Views expect the stack to end in the function that the thread stands in. */
static void give_stop(struct call_unpacker *self)
{
	struct call_stack *stack = self->stack;
	size_t open = stack->frames.count;
	address_t pc =
		self->next_piece ? self->thread->pieces.items[self->next_piece - 1].history.pc : 0;
	struct place place = symbols_place(stack->symbols, self->image, self->image->epoch, pc);
	struct function *function = symbols_function(stack->symbols, &place, pc);
	if (!open || (pc && stack->frames.items[open - 1].call.function != function))
		vector_push(&stack->frames,
			    (struct call_frame){{function, symbols_label(stack->symbols, function),
						 .start = CALL_EARLIER}});
	give_item(self, CALL_STOP, (struct flow_item){FLOW_END, pc, pc});
	stack->frames.count = open;
	leave_to(self, 0, CALL_UNFINISHED);
}

bool call_unpacker_advance(struct call_unpacker *self, size_t count)
{
	self->image = self->image ? self->image : self->thread->image;
	for (; count && !self->ended; count--) {
		if (reader_left(&self->rest)) {
			read_record(self);
		} else if (self->next_piece < self->thread->pieces.count) {
			open_piece(self);
		} else {
			give_stop(self);
			self->ended = true;
		}
	}
	return !self->ended;
}

void call_unpacker_deinit(struct call_unpacker *self)
{
	buffer_deinit(&self->body);
	vector_deinit(&self->modules);
	vector_deinit(&self->shapes);
}
