#include "decoder/calls/record_filter.h"

#include "decoder/calls/stored_calls.h"
#include "decoder/format/trace_index.h"

/* The kernel moves a thread back by this much to restart a system call. */
#define SYSCALL_BYTES 2

/* A filtered_thread holds the stages that take one thread's flow to the file. */
struct filtered_thread {
	struct record_filter *owner;
	const struct trace_thread *thread;
	const struct trace_image *image;
	/* maps_version tells when the places that the call stack has cached are out of date. */
	uint64_t maps_version;
	struct call_stack stack;
	struct call_clock clock;
	struct call_filter filter;
	struct call_packer packer;
	uint64_t no_stall;
	address_t pc;
	bool started;
};

struct record_filter {
	struct trace_writer *out;
	const struct record_filter_rules *given;
	struct call_rules rules; /* shares the patterns of `given` */
	struct trace *trace;     /* of the chunks other than history, so far */
	struct trace_index index;
	struct buffer bodies; /* the trace's source */
	struct symbols *symbols;
	uint64_t maps_version;
	VECTOR(struct filtered_thread *) threads;
};

struct record_filter *record_filter_create(struct trace_writer *out,
					   const struct record_filter_rules *rules)
{
	struct record_filter *filter = xcalloc(1, sizeof(*filter));
	filter->out = out;
	filter->given = rules;
	filter->rules = rules->calls;
	const uint32_t version = TRACE_VERSION;
	buffer_append(&filter->bodies, TRACE_MAGIC, TRACE_MAGIC_BYTES);
	buffer_append(&filter->bodies, &version, sizeof(version));
	error_free(trace_open_memory("the trace", filter->bodies.data, filter->bodies.size,
				     &filter->trace));
	filter->index.trace = filter->trace;
	filter->symbols = symbols_create(filter->trace, rules->sysroot);
	return filter;
}

const struct chunk_recording *record_filter_recording(const struct record_filter *filter)
{
	return &filter->trace->recording;
}

static struct filtered_thread *open_thread(struct record_filter *filter, pid_t tid)
{
	vector_each(self, &filter->threads)
		if ((*self)->thread->tid == tid)
			return *self;
	const struct trace_thread *thread = trace_find_thread(filter->trace, tid);
	if (!thread)
		return NULL;
	const struct chunk_recording *recording = &filter->trace->recording;
	struct filtered_thread *self = xmalloc(sizeof(*self));
	*self = (struct filtered_thread){
		filter,
		thread,
		thread->image,
		.stack = {filter->symbols, &self->clock,
			  .inherited = thread_inherits_calls(filter->trace, thread)},
		.clock = {.sink = {call_filter_take, &self->filter},
			  .interpolates = recording->timed_calls,
			  .dates_early = true,
			  .stamp_cost = recording->stamp_cost,
			  .stalled = &self->no_stall,
			  .now = {thread->start_time}},
		.packer = {filter->out, tid}};
	call_filter_init(&self->filter, &filter->rules, thread,
			 (struct call_sink){call_packer_take, &self->packer});
	vector_push(&filter->threads, self);
	return self;
}

static void close_thread(struct record_filter *filter, size_t index, uint64_t time)
{
	struct filtered_thread *self = filter->threads.items[index];
	self->clock.end_time = time;
	if (self->started)
		call_stack_take(&self->stack, &(struct flow_item){FLOW_END, self->pc, self->pc});
	call_packer_close(&self->packer);
	call_stack_deinit(&self->stack);
	call_clock_deinit(&self->clock);
	call_filter_deinit(&self->filter);
	free(self);
	vector_remove(&filter->threads, index);
}

static void close_threads_ended_by(struct record_filter *filter, const struct chunk *chunk)
{
	for (size_t i = filter->threads.count; i-- > 0;) {
		const struct trace_thread *thread = filter->threads.items[i]->thread;
		if (chunk->type == CHUNK_THREAD_END && thread->tid == chunk->thread.tid)
			close_thread(filter, i, chunk->thread.time);
		else if (chunk->type == CHUNK_PROCESS_END && thread->pid == chunk->process_end.pid)
			close_thread(filter, i, chunk->process_end.time);
	}
}

static struct stored_body keep_body(struct record_filter *filter, struct bytes body)
{
	struct stored_body stored = {filter->bodies.size,
				     {.stored_size = body.size,
				      .body_size = body.size,
				      .body_checksum = chunk_body_checksum(body)}};
	buffer_append(&filter->bodies, body.data, body.size);
	filter->trace->source = source_over(filter->bodies.data, filter->bodies.size);
	return stored;
}

void record_filter_describe(struct record_filter *filter, const struct chunk *chunk)
{
	close_threads_ended_by(filter, chunk);
	trace_write(filter->out, chunk);

	/* The trace needs a copy of the chunk's texts. */
	struct buffer fields = {0};
	struct chunk copy;
	chunk_encode_fields(chunk, &fields);
	vector_push(&filter->trace->memory, fields.data);
	if (error_report(chunk_decode_fields(&copy, chunk->type, bytes_of(&fields))))
		return;
	struct stored_body body = keep_body(filter, chunk->body);
	trace_index_add(&filter->index, &copy, &body);
	if (chunk->type == CHUNK_MAP || chunk->type == CHUNK_UNMAP) {
		symbols_forget_mappings(filter->symbols);
		filter->maps_version++;
	}
}

/* Accounts for what has happened between the last batch and one that starts at `pc`. */
static void join_batches(struct filtered_thread *self, bool executed, address_t pc)
{
	const struct trace_thread *thread = self->thread;
	if (!self->started)
		call_stack_begin(&self->stack, thread->stack.items, thread->stack.count, pc);
	else if (executed)
		call_stack_take(&self->stack, &(struct flow_item){FLOW_EXEC, self->pc, pc});
	else if (pc != self->pc && pc != self->pc - SYSCALL_BYTES)
		call_stack_take(&self->stack, &(struct flow_item){FLOW_GAP, self->pc, pc,
								  .gap = FLOW_GAP_OVERFLOW});
	self->started = true;
}

static void filter_flow(struct filtered_thread *self, struct trace_flow *cursor)
{
	bool executed = self->image->next;
	while (self->image->next)
		self->image = self->image->next;
	if (self->stack.image != self->image || self->maps_version != self->owner->maps_version)
		call_stack_set_image(&self->stack, self->image, self->image->epoch);
	self->maps_version = self->owner->maps_version;
	/* A batch describes no process, so code is read through the filter's own trace. */
	trace_flow_use_memory(cursor, (struct trace_memory){symbols_read_for_flow, NULL,
							    self->owner->symbols, self->image});
	self->clock.stalled = &cursor->stalled;

	struct flow_item item;
	flow_next(&cursor->flow, &item);
	join_batches(self, executed, item.begin);
	for (; item.kind != FLOW_END; flow_next(&cursor->flow, &item))
		call_stack_take(&self->stack, &item);
	self->pc = item.begin;
	/* The next batch counts its stalls from zero. */
	self->clock.stamp_stalled -= cursor->stalled;
	self->clock.stalled = &self->no_stall;
	call_packer_flush(&self->packer);
}

void record_filter_take(struct record_filter *filter, struct bytes batch)
{
	CLEANUP(trace_close) struct trace *trace = NULL;
	if (error_report(trace_open_memory("the history", batch.data, batch.size, &trace)))
		return;
	filter->rules.least.ticks = trace_ticks(trace, filter->given->least_nanoseconds);
	vector_each(thread, &trace->threads) {
		struct filtered_thread *self = open_thread(filter, (*thread)->tid);
		if (!self)
			continue;
		struct trace_flow *cursor = trace_flow_open(trace, *thread, 0);
		CLEANUP(flow_close) struct flow *flow = &cursor->flow;
		filter_flow(self, cursor);
	}
}

void record_filter_finish(struct record_filter *filter)
{
	while (filter->threads.count)
		close_thread(filter, filter->threads.count - 1, trace_now());
	vector_deinit(&filter->threads);
	symbols_destroy(&filter->symbols);
	trace_index_deinit(&filter->index);
	trace_close(&filter->trace);
	buffer_deinit(&filter->bodies);
	free(filter);
}
